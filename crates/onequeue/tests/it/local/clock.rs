//! Steps of the system's clock, which libfaketime makes for the daemon alone.

use jiff::Timestamp;

use crate::support::Home;

/// Starts a daemon whose clock is off by what the file `offset` says.
fn start_daemon(home: &Home) {
    home.ok("onequeue stop; LD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketimeMT.so.1) \
         DONT_FAKE_MONOTONIC=1 FAKETIME_NO_CACHE=1 FAKETIME_TIMESTAMP_FILE=$PWD/offset \
         onequeue clusters");
}

fn hours_ago(time: &serde_json::Value) -> i64 {
    let time: Timestamp = time.as_str().unwrap().parse().unwrap();
    (Timestamp::now().duration_since(time).as_mins() + 30).div_euclid(60)
}

#[test]
#[ignore = "needs libfaketime"]
fn jobs_end_and_cancels_work_after_the_clock_steps_back() {
    let home = Home::new();
    home.write("offset", "+0");
    start_daemon(&home);
    let running = home.submit("job.sh");
    let held = home.submit("-H job.sh");
    home.until_state(&running, "running");

    home.write("offset", "-5h");
    home.ok(&format!("onequeue cancel {held}"));
    home.let_jobs_end();
    home.ends(&running, "completed", Some(0));
    let cancelled = home.ends(&held, "cancelled", None);
    let later = home.ends(&home.submit("job.sh"), "completed", Some(0));

    // What is shown goes by the system's clock.
    let last_event = cancelled["history"].as_array().unwrap().last().unwrap();
    let shown = [&last_event["at"], &cancelled["ended_at"], &later["submitted_at"]];
    assert_eq!(shown.map(hours_ago), [5, 5, 5], "{cancelled:#} {later:#}");
}

#[test]
#[ignore = "needs libfaketime"]
fn jobs_end_and_cancels_work_after_a_restart_with_an_earlier_clock() {
    let home = Home::new();
    home.write("offset", "+5h");
    start_daemon(&home);
    let running = home.submit("job.sh");
    home.until_state(&running, "running");
    let held = home.submit("-H job.sh");
    home.ok("onequeue stop");

    home.let_jobs_end();
    home.ends(&running, "completed", Some(0));
    home.ok(&format!("onequeue cancel {held}"));
    home.ends(&held, "cancelled", None);
    assert_eq!(home.runs(), 1);
}
