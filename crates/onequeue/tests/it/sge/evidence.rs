//! Cells that are unreachable, late or noisy, and ids that mean more than one job.

use crate::support::cells::Cells;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the cells"]
fn job_that_is_in_neither_qstat_nor_qacct_awaits_its_record_and_is_lost_without_one() {
    let cells = Cells::sharing();
    let late = "[[ -e flushed ]] && exec $real \"$@\"\necho >>asked; echo 'error: job id 1 not found' >&2; exit 1";
    cells.wrap_commands("scc", &["qacct"], late);
    cells.settings("adopt: mine");
    let (_, id) = cells.adopted("scc", "", "exit 3");
    cells.ok(&format!("onequeue release {id}"));
    cells.until_state(&id, "ending");
    let asked = cells.read("asked").len();
    until("accounting has had nothing three times", || cells.read("asked").len() >= asked + 3);
    assert_eq!(cells.show(&id)["state"], "ending");

    cells.settings("adopt: mine\nlost_after_seconds: 1");
    cells.ends(&id, "lost", None);
    cells.write("flushed", "");
    let job = cells.until_job(&id, "corrected", |job| job["state"] != "lost");
    assert_eq!((&job["state"], &job["exit_code"]), (&"failed".into(), &3.into()));
}

#[test]
#[ignore = "needs the cells"]
fn banners_are_not_answers_and_half_a_listing_is_no_listing() {
    let cells = Cells::sharing();
    let banner = "for n in {1..13}; do echo \"* notice $n *\"; done; echo '7 0.5 ghost labuser1 r'";
    let cut = "if [[ -e cut ]]; then head -n -2; else cat; fi";
    let script = format!(
        "set -o pipefail; b() {{ {banner}; }}; b; b >&2; $real \"$@\" | {cut}; c=$?; b; exit $c"
    );
    cells.wrap_commands("scc", &["qsub", "qstat", "qacct", "qdel", "qconf"], &script);
    let id = cells.submit("job.sh");
    cells.until_runs(1);
    cells.until_state(&id, "running");
    cells.write("cut", "");
    assert_eq!(cells.until_job(&id, "stale", |job| job["stale"] == true)["state"], "running");
    cells.ok(&format!("rm cut; onequeue cancel {id}"));
    cells.ends(&id, "cancelled", Some(137));
    assert!(cells.jobs("--all").iter().all(|job| job["name"] != "ghost"));
}

#[test]
#[ignore = "needs the cells"]
fn submit_whose_answer_is_lost_is_found_by_its_submission_id() {
    let cells = Cells::sharing();
    cells.wrap_commands(
        "scc",
        &["qsub"],
        "$real \"$@\" >>ids; echo 'error: commlib error' >&2; exit 1",
    );
    let id = cells.submit("--hold job.sh");
    assert_eq!(format!("{}\n", cells.native_id(&id)), cells.read("ids"));
    cells.ok(&format!("onequeue cancel {id}"));
}

#[test]
#[ignore = "needs the cells"]
fn job_that_qsub_queues_and_reports_as_refused_cannot_run_and_is_removed() {
    let cells = Cells::sharing();
    let refusal = "Unable to run job: warning: labuser1's job is not allowed to run in any queue";
    let script = format!("\"$real\" -h \"$@\" >landed; echo \"{refusal}\" >&2; exit 1");
    cells.wrap_commands("scc", &["qsub"], &script);
    cells.sh("onequeue submit job.sh").refused(&["not allowed to run in any queue"]);
    let is_listed = format!("qstat -j {} >/dev/null 2>&1; echo $?", cells.read("landed").trim());
    until("its attempt is removed", || cells.native("scc", &is_listed) != "0");
    assert_eq!(cells.runs(), 0);
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the cells"]
    fn id_that_two_cells_share_and_that_comes_round_again_always_reaches_the_right_job() {
        let cells = Cells::owning(&["ood", "scc"]);
        let last = cells.use_ids_up_to("ood", 0).max(cells.use_ids_up_to("scc", 0)) + 2;
        ["ood", "scc"].iter().for_each(|cell| assert_eq!(cells.use_ids_up_to(cell, last), last));
        let shared = (last + 1).to_string();
        let [first, twin] = ["ood", "scc"].map(|cell| cells.submit(&format!("-M {cell} job.sh")));
        assert_eq!([cells.native_id(&first), cells.native_id(&twin)], [shared.as_str(); 2]);
        let (second, earlier) = cells.adopted("ood", "", "exit 0");
        cells.ok(&format!("onequeue release {earlier}"));
        cells.until_runs(2);
        cells.ok(&format!("onequeue cancel ood:{shared}"));
        cells.ends(&first, "cancelled", Some(137));
        cells.ends(&earlier, "completed", Some(0));
        cells.runs_on(&twin, "scc");

        cells.wind_to_last_id("ood");
        assert_eq!(cells.adopted("ood", "", "true").0, "9999999");
        assert_eq!(cells.use_ids_up_to("ood", last), last);
        let again = cells.submit("-M ood job.sh 4");
        assert_eq!(cells.native_id(&again), shared);
        cells.write("native.sh", "#!/bin/sh\nexit 1\n");
        assert_eq!(cells.native("ood", "qsub -terse -h -cwd native.sh"), second);
        let mut later = String::new();
        until("the id's second job is adopted", || {
            let is_same_job =
                |job: &&serde_json::Value| job["native_id"] == *second && job["cluster"] == "ood";
            later.extend(cells.jobs("").iter().find(is_same_job).map(|job| job["id"].to_string()));
            !later.is_empty()
        });
        assert_ne!(later, earlier);
        cells.ok(&format!("onequeue release {later}"));
        cells.ends(&later, "failed", Some(1));
        assert!(
            cells.native("ood", &format!("qacct -j {second}")).matches("jobnumber").count() > 1
        );

        cells.runs_on(&again, "ood");
        cells.sh(&format!("onequeue cancel {first}"));
        cells.ok(&format!("onequeue cancel scc:{shared}"));
        cells.ends(&twin, "cancelled", Some(137));
        cells.let_jobs_end();
        cells.ends(&again, "failed", Some(4));
        cells.ends(&first, "cancelled", Some(137));
        cells.ends(&earlier, "completed", Some(0));
    }

    #[test]
    #[ignore = "needs the cells"]
    fn jobs_of_a_stopped_qmaster_are_stale_and_not_finished() {
        let cells = Cells::owning(&["ood"]);
        let running = cells.submit("--wrap './job.sh; touch ended; exit 3'");
        let (_, held) = cells.adopted("ood", "", "true");
        cells.until_state(&running, "running");
        cells.stop("ood");
        cells.until_job(&running, "stale", |job| job["stale"] == true);
        cells.let_jobs_end();
        cells.until_file("ended");
        cells.kill_daemon();
        let queued = cells.submit("--wrap true");
        for (id, state) in [(&running, "running"), (&held, "held"), (&queued, "pending")] {
            assert_eq!(cells.until_job(id, "stale", |job| job["stale"] == true)["state"], state);
            assert_has(&cells.why(id), &["ood is not answering", "qmaster"]);
        }
        assert_eq!(cells.json("onequeue clusters --json")[0]["reachable"], false);

        cells.start("ood");
        cells.ends(&running, "failed", Some(3));
        cells.ends(&queued, "completed", Some(0));
        assert_eq!(cells.until_job(&held, "fresh", |job| job["stale"] == false)["state"], "held");
    }

    #[test]
    #[ignore = "needs the cells"]
    fn calls_for_a_poll_do_not_grow_with_the_jobs_and_no_job_can_spoil_it() {
        let cells = Cells::owning(&["ood"]);
        cells.native(
            "ood",
            r"qsub -h -b y -N 'a<b&' -v A=$'\e\xe9' true; qsub -h -t 1-600 -b y true",
        );
        cells.native("ood", "for _ in {1..40}; do qsub -h -b y true; done");
        cells.wrap_commands("ood", &["qstat"], "echo \"$2\" >>calls; exec $real \"$@\"");
        until("all are adopted", || cells.jobs("").len() == 641);
        assert!(cells.jobs("").iter().any(|job| job["name"] == "a<b&"));
        let count =
            |option: &str| cells.read("calls").lines().filter(|line| *line == option).count();
        until("it has polled five times", || count("-r") >= 5);
        assert!(count("-j") == 1 && count("-F") <= count("-r"), "{}", cells.read("calls"));
    }
}
