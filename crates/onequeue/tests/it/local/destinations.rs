//! The clusters that a job may go to.

use crate::support::{Home, assert_has};

fn site() -> Home {
    let home = Home::with_clusters(&["a", "b", "c", "dev"]);
    home.settings("default: a\nfederations: {prod: {clusters: [b, a]}, wide: {clusters: [a, c], route: race}}");
    home
}

fn viable(home: &Home, before: &str, args: &str) -> String {
    home.viable(&home.ok(&format!("{before} onequeue submit -H {args} job.sh")))
}

#[test]
fn job_may_go_only_where_its_home_or_its_list_says() {
    let home = site();
    for (before, args, clusters) in [
        ("", "", "a"),
        ("", "-M prod", "b,a"),
        ("", "-M dev,c", "dev,c"),
        ("", "-M all", "a,b,c"),
        ("", "-M dev,prod,a", "dev,b,a"),
        ("ONEQUEUE_CLUSTER=dev", "-M all", "dev"),
        ("ONEQUEUE_CLUSTER=prod", "", "b,a"),
        ("ONEQUEUE_CLUSTER=prod", "-M all", "b,a"),
    ] {
        assert_eq!(viable(&home, before, args), clusters, "{before} {args}");
    }
    home.sh("onequeue submit -M a,prdo job.sh").refused(&["'prdo'", "did you mean prod?"]);
    assert_has(&home.why(&home.submit("-H -M wide job.sh")), &["Its route is race"]);
    assert_has(
        &home.why(&home.submit("-H -M wide --route first-fit job.sh")),
        &["Its route is first-fit"],
    );
}

#[test]
fn features_acls_and_storage_narrow_the_choice() {
    let home = site();
    home.add_onequeue_keys("a", "features: [gpu, fast]");
    home.add_onequeue_keys("c", "features: [fast], storage: far");
    home.cluster("b", "adapter: local, acls: [{adapter: group, groups: [nosuch]}]");
    for (before, args, clusters) in [
        ("", "-M all", "a"),
        ("", "-M all --no-local-files", "a,c"),
        ("", "-M all,c,dev", "a,c,dev"),
        ("ONEQUEUE_CLUSTER=c", "-M wide", "c"),
        ("", "-M a,c,dev --cluster-constraint=fast", "a,c"),
        ("", "-M a,c,dev --cluster-constraint='!gpu'", "c,dev"),
    ] {
        assert_eq!(viable(&home, before, args), clusters, "{before} {args}");
    }
    assert_has(
        &home.why(&home.submit("-H -M all job.sh")),
        &["admits only the groups nosuch", "other storage"],
    );
    let array = home.submit("-H -M a -a 1-2 --copy-in job.sh job.sh");
    home.sh(&format!("onequeue move {array} -M c")).refused(&["no submit_host to copy files"]);
    home.sh("onequeue submit -M a,dev --cluster-constraint=gup job.sh").refused(&[
        "a    has the features gpu, fast",
        "dev  has no features",
        "did you mean gpu?",
    ]);
}

#[test]
fn mistakes_in_federations_and_added_options_are_reported() {
    let home = site();
    home.settings("federations: {prod: {clusters: [a, dve]}}");
    home.add_onequeue_keys("b", "options: [--time=soon]");
    let listed = home.sh("onequeue clusters");
    assert_has(&listed.stderr, &["lists 'dve'", "did you mean dev?"]);
    assert_has(&listed.stdout, &["b.yml, in 'custom.onequeue.options'", "'soon'"]);
    assert_eq!(viable(&home, "", "-M prod"), "a");
    home.sh("onequeue submit -M all job.sh").refused(&["there is no home"]);
}

#[test]
fn refusal_names_the_file_or_the_federation_that_is_its_cause() {
    let home = site();
    home.add_onequeue_keys("a", "options: [--cpus-per-task=9999]");
    home.sh("onequeue submit job.sh")
        .refused(&["9999 CPUs", "a.yml, in 'custom.onequeue.options'"]);
    home.sh("onequeue clusters drain prod").refused(&["prod is a federation", "clusters: b, a"]);
}

#[test]
fn race_says_why_a_cluster_has_no_attempt() {
    let home = site();
    home.add_onequeue_keys("c", "storage: other");
    let id = home.submit("-M a,c --route race job.sh");
    home.runs_on(&id, "a");
    assert_has(&home.why(&id), &["no attempt on c: attempts must share a start gate"]);
    home.ok(&format!("onequeue cancel {id}"));
}
