//! The clusters that a site has, and who may use them.

use super::Site;
use super::hidden_jobs::PORTAL;
use crate::support::lab::home_of;
use crate::support::tab::Tab;
use crate::support::{Home, assert_has, until};

const FILE: &str = "oq/clusters.d/club.yml";

#[test]
#[ignore = "needs the lab"]
fn site_has_no_local_cluster_until_a_file_says_so() {
    let site = Site::serving(&[], PORTAL);
    assert_eq!(site.ann.json("onequeue clusters --json"), serde_json::json!([]));
    for args in ["run -- true", "submit -M local job.sh"] {
        site.ann.sh(&format!("onequeue {args}")).refused(&["the site has no cluster file"]);
    }
    assert!(Tab::of(&site.ann).try_terminal("cluster=local").is_err());
    assert_has(&site.sh("onequeue doctor").stdout, &["the site has no cluster file"]);
    site.cluster("local", "adapter: local");
    assert_eq!(site.ann.ok("onequeue run -- id -un"), "labuser1");
}

/// Submits a job that holds so many MB until the test ends, or for a moment.
fn submit_allocating(user: &Home, options: &str, mb: u32, seconds: u32) -> String {
    let script = format!("held=$(yes | head -c {mb}M); sleep {seconds}");
    let result = user.sh(&format!("onequeue submit {options} --wrap '{script}'"));
    assert_eq!(result.stderr, "");
    result.ok()
}

#[test]
#[ignore = "needs the lab"]
fn local_job_on_a_site_is_limited_to_its_memory_or_else_to_its_nodes() {
    let site = Site::serving(&[], "");
    site.write(
        "oq/small.conf",
        "NodeName=n CPUs=4 RealMemory=120\nPartitionName=p Nodes=n Default=YES",
    );
    site.cluster("here", "adapter: local, conf: small.conf");
    let greedy = ["--mem=40", "--mem-per-cpu=40", ""]
        .map(|option| submit_allocating(&site.ann, option, 200, 200));
    for id in greedy {
        site.ann.until_state(&id, "out_of_memory");
    }
    site.bob.ends(&submit_allocating(&site.bob, "--mem=40", 4, 0), "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn local_job_is_limited_to_its_memory_where_no_cgroup_can_be_made() {
    let user = home_of("labuser1");
    let greedy = submit_allocating(&user, "--mem=40", 100, 200);
    let modest = submit_allocating(&user, "--mem=40", 4, 2);
    user.until_state(&greedy, "out_of_memory");
    user.ends(&modest, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn user_who_cannot_read_a_clusters_file_cannot_use_it_by_any_route() {
    let site =
        Site::serving(&[], &format!("{PORTAL}\nfederations: {{both: {{clusters: [club, open]}}}}"));
    let ann = &site.ann;
    let bob = &site.bob;
    site.write(FILE, "v2: {metadata: {title: Classified}, job: {adapter: local, odd: 1}}");
    site.cluster("open", "adapter: local");
    site.app("echo", &[("form.yml", "cluster: club\nform: []")]);
    let parent = bob.submit("-M open -H --wrap true");
    let early = bob.submit(&format!("-M club -d afterok:{parent} --wrap 'touch ran'"));
    assert_has(&bob.ok("onequeue apps"), &["echo"]);

    site.ok(&format!(
        "chgrp labgroup {FILE} && chmod 640 {FILE} && setfacl -m u:labservice:r {FILE}"
    ));
    let anns = ann.submit("-M club -H job.sh");
    let held = bob.submit("-M both -H job.sh");
    assert_eq!((bob.viable(&held), ann.viable(&anns)), ("open".into(), "club".into()));
    for args in ["submit -M club job.sh".to_owned(), format!("move {held} -M club")] {
        bob.sh(&format!("onequeue {args}")).refused(&["not readable by you"]);
    }
    bob.sh(&format!("onequeue show {anns}")).refused(&["there is no job"]);
    let sinfo = bob.sh("onequeue shims install shims >&2; shims/sinfo -M club");
    assert_has(&sinfo.stderr, &["you may not use the cluster club"]);
    assert!(!bob.ok("onequeue apps").contains("echo"));
    assert_ne!(bob.sh("onequeue apps launch echo").code, 0);
    let tab = Tab::of(bob);
    assert_eq!(tab.try_terminal("cluster=club").err(), Some(403));
    assert_eq!(tab.get("/files?cluster=club").0, 403);
    let shown = bob.sh("exec 2>&1; onequeue clusters --json; onequeue doctor").stdout;
    let shown = shown + &["/", "/clusters/club", "/shell"].map(|page| tab.get(page).1).concat();
    assert!(!shown.contains("Classified") && !shown.contains("odd"), "{shown}");
    // Bob may use only one cluster, so he need not name it.
    assert_eq!(bob.ok("onequeue run -- echo fine"), "fine");

    // A job that was accepted earlier is not sent there now.
    bob.ok(&format!("onequeue release {parent}"));
    bob.until_job(&early, "kept off", |job| job["reason"].to_string().contains("may not use club"));
    assert_eq!(bob.sh("test -e ran").code, 1);

    let may_use = |user: &Home| user.json("onequeue clusters --json")[0]["usable"] == true;
    for (change, expected) in [
        ("setfacl -m u:labuser2:r,u:labuser1:- club.yml", [false, true]),
        ("setfacl -b club.yml && chmod 644 club.yml", [true, true]),
        ("setfacl -m g:labgroup:- club.yml && chgrp root club.yml", [false, true]),
        ("setfacl -b club.yml && setfacl -m u:labuser2:r .", [true, false]),
    ] {
        site.ok(&format!("cd oq/clusters.d && {change}"));
        let can_read = ["labuser1", "labuser2"].map(|name| {
            site.sh(&format!("setpriv --reuid {name} --regid {name} --init-groups cat {FILE}")).code
                == 0
        });
        assert_eq!(can_read, expected, "{change}");
        until(change, || [may_use(ann), may_use(bob)] == expected);
    }

    // A cluster that is followed only for its last jobs is open to nobody.
    site.ok(&format!("rm {FILE}"));
    until("it is closed", || bob.sh("shims/sinfo -M club").stderr.contains("you may not use"));
    assert_eq!(ann.show(&anns)["state"], "held");
}

#[test]
#[ignore = "needs the lab"]
fn personal_daemon_passes_over_the_shared_files_that_its_user_cannot_read() {
    let user = home_of("labuser1");
    ["club", "open"].into_iter().for_each(|name| user.cluster(name, "adapter: local"));
    user.submit("-M club -H job.sh");
    user.ok(&format!("chmod 0 {FILE}"));
    for restart in ["true", "onequeue stop"] {
        user.ok(restart);
        user.sh("onequeue submit -M club job.sh").refused(&["not readable by you"]);
        assert_eq!(user.ok("onequeue run -- echo fine"), "fine");
    }
}

#[test]
#[ignore = "needs the lab"]
fn doctor_tells_of_a_cluster_file_that_no_user_can_reach() {
    let site = Site::serving(&[], "");
    site.write(FILE, "v2: {job: {adapter: local}}");
    let is_reported = || site.sh("onequeue doctor").stdout.contains("none can use club");
    assert!(!is_reported());
    site.ok("chgrp labservice oq/clusters.d && chmod 750 oq/clusters.d");
    assert!(is_reported());
    site.ok("setfacl -m g:labgroup:rx oq/clusters.d");
    assert!(!is_reported());
}
