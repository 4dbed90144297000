//! `cancel`, `hold`, `release`, `requeue` and `wait`.

use crate::support::{Home, assert_has};

#[test]
fn held_job_lets_later_ones_pass_until_it_is_released() {
    let home = Home::new();
    home.submit("--exclusive job.sh");
    let [held, later] = [(); 2].map(|()| home.submit("--wrap true"));
    assert_has(&home.ok(&format!("onequeue hold {held}")), &["held job", &held]);
    home.let_jobs_end();
    home.ends(&later, "completed", Some(0));
    assert_eq!(home.show(&held)["state"], "held");
    home.ok(&format!("onequeue release {held}"));
    home.ends(&held, "completed", Some(0));
}

#[test]
fn requeue_runs_a_running_or_ended_job_again_under_its_id() {
    let home = Home::new();
    let id = home.submit("job.sh 2");
    home.until_runs(1);
    home.ok(&format!("onequeue requeue {id}"));
    home.until_runs(2);
    home.let_jobs_end();
    assert_eq!(home.ends(&id, "failed", Some(2))["restarts"], 1);
    home.ok(&format!("onequeue requeue {id}"));
    assert_eq!(home.until_state(&id, "failed")["restarts"], 2);
    assert_eq!(home.runs(), 3);
}

#[test]
fn control_request_that_does_not_fit_the_job_says_why() {
    let home = Home::new();
    let running = home.submit("job.sh");
    let held = home.submit("-H job.sh");
    home.until_state(&running, "running");
    home.sh(&format!("onequeue hold {running}")).refused(&["only a waiting job"]);
    home.sh(&format!("onequeue requeue {held}")).refused(&["has not started"]);
    home.sh("onequeue cancel").refused(&["no job is named"]);
    home.sh(&format!("onequeue cancel {running} 7")).refused(&["there is no job 7"]);
    home.let_jobs_end();
    home.ends(&running, "completed", Some(0));
    assert_has(&home.sh(&format!("onequeue cancel {running}")).stderr, &["already completed"]);
    assert_eq!(home.show(&running)["state"], "completed");
}

#[test]
fn cancel_for_one_cluster_touches_no_other_and_a_dry_run_touches_none() {
    let home = Home::new();
    home.cluster("one", "adapter: local");
    home.cluster("two", "adapter: local");
    let [one, two] = ["one", "two"].map(|name| home.submit(&format!("-M {name} -H job.sh")));
    let plan = home.ok("onequeue cancel -M one --dry-run");
    assert_eq!(plan, format!("would cancel job {one} (job.sh), held on one"));
    assert_eq!(home.jobs("").len(), 2);
    home.sh("onequeue cancel -M ome").refused(&["did you mean one?"]);
    home.ok("onequeue cancel -M one");
    home.ends(&one, "cancelled", None);
    assert_eq!(home.show(&two)["state"], "held");
}

#[test]
fn wait_tells_success_failure_timeout_and_error_apart() {
    let home = Home::new();
    let [good, bad, held] =
        ["--wrap true", "--wrap false", "-H job.sh"].map(|args| home.submit(args));
    let code = |args: String| home.sh(&format!("onequeue wait {args}")).code;
    assert_eq!(code(good.clone()), 0);
    assert_eq!(code(format!("{good} {bad}")), 1);
    assert_eq!(code(format!("--timeout 0.1 {good} {held}")), 124);
    assert_eq!(code(format!("{good} 7")), 2);
    assert_eq!(home.json(&format!("onequeue wait --json {good}"))[0]["exit_code"], 0);
}
