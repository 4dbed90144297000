//! The portal's files, terminals and apps on another host.

use super::Laptop;
use crate::support::app::Backend;
use crate::support::lab::DIR;
use crate::support::tab::Tab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn portal_reaches_the_files_the_login_host_and_a_jobs_node_while_polls_go_on() {
    let laptop = Laptop::new();
    laptop.write("oq/clusters.d/gate.yml", "v2: {login: {host: lab-login}}");
    let tab = Tab::of(&laptop);
    let there = laptop.there.dir();
    laptop.ok("head -c 3000000 /dev/urandom >sent");
    let file = format!("path={there}/a%0A%FF");
    assert_eq!(tab.send(&format!("/files/upload?cluster=far&{file}"), "-T sent").0, 204);
    assert_eq!(tab.send(&format!("/files/download?cluster=gate&{file}"), "-o back").0, 200);
    laptop.ok("cmp sent back");
    assert_has(&tab.get(&format!("/files?cluster=far&path={there}")).1, &[r"a\n\xff"]);
    assert_eq!(tab.get(&format!("/files/download?{file}")).0, 403);

    // Open more terminals than their share of the SSH connection allows.
    let mut terminals = [(); 4].map(|()| tab.terminal("cluster=gate"));
    terminals.iter_mut().for_each(|terminal| terminal.answers("id -un", "labuser1"));
    let id = laptop.submit_there("--wrap ./job.sh");
    laptop.until_state(&id, "running");
    let mut terminal = tab.terminal(&format!("job={id}"));
    terminal.answers(
        "echo $SLURM_JOB_ID $PWD",
        &format!("{} {there}", laptop.show(&id)["native_id"].as_str().unwrap()),
    );
}

#[test]
#[ignore = "needs the lab"]
fn app_gets_its_files_on_the_other_storage_and_is_reached_through_a_tunnel() {
    let laptop = Laptop::new();
    let backend = Backend::start();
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
    let (id, path) = laptop.launch("echo");
    let tab = Tab::of(&laptop);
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
    let log = laptop.ok(&format!("onequeue logs {id}"));
    let there = data.replace("%u", "labuser1");
    assert_eq!(log.lines().next().unwrap().matches(&there).count(), 2, "{log}");
}
