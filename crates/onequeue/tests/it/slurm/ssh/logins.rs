//! Logins that fail, or that need a password.

use std::net::TcpStream;
use std::process::Child;

use super::{Laptop, add_remote_cluster, close_ssh_connections, configure_ssh};
use crate::slurm::site::Site;
use crate::support::lab::{DIR, Lab, home_of};
use crate::support::tab::Tab;
use crate::support::{Home, assert_has, free_address, until};

/// An sshd that takes only a password, which the script `answer` gives.
struct PasswordSshd {
    sshd: Child,
    port: u16,
    root: Home,
    has_password: bool,
}

impl PasswordSshd {
    fn new() -> Self {
        let mut login_host = Self::without_password();
        let password = onequeue_spool::random_id();
        login_host.has_password = true;
        login_host.root.write("answer", format!("#!/bin/sh\necho {password}"));
        login_host
            .root
            .ok(&format!("chmod 755 . && echo labuser1:{password} | /usr/sbin/chpasswd"));
        login_host
    }

    /// Starts an sshd without setting the account's password, so nobody can log in.
    fn without_password() -> Self {
        Self::with_options("-o AuthenticationMethods=password")
    }

    /// Starts an sshd that accepts no key.
    fn with_options(options: &str) -> Self {
        let root = home_of("root");
        let port = free_address().port();
        root.write("banner", "Welcome\nPermission denied to strangers\n");
        let sshd = format!(
            "exec /usr/sbin/sshd -D -E $PWD/log -f /dev/null -h {}/ssh/host_key -o ListenAddress=127.0.0.1:{port} \
             -o PidFile=none -o AllowUsers=labuser1 -o AuthorizedKeysFile=none {options} -o Banner=$PWD/banner \
             -o 'ForceCommand=echo Message of the day; eval \"$SSH_ORIGINAL_COMMAND\"'",
            *DIR
        );
        let sshd = root.command(&sshd).spawn().unwrap();
        until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { sshd, port, root, has_password: false }
    }

    fn redirect_ssh_of(&self, user: &Home) {
        let known = user.ok(&format!("cut -d' ' -f1 {}/ssh/known_hosts", *DIR));
        configure_ssh(user, &format!("Port {}\nHostKeyAlias {known}", self.port));
    }

    /// Types the password into the portal's login terminal.
    fn login_through_portal(&self, tab: &Tab) {
        let mut terminal = tab.terminal("login=far");
        terminal.shows("password:");
        terminal.enter(&self.root.ok("./answer"));
        assert_has(&terminal.end(), &["connected to far"]);
    }

    fn login(&self, user: &Home) -> String {
        user.ok(&format!(
            "SSH_ASKPASS_REQUIRE=force SSH_ASKPASS={}/answer onequeue clusters login far",
            self.root.dir()
        ))
    }
}

impl Drop for PasswordSshd {
    fn drop(&mut self) {
        if self.has_password {
            self.root.sh("/usr/sbin/usermod -p '*' labuser1");
        }
        self.sshd.kill().unwrap();
        self.sshd.wait().unwrap();
    }
}

#[test]
#[ignore = "needs the lab"]
fn jump_host_that_asks_for_a_password_is_sent_none_and_needs_a_login() {
    sends_no_password_to_a_jump_host(&Laptop::new());
}

#[test]
#[ignore = "needs the lab"]
fn jump_host_is_sent_no_password_from_a_noexec_file_system() {
    let laptop = Laptop::new();
    let root = home_of("root");
    laptop.ok("mkdir oq/ssh");
    let line = format!(
        "cd {} && mount -t tmpfs -o noexec,mode=700,uid=labuser2 none oq/ssh && \
         setpriv --reuid labuser2 --regid labuser2 --init-groups \
         env HOME=$PWD ONEQUEUE_HOME=$PWD/oq PATH=$PWD/path:$PATH onequeue clusters",
        laptop.dir()
    );
    // The daemon keeps this mount to itself. It reaches no host until the test names one.
    laptop.ok("mv oq/clusters.d/far.yml .");
    root.ok(&format!("unshare --mount bash -c '{line}'"));
    sends_no_password_to_a_jump_host(&laptop);
}

#[test]
#[ignore = "needs the lab"]
fn login_that_fails_in_any_words_is_tried_ever_more_rarely() {
    let laptop = Laptop::new();
    let login_host = PasswordSshd::with_options("-o MaxAuthTries=1");
    login_host.redirect_ssh_of(&laptop);
    laptop.until_job(&laptop.submit_there("--wrap true"), "waiting", |job| {
        job["reason"].to_string().contains("refuses the login")
    });
    assert_has(&laptop.ok("onequeue clusters"), &["Too many authentication", "IdentitiesOnly"]);

    // From 9.5, this is all that ssh does when a host closes the connection.
    laptop.ok("onequeue stop");
    let tries = format!("{}/tries", laptop.dir());
    laptop.write(
        "path/ssh",
        format!("#!/bin/bash\n[[ $* == *-O* ]] || date +%s.%N >>{tries}\nexit 255"),
    );
    laptop.ok("onequeue clusters");
    let times =
        || laptop.read("tries").lines().map(|line| line.parse().unwrap()).collect::<Vec<f64>>();
    until("it has tried three times", || times().len() >= 3);
    assert!(times()[2] - times()[1] >= 4.0, "{:?}", times());
    assert_has(&laptop.ok("onequeue clusters"), &["closed the connection before a login"]);
}

fn sends_no_password_to_a_jump_host(laptop: &Laptop) {
    let login_host = PasswordSshd::without_password();
    let jump = format!(
        "LogLevel QUIET\nHost lab-login\nProxyJump labuser1@jump:{}\nHost jump\nHostName 127.0.0.1\n\
         StrictHostKeyChecking no\nUserKnownHostsFile /dev/null",
        login_host.port
    );
    configure_ssh(laptop, &jump);
    add_remote_cluster(laptop, &laptop.there, "", "");
    let id = laptop.submit_there("--wrap true");
    laptop.until_job(&id, "waiting", |job| job["reason"].to_string().contains("needs a login"));
    until("sshd has seen it leave", || login_host.root.read("log").contains("authenticating user"));
    assert!(!login_host.root.read("log").contains("Failed password"));
}

#[test]
#[ignore = "needs the lab"]
fn each_failure_to_reach_a_cluster_has_its_own_message_and_the_job_waits() {
    let laptop = Laptop::new();
    laptop.ok(&format!("ssh-keygen -qt ed25519 -N '' -f other && echo $(cut -d' ' -f1 {}/ssh/known_hosts) $(cat other.pub) >wrong", *DIR));
    laptop.ok(&format!(
        "sed 's/^SlurmctldPort=.*/SlurmctldPort=1\\nMessageTimeout=1/' {} >dead.conf",
        laptop.there.conf("dev")
    ));
    laptop.there.write("dead.conf", laptop.read("dead.conf"));
    let mut id = None;
    let known = |file: &str| format!("UserKnownHostsFile {}/{file}", laptop.dir());
    let dead = format!("env: {{SLURM_CONF: {}/dead.conf}}", laptop.there.dir());
    for (ssh, own, expected) in [
        (known("wrong"), "", "is not the one that is known for it"),
        (known("none"), "", "is not known yet"),
        ("User nosuch".to_owned(), "", "refuses the login"),
        ("Port 1".to_owned(), "", "Connection refused"),
        (String::new(), "bin: /nowhere", "on lab-login cannot be run: there is no such command"),
        (String::new(), &dead, "Unable to contact slurm controller"),
    ] {
        laptop.ok("onequeue stop");
        configure_ssh(&laptop, &format!("LogLevel QUIET\n{ssh}"));
        add_remote_cluster(&laptop, &laptop.there, "", own);
        let id = id.get_or_insert_with(|| laptop.submit_there("--wrap true"));
        laptop.until_job(id, expected, |job| job["reason"].as_str().unwrap().contains(expected));
        assert_has(&laptop.ok("onequeue clusters"), &[expected]);
    }
    add_remote_cluster(&laptop, &laptop.there, "", "");
    laptop.ends(&id.unwrap(), "completed", Some(0));
}

/// The site's `ssh` takes each user's configuration from that user's directory.
fn site_with(site: &mut Site, own: &str) {
    let anns = site.ann.dir();
    let bobs = site.bob.dir();
    site.write("path/ssh", format!("#!/bin/sh\n[ $USER = labuser1 ] && exec {anns}/path/ssh \"$@\"\nexec {bobs}/path/ssh \"$@\""));
    site.ok("rm oq/clusters.d/*");
    add_remote_cluster(site, &site.ann, "", own);
    site.start();
}

/// One test, since the password is the machine's and a site's sockets are in its users' homes.
#[test]
#[ignore = "needs the lab"]
fn job_waits_for_a_password_and_runs_after_its_user_has_logged_in() {
    let login_host = PasswordSshd::new();
    let waits = |user: &Home, id: &str| {
        let job = user.until_job(id, "waiting", |job| {
            job["reason"].as_str().unwrap().contains("needs a login")
        });
        assert_has(&user.why(id), &["is waiting", "onequeue clusters login far"]);
        assert_has(&user.ok("onequeue clusters"), &["needs login"]);
        assert_eq!(job["copies"], serde_json::json!([]));
    };
    let laptop = Laptop::new();
    login_host.redirect_ssh_of(&laptop);
    let id = laptop.submit_there("--wrap true");
    waits(&laptop, &id);
    laptop.doctor("").has("ssh-needs-login", &["error: far", "onequeue clusters login far"]);
    laptop
        .sh("SSH_ASKPASS_REQUIRE=force SSH_ASKPASS=echo onequeue clusters login far")
        .refused(&["login to lab-login failed"]);
    assert_eq!(login_host.login(&laptop), "connected to far, as labuser1@lab-login");
    laptop.doctor("").has_errors(&[]);
    laptop.ends(&id, "completed", Some(0));
    drop(laptop);

    // On a site each user has a connection of their own, with or without an account that polls.
    for own in ["", "poll_user: labuser1"] {
        let mut site = Site::of(Lab::sharing(&["dev"]));
        configure_ssh(&site.ann, "");
        login_host.redirect_ssh_of(&site.bob);
        site.set("portal: {listen: '127.0.0.1:0'}");
        site_with(&mut site, own);
        let ann = &site.ann;
        let bob = &site.bob;
        let id = bob.submit(&format!("-D {} --wrap ./job.sh", ann.dir()));
        bob.until_job(&id, "waiting", |job| {
            job["reason"].as_str().unwrap().contains("clusters login far")
        });
        assert_eq!(ann.ok("onequeue run -- echo hers"), "hers");
        assert_eq!(ann.json("onequeue clusters --json")[0]["reachable"], true);
        let tab = Tab::of(bob);
        let anns_script = format!("/files?cluster=far&path={}/job.sh", ann.dir());
        assert_has(&tab.get(&anns_script).1, &["/shell?login=far"]);
        login_host.login_through_portal(&tab);
        bob.until_state(&id, "running");
        assert_has(&tab.get(&anns_script).1, &["echo run"]);

        // The job's receipt is out of reach until Bob logs in again.
        close_ssh_connections(bob, "~labuser2/.onequeue/ssh");
        ann.let_jobs_end();
        let job = bob.until_job(&id, "out of reach", |job| {
            job["reason"].as_str().is_some_and(|reason| reason.contains("needs a login"))
        });
        assert!(job["stale"] == true || job["state"] == "ending", "{job:#}");
        login_host.login(bob);
        bob.ends(&id, "completed", Some(0));
        site.ok("onequeue stop");
        close_ssh_connections(bob, "~labuser2/.onequeue/ssh");
        close_ssh_connections(ann, "~labuser1/.onequeue/ssh");
    }

    // Only a login of the account that polls can help when its connection is the one that is down.
    let mut site = Site::of(Lab::sharing(&["dev"]));
    configure_ssh(&site.ann, "");
    login_host.redirect_ssh_of(&site.bob);
    site_with(&mut site, "poll_user: labuser2");
    let ann = &site.ann;
    let bob = &site.bob;
    let id = ann.submit("--wrap true");
    ann.until_job(&id, "waiting", |job| job["reason"].to_string().contains("needs a login"));
    let output = ann.why(&id) + &ann.ok("onequeue clusters");
    assert_has(&output, &["connection of labuser2", "admins"]);
    assert!(!output.contains("clusters login"), "{output}");
    ann.sh("onequeue clusters login far").refused(&["labuser2, which polls far", "admins"]);
    login_host.login(bob);
    ann.ends(&id, "completed", Some(0));
    site.ok("onequeue stop");
    close_ssh_connections(bob, "~labuser2/.onequeue/ssh");
    close_ssh_connections(ann, "~labuser1/.onequeue/ssh");
}
