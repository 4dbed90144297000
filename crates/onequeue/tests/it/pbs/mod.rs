//! The binary on a fake PBS, which answers with OpenPBS's captured output.

mod arrays;

use crate::support::pbs::FakePbs;
use crate::support::{assert_has, until};

/// Submits a held job straight to PBS, and waits until Onequeue has adopted it.
fn adopted(pbs: &FakePbs, script: &str) -> (String, String) {
    let native_id = pbs.native(&format!("qsub -h <<<'cd {}; {script}'", pbs.dir()));
    let id = pbs.until_state(&format!("pbs:{native_id}"), "held")["id"].to_string();
    (native_id, id)
}

#[test]
fn request_reaches_qsub_in_the_sites_own_names() {
    let pbs = FakePbs::new(true);
    pbs.add_onequeue_keys("pbs", "partitions: {debug: short}, pbspro: {account_option: -P}");
    pbs.submit("-H -J '2 b' -p debug -A chem -n 2 -c 2 --mem 1G -t 9 --pbs '-W umask=7' job.sh");
    let asked = "-l select=1:ncpus=4:mpiprocs=2:ompthreads=2:mem=1024mb -l walltime=00:09:00";
    until("qsub is called", || !pbs.calls("qsub").is_empty());
    assert_has(&pbs.calls("qsub")[0], &["-N job_2_b", asked, "-q short -P chem -W umask=7"]);
    for (options, cause) in [
        ("-p debug -t 11", "time limit of 00:10:00"),
        ("--licenses x", "pbs  does not support --licenses"),
        ("--pbs=-V", "-V is Onequeue's to set"),
        ("-p nosuch@pbs2", "Unknown queue"),
    ] {
        pbs.sh(&format!("onequeue submit {options} job.sh")).refused(&[cause]);
    }
}

#[test]
fn job_for_a_queue_on_another_server_is_followed_and_cancelled_there() {
    for history in [true, false] {
        let pbs = FakePbs::new(history);
        let [near, far] =
            ["workq", "workq@pbs2"].map(|queue| pbs.submit(&format!("-p {queue} job.sh")));
        assert_eq!([pbs.native_id(&near), pbs.native_id(&far)], ["0.pbs1", "0.pbs2"]);
        pbs.until_runs(2);
        pbs.until_job(&far, "listed", |job| {
            job["partition"] == "workq@pbs2" && job["state"] == "running"
        });
        pbs.ok("onequeue cancel pbs:0.pbs2");
        pbs.ends(&far, "cancelled", Some(143));
        pbs.let_jobs_end();
        pbs.ends(&near, "completed", Some(0));
    }
}

#[test]
fn jobs_that_move_to_another_server_have_not_ended() {
    for history in [true, false] {
        let pbs = FakePbs::new(history);
        pbs.settings("lost_after_seconds: 1");
        let own = pbs.submit("--hold job.sh 4");
        let (native_id, other) = adopted(&pbs, "exit 3");
        pbs.ok("onequeue stop");
        pbs.native(&format!("qmove workq@pbs2 0.pbs1; qmove workq@pbs2 {native_id}"));
        for id in [&own, &other] {
            assert_eq!(
                pbs.until_job(id, "found", |job| job["partition"] == "workq@pbs2")["state"],
                "held"
            );
        }
        pbs.let_jobs_end();
        pbs.ok(&format!("onequeue release {own} {other}"));
        pbs.ends(&own, "failed", Some(4));
        match history {
            true => pbs.ends(&other, "failed", Some(3)),
            false => pbs.ends(&other, "lost", None),
        };
        assert_eq!((pbs.runs(), pbs.jobs("--all").len()), (1, 2));
    }
}

#[test]
fn unreachable_server_leaves_its_own_jobs_stale_and_no_others() {
    let pbs = FakePbs::new(false);
    pbs.settings("lost_after_seconds: 1");
    let far = pbs.submit("-p workq@pbs2 job.sh");
    pbs.until_state(&far, "running");
    for (server, other_runs) in [("pbs2", true), ("pbs1", false)] {
        pbs.set(&format!("down.{server}"), true);
        pbs.kill_daemon();
        assert_eq!(pbs.until_job(&far, "stale", |job| job["stale"] == true)["state"], "running");
        assert_has(&pbs.why(&far), &["cannot connect"]);
        if other_runs {
            pbs.ends(&pbs.submit("--wrap true"), "completed", Some(0));
        }
        pbs.set(&format!("down.{server}"), false);
        pbs.until_job(&far, "fresh", |job| job["stale"] == false);
    }
    pbs.let_jobs_end();
    pbs.ends(&far, "completed", Some(0));
}

#[test]
fn time_limit_is_known_with_or_without_history_and_a_native_cancel_only_with_it() {
    for (history, deleted) in [(true, "cancelled"), (false, "lost")] {
        let pbs = FakePbs::new(history);
        let ids = [(); 2].map(|()| pbs.submit("--wrap 'trap \"exit 0\" TERM; ./job.sh & wait'"));
        pbs.until_runs(2);
        pbs.native(&format!("expire {}; qdel {}", pbs.native_id(&ids[0]), pbs.native_id(&ids[1])));
        pbs.ends(&ids[0], "timeout", Some(0));
        pbs.ends(&ids[1], deleted, Some(0));
    }
}

#[test]
fn job_that_may_be_requeued_runs_again_when_the_server_says_so() {
    let pbs = FakePbs::new(true);
    let id = pbs.submit("--requeue job.sh");
    pbs.until_runs(1);
    pbs.native(&format!("qrerun {}", pbs.native_id(&id)));
    pbs.until_runs(2);
    pbs.let_jobs_end();
    assert_eq!(pbs.ends(&id, "completed", Some(0))["restarts"], 1);
}

#[test]
fn submit_to_another_server_whose_answer_is_lost_is_found_by_its_submission_id() {
    let pbs = FakePbs::new(false);
    let real = format!("{}/pbs/bin/qsub", pbs.dir());
    pbs.write(
        "qsub",
        format!("#!/bin/sh\n{real} \"$@\" >/dev/null; echo 'qsub: End of File' >&2; exit 1"),
    );
    let keys =
        format!("adapter: pbspro, exec: {0}/pbs, bin_overrides: {{qsub: {0}/qsub}}", pbs.dir());
    pbs.cluster("pbs", &keys);
    let id = pbs.submit("--hold -p workq@pbs2 job.sh");
    assert_eq!((pbs.native_id(&id).as_str(), pbs.calls("qsub").len()), ("0.pbs2", 1));
}

#[test]
fn jobs_that_end_together_are_asked_about_together() {
    let pbs = FakePbs::new(true);
    pbs.native("for n in {0..11}; do qsub -h <<<\"exit $n\"; done");
    until("all are adopted", || pbs.jobs("").len() == 12);
    pbs.ok("onequeue stop");
    pbs.native("for n in {0..11}; do qrls $n.pbs1; done");
    until("all have ended", || !pbs.native("qstat -f -F json").contains("Jobs"));
    for code in 1..12 {
        pbs.ends(&format!("pbs:{code}.pbs1"), "failed", Some(code));
    }
    let mut by_id = pbs.calls("qstat");
    // The calls with -t are the polls, which name the jobs that are live.
    by_id.retain(|call| call.contains(".pbs1") && !call.contains(" -t "));
    assert!(by_id.iter().all(|call| call.matches(".pbs1").count() == 12), "{by_id:#?}");
}

#[test]
fn personal_daemon_lists_the_whole_server_only_for_a_command_that_needs_it() {
    let pbs = FakePbs::new(true);
    adopted(&pbs, "true");
    let polls = pbs.calls("qselect").len();
    until("it has polled again", || pbs.calls("qselect").len() > polls + 1);
    let whole = || pbs.calls("qstat").iter().filter(|call| *call == "qstat -t -f -F json").count();
    assert_eq!(whole(), 0);
    pbs.ok("onequeue shims install shims && shims/squeue");
    assert_eq!(whole(), 1);
}

#[test]
fn job_that_ended_before_the_first_start_is_imported_with_its_usage() {
    let pbs = FakePbs::new(true);
    let native_id = pbs.native("qsub -h <<<true");
    pbs.write(&format!("pbs/jobs/{native_id}/fixture"), "finished-usage\n");
    pbs.ok(&format!("cd pbs/jobs/{native_id}; date -ud '-1 minute' +%c >obittime"));
    pbs.ok(&format!("cd pbs/jobs/{native_id}; date -ud '-2 minutes' +%c | tee stime >ctime"));
    pbs.ok("onequeue shims install path");
    let list = "sacct -nP -S now-1hour -o account,ncpus,totalcpu,maxrss,reqmem";
    until("it is imported", || !pbs.ok(list).is_empty());
    assert_eq!(pbs.ok(list), "chem|2|00:00:06||1G\nchem|2|00:00:06|315296K|");
}
