//! Each way in which a job can end on Grid Engine.

use crate::support::cells::Cells;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the cells"]
fn waiting_job_whose_directory_is_deleted_is_submitted_again() {
    let cells = Cells::sharing();
    let id = cells.submit("-M scc --hold job.sh");
    cells.until_job(&id, "held by its scheduler", |job| job["copies"][0]["state"] == "held");
    cells.let_jobs_end();
    cells.ok(&format!("rm -r oq/spool/{id}* && onequeue release {id}"));
    cells.ends(&id, "completed", Some(0));
    assert_eq!(cells.runs(), 1);
}

#[test]
#[ignore = "needs the cells"]
fn adopted_job_ends_as_its_last_record_says() {
    let cells = Cells::sharing();
    let cases = [
        ("-o out", "echo hello", "completed", 0),
        ("", "exit 3", "failed", 3),
        ("", "kill -KILL $$", "failed", 137),
        ("-l h_rt=2", "sleep 60", "timeout", 137),
        ("", "((RESTARTED)) || exit 99", "completed", 0),
    ];
    let jobs = cases.map(|(options, script, ..)| cells.adopted("scc", options, script).1);
    cells.ok(&format!("onequeue release {}", jobs.join(" ")));
    for (id, (.., state, code)) in jobs.iter().zip(cases) {
        cells.ends(id, state, Some(code));
    }
    assert_eq!(cells.ok(&format!("onequeue logs {}", jobs[0])), "hello");
    assert_eq!(cells.show(&jobs[4])["restarts"], 1);
}

#[test]
#[ignore = "needs the cells"]
fn job_in_the_error_state_shows_its_reason_and_has_not_ended() {
    let cells = Cells::sharing();
    let (_, unopened) = cells.adopted("scc", &format!("-o {}/later/out", cells.dir()), "true");
    let (_, exit_100) = cells.adopted("scc", "", "exit 100");
    cells.ok(&format!("onequeue release {unopened} {exit_100}"));
    for (id, cause) in
        [(&unopened, "can't open output file"), (&exit_100, "exit_status of job start = 100")]
    {
        let is_eqw = |job: &serde_json::Value| job["reason"].to_string().contains("Eqw");
        let job = cells.until_job(id, "in the error state", is_eqw);
        assert_eq!(job["state"], "held");
        assert_has(&cells.why(id), &[cause]);
    }
    cells.ok(&format!("mkdir later; onequeue release {unopened}; onequeue cancel {exit_100}"));
    cells.ends(&unopened, "completed", Some(0));
    cells.until_state(&exit_100, "cancelled");
}

#[test]
#[ignore = "needs the cells"]
fn job_in_the_error_state_is_held_after_a_move_only_if_a_user_has_held_it() {
    let cells = Cells::sharing();
    cells.cluster("here", "adapter: local");
    cells.wrap_commands("scc", &["qsub"], r#"exec $real "$@" -i /no/such/input"#);
    let ids = [(); 3].map(|()| cells.submit("-M scc --wrap true"));
    for id in &ids {
        cells.until_job(id, "in error", |job| job["reason"].to_string().contains("Eqw"));
    }
    let [unheld, held_natively, held] = &ids;
    cells.native("scc", &format!("qhold {}", cells.native_id(held_natively)));
    cells.ok(&format!("onequeue hold {held} && onequeue move -M here {}", ids.join(" ")));
    cells.ends(unheld, "completed", Some(0));
    for id in [held_natively, held] {
        let job = cells.until_job(id, "moved", |job| job["copies"][1]["state"] == "held");
        assert_eq!(job["cluster"], "here");
    }
}

#[test]
#[ignore = "needs the cells"]
fn release_does_not_clear_an_error_that_comes_before_the_next_poll() {
    let cells = Cells::sharing();
    cells.settings("command_timeout_seconds: 300");
    // From the release until the test says so, no poll is answered.
    let script = r#"[[ $real == *qmod && -e armed ]] && mv armed blind
        [[ $real == *qstat ]] || exec $real "$@"
        answer=$($real "$@") || exit
        [[ -e blind ]] || exec cat <<<"$answer"
        while [[ -e blind ]]; do sleep 0.1; done
        exec $real "$@""#;
    cells.wrap_commands("scc", &["qmod", "qstat"], script);
    let (native_id, id) = cells.adopted("scc", "", "echo >>runs; exit 100");
    let state = format!("qstat | awk '$1 == {native_id} {{ print $5 }}'");
    // From a hold, and then from the error state.
    for runs in [1, 2] {
        let line = format!("touch armed; onequeue release {id} >said 2>&1");
        let mut release = cells.command(&line).spawn().unwrap();
        until("it has failed", || cells.runs() >= runs && cells.native("scc", &state) == "Eqw");
        cells.ok("rm blind");
        release.wait().unwrap();
        cells.until_job(&id, "in error", |job| job["reason"].to_string().contains("Eqw"));
        assert_eq!(cells.runs(), runs, "{}", cells.read("said"));
    }
    let shown = || cells.ok(&format!("onequeue show {id}"));
    until("the job tells of it", || shown().contains("has it in error still or again"));
    assert_eq!(cells.runs(), 2);
    cells.ok(&format!("onequeue cancel {id}"));
}

#[test]
#[ignore = "needs the cells"]
fn cancel_that_leaves_a_record_of_success_or_none_is_still_a_cancel() {
    let cells = Cells::sharing();
    let (_, waiting) = cells.adopted("scc", "", "true");
    let (native_id, warned) =
        cells.adopted("scc", "-notify", "trap 'exit 0' USR2; ./job.sh & wait");
    cells.ok(&format!("onequeue release {warned}"));
    cells.until_runs(1);
    cells.ok(&format!("onequeue cancel {waiting} {warned}"));
    cells.ends(&warned, "cancelled", Some(0));
    cells.ends(&waiting, "cancelled", None);
    let record = cells.native("scc", &format!("qacct -j {native_id} | tr -s ' '"));
    assert_has(&record, &["\nfailed 0", "\nexit_status 0"]);
}

#[test]
#[ignore = "needs the cells"]
fn job_that_is_deleted_behind_onequeues_back_is_never_completed_nor_sent_again() {
    let cells = Cells::sharing();
    cells.settings("lost_after_seconds: 4");
    let waiting = cells.submit("--hold job.sh");
    cells.native("scc", &format!("qdel {}", cells.native_id(&waiting)));
    let trapping = "--wrap 'trap \"exit 0\" USR2; ./job.sh & wait'";
    for (runs, options, ends) in
        [(1, "", ["failed", "cancelled"]), (2, "--sge=-notify", ["lost", "cancelled"])]
    {
        let id = cells.submit(&format!("{options} {trapping}"));
        cells.until_runs(runs);
        cells.native("scc", &format!("qdel {}", cells.native_id(&id)));
        assert_eq!(cells.sh(&format!("onequeue wait --timeout 120 {id}")).code, 1);
        // It is known to be a cancel only if a poll came while it was being deleted.
        let job = cells.show(&id);
        assert!(ends.iter().any(|end| job["state"] == *end), "{job:#}");
    }
    let job = cells.ends(&waiting, "lost", None);
    assert_has(&job["reason"].to_string(), &["a cancel cannot be ruled out"]);
    assert_eq!((cells.runs(), job["copies"].as_array().unwrap().len()), (2, 1));
}

#[test]
#[ignore = "needs the cells"]
fn own_job_is_told_apart_by_time_limit_kill_and_exit_100() {
    let cells = Cells::sharing();
    let over_time = cells.submit("--sge '-l h_rt=15' job.sh");
    let killed = cells.submit("--wrap 'kill -KILL $$'");
    let exit_100 = cells.submit("--wrap 'exit 100'");
    cells.ends(&over_time, "timeout", Some(137));
    cells.ends(&killed, "failed", Some(137));
    cells.ends(&exit_100, "failed", Some(100));
}

#[test]
#[ignore = "needs the cells"]
fn job_is_followed_through_a_restart_by_the_cell_and_a_suspension() {
    let cells = Cells::sharing();
    let id = cells.submit(
        "--requeue --wrap 'echo ${SLURM_RESTART_COUNT:-0} >>counts; echo $(ps -o pgid= $$) >group
        echo $SGE_JOB_SPOOL_DIR >spool; ./job.sh'",
    );
    let native_id = cells.native_id(&id);
    cells.until_runs(1);
    let listed = format!("qstat | awk '$1 == {native_id} {{ print $5 }}'");
    let runs_now = || cells.native("scc", &listed).ends_with('r');
    until("the cell lists it as running", runs_now);
    // The cell does not always kill the old run, which would then go on as the new one. So the job
    // is held until that run has been killed as the cell would do it, and its host has let go of it.
    cells.native("scc", &format!("qhold {native_id} && qmod -rj {native_id}"));
    cells.sh("kill -KILL -- -$(<group)");
    until("its host has let go of the run", || cells.sh("test -e $(<spool)").code != 0);
    cells.native("scc", &format!("qrls {native_id}"));
    cells.until_runs(2);
    until("the cell lists it as running", runs_now);
    for (option, state) in [("-sj", "suspended"), ("-usj", "running")] {
        cells.native("scc", &format!("qmod {option} {native_id}"));
        cells.until_state(&id, state);
    }
    cells.let_jobs_end();
    assert_eq!(cells.ends(&id, "completed", Some(0))["restarts"], 1);
    assert_eq!(cells.read("counts"), "0\n1\n");
}

#[test]
#[ignore = "needs the cells"]
fn job_that_reschedules_itself_and_exits_at_once_runs_again() {
    let cells = Cells::sharing();
    // It is held until its host has let go of the first run, or the cell may take that for the second.
    let script = "echo >>runs; echo $SGE_JOB_SPOOL_DIR >spool
        [ $RESTARTED != 0 ] || { qhold $JOB_ID; qmod -rj $JOB_ID; }; exit 0";
    let id = cells.submit(&format!("--requeue --wrap '{script}'"));
    until("its host has let go of the run", || {
        cells.sh("test -s spool && ! test -e $(<spool)").code == 0
    });
    cells.native("scc", &format!("qrls {}", cells.native_id(&id)));
    cells.until_runs(2);
    cells.until_job(&id, "completed by its second run", |job| {
        job["state"] == "completed" && job["restarts"] == 1
    });
}
