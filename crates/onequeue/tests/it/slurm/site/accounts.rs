//! The host's own account checks and umask. The daemon has an `/etc` of its own, so that the real
//! `usermod` and PAM can be used on accounts that other tests share.

use super::{SERVICE, Site, curl};
use crate::support::app::Backend;
use crate::support::lab::Lab;
use crate::support::tab::{Tab, assert_cut_short};
use crate::support::{Home, assert_has, free_address, until};

const WITH_OWN_ETC: &str = r#"#!/bin/bash -e
PATH=${PATH#*:}
[[ $1 == serve ]] || exec onequeue "$@"
exec unshare --mount bash -ec '
    mkdir layers && mount -t tmpfs none layers && mkdir -m 755 layers/{upper,work}
    mount -t overlay none -o lowerdir=/etc,upperdir=layers/upper,workdir=layers/work /etc
    exec onequeue serve'
"#;

struct Host {
    site: Site,
    api: String,
}

impl Host {
    fn serving(clusters: &[&str]) -> Self {
        let mut site = Site::of(Lab::sharing(clusters));
        let address = free_address();
        site.write("path/onequeue", WITH_OWN_ETC);
        site.ok(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api \
             -addext subjectAltName=IP:127.0.0.1 -keyout oq/api.key -out oq/api.pem && \
             chown {SERVICE} oq/api.key && echo sesame >oq/secret"
        ));
        site.set(&format!(
            "api: {{listen: '{address}', certificate: api.pem, key: api.key}}\n\
             apps: {{render_seconds: 60, data: {}/data}}\nportal:\n  listen: '127.0.0.1:0'\n  \
             proxy: {{header: X-User, peers: [127.0.0.1], secret_file: secret}}",
            site.ann.dir()
        ));
        site.start();
        Self { site, api: format!("https://{address}/api/v1/jobs") }
    }

    /// Runs a command as root, where the daemon runs.
    #[track_caller]
    fn change(&self, line: &str) {
        self.site.write("change", format!("#!/bin/bash -e\nPATH=/usr/sbin:$PATH\n{line}"));
        let daemon = self.site.daemon().unwrap();
        self.site.ok(&format!("nsenter --mount --target {daemon} $PWD/change"));
    }

    fn with_token(&self, token: &str) -> (u16, String) {
        curl(
            &self.site,
            &format!("--cacert oq/api.pem -H 'Authorization: Bearer {token}' {}", self.api),
        )
    }
}

fn mode_of_an_upload(user: &Home) -> String {
    let upload = format!("/files/upload?path={}/sent", user.dir());
    assert_eq!(Tab::of(user).send(&upload, "-T job.sh").0, 204);
    user.ok("stat -c %a sent && rm sent")
}

#[test]
#[ignore = "needs the lab"]
fn account_that_the_host_refuses_gets_in_by_no_link_token_or_proxy() {
    let host = Host::serving(&[]);
    let site = &host.site;
    let bob = &host.site.bob;
    let token = bob.ok("onequeue tokens create");
    let visitor = Tab::of(site).visitor();
    let by_link = || curl(bob, &format!("'{}'", bob.ok("onequeue portal")));
    let by_proxy =
        || visitor.send("/files", "-H 'Onequeue-Proxy-Secret: sesame' -H 'X-User: labuser2'");
    let deny = "echo '-:labuser2:127.0.0.1' >/etc/access; \
                echo 'account required pam_access.so accessfile=/etc/access'";
    host.change("cp -a /etc/passwd /etc/shadow /etc/pam.d /etc/default/");
    for (change, cause) in [
        ("chage -E 1 labuser2", "it has expired"),
        ("usermod -L labuser2", "it is locked"),
        ("usermod -s /usr/sbin/nologin labuser2", "not a login shell"),
        ("usermod -s /usr/bin/id labuser2", "not a login shell"),
        ("chage -d 0 labuser2", "password has expired"),
        (&format!("{deny} >>/etc/pam.d/common-account"), "account rules of PAM"),
        (&format!("{deny} >>/etc/pam.d/sshd"), "account rules of PAM"),
        ("echo 'account required pam_deny.so' >/etc/pam.d/onequeue", "account rules of PAM"),
    ] {
        host.change(change);
        for (expected, (status, body)) in
            [(401, by_link()), (401, host.with_token(&token)), (403, by_proxy())]
        {
            assert_eq!(status, expected, "{change}: {body}");
            assert_has(&body, &["labuser2 may not log in", cause]);
        }
        host.change("rm -f /etc/pam.d/onequeue; cp -a /etc/default/{passwd,shadow,pam.d} /etc/");
        assert_eq!(
            [by_link().0, host.with_token(&token).0, by_proxy().0],
            [303, 200, 200],
            "{change}"
        );
    }
    // An account that never had a password is not locked.
    host.change("usermod -p '!' labuser2");
    assert_eq!(by_link().0, 303);
}

#[test]
#[ignore = "needs the lab"]
fn account_that_expires_loses_its_terminal_download_app_and_token() {
    let host = Host::serving(&["dev"]);
    let backend = Backend::start();
    let site = &host.site;
    let ann = &host.site.ann;
    site.echo_app("cluster: dev\nform: []", &backend);
    let (id, app) = ann.launch("echo");
    let token = ann.ok("onequeue tokens create");
    let hers = Tab::of(ann);
    let his = Tab::of(&site.bob);
    let mut terminal = hers.terminal(&format!("job={id}"));
    terminal.answers("id -un", "labuser1");
    let download = hers.begin_large_download();
    let mut socket = hers.socket(&app).unwrap();
    assert_eq!(host.with_token(&token).0, 200);

    host.change("chage -E 1 labuser1");
    assert_has(&terminal.end(), &["labuser1 may not log in", "it has expired"]);
    assert!(socket.read().is_err());
    let (status, page) = hers.get("/files");
    assert_has(&format!("{status} {page}"), &["403 ", "it has expired"]);
    assert_cut_short(download);
    assert_eq!([hers.get("/").0, host.with_token(&token).0, his.get("/").0], [401, 401, 200]);
}

#[test]
#[ignore = "needs the lab"]
fn upload_gets_the_sites_umask_unless_the_user_has_set_another() {
    let host = Host::serving(&[]);
    let ann = &host.site.ann;
    let bob = &host.site.bob;
    ann.write(".profile", "# umask 0\nif false; then umask 002; fi\nshare() {\numask 0\n}");
    bob.write(".profile", "touch ~/ran\nif [ -f ~/.bashrc ]; then\n  . \"$HOME/.bashrc\"\nfi");
    bob.write(".bashrc", "[[ $- == *i* ]] || return\numask 007 # for the group");
    host.change(&format!(
        "sed -i '/^UMASK/d' /etc/login.defs; echo UMASK 027 >>/etc/login.defs
         sed -i 's|/home/labuser1|{}|; s|/home/labuser2|{}|' /etc/passwd",
        ann.dir(),
        bob.dir()
    ));
    assert_eq!(mode_of_an_upload(ann), "640");
    assert_eq!(mode_of_an_upload(bob), "660");
    // Bob's startup files do not run on the daemon's host.
    bob.ok("[[ ! -e ran ]]");
}

#[test]
#[ignore = "needs the lab"]
fn upload_is_as_private_as_the_login_wherever_its_umask_is_set() {
    let host = Host::serving(&[]);
    let ann = &host.site.ann;
    let bob = &host.site.bob;
    ann.write(".profile", "umask 002\nfor file in ~/.bashrc.d/*; do . \"$file\"; done");
    ann.write(".bashrc.d/group", format!("source {}/private", ann.dir()));
    ann.write("private", "umask 077\nshare() {\numask 002\n}");
    bob.write(".profile", "umask-open() { umask 002; }");
    host.change(&format!(
        "echo 'umask 027' >>/etc/bash.bashrc
         sed -i 's|/home/labuser1|{}|; s|/home/labuser2|{}|' /etc/passwd",
        ann.dir(),
        bob.dir()
    ));
    assert_eq!(mode_of_an_upload(ann), "600");
    assert_eq!(mode_of_an_upload(bob), "640");
    bob.write(".profile", "mask=077\numask \"$mask\"");
    until("the change counts", || mode_of_an_upload(bob) == "600");
}
