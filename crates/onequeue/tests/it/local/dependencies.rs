//! Jobs that wait for others.

use crate::support::{Home, assert_has};

#[test]
fn each_kind_is_met_or_ends_the_job_with_the_reason() {
    let home = Home::with_clusters(&["a", "b"]);
    let good = home.submit("-M a -H --wrap true");
    let bad = home.submit("-M a -H --wrap false");
    let held = home.submit("-M a -H job.sh");
    let cases = [
        (format!("afterok:{good}"), None),
        (format!("afternotok:{bad}"), None),
        (format!("afterany:{good}:{bad}"), None),
        (format!("after:{good},{bad}"), None),
        (format!("afterok:{bad}?afterok:{held}?afterok:{good}"), None),
        (format!("afterok:{good}:{bad}:{held}"), Some(format!("job {bad} ended as failed"))),
        (
            format!("afternotok:{good}?afterok:{bad}"),
            Some(format!("job {good} ended as completed")),
        ),
    ];
    let submit =
        |(dependency, _): &(String, _)| home.submit(&format!("-M b -d '{dependency}' --wrap true"));
    let early = cases.each_ref().map(submit);
    assert!(early.iter().all(|id| home.show(id)["copies"] == serde_json::json!([])));
    home.ok(&format!("onequeue release {good} {bad}; onequeue wait {good} {bad}; onequeue stop"));
    let late = cases.each_ref().map(submit);
    for (id, (_, never)) in early.iter().zip(&cases).chain(late.iter().zip(&cases)) {
        match never {
            None => drop(home.ends(id, "completed", Some(0))),
            Some(why) => assert_has(
                &home.ends(id, "cancelled", None)["reason"].to_string(),
                &["never be met", why],
            ),
        }
    }
}

#[test]
fn after_is_met_by_a_start_and_its_delay_is_kept() {
    let home = Home::with_clusters(&["a", "b"]);
    let parent = home.submit("-M a job.sh");
    let delayed = home.submit(&format!("-M b -d after:{parent}+10 --wrap true"));
    home.ends(&home.submit(&format!("-M b -d after:a:{parent} --wrap true")), "completed", Some(0));
    assert_has(&home.why(&delayed), &[&format!("10 min after job {parent} starts")]);
    assert_eq!(home.show(&parent)["state"], "running");
}

#[test]
fn singletons_run_one_at_a_time_in_order_on_any_cluster() {
    let home = Home::with_clusters(&["a", "b"]);
    let first = home.submit("-M a -J one job.sh");
    let next = |cluster, mark| {
        home.submit(&format!(
            "-M {cluster} -J one -d singleton --wrap 'ls go && echo {mark} >>order'"
        ))
    };
    let second = next("b", 2);
    let third = next("a", 3);
    home.ends(&home.submit("-M b -J other -d singleton --wrap true"), "completed", Some(0));
    home.let_jobs_end();
    home.ok(&format!("onequeue wait {first} {second} {third}"));
    assert_eq!(home.read("order"), "2\n3\n");
}

#[test]
fn aftercorr_ties_each_task_to_the_parents_of_its_index() {
    let home = Home::new();
    let parent = home.submit("-H -a 1-3 --wrap 'test $SLURM_ARRAY_TASK_ID != 2'");
    let child = home.submit(&format!("-a 1-3 -d aftercorr:{parent} --wrap true"));
    let whole = home.submit(&format!("-a 1-900 -d afterok:{parent} --wrap true"));
    home.ok(&format!("onequeue release {parent}_1 {parent}_2"));
    home.ends(&format!("{child}_1"), "completed", Some(0));
    let reason = home.ends(&format!("{child}_2"), "cancelled", None)["reason"].to_string();
    assert_has(&reason, &[&format!("job {parent}_2 ended as failed")]);
    assert_eq!(home.show(&format!("{child}_3"))["state"], "pending");
    home.ok(&format!("onequeue release {parent}"));
    home.ends(&format!("{child}_3"), "completed", Some(0));
    assert_eq!(home.ends(&whole, "cancelled", None)["tasks"]["cancelled"], 900);
}

#[test]
fn job_that_waits_for_another_can_be_held_and_its_cancel_runs_down_the_chain() {
    let home = Home::new();
    let first = home.submit("-H --wrap true");
    let second = home.submit(&format!("-d afterok:{first} --wrap true"));
    let third = home.submit(&format!("-d afterok:{second} --wrap true"));
    home.ok(&format!(
        "onequeue hold {second} && onequeue release {first} && onequeue wait {first}"
    ));
    assert_eq!(home.show(&second)["state"], "held");
    home.ok(&format!("onequeue cancel {second}"));
    home.ends(&third, "cancelled", None);
}
