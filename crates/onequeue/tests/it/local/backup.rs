//! `onequeue backup` and `onequeue restore`

use crate::support::{Home, assert_has, until};

#[test]
fn restore_runs_nothing_twice_and_reissues_no_id() {
    let mut home = Home::with_clusters(&["one", "two"]);
    home.use_sqlite();
    let running = home.submit("-M one job.sh");
    home.until_runs(1);
    home.ok("onequeue clusters drain two");
    let waiting = home.submit("-M two --wrap 'echo >>waited'");
    let array = home.submit(&format!("-M two -d afterany:{waiting} -a 1-3 --wrap 'echo >>tasks'"));
    home.ok("onequeue tokens create && onequeue backup saved");
    assert_eq!(home.ok("stat -c %a saved; ls oq | grep -c backup || true"), "600\n0");

    home.ok("onequeue clusters resume two");
    home.ends(&array, "completed", Some(0));
    let last = home.submit("-M one --wrap true");
    home.sh("onequeue restore saved").refused(&["already running", "stop the daemon"]);
    home.ok("onequeue stop && printf rubbish >oq/ledger.db && onequeue restore saved");
    assert_eq!(home.ok("cat oq/ledger.db.replaced-*[0-9]"), "rubbish");

    home.ok("onequeue clusters resume two");
    let next = home.submit("-M two --wrap true");
    assert!(next.parse::<u64>().unwrap() > last.parse().unwrap());
    home.ends(&next, "completed", Some(0));
    for id in [&waiting, &array] {
        assert_has(&home.why(id), &["is held", "may have run since"]);
    }
    assert_eq!([home.read("waited"), home.read("tasks")], ["\n", "\n\n\n"]);
    assert_eq!(home.ok("onequeue tokens --json"), "[]");
    home.let_jobs_end();
    home.ends(&running, "completed", Some(0));
    assert_eq!(home.runs(), 1);

    home.ok(&format!("onequeue release {waiting} {array}"));
    home.ends(&array, "completed", Some(0));
    assert_eq!([home.read("waited").len(), home.read("tasks").len()], [2, 6]);
}

#[test]
fn job_that_the_backup_lacks_keeps_its_id_or_without_its_record_is_adopted() {
    let home = Home::new();
    home.ok("onequeue backup saved");
    let [kept, adopted] = ["-J kept job.sh 3", "-J later -H job.sh"].map(|args| home.submit(args));
    home.until_runs(1);
    home.ok(&format!("onequeue stop && rm oq/spool/{adopted}-*/record && onequeue restore saved"));
    assert_eq!(home.show(&kept)["state"], "running");
    until("the other is adopted", || home.jobs("--name later").len() == 1);
    assert_eq!(home.jobs("--name kept").len(), 1);
    home.let_jobs_end();
    home.ends(&kept, "failed", Some(3));
}

#[test]
fn backup_that_is_copied_back_by_hand_is_recognized_as_a_backup() {
    let home = Home::on_sqlite();
    home.ok("onequeue clusters drain local");
    let id = home.submit("job.sh");
    let backup = home.json("onequeue backup --json");
    home.ok(&format!("onequeue stop && cp {} oq/ledger.db", backup["file"]));
    assert_has(&home.why(&id), &["may have run since"]);
    home.ok(&format!("onequeue cancel {id}"));
    assert_has(home.ends(&id, "cancelled", None)["reason"].as_str().unwrap(), &["may have run"]);
}

#[test]
fn file_that_is_not_a_valid_backup_is_refused_and_changes_nothing() {
    let home = Home::on_sqlite();
    home.submit("-H job.sh");
    home.ok("onequeue backup saved");
    home.sh("onequeue backup saved").refused(&["saved", "taken"]);
    home.sh("onequeue backup no/such").refused(&["no/such", "there is no directory"]);
    home.ok("onequeue stop && cp oq/ledger.db plain && head -c 9000 saved >cut && : >empty");
    for (file, cause) in [
        ("missing", "No such file"),
        ("job.sh", "not a database"),
        ("empty", "empty"),
        ("cut", "damaged"),
        ("plain", "not a backup"),
    ] {
        home.sh(&format!("onequeue restore {file}")).refused(&[file, cause]);
    }
    home.ok("cmp plain oq/ledger.db");
}

#[test]
fn second_restore_of_one_backup_reissues_no_id_and_a_held_array_says_that_it_may_have_run() {
    let home = Home::on_sqlite();
    let held = home.submit("-H -a 1-2 job.sh");
    home.ok("onequeue backup saved");
    let [first, second] = [(); 2].map(|()| {
        home.ok("onequeue stop && : >oq/ledger.db && onequeue restore saved");
        home.submit("-H -a 1-100000 job.sh").parse::<u64>().unwrap()
    });
    assert!(second > first + 100_000, "{first} {second}");
    assert_has(&home.why(&held), &["may have run since"]);
}

#[test]
fn job_that_was_requeued_after_the_backup_does_not_end_with_its_first_run() {
    let home = Home::on_sqlite();
    let id = home.submit("job.sh");
    home.until_state(&id, "running");
    home.until_runs(1);
    home.ok(&format!("onequeue backup saved && onequeue requeue {id}"));
    home.until_runs(2);
    home.ok("onequeue stop && onequeue restore saved");
    home.until_state(&id, "held");
    home.let_jobs_end();
}

#[test]
fn backup_from_before_the_first_job_reissues_no_id() {
    let home = Home::on_sqlite();
    home.ok("onequeue backup saved");
    let ids = [(); 3].map(|()| {
        let id = home.submit("-H job.sh").parse::<u64>().unwrap();
        home.ok("onequeue stop && rm oq/ledger.db && onequeue restore saved");
        id
    });
    assert!(ids.is_sorted_by(|earlier, later| earlier + 1_000_000 < *later), "{ids:?}");
}

#[test]
fn race_that_an_unrecorded_attempt_has_won_or_that_is_cleaned_up_is_held_and_not_run_again() {
    let home = Home::with_clusters(&["a", "b", "c"]);
    let fill = |name| home.submit(&format!("-M {name} -c $(nproc) --wrap 'sleep 900'"));
    let fillers = ["a", "b"].map(fill);
    fillers.iter().for_each(|id| drop(home.until_state(id, "running")));
    home.ok("onequeue clusters drain c");
    let id = home.submit("-M a,b,c --route race job.sh");
    ["a", "b"].iter().for_each(|name| drop(home.queued_on(&id, name)));
    home.ok("onequeue backup saved && onequeue clusters resume c");
    home.until_runs(1);
    for loss in ["true", &format!("rm -r oq/spool/{id}*")] {
        home.ok(&format!("onequeue stop && {loss} && onequeue restore saved"));
        home.ok(&format!("onequeue cancel {}", fillers.join(" ")));
        home.until_state(&id, "held");
    }
    assert_eq!(home.runs(), 1);
    home.let_jobs_end();
}

#[test]
fn plain_copy_of_the_ledger_that_is_put_back_runs_nothing_twice_and_reissues_no_id() {
    let home = Home::on_sqlite();
    home.ok("onequeue clusters drain local");
    let id = home.submit("--wrap 'echo >>ran'");
    home.ok("onequeue stop && cp oq/ledger.db copy && onequeue clusters resume local");
    home.ends(&id, "completed", Some(0));
    let last: u64 = home.submit("-H job.sh").parse().unwrap();

    home.ok("onequeue stop && cp copy oq/ledger.db && onequeue clusters resume local");
    assert_has(&home.why(&id), &["is held", "may have run since"]);
    assert!(home.submit("-H job.sh").parse::<u64>().unwrap() > last);
    assert_eq!(home.read("ran"), "\n");
}
