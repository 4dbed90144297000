//! The real wrapper, run by bash with no scheduler.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use onequeue_model::gate::{Claim, EXIT_NO_FILES, EXIT_REFUSED, Entry};
use onequeue_model::lifecycle::{SpoolContents, SpoolView};
use onequeue_model::{FileName, Job, JobKind, Receipt, Request, Spool, SubmissionId};
use onequeue_spool::{directory, wrapper};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use super::node;
use crate::{SchedulerInfo, SubmitRequest};

/// A job's directory, which is its working directory too.
struct Staged(TempDir);

fn token(attempt: u8) -> SubmissionId {
    SubmissionId::from_random(u128::from(attempt) << 64)
}

fn signal_all(wrapper: &Child, signal: Signal) {
    killpg(Pid::from_raw(wrapper.id().try_into().unwrap()), signal).unwrap();
}

fn start(wrapper: &str, native_id: u8, restart: u32) -> Child {
    let mut bash = Command::new("bash");
    bash.args(["-pc", wrapper]).process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
    bash.env("SLURM_JOB_ID", native_id.to_string());
    bash.env("SLURM_RESTART_COUNT", restart.to_string()).spawn().unwrap()
}

/// Returns `None` if the wrapper hangs.
fn exit_code(mut wrapper: Child) -> Option<i32> {
    let began = Instant::now();
    while wrapper.try_wait().unwrap().is_none() {
        if began.elapsed() > Duration::from_secs(60) {
            signal_all(&wrapper, Signal::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    wrapper.wait().unwrap().code()
}

impl Staged {
    fn new(script: &str) -> Self {
        let dir = TempDir::new().unwrap();
        directory::stage(&[dir.path().into()], format!("#!/bin/bash\n{script}").as_bytes(), b"")
            .unwrap();
        let staged = Self(dir);
        staged.answer("squeue", "RUNNING|0|N/A|None");
        staged.answer("scontrol", "RequeueExit = (null)");
        staged
    }

    /// Stands in for one of Slurm's commands. Another process writes the file, since one that this
    /// process had open while another test forked could not be executed.
    fn answer(&self, program: &str, text: &str) {
        let write = r#"printf '#!/bin/sh\nprintf "%s"\n' "$1" >"$0" && chmod +x "$0""#;
        let mut sh = Command::new("sh");
        assert!(
            sh.args(["-c", write])
                .arg(self.0.path().join(program))
                .arg(text)
                .status()
                .unwrap()
                .success()
        );
    }

    fn wrapper(&self, attempt: u8) -> String {
        let dir = self.0.path();
        let job = Job {
            workdir: dir.display().to_string(),
            kind: JobKind::own(Spool { dir: dir.display().to_string(), ..Spool::default() }, None),
            stdout: Some(FileName::plain("/dev/fd/1")),
            ..Job::default()
        };
        let request = Request { script: "#!/bin/bash".into(), ..Request::default() };
        let token = &token(attempt);
        let scheduler = &SchedulerInfo { requeue_codes: "9".into(), ..SchedulerInfo::default() };
        let launch = SubmitRequest {
            job: &job,
            tasks: &[],
            is_whole_array: false,
            limit: None,
            request: &request,
            token,
            scheduler,
            pin: &[],
            needs_staging: false,
        };
        let code = node::code(Some(dir), scheduler, &launch.run_spec());
        String::from_utf8(wrapper::script(&launch.run_spec(), &node::describe(&[&code], None), &[]))
            .unwrap()
    }

    fn launch(&self, attempt: u8, native_id: u8, restart: u32) -> Child {
        start(&self.wrapper(attempt), native_id, restart)
    }

    fn contents(&self) -> SpoolContents {
        match directory::view(&directory::look(self.0.path(), &token(0))) {
            SpoolView::Read(contents) => contents,
            other => panic!("{other:?}"),
        }
    }

    fn append(&self, entry: &Entry) -> bool {
        directory::append(self.0.path(), self.contents().gate.0.len(), entry).unwrap()
    }

    fn runs(&self) -> usize {
        fs::read_to_string(self.0.path().join("runs")).unwrap_or_default().lines().count()
    }
}

/// bash can lose a child's status when a trapped signal comes just as the child ends.
#[test]
fn exit_code_is_kept_when_a_signal_ends_the_script_and_reaches_the_wrapper_at_once() {
    for _ in 0..150 {
        let staged = Staged::new("echo; exec sleep 60");
        staged.append(&Entry::Open(vec![token(0)]));
        let mut wrapper = staged.launch(0, 1, 0);
        BufReader::new(wrapper.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        signal_all(&wrapper, Signal::SIGTERM);
        assert_eq!(exit_code(wrapper), Some(143));
        let receipt = staged.contents().receipt.unwrap();
        assert_eq!((receipt.exit_code, receipt.signals), (143, vec!["TERM".to_owned()]));
    }
}

#[test]
fn restart_is_admitted_only_if_the_scheduler_had_a_reason_for_it_as_the_run_ended() {
    let running = "RUNNING|0|N/A|None";
    let none = "RequeueExit = (null)\\nRequeueExitHold = (null)";
    let some = "RequeueExit = 2,4-6\\nRequeueExitHold = 8";
    for (code, listed, config, runs) in [
        (0, running, none, 1),
        (3, running, some, 1),
        (9, running, some, 1),
        (0, "", "", 1),
        (143, running, none, 1),
        (143, "", "", 2),
        (0, "PENDING|1|N/A|launch failed requeued held", none, 1),
        (0, "Welcome\\nCOMPLETING|1|N/A|None", none, 2),
        (0, "RUNNING|0|N/A|None\\nREQUEUE_FED|0|N/A|None", none, 2),
        (1, "RUNNING|0|1767225600|None", none, 2),
        (5, running, some, 2),
        (8, running, some, 2),
        (9, "", "", 2),
    ] {
        let staged = Staged::new(&format!("echo >>runs; exit {code}"));
        staged.answer("squeue", listed);
        staged.answer("scontrol", config);
        staged.append(&Entry::Open(vec![token(0)]));
        assert_eq!(exit_code(staged.launch(0, 1, 0)), Some(code));
        exit_code(staged.launch(0, 1, 1));
        assert_eq!(staged.runs(), runs, "exit {code}, {listed}, {config}");
    }
}

#[test]
fn stop_that_a_slow_controller_made_after_the_exit_leaves_the_run_final() {
    let slow = "late=$(($(date +%s) + 2)); until [ $(date +%s) -ge $late ]; do sleep 0.1; done";
    let cases = [
        ("COMPLETING|1|$late|None|N/A|1", true),
        ("COMPLETING|0|N/A|None|$late|1", true),
        ("PENDING|1|N/A|BeginTime|NONE|$late", true),
        ("COMPLETING|1|1|None|$late|$late", false),
        // Someone has asked for this requeue.
        ("COMPLETING|1|N/A|None|NONE|$late", false),
    ];
    let launched = cases.map(|(listed, is_final)| {
        let staged = Staged::new(&format!("echo '{slow}; echo \"{listed}\"' >>squeue"));
        staged.answer("squeue", "");
        staged.append(&Entry::Open(vec![token(0)]));
        (staged.launch(0, 1, 0), staged, listed, is_final)
    });
    for (wrapper, staged, listed, is_final) in launched {
        assert_eq!(exit_code(wrapper), Some(0));
        assert_eq!(staged.contents().receipt.unwrap().is_final(), is_final, "{listed}");
    }
}

#[test]
fn run_that_outlived_a_signal_is_the_jobs_end_unless_the_scheduler_may_be_stopping_it() {
    for (signal, listed, is_final) in [
        ("USR1", "RUNNING|0|N/A|None", true),
        ("USR1", "", true),
        ("TERM", "RUNNING|0|N/A|None", true),
        ("TERM", "COMPLETING|0|N/A|None", false),
        ("TERM", "", false),
    ] {
        let staged = Staged::new(&format!("trap '' {signal}; kill -s {signal} 0"));
        staged.answer("squeue", listed);
        staged.append(&Entry::Open(vec![token(0)]));
        assert_eq!(exit_code(staged.launch(0, 1, 0)), Some(0));
        let receipt = staged.contents().receipt.unwrap();
        assert_eq!(
            (receipt.is_final(), receipt.signals),
            (is_final, vec![signal.to_owned()]),
            "{listed}"
        );
    }
}

#[test]
fn script_that_kills_its_own_group_has_ended_the_job_unless_the_scheduler_gives_no_answer() {
    for (listed, is_final) in [("RUNNING|0|N/A|None", true), ("", false)] {
        let staged = Staged::new("kill 0; sleep 900");
        staged.answer("squeue", listed);
        staged.append(&Entry::Open(vec![token(0)]));
        assert_eq!(exit_code(staged.launch(0, 1, 0)), Some(143));
        assert_eq!(staged.contents().receipt.unwrap().is_final(), is_final);
    }
}

#[test]
fn requeue_that_only_the_log_tells_of_counts_only_if_the_controller_never_answers() {
    let line = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 12:00 DUE TO JOB REQUEUE ***";
    for (squeue, is_final) in [("exit 1", true), ("exec sleep 900", false)] {
        let log = token(0).log_name();
        let staged = Staged::new(&format!("echo \"echo '{line}' >>{log}; {squeue}\" >>squeue"));
        staged.answer("squeue", "");
        staged.append(&Entry::Open(vec![token(0)]));
        assert_eq!(exit_code(staged.launch(0, 1, 0)), Some(0));
        assert_eq!(staged.contents().receipt.unwrap().finality, Some(is_final));
    }
}

#[test]
fn run_that_the_node_stopped_is_not_final_though_its_id_is_listed_as_running() {
    let line = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 12:00 DUE TO JOB REQUEUE ***";
    let log = token(0).log_name();
    // The node's signal can reach the script first, and the wrapper only once it has ceased to listen.
    for signalled in ["0", "$$"] {
        let script = format!("echo '{line}' >>{log}; trap '' TERM; kill {signalled}");
        let staged = Staged::new(&script);
        staged.append(&Entry::Open(vec![token(0)]));
        assert_eq!(exit_code(staged.launch(0, 1, 0)), Some(0));
        assert_eq!(staged.contents().receipt.unwrap().finality, Some(false));
    }
}

#[test]
fn launch_without_the_jobs_files_makes_no_claim_and_has_an_exit_code_that_no_script_has() {
    for name in ["script", "environment", "gate.0"] {
        let staged = Staged::new("echo >>runs");
        staged.append(&Entry::Open(vec![token(0)]));
        fs::remove_file(staged.0.path().join(name)).unwrap();
        assert_eq!(exit_code(staged.launch(0, 1, 0)), Some(EXIT_NO_FILES));
        assert_eq!(staged.contents().gate.last_claim_of(&token(0)), None);
    }
    let staged = Staged::new(&format!("exit {EXIT_NO_FILES}"));
    staged.append(&Entry::Open(vec![token(0)]));
    assert_eq!(exit_code(staged.launch(0, 1, 0)), Some(1));
    assert_eq!(staged.contents().receipt.unwrap().exit_code, EXIT_NO_FILES);
}

#[derive(Clone, Debug)]
enum Step {
    Open(Vec<u8>),
    Shut,
    Launch { attempt: u8, native_id: u8, restart: u32, requeues: bool },
}

fn any_step() -> impl Strategy<Value = Step> {
    let launch = |(attempt, native_id, restart, requeues)| Step::Launch {
        attempt,
        native_id,
        restart,
        requeues,
    };
    prop_oneof![
        2 => prop::collection::vec(0..2u8, 1..3).prop_map(Step::Open),
        1 => Just(Step::Shut),
        8 => (0..2u8, prop::sample::select(&[1, 1, 1, 2][..]), 0..3u32, any::<bool>()).prop_map(launch),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(40) })]

    #[test]
    fn wrapper_runs_the_script_just_when_the_model_admits_it(
        moves in prop::collection::vec(any_step(), 1..12),
    ) {
        let staged = Staged::new("echo >>runs");
let mut runs = 0;
        for step in moves {
            match step {
                Step::Open(attempts) => {
                    staged.append(&Entry::Open(attempts.into_iter().map(token).collect()));
                }
                Step::Shut => drop(staged.append(&Entry::Closed)),
                Step::Launch { attempt, native_id, restart, requeues } => {
                    staged.answer("squeue", &format!("RUNNING|{}|N/A|None", restart + u32::from(requeues)));
                    let gate = staged.contents().gate;
                    let last = staged.0.path().join(format!("receipt.{}", gate.0.len().saturating_sub(1)));
                    let receipt = Receipt::parse(&fs::read_to_string(last).unwrap_or_default());
                    let admitted = gate.admits(&Claim { task_id: None,
                        submission_id: token(attempt),
                        native_id: native_id.to_string(),
                        restart,
                        at: Default::default(),
                        host: String::new(),
                    }, receipt.as_ref());
                    let refusal = if gate.0.is_empty() { EXIT_NO_FILES } else { EXIT_REFUSED };
                    let code = exit_code(staged.launch(attempt, native_id, restart));
                    prop_assert_eq!(code, Some(if admitted { 0 } else { refusal }));
                    runs += usize::from(admitted);
                }
            }
            prop_assert_eq!(staged.runs(), runs);
        }
    }

    #[test]
    fn of_wrappers_and_a_close_that_race_exactly_one_wins(
        attempts in prop::collection::vec(0..3u8, 1..6),
        shut_after in 0..8usize,
    ) {
        let staged = Staged::new("echo >>runs");
let mut shut = false;
        staged.append(&Entry::Open((0..3).map(token).collect()));
        let mut wrappers = Vec::new();
        for (index, attempt) in attempts.into_iter().enumerate() {
            wrappers.push(staged.launch(attempt, attempt, 0));
            shut |= index == shut_after && directory::append(staged.0.path(), 1, &Entry::Closed).unwrap();
        }
        let won = wrappers.into_iter().map(exit_code).filter(|code| *code == Some(0)).count();
        prop_assert_eq!((won, staged.runs()), (usize::from(!shut), usize::from(!shut)));
    }
}

#[test]
fn wrapper_that_is_killed_just_before_the_script_begins_leaves_no_process_and_no_run() {
    let staged = Staged::new("echo >>runs");
    staged.append(&Entry::Open(vec![token(0)]));
    let doomed = staged.wrapper(0).replace(r#"echo >&"$_oq_ready""#, "kill -s KILL $$");
    let mut wrapper = start(&doomed, 1, 0);
    // Each of its processes holds the pipe, so cat ends with the last of them.
    let mut cat = Command::new("cat");
    let cat = cat.stdin(wrapper.stdout.take().unwrap()).process_group(0).spawn().unwrap();
    assert_eq!((exit_code(cat), exit_code(wrapper), staged.runs()), (Some(0), None, 0));
}
