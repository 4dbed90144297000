//! The portal's files and terminals, each as its own user.

use super::Site;
use crate::support::assert_has;
use crate::support::lab::{Lab, home_of};
use crate::support::tab::Tab;

#[test]
#[ignore = "needs the lab"]
fn files_are_reached_as_their_user_and_neither_dots_nor_links_reach_more() {
    let site = Site::serving(&[], "portal: {listen: '127.0.0.1:0'}");
    site.cluster("here", "adapter: local");
    let ann = &site.ann;
    let bob = &site.bob;
    let anns = site.ann.dir();
    let bobs = site.bob.dir();
    ann.write("secret", "of ann's");
    bob.ok(&format!("ln -s {anns}/secret link"));
    let tab = Tab::of(bob);
    let dots = format!("{bobs}/../{}", anns.rsplit('/').next().unwrap());
    for path in
        ["link", "oq/ledger.db"].map(|name| format!("{bobs}/{name}")).into_iter().chain([dots])
    {
        for page in ["", "/download", "/edit"] {
            let (status, body) = tab.get(&format!("/files{page}?path={path}"));
            assert!(
                [403, 404, 422].contains(&status) && !body.contains("secret"),
                "{path}: {body}"
            );
        }
    }
    let put = |path| tab.send(&format!("/files/upload?replace=true&path={path}"), "-T job.sh").0;
    assert_eq!((put(format!("{bobs}/link")), put(format!("{bobs}/own"))), (403, 204));
    assert_eq!(
        (&*ann.read("secret"), &*bob.ok("stat -c '%U %a' own")),
        ("of ann's", "labuser2 644")
    );
    assert!(site.audit().iter().any(|line| line["detail"]["path"] == format!("{bobs}/own")));

    let root = Tab::of(&site);
    for (status, page) in ["/files", "/shell"].map(|path| root.get(path)) {
        assert_has(&format!("{status} {page}"), &["403 ", "system account"]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn only_its_owner_gets_a_shell_on_a_jobs_node_on_the_sibling_that_runs_it() {
    let lab = Lab::sharing(&["alpha"]);
    let native_id = lab.sbatch("alpha", "-M beta -N2 --array=3-4%1 job.sh");
    let mut site = Site::of(lab);
    site.set("admins: [labuser2]\nportal: {listen: '127.0.0.1:0'}");
    site.start();
    let id = site.ann.until_state(&format!("beta:{native_id}_3"), "running")["id"].to_string();
    let ann = Tab::of(&site.ann);
    let bob = Tab::of(&site.bob);
    let mut terminal = ann.terminal(&format!("job={id}&node=beta2"));
    let expected = format!("labuser1 beta2 {}", site.ann.dir());
    terminal.answers("echo $(id -un) $SLURMD_NODENAME $PWD", &expected);
    assert_eq!(bob.try_terminal(&format!("job={id}")).err(), Some(403));
    let command = "echo $(id -un) $(stat -Lc %U /dev/stdin) $SECRET_OF_ROOT";
    terminal.answers(command, "labuser1 labuser1");
    site.ann.ok(&format!("onequeue cancel {id}"));
    terminal.end();
}

#[test]
#[ignore = "needs the lab"]
fn cluster_file_with_no_host_gives_no_shell_on_the_daemons_host() {
    let mut site = Site::of(Lab::sharing(&["dev"]));
    site.cluster("here", "adapter: local");
    site.write("oq/clusters.d/gate.yml", "v2: {login: {host: lab-login}}");
    site.set("portal: {listen: '127.0.0.1:0'}");
    site.start();
    let tab = Tab::of(&site.ann);
    let id = site.ann.submit("-M here job.sh");
    site.ann.until_state(&id, "running");
    for query in ["cluster=dev", "cluster=here", &format!("job={id}")] {
        assert_eq!(tab.try_terminal(query).err(), Some(403), "{query}");
    }
    assert_has(&tab.get("/shell?cluster=dev").1, &["no login host", "login.host"]);
    let offers = tab.get("/shell").1 + &tab.get("/clusters/dev").1;
    assert_has(&offers, &["/shell?cluster=gate", "/files?cluster=dev"]);
    assert_eq!(offers.matches("/shell?cluster=").count(), 1, "{offers}");
    assert!(!offers.contains(&format!("/shell?job={id}")), "{offers}");
    site.ann.let_jobs_end();
    site.ann.ends(&id, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn cookie_that_reaches_another_user_of_the_host_is_of_no_use_there() {
    let site = Site::serving(&[], "portal: {listen: '127.0.0.1:0'}");
    let personal = home_of("labuser1");
    for tab in [Tab::of(&site.ann), Tab::of(&personal)] {
        let ask = tab.curl("/api/v1/jobs", "-o /dev/null -w '%{http_code}'");
        assert_eq!([site.ann.ok(&ask), site.bob.ok(&ask)], ["200", "401"], "{}", tab.host);
    }
}
