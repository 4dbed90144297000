//! The readers against OpenPBS's captured output, and the translation of requests.

use onequeue_model::{Ending, NativeState, Owner, PendingReason, Row};

use super::status::Status;
use super::*;
use crate::qsub::testing::{self, adopted, output, request};

fn fixture(name: &str) -> String {
    testing::fixture(&format!("pbs/{name}"))
}

fn jobs(name: &str) -> Vec<Status> {
    status::parse(&fixture(&format!("{name}.json"))).unwrap().1
}

#[test]
fn each_state_that_is_no_end_is_read() {
    use NativeState::{Held, Pending, Running};
    for (name, expected) in [
        ("queued", (Pending, PendingReason::Queue)),
        ("never-runs", (Pending, PendingReason::Refusal)),
        ("waiting", (Pending, PendingReason::OwnOptions)),
        ("moved", (Pending, PendingReason::OwnOptions)),
        ("held", (Held, PendingReason::OwnOptions)),
        ("held-dependency", (Held, PendingReason::OwnOptions)),
        ("running", (Running, PendingReason::Queue)),
    ] {
        let job = &jobs(name)[0];
        let row = job.row(false).unwrap();
        assert_eq!(((row.state, row.pending_reason), job.record()), (expected, None), "{name}");
    }
    assert_eq!(jobs("moved")[0].moved_to(), Some("pbs2"));
    let started = |job: &Status| job.row(false).unwrap().started_at.is_some();
    assert_eq!(jobs("array-t").iter().map(started).collect::<Vec<_>>(), [true, true, false, false]);
}

#[test]
fn each_finished_job_has_the_ending_that_its_substate_and_status_give() {
    use Ending::{Cancelled, Completed, Failed, Timeout};
    let cancelled = (Cancelled, Some(143));
    let cases: [(&str, &[_]); 12] = [
        ("finished-ok", &[(Completed, Some(0))]),
        ("finished-exit3", &[(Failed, Some(3))]),
        ("finished-sigkill", &[(Failed, Some(137))]),
        ("finished-bad-shell", &[(Failed, Some(254))]),
        ("finished-walltime", &[(Timeout, None)]),
        ("finished-bad-output", &[(Completed, Some(0))]),
        ("deleted-running", &[cancelled]),
        ("deleted-exit0", &[cancelled]),
        ("deleted-queued", &[(Cancelled, None)]),
        ("deleted-dependency", &[(Cancelled, None)]),
        ("deleted-array", &[cancelled, cancelled, (Cancelled, None), (Cancelled, None)]),
        ("array-finished", &[(Completed, Some(0)), (Failed, Some(1)), (Completed, Some(0))]),
    ];
    for (name, expected) in cases {
        let records = jobs(name).into_iter().map(|job| job.record().unwrap());
        assert_eq!(
            records.map(|record| (record.ending, record.exit_code)).collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
    let detail = jobs("finished-bad-output")[0].record().unwrap().detail;
    assert_eq!(detail.as_deref(), Some("its output could not be delivered"));
}

#[test]
fn subjob_that_ended_without_history_does_not_take_its_arrays_exit_status() {
    let ended = &jobs("array-nohistory")[0];
    assert!(ended.is_over() && ended.record().is_none() && ended.row(false).is_none());
}

#[test]
fn waiting_subjobs_beyond_the_first_thousand_have_rows_only_if_they_are_tracked() {
    let waiting = jobs("array-t")[3].row(false).unwrap();
    let subjob = |index| Row { native_id: format!("7[{index}].pbs1").into(), ..waiting.clone() };
    let (rows, left_out) =
        search::limit_waiting_rows((1..=3000).map(subjob).collect(), &["7[2000].pbs1"].into());
    assert_eq!((rows.len(), left_out.count("7[].pbs1")), (1001, 2000));
    assert!(left_out.has("7[1001].pbs1") && !left_out.has("7[1000].pbs1"));
}

#[test]
fn record_of_another_job_with_the_same_id_is_not_the_attempts() {
    let job = &jobs("running")[0];
    let attempt = adopted("8.pbs1", "17:21:44");
    assert!(job.is(&attempt));
    assert!(!job.is(&adopted("8.pbs1", "17:00:00")));
    assert!(!job.is(&AccountingQuery { owner: Owner::named("other"), ..attempt }));
}

#[test]
fn states_are_read_whatever_a_jobs_name_or_variables_do_to_the_json() {
    for name in ["hostile-env", "hostile-latin1", "release-hostile-env"] {
        assert_eq!(jobs(name)[0].row(false).unwrap().state, NativeState::Held, "{name}");
    }
    let names: Vec<_> =
        jobs("release-name-nan").iter().map(|job| job.row(false).unwrap().name).collect();
    assert_eq!((names.len(), names[0].as_str()), (2, "nan"));

    let odd =
        [r#""RUN":007"#, r#""A":"x\,y""#, r#""A":"ends\""#, r#""B":-.5"#, r#""C":"\ud800\u12""#];
    let text = fixture("running.json").replace("\"PBS_O_HOME\"", &(odd.join(",\n") + ",\n\"H\""));
    let (_, jobs) = status::parse(&format!("Welcome {{\n{text}Bye \"")).unwrap();
    assert_eq!(jobs[0].row(false).unwrap().state, NativeState::Running);
}

#[test]
fn answer_that_is_cut_anywhere_is_no_listing() {
    let text = fixture("running.json");
    assert!((0..text.trim_end().len()).all(|length| status::parse(&text[..length]).is_err()));
    assert!(status::parse("{}").is_err() && jobs("qstat-empty").is_empty());
}

#[test]
fn submit_is_rejected_only_on_the_servers_own_word() {
    let failed = |name| PHRASES.submitted(Ok(output(1, "", &fixture(&format!("{name}.err")))));
    assert!(matches!(failed("down-qsub"), Submitted::Unknown { refusal: false, .. }));
    assert!(matches!(failed("qsub-closed-queue"), Submitted::Deferred(_)));
    assert!(matches!(failed("qsub-over-limit"), Submitted::Rejected(_)));
    assert_eq!(failed("qsub-bad-name"), Submitted::Rejected("qsub: illegal -N value".into()));
    let accepted = PHRASES.submitted(Ok(output(0, "2026.12\n7.pbs1.example.org:15001\n", "")));
    assert_eq!(accepted, Submitted::Accepted { native_id: "7.pbs1.example.org:15001".into() });
}

#[test]
fn layout_has_each_queues_limit_and_state() {
    let read = |name, section| json::section(&fixture(name), section).unwrap().1;
    let nodes = read("pbsnodes.json", "nodes");
    let queues = read("queues.json", "Queue");
    let layout = layout::of(&nodes, &queues, Some("workq"), &PbsKeys::default());
    assert_eq!((layout.cpus(), layout.idle_cpus(), layout.nodes[0].size.memory_mb), (4, 0, 24_102));
    let queue = |name| layout.partitions.iter().find(|queue| queue.name == name).unwrap();
    assert_eq!((queue("workq").is_default, queue("short").max_minutes), (true, Some(10)));
    assert_eq!(queue("closed").stopped.as_deref(), Some("disabled"));
}

#[test]
fn resources_become_chunks_or_are_refused_by_name() {
    for (line, expected) in [
        ("-t 1-1 -p a@b -A c", "-l walltime=25:00:00 -q a@b -A c"),
        ("-c 4 --mem 1G -G 1", "-l select=1:ncpus=4:mem=1024mb:ngpus=1"),
        ("-n 3 --mem-per-cpu 5M", "-l select=3:ncpus=1:mpiprocs=1:ompthreads=1:mem=5mb"),
        (
            "-N 2 -n 3 --exclusive",
            "-l select=1:ncpus=2:mpiprocs=2:ompthreads=1+1:ncpus=1:mpiprocs=1:ompthreads=1 -l place=scatter:excl",
        ),
        ("--pbs=-lselect=2:x=y", "-lselect=2:x=y"),
        ("-c 2 --pbs '-l select=2'", "cannot take both -l select in --pbs and sbatch's resources"),
        ("-c 1 --pbs=-lselect=9", "cannot take both -l select in --pbs and sbatch's resources"),
        (
            "-t 9 --pbs '-l a=b,WallTime=5'",
            "cannot take both -l walltime in --pbs and sbatch's --time",
        ),
        (
            "--exclusive --pbs '-l place=free'",
            "cannot take both -l place in --pbs and sbatch's --exclusive or --nodes",
        ),
        ("-p a --pbs=-qb", "cannot take both -q in --pbs and sbatch's --partition"),
        ("-t 1 --pbs '-l place=free'", "-l walltime=00:01:00 -l place=free"),
        ("--gres gpu:a100:1", "has no resource for the model a100"),
        ("-p a,b", "takes one queue, not --partition=a,b"),
        ("-t 0", "does not support an unlimited --time"),
        ("--pbs=-J1-9", "cannot take --pbs: -J is Onequeue's to set"),
    ] {
        let (asked, options) = request(line);
        let words = submit::scheduling_options(&asked, &options, &PbsKeys::default());
        assert_eq!(
            words.map_or_else(|problem| problem.message, |words| words.join(" ")),
            expected,
            "{line}"
        );
    }
}
