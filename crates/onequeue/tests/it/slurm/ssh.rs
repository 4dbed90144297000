//! Clusters that are reached by SSH. The account there is labuser1, and the user here labuser2,
//! who can read nothing of labuser1's.

use std::net::TcpStream;
use std::ops::Deref;
use std::process::Child;

use super::site::Site;
use crate::support::app::Backend;
use crate::support::lab::{DIR, Lab, home_of};
use crate::support::tab::Tab;
use crate::support::{Home, assert_has, free_address, until};

/// Gives the user the lab's key, and `ssh` a configuration in which `first` overrides the lab's.
pub fn equip(user: &Home, first: &str) {
    let lab = |name: &str| std::fs::read_to_string(format!("{}/ssh/{name}", *DIR)).unwrap();
    user.write("key", lab("labuser1"));
    user.ok("chmod 600 key");
    let config =
        lab("config").replace(&format!("{}/ssh/labuser1", *DIR), &format!("{}/key", user.dir()));
    user.write("config", format!("{first}\n{config}"));
    user.write("path/ssh", format!("#!/bin/sh\nexec /usr/bin/ssh -F {}/config \"$@\"", user.dir()));
}

pub fn hang_up(user: &Home, sockets: &str) {
    user.sh(&format!(
        "cd {sockets} && for s in *; do /usr/bin/ssh -F /dev/null -S $s -O exit x; done"
    ));
}

fn reach(home: &Home, lab: &Lab, job: &str, own: &str) {
    home.cluster(
        "far",
        &format!("adapter: slurm, submit_host: lab-login, conf: {}, {job}", lab.conf("dev")),
    );
    home.own_keys("far", &format!("spool: {}/spool, {own}", lab.dir()));
}

/// A personal installation. `there` is the account's own storage.
struct Laptop {
    here: Home,
    there: Lab,
}

impl Deref for Laptop {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.here
    }
}

impl Laptop {
    fn new() -> Self {
        let laptop = Self { here: home_of("labuser2"), there: Lab::sharing(&["dev"]) };
        [&laptop.here, &laptop.there].into_iter().for_each(|home| drop(home.ok("chmod 700 .")));
        equip(&laptop, "");
        reach(&laptop, &laptop.there, "", "");
        laptop
    }

    fn submit_there(&self, words: &str) -> String {
        self.submit(&format!("-D {} {words}", self.there.dir()))
    }

    /// The one that a job got in the account's home.
    fn remove_own_directory(&self, id: &str) {
        let why = self.why(id);
        let (_, name) = why.split_once("is /home/labuser1/onequeue-jobs/").unwrap();
        self.there
            .ok(&format!("rm -r ~labuser1/onequeue-jobs/{}", name.split('.').next().unwrap()));
    }

    /// Puts a script in front of the sbatch there.
    fn front(&self, script: &str) {
        self.there.write("sbatch", format!("#!/bin/bash\ncd {}\n{script}", self.there.dir()));
        reach(
            self,
            &self.there,
            &format!("bin_overrides: {{sbatch: {}/sbatch}}", self.there.dir()),
            "",
        );
    }
}

impl Drop for Laptop {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.sh("onequeue stop");
        }
        hang_up(self, "oq/ssh");
    }
}

/// An sshd that takes only a password, which the script `answer` gives.
struct Doorman {
    sshd: Child,
    port: u16,
    root: Home,
    has_password: bool,
}

impl Doorman {
    fn new() -> Self {
        let (mut doorman, password) = (Self::without_password(), onequeue_adapters::random_token());
        doorman.has_password = true;
        doorman.root.write("answer", format!("#!/bin/sh\necho {password}"));
        doorman.root.ok(&format!("chmod 755 . && echo labuser1:{password} | /usr/sbin/chpasswd"));
        doorman
    }

    /// It leaves the account's password alone, so it lets nobody in.
    fn without_password() -> Self {
        Self::with_options("-o AuthenticationMethods=password")
    }

    /// It knows no key either.
    fn with_options(options: &str) -> Self {
        let (root, port) = (home_of("root"), free_address().port());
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

    fn guard(&self, user: &Home) {
        let known = user.ok(&format!("cut -d' ' -f1 {}/ssh/known_hosts", *DIR));
        equip(user, &format!("Port {}\nHostKeyAlias {known}", self.port));
    }

    /// On the portal's terminal.
    fn login_in(&self, tab: &Tab) {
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

impl Drop for Doorman {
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
fn job_is_submitted_followed_read_and_cancelled_with_no_shared_files() {
    let laptop = Laptop::new();
    assert_ne!(laptop.sh(&format!("ls {}", laptop.there.dir())).code, 0);
    let name = r#"$(touch pwned); `touch pwned` "q" \ * '\''"#;
    let id = laptop.submit_there(&format!(
        "-J '{name}' --wrap 'echo \"$SLURM_JOB_NAME\" $USER $HOME; ./job.sh 3'"
    ));
    laptop.there.until_runs(1);
    let job = laptop.until_state(&id, "running");
    let name = name.replace(r"'\''", "'");
    assert_eq!((&job["name"], &job["user"]), (&name.as_str().into(), &"labuser2".into()));
    assert_eq!(
        laptop.ok(&format!("onequeue logs {id}")),
        format!("{name} labuser1 /home/labuser1")
    );
    assert_eq!(laptop.there.sh("ls pwned ~labuser1/pwned").stdout, "");

    let (cancelled, array) = (
        laptop.submit_there("--wrap 'echo began; sleep 900'"),
        laptop.submit_there("-a 1-3 --wrap true"),
    );
    let logs = format!("onequeue logs {cancelled}");
    until("the script has begun", || laptop.sh(&logs).stdout.contains("began"));
    laptop.until_state(&cancelled, "running");
    laptop.ok(&format!("onequeue cancel {cancelled}"));
    laptop.until_state(&cancelled, "cancelled");
    assert_has(&laptop.ok(&logs), &["CANCELLED"]);
    let adopted = format!("far:{}", laptop.there.sbatch("dev", "-H job.sh"));
    assert_eq!(laptop.until_state(&adopted, "held")["user"], "labuser2");
    laptop.there.go();
    laptop.ends(&id, "failed", Some(3));
    laptop.ends(&array, "completed", Some(0));
    until("the spool is tidy", || laptop.there.ok("ls spool").is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn connection_that_is_cut_in_the_middle_of_a_submit_gives_one_run() {
    for cut_after_landing in [true, false] {
        let laptop = Laptop::new();
        let (land, wait) =
            ("sbatch \"$@\" >answer", "touch stuck; until [[ -e cut ]]; do sleep 0.1; done");
        let first = if cut_after_landing { [land, wait] } else { [wait, land] };
        laptop.front(&format!(
            "[[ -e stuck ]] && exec sbatch \"$@\"\n{}\ntouch over",
            first.join("\n")
        ));
        let id = laptop.submit_there("--no-wait --wrap ./job.sh");
        laptop.there.until_file("stuck");
        hang_up(&laptop, "oq/ssh");
        laptop.until_state(&id, "running");
        laptop.there.write("cut", "");
        laptop.there.until_file("over");
        laptop.there.go();
        laptop.ends(&id, "completed", Some(0));
        until("both copies are out", || laptop.there.queue("dev").is_empty());
        assert_eq!(laptop.there.runs(), 1);
    }
}

#[test]
#[ignore = "needs the lab"]
fn named_files_go_with_a_job_and_come_back_before_it_ends() {
    let laptop = Laptop::new();
    laptop.ok("mkdir -p work/sub && head -c 3000000 /dev/urandom >'work/sub/in put'");
    let copy = "cd sub && cp in?put $SLURM_ARRAY_TASK_ID.dat && pwd";
    let submitted = laptop.ok(&format!("cd work && onequeue submit -a 1-2 -o sub/%a.out --copy-in 'sub/in put' --copy-out sub/%a.dat --wrap '{copy}'"));
    laptop.ends(&submitted, "completed", Some(0));
    laptop.ok("cd work/sub && cmp in?put 1.dat && cmp in?put 2.dat");
    assert_has(
        &laptop.ok(&format!("onequeue logs {submitted}_2")),
        &["/sub\n", "so the job runs in"],
    );
    laptop.remove_own_directory(&format!("{submitted}_1"));

    laptop
        .sh("onequeue submit --copy-in nosuch job.sh")
        .refused(&["nosuch cannot be copied to far"]);
    laptop.sh("onequeue submit --copy-out ../x job.sh").refused(&["within the working directory"]);
}

#[test]
#[ignore = "needs the lab"]
fn jobs_that_copy_files_of_one_name_get_and_give_back_only_their_own() {
    let laptop = Laptop::new();
    let submit = |dir: &str, script: &str| {
        laptop.ok(&format!("mkdir {dir} && cd {dir} && echo {dir} | tee in >out"));
        let words = format!("--copy-in in --copy-out out,in --wrap '{script}'");
        laptop.ok(&format!("cd {dir} && onequeue submit -H {words}"))
    };
    let ids =
        [submit("a", "cat in in >out"), submit("b", "cat in in >out"), submit("c", "echo >out")];
    laptop.write("c/in", "edited");
    for id in &ids {
        laptop.ok(&format!("onequeue release {id}"));
        laptop.ends(id, "completed", Some(0));
        laptop.remove_own_directory(id);
    }
    assert_eq!(laptop.ok("cat a/out b/out c/out c/in | xargs"), "a a b b edited");
}

#[test]
#[ignore = "needs the lab"]
fn job_whose_files_do_not_come_back_has_failed_and_its_dependent_never_starts() {
    let laptop = Laptop::new();
    // Both hosts have this directory, and the job does not write the file that lies there.
    laptop.there.write("old", "stale");
    let unwritten = laptop.submit_there("--copy-out old --wrap true");
    laptop.ok("mkdir -m 555 closed");
    let unstored =
        laptop.submit("--copy-out closed/result --wrap 'mkdir closed; date >closed/result'");
    let missing = laptop.submit_there("--copy-out none --wrap true");
    let child = laptop.submit_there(&format!("-d afterok:{missing} job.sh"));
    for (id, cause) in [
        (&unwritten, "the job did not write it"),
        (&unstored, "Permission denied"),
        (&missing, "none was not copied back from far: No such file"),
    ] {
        let job = laptop.ends(id, "failed", Some(0));
        assert_has(&job["reason"].to_string(), &["--copy-out", cause]);
    }
    laptop.ends(&child, "cancelled", None);
    laptop.remove_own_directory(&unstored);
}

#[test]
#[ignore = "needs the lab"]
fn job_whose_working_directory_is_missing_gets_its_own_which_outlasts_the_clean_up() {
    let laptop = Laptop::new();
    let ids = ["a", "b"].map(|word| {
        laptop.submit(&format!("-o logs/out --wrap 'echo {word} >>result; echo \"in $PWD\"'"))
    });
    ids.iter().for_each(|id| drop(laptop.ends(id, "completed", Some(0))));
    until("the spool is tidy", || laptop.there.ok("ls spool").is_empty());
    for (id, word) in ids.iter().zip(["a", "b"]) {
        let output = laptop.ok(&format!("onequeue logs {id}"));
        let dir = output.lines().next().unwrap().strip_prefix("in ").unwrap();
        assert_has(&laptop.why(id), &[&format!("its directory is {dir}")]);
        assert_has(&output, &[&format!("so the job runs in {dir}")]);
        assert_eq!(laptop.there.ok(&format!("cat {dir}/result")), word);
        laptop.remove_own_directory(id);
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
    let (laptop, root) = (Laptop::new(), home_of("root"));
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
    let (laptop, doorman) = (Laptop::new(), Doorman::with_options("-o MaxAuthTries=1"));
    doorman.guard(&laptop);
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
    let times = || laptop.read("tries").lines().map(|it| it.parse().unwrap()).collect::<Vec<f64>>();
    until("it has tried three times", || times().len() >= 3);
    assert!(times()[2] - times()[1] >= 4.0, "{:?}", times());
    assert_has(&laptop.ok("onequeue clusters"), &["closed the connection before a login"]);
}

fn sends_no_password_to_a_jump_host(laptop: &Laptop) {
    let doorman = Doorman::without_password();
    let jump = format!(
        "LogLevel QUIET\nHost lab-login\nProxyJump labuser1@jump:{}\nHost jump\nHostName 127.0.0.1\n\
         StrictHostKeyChecking no\nUserKnownHostsFile /dev/null",
        doorman.port
    );
    equip(laptop, &jump);
    reach(laptop, &laptop.there, "", "");
    let id = laptop.submit_there("--wrap true");
    laptop.until_job(&id, "waiting", |job| job["reason"].to_string().contains("needs a login"));
    until("sshd has seen it leave", || doorman.root.read("log").contains("authenticating user"));
    assert!(!doorman.root.read("log").contains("Failed password"));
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
    let (mut id, known) =
        (None, |file: &str| format!("UserKnownHostsFile {}/{file}", laptop.dir()));
    let dead = format!("env: {{SLURM_CONF: {}/dead.conf}}", laptop.there.dir());
    for (ssh, own, words) in [
        (known("wrong"), "", "is not the one that is known for it"),
        (known("none"), "", "is not known yet"),
        ("User nosuch".to_owned(), "", "refuses the login"),
        ("Port 1".to_owned(), "", "Connection refused"),
        (String::new(), "bin: /nowhere", "on lab-login cannot be run: there is no such command"),
        (String::new(), &dead, "Unable to contact slurm controller"),
    ] {
        laptop.ok("onequeue stop");
        equip(&laptop, &format!("LogLevel QUIET\n{ssh}"));
        reach(&laptop, &laptop.there, "", own);
        let id = id.get_or_insert_with(|| laptop.submit_there("--wrap true"));
        laptop.until_job(id, words, |job| job["reason"].as_str().unwrap().contains(words));
        assert_has(&laptop.ok("onequeue clusters"), &[words]);
    }
    reach(&laptop, &laptop.there, "", "");
    laptop.ends(&id.unwrap(), "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn portal_reaches_the_files_the_login_host_and_a_jobs_node_while_polls_go_on() {
    let laptop = Laptop::new();
    laptop.write("oq/clusters.d/gate.yml", "v2: {login: {host: lab-login}}");
    let (tab, there) = (Tab::of(&laptop), laptop.there.dir());
    laptop.ok("head -c 3000000 /dev/urandom >sent");
    let file = format!("path={there}/a%0A%FF");
    assert_eq!(tab.send(&format!("/files/upload?cluster=far&{file}"), "-T sent").0, 204);
    assert_eq!(tab.send(&format!("/files/download?cluster=gate&{file}"), "-o back").0, 200);
    laptop.ok("cmp sent back");
    assert_has(&tab.get(&format!("/files?cluster=far&path={there}")).1, &[r"a\n\xff"]);
    assert_eq!(tab.get(&format!("/files/download?{file}")).0, 403);

    // More than their share of the connection.
    let mut terminals = [(); 4].map(|()| tab.terminal("cluster=gate"));
    terminals.iter_mut().for_each(|it| it.answers("id -un", "labuser1"));
    let id = laptop.submit_there("--wrap ./job.sh");
    laptop.until_state(&id, "running");
    let mut terminal = tab.terminal(&format!("job={id}"));
    terminal.answers(
        "echo $SLURM_JOB_ID $PWD",
        &format!("{} {there}", laptop.show(&id)["native_id"].as_str().unwrap()),
    );
}

/// The site's `ssh` takes each user's configuration from that user's directory.
fn site_with(site: &mut Site, own: &str) {
    let (anns, bobs) = (site.ann.dir(), site.bob.dir());
    site.write("path/ssh", format!("#!/bin/sh\n[ $USER = labuser1 ] && exec {anns}/path/ssh \"$@\"\nexec {bobs}/path/ssh \"$@\""));
    site.ok("rm oq/clusters.d/*");
    reach(site, &site.ann, "", own);
    site.start();
}

/// One test, since the password is the machine's and a site's sockets are in its users' homes.
#[test]
#[ignore = "needs the lab"]
fn job_waits_for_a_password_and_runs_after_its_user_has_logged_in() {
    let doorman = Doorman::new();
    let waits = |user: &Home, id: &str| {
        let job = user.until_job(id, "waiting", |job| {
            job["reason"].as_str().unwrap().contains("needs a login")
        });
        assert_has(&user.why(id), &["is waiting", "onequeue clusters login far"]);
        assert_has(&user.ok("onequeue clusters"), &["needs login"]);
        assert_eq!(job["copies"], serde_json::json!([]));
    };
    let laptop = Laptop::new();
    doorman.guard(&laptop);
    let id = laptop.submit_there("--wrap true");
    waits(&laptop, &id);
    laptop.doctor("").has("ssh-needs-login", &["error: far", "onequeue clusters login far"]);
    laptop
        .sh("SSH_ASKPASS_REQUIRE=force SSH_ASKPASS=echo onequeue clusters login far")
        .refused(&["login to lab-login failed"]);
    assert_eq!(doorman.login(&laptop), "connected to far, as labuser1@lab-login");
    laptop.doctor("").has_errors(&[]);
    laptop.ends(&id, "completed", Some(0));
    drop(laptop);

    // On a site each user has a connection of their own, with or without an account that polls.
    for own in ["", "poll_user: labuser1"] {
        let mut site = Site::of(Lab::sharing(&["dev"]));
        equip(&site.ann, "");
        doorman.guard(&site.bob);
        site.set("portal: {listen: '127.0.0.1:0'}");
        site_with(&mut site, own);
        let (ann, bob) = (&site.ann, &site.bob);
        let id = bob.submit(&format!("-D {} --wrap ./job.sh", ann.dir()));
        bob.until_job(&id, "waiting", |job| {
            job["reason"].as_str().unwrap().contains("clusters login far")
        });
        assert_eq!(ann.ok("onequeue run -- echo hers"), "hers");
        assert_eq!(ann.json("onequeue clusters --json")[0]["reachable"], true);
        let (tab, anns_script) =
            (Tab::of(bob), format!("/files?cluster=far&path={}/job.sh", ann.dir()));
        assert_has(&tab.get(&anns_script).1, &["/shell?login=far"]);
        doorman.login_in(&tab);
        bob.until_state(&id, "running");
        assert_has(&tab.get(&anns_script).1, &["echo run"]);

        // Its receipt is out of reach until he logs in again.
        hang_up(bob, "~labuser2/.onequeue/ssh");
        ann.go();
        let job = bob.until_job(&id, "out of reach", |job| {
            job["reason"].as_str().is_some_and(|it| it.contains("needs a login"))
        });
        assert!(job["stale"] == true || job["state"] == "ending", "{job:#}");
        doorman.login(bob);
        bob.ends(&id, "completed", Some(0));
        site.ok("onequeue stop");
        hang_up(bob, "~labuser2/.onequeue/ssh");
        hang_up(ann, "~labuser1/.onequeue/ssh");
    }

    // Only a login of the account that polls can help when its connection is the one that is down.
    let mut site = Site::of(Lab::sharing(&["dev"]));
    equip(&site.ann, "");
    doorman.guard(&site.bob);
    site_with(&mut site, "poll_user: labuser2");
    let (ann, bob) = (&site.ann, &site.bob);
    let id = ann.submit("--wrap true");
    ann.until_job(&id, "waiting", |job| job["reason"].to_string().contains("needs a login"));
    let said = ann.why(&id) + &ann.ok("onequeue clusters");
    assert_has(&said, &["connection of labuser2", "admins"]);
    assert!(!said.contains("clusters login"), "{said}");
    ann.sh("onequeue clusters login far").refused(&["labuser2, which polls far", "admins"]);
    doorman.login(bob);
    ann.ends(&id, "completed", Some(0));
    site.ok("onequeue stop");
    hang_up(bob, "~labuser2/.onequeue/ssh");
    hang_up(ann, "~labuser1/.onequeue/ssh");
}

#[test]
#[ignore = "needs the lab"]
fn federation_with_a_cluster_whose_nodes_nobody_looks_at_is_warned_of() {
    let site = Site::serving(&[], "");
    site.cluster("here", "adapter: local");
    reach(&site, &site.ann, "", "");
    assert!(!site.sh("onequeue clusters").stderr.contains("poll_user"));
    site.set("federations: {both: {clusters: [far, here]}}");
    assert_has(&site.sh("onequeue clusters").stderr, &["nodes of far", "in both", "poll_user"]);
}

#[test]
#[ignore = "needs the lab"]
fn app_gets_its_files_on_the_other_storage_and_is_reached_through_a_tunnel() {
    let (laptop, backend) = (Laptop::new(), Backend::start());
    let data = format!("{}/work/%u/apps", *DIR);
    laptop.settings(&format!("apps: {{render_seconds: 60, data: {data}}}"));
    laptop.write(
        "path/ssh",
        laptop
            .read("path/ssh")
            .replace("exec", &format!("echo \"$@\" >>{}/calls\nexec", laptop.dir())),
    );
    laptop.app(
        "echo",
        &[
            ("form.yml", "form: []"),
            ("template/before.sh", &format!("port={}", backend.port)),
            (
                "template/script.sh.erb",
                "#!/bin/bash\necho <%= session.staged_root %> is $PWD; sleep 900",
            ),
        ],
    );
    let ((id, path), tab) = (laptop.launch("echo"), Tab::of(&laptop));
    assert_has(&tab.get(&format!("{path}a?b")).1, &[&format!("GET {path}a?b HTTP")]);
    assert_has(&laptop.read("calls"), &[&format!(":{} -- lab-login", backend.port)]);
    let mut socket = tab.socket(&path).unwrap();
    socket.send("through".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "through".into());
    drop(backend);
    assert_eq!(tab.get(&path).0, 503);

    until("the script has begun", || {
        laptop.sh(&format!("onequeue logs {id}")).stdout.contains(" is ")
    });
    laptop.ok(&format!("onequeue cancel {id}"));
    laptop.until_state(&id, "cancelled");
    let (log, there) = (laptop.ok(&format!("onequeue logs {id}")), data.replace("%u", "labuser1"));
    assert_eq!(log.lines().next().unwrap().matches(&there).count(), 2, "{log}");
}
