//! The readers against Grid Engine's captured output, and the translation of requests.

use onequeue_model::{
    Attempt, Ending, NativeState, Observation, Owner, PendingReason, Poll, SubmissionId, locate,
};

use super::*;
use crate::qsub::testing::{self, adopted, output, request};

fn fixture(name: &str) -> String {
    testing::fixture(&format!("sge/{name}"))
}

fn listing_of(text: &str) -> Listing {
    let read = |name| details::parse(&fixture(&format!("qstat-j-{name}.xml"))).unwrap();
    let details = ["running", "array", "eqw"].into_iter().flat_map(read).collect();
    qstat::listing(qstat::parse(text).unwrap(), &details, None, onequeue_clock::wall())
}

fn state_of(name: &str, native_id: &str) -> NativeState {
    let listing = listing_of(&fixture(name));
    listing.rows().iter().find(|row| row.native_id == native_id).unwrap().state.clone()
}

fn record_of(text: &str, attempt: &AccountingQuery) -> Option<Record> {
    qacct::last_record(qacct::parse(text).get(&attempt.native_id)?, attempt)
}

#[test]
fn each_state_is_read_from_its_letters_and_each_task_has_a_row() {
    use NativeState::{Finishing, Held, Pending, Running, Suspended};
    let listing = listing_of(&fixture("qstat-mixed-r.xml"));
    let ids: Vec<&str> = listing.rows().iter().map(|row| row.native_id.as_str()).collect();
    assert_eq!(ids.join(" "), "9 10_1 10_3 6 10_5 10_9 10_7 8 11 12 13");
    let states: Vec<_> = listing.rows().iter().map(|row| row.state.clone()).collect();
    let expected =
        [Running, Running, Running, Held, Pending, Pending, Held, Held, Pending, Held, Held];
    assert_eq!((states, listing.complete), (expected.into(), true));
    assert_eq!(listing.rows()[0].submitted_at.as_second(), 1_798_218_725);
    assert_eq!(listing.rows()[7].pending_reason, PendingReason::LaunchFailure);
    assert!(listing.rows()[7].reason.as_ref().unwrap().contains("can't open output file"));
    assert_eq!(state_of("qstat-hr-suspended.xml", "9"), Running);
    assert_eq!(state_of("qstat-hr-suspended.xml", "10_1"), Suspended);
    assert_eq!(state_of("qstat-deleting.xml", "9"), Finishing);
}

#[test]
fn running_job_whose_submit_time_is_not_known_is_in_doubt() {
    let entries = qstat::parse(&fixture("qstat-mixed-r.xml")).unwrap();
    let listing = qstat::listing(entries, &HashMap::new(), Some("down"), onequeue_clock::wall());
    assert_eq!(listing.doubts["9"].as_deref(), Some("down"));
    assert!(listing.rows().iter().all(|row| row.state != NativeState::Running));
    let in_error =
        listing.rows().iter().find(|row| row.pending_reason == PendingReason::LaunchFailure);
    assert!(in_error.unwrap().reason.as_ref().unwrap().contains("could not be read (down)"));
}

#[test]
fn listing_that_is_cut_or_has_an_unreadable_row_proves_no_absence() {
    let text = fixture("qstat-mixed-r.xml");
    assert!((0..text.trim_end().len()).all(|length| qstat::parse(&text[..length]).is_err()));
    for (from, to) in [("5,9", "1-9:0"), (">11<", ">x<")] {
        assert!(!listing_of(&text.replace(from, to)).complete, "{to}");
    }
}

#[test]
fn array_of_any_size_has_a_thousand_waiting_rows_and_leaves_the_listing_complete() {
    let listing = listing_of(&fixture("qstat-mixed-r.xml").replace("5,9", "9-4000000000:1"));
    assert_eq!((listing.complete, listing.rows().len()), (true, 1008));
    let poll = Poll::Answered(listing.into());
    let is_absent = |native_id: &str| {
        let native_id = Some(native_id.to_owned());
        let members = vec!["cell".to_owned()];
        let attempt = Attempt { native_id, members, ..Attempt::default() };
        matches!(locate(&attempt, &Owner::named("labuser1"), |_| &poll), Observation::Absent { .. })
    };
    assert_eq!(["10_600000", "10_8", "77"].map(is_absent), [false, true, true]);
}

#[test]
fn names_and_variables_of_any_bytes_spoil_no_answer() {
    assert_eq!(listing_of(&fixture("qstat-hostile-names.xml")).rows()[0].name, "a<b>&\"c'd<");
    assert!(details::parse(&fixture("qstat-j-hostile-env.xml")).unwrap().contains_key("49"));
}

#[test]
fn list_whose_name_is_no_legal_tag_spoils_no_answer() {
    let text = fixture("qstat-j-eqw.xml").replace("Job is in error state", "a > b c");
    // The first is in every answer while a rescheduled job waits for the clean-up of its last run.
    for name in ["job ids", "", "TASK:  1."] {
        let read = details::parse(&text.replace("ulong_sublist", name)).unwrap();
        assert!(read["8"].error(None).contains("can't open output file"), "{name}");
        assert_eq!(read["8"].scheduler_note.as_deref(), Some("a > b c"));
    }
}

#[test]
fn details_from_a_stopped_qmaster_are_an_error_though_qstat_exits_with_0() {
    assert!(details::parse(&fixture("down-qstat-j.xml")).is_err());
    assert!(details::parse(&fixture("qstat-j-finished.xml")).unwrap().is_empty());
}

#[test]
fn each_record_gives_its_ending_and_says_what_it_cannot_rule_out() {
    use Ending::{Completed, Failed, Timeout};
    for (name, id, submitted, expected) in [
        ("ok", "2", "17:11:46", (Completed, 0, true, false)),
        ("exit3", "3", "17:11:46", (Failed, 3, true, false)),
        ("sigkill", "4", "17:11:46", (Failed, 137, true, false)),
        ("deleted-running", "9", "17:12:05", (Failed, 137, true, false)),
        ("array", "10_3", "17:12:09", (Failed, 137, true, false)),
        ("h_rt", "5", "17:11:46", (Timeout, 137, false, false)),
        ("eqw", "8", "17:12:05", (Failed, 0, true, true)),
        ("exit100", "6", "17:11:50", (Failed, 100, true, true)),
        ("exit99", "7", "17:11:50", (Completed, 0, true, false)),
        ("deleted-notify", "60", "17:25:07", (Completed, 0, true, false)),
    ] {
        let it =
            record_of(&fixture(&format!("qacct-{name}.out")), &adopted(id, submitted)).unwrap();
        assert_eq!(
            (it.ending, it.exit_code.unwrap(), it.hides_cancel, it.may_requeue),
            expected,
            "{name}"
        );
    }
    assert_eq!(record_of(&fixture("qacct-array.out"), &adopted("10_5", "17:12:09")), None);
    let both = fixture("qacct-exit99.out");
    let first = &both[..both.rfind("\n=====").unwrap()];
    assert_eq!(record_of(first, &adopted("7", "17:11:50")), None);
}

#[test]
fn limit_is_named_only_if_the_usage_shows_it() {
    let ending = |asked| {
        let text = fixture("qacct-h_rt.out").replace("h_rt=2", asked);
        record_of(&text, &adopted("5", "17:11:46")).unwrap().ending
    };
    assert_eq!(ending("h_rt=600,h_vmem=3M"), Ending::OutOfMemory);
    assert_eq!(ending("h_rt=600,h_vmem=1G"), Ending::Failed);
}

#[test]
fn open_cluster_schedulers_dates_tags_and_limits_are_read() {
    let dated = fixture("qstat-j-running.xml").replace("1798218725", "2026-12-25T17:12:05.000123");
    assert!(dated.contains(".000123"));
    assert_eq!(
        details::parse(&dated).unwrap()["9"].submitted_at.unwrap().as_second(),
        1_798_218_725
    );

    let listed = fixture("qstat-mixed-r.xml");
    let times = |text: &str| -> Vec<_> {
        listing_of(text).rows().iter().map(|row| row.submitted_at).collect()
    };
    assert_eq!(times(&listed.replace("JB_submission", "JAT_submission")), times(&listed));
    assert!(times(&listed.replace("<state>r<", "<state>f<")).len() < times(&listed).len());

    let ending = |by: &str| {
        let text = fixture("qacct-h_rt.out").replace("failed       37", "failed       100");
        let text = text.replace("category", &format!("deleted_by {by}@n1\nsubmit_cmd_line qsub"));
        record_of(&text, &adopted("5", "17:11:46")).unwrap().ending
    };
    assert_eq!(["execd", "ann"].map(ending), [Ending::Timeout, Ending::Failed]);
}

#[test]
fn of_two_jobs_with_one_id_the_record_is_chosen_by_owner_time_and_token() {
    let text = fixture("rollover-qacct.out");
    let code = |text: &str, attempt: AccountingQuery| {
        record_of(text, &attempt).and_then(|record| record.exit_code)
    };
    assert_eq!(code(&text, adopted("2", "17:11:46")), Some(0));
    assert_eq!(code(&text, adopted("2", "17:18:33")), Some(5));
    assert_eq!(code(&text, adopted("2", "17:15:00")), None);
    assert_eq!(
        code(&text, AccountingQuery { owner: Owner::named("other"), ..adopted("2", "17:11:46") }),
        None
    );

    let tokens = [1, 2].map(|n| SubmissionId::from_random(n << 64));
    let text = text
        .replace("jobname      ok", &format!("jobname      {}", name::with_token("a", &tokens[0])));
    let text = text.replace("reused", &name::with_token("a", &tokens[1]));
    let own = AccountingQuery { token: Some(tokens[0].clone()), ..adopted("2", "17:18:33") };
    assert_eq!(code(&text, own), Some(0));
}

#[test]
fn submit_is_rejected_only_on_the_cells_own_word() {
    let failed = |name| PHRASES.submitted(Ok(output(1, "", &fixture(name))));
    for name in ["down-qsub.err", "frozen-qsub.err", "qsub-name-space.err"] {
        assert!(matches!(failed(name), Submitted::Unknown { refusal: false, .. }), "{name}");
    }
    for name in ["qsub-bad-queue.err", "qsub-bad-option.err"] {
        assert!(matches!(failed(name), Submitted::Rejected(_)), "{name}");
    }
    let reply = format!("2026.12\n{}", fixture("qsub-terse-array.out"));
    assert_eq!(
        PHRASES.submitted(Ok(output(0, &reply, ""))),
        Submitted::Accepted { native_id: "10".into() }
    );
    assert!(matches!(PHRASES.submitted(Ok(output(0, "1\n2\n", ""))), Submitted::Unknown { .. }));
}

#[test]
fn control_request_is_refused_only_for_the_job_that_the_cell_names() {
    let said = fixture("qdel-some-unknown.out")
        + "a - you do not have the necessary privileges to delete the job \"7\"";
    assert_eq!(
        ["12", "999999", "7"].map(|id| refusal_of(id, &said).is_some()),
        [false, false, true]
    );
}

#[test]
fn slots_of_a_job_that_started_since_the_listing_are_left_to_the_load_to_count() {
    let idle = |listed: &[&str]| {
        let listed = listed.iter().map(|id| (*id).to_owned()).collect();
        let text = fixture("qstat-mixed-resources.xml");
        let layout =
            queues::parse(&text, &Cell::default(), &GridEngineKeys::default(), &listed).unwrap();
        (layout.cpus(), layout.idle_cpus())
    };
    assert_eq!((idle(&["9", "10_1", "10_3"]), idle(&["10_1", "10_3"])), ((4, 0), (4, 2)));
}

#[test]
fn accounting_is_as_late_as_the_cell_says() {
    let lag = |more: &str| {
        cell::accounting_lag(&format!("reporting_params  flush_time=00:01:00 \\\n {more}"))
    };
    assert_eq!(
        [lag(""), lag("accounting_flush_time=0:0:0"), lag("accounting=false")],
        [Some(63), Some(3), None]
    );
}

#[test]
fn resources_are_asked_for_as_the_cell_counts_them_or_refused_by_name() {
    let complexes = "h_vmem v MEMORY <= YES YES 0 0\ngpus g DOUBLE <= YES YES 0 0\n\
        alone a BOOL EXCL YES YES 0 0\nfpga f INT <= YES YES 0 0";
    let rules = [("omp", "$pe_slots"), ("mpi", "$fill_up"), ("mpi8", "8")];
    let environments = rules.map(|(name, rule)| (name.to_owned(), rule.to_owned())).into();
    let cell = Cell { resources: cell::resources(complexes), environments, ..Cell::default() };
    let keys =
        GridEngineKeys { gpu_model_resource: Some("kind".into()), ..GridEngineKeys::default() };
    for (line, expected) in [
        ("-t 2 -p a,b", "-l h_rt=120 -q a,b"),
        ("-c 4 --mem 1001M", "-pe omp 4 -l h_vmem=251M"),
        ("-n 6 --mem-per-cpu 1G", "-pe mpi 6 -l h_vmem=1024M"),
        ("-n 8 -c 2", "-pe mpi8 16"),
        ("-n 3 -c 2", "-pe omp 6"),
        ("-N 2 --ntasks-per-node 8 --exclusive", "-pe mpi8 16 -l alone=true"),
        ("-c 4 --gres gpu:a100:2", "-pe omp 4 -l gpus=0.5,kind=a100"),
        ("-N 2 -n 4", "has no parallel environment for 4 CPUs on 2 nodes"),
        ("-c 2 --gres fpga:1", "counts fpga for each CPU, so it cannot give 1 to 2 CPUs"),
        ("--gres tape:1", "has no resource for --gres=tape"),
        ("-N 2 -n 16 -G 3", "cannot share --gpus=3 evenly among 2 nodes"),
        ("--mem 0", "does not support --mem=0"),
    ] {
        let words = resources::arguments(&request(line).0, &cell, &keys);
        assert_eq!(
            words.map_or_else(|problem| problem.message, |words| words.join(" ")),
            expected,
            "{line}"
        );
    }
}

#[test]
fn option_that_would_be_dropped_or_would_go_round_the_gate_is_refused() {
    let refusal = |line| SYNTAX.check(&request(line).1).err().map(|problem| problem.message);
    assert_eq!(refusal("--sge '-pe a 2 -notify -p -5' --mail-type ALL --comment x"), None);
    for (line, cause) in [
        ("--begin noon", "--begin"),
        ("--mail-type TIME_LIMIT", "--mail-type=TIME_LIMIT"),
        ("--gpus a:1,b:1", "--gpus=a:1,b:1"),
        ("--sge '-notify x.sh'", "'x.sh' is not an option"),
        ("--sge '-pe a'", "-pe lacks a value"),
        ("--sge '-sync y'", "-sync is Onequeue's"),
    ] {
        assert!(refusal(line).unwrap().contains(cause), "{line}");
    }
}

#[test]
fn native_array_takes_only_the_next_index_of_its_range() {
    let cell =
        SchedulerInfo { max_array_size: 100, arrays_are_ranges: true, ..SchedulerInfo::default() };
    let cases: [(&[u32], u32); 5] = [(&[], 0), (&[], 1), (&[1, 3], 5), (&[1, 3], 4), (&[1], 100)];
    assert_eq!(
        cases.map(|(so_far, next)| cell.admits_to_array(so_far, next)),
        [false, true, true, false, false]
    );
}

#[test]
fn restart_is_counted_from_the_gate_unless_the_last_run_came_to_its_own_end() {
    let dir = tempfile::TempDir::new().unwrap();
    let count = |restarted: &str| {
        let code = include_str!("node.bash");
        let script = format!(
            "_oq_dir=. _oq_token=t _oq_native_id=7; exec 3>&1\n{code}echo $_oq_restart >&3"
        );
        let mut bash = std::process::Command::new("bash");
        let output =
            bash.args(["-c", &script]).env("RESTARTED", restarted).current_dir(&dir).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let append = |name, entry| std::os::unix::fs::symlink(entry, dir.path().join(name)).unwrap();
    append("gate.0", "claim:t:7:0:1:host:nonce");
    assert_eq!([count("0"), count("1")], ["0\n", "1\n"]);
    append("gate.1", "claim:t:7:1:2:host:nonce");
    assert_eq!(count("1"), "2\n");
    std::fs::write(dir.path().join("receipt.1"), "exit=0\nsignals=\nfinal=1\n").unwrap();
    assert_eq!(count("1"), "1\n");
}
