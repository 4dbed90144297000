//! Arrays: their tasks, their limit, and control requests for them.

use serde_json::json;

use crate::support::{Home, assert_has};

#[test]
fn each_task_runs_once_with_its_index_and_the_array_ends_as_they_add_up() {
    let home = Home::new();
    let look = "echo $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_MIN-$SLURM_ARRAY_TASK_MAX";
    let id = home.submit(&format!(
        "-a 7,0-4:2,2 -o out.%A.%2a --wrap '{look}; exit $((SLURM_ARRAY_TASK_ID / 7 * 3))'"
    ));
    assert_eq!(home.sh(&format!("onequeue wait {id}")).code, 1);
    assert_eq!(home.ends(&id, "failed", Some(3))["tasks"], json!({"completed": 3, "failed": 1}));
    assert_eq!(home.ok(&format!("cat out.{id}.*")), "0 of 0-7\n2 of 0-7\n4 of 0-7\n7 of 0-7");
    assert_eq!(home.ok(&format!("onequeue logs {id}_4")), "4 of 0-7");
    assert_eq!(home.jobs(&id).len(), 5);
    home.sh(&format!("onequeue show {id}_3")).refused(&["has no task 3", "0-4:2,7"]);
    home.sh(&format!("onequeue logs {id}")).refused(&[&format!("{id}_0")]);
    assert!(
        home.submit("-H job.sh").parse::<u64>().unwrap()
            > home.show(&format!("{id}_7"))["id"].as_u64().unwrap()
    );

    home.ok(&format!("rm out.*; onequeue requeue {id}_7"));
    home.until_file(&format!("out.{id}.07"));
    assert_eq!(home.until_state(&format!("{id}_7"), "failed")["restarts"], 1);
}

#[test]
fn limit_holds_over_all_clusters_and_through_a_restart() {
    let home = Home::with_clusters(&["a", "b", "c"]);
    home.write("a.sh", "#!/bin/sh\nmkdir turn || echo >>overlap\n./job.sh\nrmdir turn");
    let id = home.submit("-M a,b,c --route race -a 1-5%1 a.sh");
    home.until_runs(1);
    home.kill_daemon();
    assert_has(&home.why(&format!("{id}_3")), &["waits for its turn"]);
    home.let_jobs_end();
    home.ends(&id, "completed", Some(0));
    assert_eq!((home.runs(), home.read("overlap").as_str()), (5, ""));
}

#[test]
fn huge_array_is_one_record_and_any_of_its_tasks_can_be_cancelled_or_released() {
    let home = Home::on_sqlite();
    let id = home.submit("-H -a 0-99999 job.sh");
    assert_eq!(home.jobs("").len(), 1);
    assert!(home.ok("stat -c %s oq/ledger.db").parse::<u64>().unwrap() < 400_000);
    home.ok(&format!("onequeue cancel {id}_50000 '{id}_[7,9-10]' && onequeue release {id}_99999"));
    home.until_state(&format!("{id}_99999"), "running");
    home.kill_daemon();
    assert_eq!(home.show(&id)["tasks"], json!({"held": 99_995, "running": 1, "cancelled": 4}));

    home.ok(&format!("onequeue release {id}"));
    home.until_job(&id, "under way", |_| home.jobs("").len() > 400);
    assert!(home.jobs("").len() < 600);
    home.ok(&format!("onequeue cancel {id}"));
    assert_eq!(home.until_state(&id, "cancelled")["tasks"], json!({"cancelled": 100_000}));
    assert_eq!(home.show(&format!("{id}_77777"))["state"], "cancelled");
}

#[test]
fn tasks_beyond_the_first_window_run_too() {
    let home = Home::new();
    let id = home.submit("-a 1-520 -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID >>runs'");
    home.ok(&format!("onequeue cancel '{id}_[3-517]'"));
    home.until_state(&id, "cancelled");
    assert_has(&home.ok("sort -n runs | xargs"), &["1 2 ", " 518 519 520"]);
}

#[test]
fn held_task_gives_its_turn_to_the_next() {
    let home = Home::new();
    let full = home.submit("--exclusive job.sh");
    home.until_state(&full, "running");
    let id = home.submit("-a 1-2%1 --wrap true");
    home.queued_on(&format!("{id}_1"), "local");
    home.ok(&format!("onequeue hold {id}_1"));
    home.let_jobs_end();
    home.ends(&format!("{id}_2"), "completed", Some(0));
    assert_eq!(home.show(&format!("{id}_1"))["state"], "held");
    home.ok(&format!("onequeue release {id}_1"));
    home.ends(&id, "completed", Some(0));
}

#[test]
fn partition_filter_takes_jobs_that_no_cluster_has_yet_by_either_name() {
    let home = Home::with_clusters(&["a"]);
    home.add_onequeue_keys("a", "partitions: {normal: local}");
    let plain = home.submit("-H -a 1-3 job.sh");
    let mapped = home.submit("-H -a 1-3 -p normal job.sh");
    home.sh("onequeue submit -p norml job.sh").refused(&["did you mean normal?"]);
    assert_eq!(home.jobs("-p local").len(), 2);
    home.ok("onequeue cancel --partition normal");
    assert_eq!([&home.show(&plain)["state"], &home.show(&mapped)["state"]], ["held", "cancelled"]);
}
