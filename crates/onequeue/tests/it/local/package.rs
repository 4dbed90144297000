//! The packages, installed where only the test sees them, and the systemd unit.

use crate::support::browser::assets;
use crate::support::tab::Tab;
use crate::support::{Home, assert_has};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Returns a command that packs the tests' own binary, which is built for this machine's glibc.
fn package() -> String {
    format!(
        "env BINARY=$(command -v onequeue) GLIBC=$(getconf GNU_LIBC_VERSION | cut -d' ' -f2) \
         ASSETS={} OUT=$PWD {ROOT}/scripts/package",
        assets()
    )
}

/// Takes the format, and then the command that makes a package.
const SCRIPT: &str = r#"#!/bin/bash -ex
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=$PWD DPKG_DEB_COMPRESSOR_TYPE=none
echo '%_binary_payload w.ufdio' >.rpmmacros
format=$1 && shift
old=$(REVISION=1 "$@" $format) new=$(REVISION=2 "$@" $format)
chmod 755 . && mkdir layers && mount -t tmpfs none layers && mount -t tmpfs none /run
for dir in /usr /etc /var; do
    mkdir -p layers$dir/{upper,work}
    mount -t overlay none -o lowerdir=$dir,upperdir=layers$dir/upper,workdir=layers$dir/work $dir
done
# The packages' scripts find what looks like a running systemd.
mkdir -p /run/systemd/system
rm -f /usr/bin/systemctl
printf '#!/bin/sh\necho "$*" >>%s/systemctl.log\n' "$PWD" >/usr/bin/systemctl
chmod +x /usr/bin/systemctl
if [[ $format == deb ]]; then
    # Some images leave out the man pages.
    add() { dpkg --no-triggers --path-include='/usr/share/*' --install "$1" >&2; }
    list() { dpkg --listfiles onequeue; }
    remove() { dpkg --no-triggers --remove onequeue >&2; }
else
    # On Debian, RPM knows of no package that could meet a dependency.
    add() { rpm --dbpath /var/lib/rpm --upgrade --nodeps "$1" >&2; }
    list() { rpm --dbpath /var/lib/rpm --query --list onequeue; }
    remove() { rpm --dbpath /var/lib/rpm --erase onequeue >&2; }
fi
add "$old"
install -do nobody mine
as_user() { setpriv --reuid nobody --regid nogroup --clear-groups env -C mine -u ONEQUEUE_HOME HOME="$PWD/mine" "$@"; }
trap 'as_user touch go; as_user onequeue stop >&2' EXIT
as_user onequeue run -- id -un
running=$(as_user onequeue submit ../job.sh) waiting=$(as_user onequeue submit -d afterok:$running --wrap true)
as_user onequeue wait $running $waiting >/dev/null &
until [[ -e mine/runs ]] && as_user pgrep -f "^onequeue wait $running" >/dev/null; do sleep 0.1; done

add "$new"
as_user onequeue run -- true
as_user onequeue stop >&2
as_user touch go
wait $!
wc -l <mine/runs
files=$(list)
bash -n /usr/share/bash-completion/completions/onequeue
as_user onequeue stop >&2
trap - EXIT

remove
[[ ! -e /usr/bin/onequeue && ! -e /usr/share/onequeue && ! -e /usr/share/doc/onequeue ]]
id -un onequeue
echo "$files"
"#;

fn install_upgrade_and_remove(format: &str) {
    let home = Home::new();
    home.write("try", SCRIPT);
    let output = home.ok(&format!("unshare --mount ./try {format} {}", package()));
    assert!(output.starts_with("nobody\n1\nonequeue\n"), "{output}");
    assert_has(
        &output,
        &["system/onequeue.service", "man1/onequeue-submit.1.gz", "/_onequeue", "assets/@xterm"],
    );
    assert!(!output.contains("__") && !output.contains("/etc"), "{output}");
    // Nothing starts the daemon, and only the removal stops it.
    let restart = "daemon-reload\ntry-restart onequeue.service\n";
    let expected = format!("{restart}{restart}disable --now onequeue.service\n");
    assert_eq!(home.read("systemctl.log"), expected);
}

#[test]
#[ignore = "needs root"]
fn deb_runs_a_users_job_and_its_upgrade_loses_none() {
    install_upgrade_and_remove("deb");
}

#[test]
#[ignore = "needs root"]
fn rpm_runs_a_users_job_and_its_upgrade_loses_none() {
    install_upgrade_and_remove("rpm");
}

#[test]
#[ignore = "needs root"]
fn binary_from_the_tarball_finds_its_owners_browser_libraries_wherever_it_is_unpacked() {
    let home = Home::new();
    // Compression would take most of the test's time.
    home.write("fast/gzip", "#!/bin/sh\nexec /bin/gzip \"$@\" -1");
    let tarball = home.ok(&format!("PATH=$PWD/fast:$PATH {} tar", package()));
    home.ok(&format!("mkdir 'some where' && tar -xf {tarball} --strip-components=1 -C some*"));
    home.ok("mkdir bin && ln -sr some*/bin/onequeue bin/ && bin/onequeue clusters");
    let tab = Tab::of(&home);
    assert_eq!(tab.get("/assets/uplot/LICENSE").0, 200);
    home.ok("chown nobody some*/share");
    assert_eq!(tab.get("/assets/uplot/LICENSE").0, 404);
}

#[test]
#[ignore = "needs the browser libraries"]
fn binary_that_needs_a_newer_glibc_is_not_packed() {
    let home = Home::new();
    // The tests' own binary needs 2.28 or later, wherever it is built.
    let line = package().replace(" ASSETS=", " GLIBC=2.9 ASSETS=");
    let refused = home.sh(&format!("{line} tar"));
    assert!(!refused.stderr.contains("GLIBC_2.3 "), "{refused:#?}");
    refused.refused(&["does not run on glibc 2.9", "GLIBC_2.28"]);
    home.ok("! ls *.tar.gz");
}

#[test]
#[ignore = "needs root"]
fn systemd_finds_no_fault_in_the_unit_and_would_not_stop_it_for_a_job_out_of_memory() {
    let home = Home::new();
    home.ok("mkdir bin && ln -s $(command -v onequeue) bin/");
    let verify = |edit: &str, log_level: &str| {
        let line = format!(
            "sed '{edit}' {ROOT}/packaging/onequeue.service >onequeue.service &&
             SYSTEMD_LOG_LEVEL={log_level} unshare --mount sh -c 'mount --bind bin /usr/local/bin &&
                 systemd-analyze verify --recursive-errors=no ./onequeue.service 2>&1'"
        );
        home.sh(&line)
    };
    assert_eq!(verify("", "info").ok(), "");
    // An unknown key need not change the exit code.
    assert_has(&verify("s/^KillMode=/KillMood=/", "info").stdout, &["KillMood"]);
    // At this level, systemd prints the settings that it has worked out.
    let settings = verify("", "debug").ok();
    assert_has(&settings, &["OOMPolicy: continue", "Delegate: yes", "KillMode: process"]);
    assert!(!verify("/^Delegate=/d", "debug").ok().contains("OOMPolicy: continue"));
}
