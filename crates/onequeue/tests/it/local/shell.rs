//! The portal's terminals, on this host.

use crate::support::tab::Tab;
use crate::support::{Home, assert_has, until};

#[test]
fn terminal_is_resized_and_ends_with_its_shell_when_its_user_signs_out() {
    let home = Home::new();
    let tab = Tab::of(&home);
    let mut terminal = tab.terminal("cluster=local");
    terminal.answers("echo $$ >pid; stty size", "30 200");
    terminal.control(r#"{"rows": 20, "columns": 150}"#);
    terminal.answers("until stty size | grep ^20; do :; done", "20 150");
    let mut others = [(); 9].map(|()| tab.terminal("cluster=local"));
    others.iter_mut().for_each(|other| other.answers("umask", "0022"));
    assert_has(&tab.terminal("cluster=local").end(), &["10 terminals"]);

    tab.send("/sign-out", "-d ''");
    assert_has(&terminal.end(), &["signed out"]);
    until("the shell has ended", || home.sh("kill -0 $(<pid)").code != 0);
    assert_eq!(tab.try_terminal("cluster=local").err(), Some(401));
}

#[test]
fn terminal_receives_sighup_though_the_daemon_was_started_under_nohup() {
    let home = Home::new();
    home.ok("nohup onequeue jobs");
    let mut terminal = Tab::of(&home).terminal("cluster=local");
    terminal.answers("sh -c 'kill -HUP $$'; echo code $?", "code 129");
}

#[test]
fn hosts_follow_from_the_cluster_files_and_the_jobs_allocation() {
    let home = Home::with_clusters(&["here"]);
    let file =
        |name, body| home.write(&format!("oq/clusters.d/{name}.yml"), format!("v2: {{{body}}}"));
    file("closed", "login: {host: closed-gate}, acls: [{adapter: group, groups: [nosuch]}]");
    file(
        "quiet",
        "job: {adapter: local}, metadata: {hidden: true}, batch_connect: {ssh_allow: false}",
    );
    home.ok("mkdir work");
    let [id, quiet] =
        ["here", "quiet"].map(|cluster| home.submit(&format!("-M {cluster} -D work job.sh")));
    for id in [&id, &quiet] {
        home.until_state(id, "running");
    }
    let tab = Tab::of(&home);
    let chooser = tab.get("/shell").1;
    assert_has(&chooser, &["/shell?cluster=here", &format!("/shell?job={id}")]);
    assert!(!chooser.contains("closed") && !chooser.contains("quiet"), "{chooser}");
    assert_has(&tab.get("/shell?cluster=here").1, &["onequeue assets install"]);

    tab.terminal(&format!("job={id}")).answers("pwd", &format!("{}/work", home.dir()));
    for (query, status) in [
        ("cluster=localhost".to_owned(), 404),
        ("cluster=closed".to_owned(), 403),
        ("login=here".to_owned(), 422),
        (format!("job={id}&node=another"), 403),
        (format!("job={quiet}"), 403),
    ] {
        assert_eq!(tab.try_terminal(&query).err(), Some(status), "{query}");
    }
    assert_eq!(tab.get("/files?cluster=closed").0, 403);
    home.write("work/go", "");
    home.until_state(&id, "completed");
    assert_eq!(tab.try_terminal(&format!("job={id}")).err(), Some(422));
}
