//! The Debian package, installed where only the test sees it.

use crate::support::browser::assets;
use crate::support::{Home, assert_has};

const SCRIPT: &str = r#"#!/bin/bash -ex
export BINARY=$(command -v onequeue) OUT=$PWD DPKG_DEB_COMPRESSOR_TYPE=none
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
old=$(REVISION=1 "$1") new=$(REVISION=2 "$1")
chmod 755 . && mkdir layers && mount -t tmpfs none layers && mount -t tmpfs none /run
for dir in /usr /etc /var; do
    mkdir -p layers$dir/{upper,work}
    mount -t overlay none -o lowerdir=$dir,upperdir=layers$dir/upper,workdir=layers$dir/work $dir
done
# Some images leave out the man pages.
dpkg --no-triggers --path-include='/usr/share/*' --install "$old" >&2
install -do nobody mine
as_user() { setpriv --reuid nobody --regid nogroup --clear-groups env -C mine -u ONEQUEUE_HOME HOME="$PWD/mine" "$@"; }
trap 'as_user touch go; as_user onequeue stop >&2' EXIT
as_user onequeue run -- id -un
running=$(as_user onequeue submit ../job.sh) waiting=$(as_user onequeue submit -d afterok:$running --wrap true)
as_user onequeue wait $running $waiting >/dev/null &
until [[ -e mine/runs ]] && as_user pgrep -f "^onequeue wait $running" >/dev/null; do sleep 0.1; done

dpkg --no-triggers --path-include='/usr/share/*' --install "$new" >&2
as_user onequeue run -- true
as_user onequeue stop >&2
as_user touch go
wait $!
wc -l <mine/runs
id -un onequeue
dpkg --listfiles onequeue
bash -n /usr/share/bash-completion/completions/onequeue
"#;

#[test]
#[ignore = "needs root"]
fn package_runs_a_users_job_and_its_upgrade_loses_none() {
    let home = Home::new();
    home.write("try", SCRIPT);
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/package");
    let output = home.ok(&format!("ASSETS={} unshare --mount ./try {package}", assets()));
    assert!(output.starts_with("nobody\n1\nonequeue\n"), "{output}");
    assert_has(
        &output,
        &["system/onequeue.service", "man1/onequeue-submit.1.gz", "/_onequeue", "assets/@xterm"],
    );
    assert!(!output.contains("__") && !output.contains("/etc"), "{output}");
}
