//! sacct

use jiff::Timestamp;
use onequeue_model::{Ending, Record, SubmissionId};
use onequeue_slurm_syntax::replies::sacct::{self, Identity};
use proptest::prelude::*;

use crate::{FIELD, delimiters, seeded, token};

const HEADER: &str = "JobID|UID|State|ExitCode|Submit|Start|End|SubmitLine|ElapsedRaw\n";

/// Returns the record of an attempt that user 1000 submitted at the time 5000.
fn record(rows: &str, token: Option<&SubmissionId>) -> Option<Record> {
    let runs =
        sacct::parse((HEADER.to_owned() + rows).replace('|', FIELD).as_bytes(), &delimiters());
    let at = Timestamp::from_second(5000).unwrap();
    let identity = Identity { uid: 1000, token, submitted: at..=at };
    sacct::last_record(&runs.unwrap().iter().collect::<Vec<_>>(), &identity)
}

#[test]
fn cancel_keeps_its_actor() {
    let record = record("7|1000|CANCELLED by 1234|0:0|5000|None|5001|sbatch|0\n", None).unwrap();
    assert_eq!((record.ending, record.detail.unwrap()), (Ending::Cancelled, "by uid 1234".into()));
}

#[test]
fn record_of_another_time_user_or_token_is_not_the_jobs() {
    assert_eq!(record("7|1000|COMPLETED|0:0|100|101|102|sbatch|1\n", None), None);
    assert_eq!(record("7|1001|COMPLETED|0:0|5000|5001|5002|sbatch|1\n", None), None);
    let row = format!("7|1000|COMPLETED|0:0|5000|5001|5002|sbatch -o /{}|1\n", token().log_name());
    assert_eq!(record(&row, Some(&SubmissionId::from_random(0))), None);
    assert!(record(&row, Some(&token())).is_some());
}

#[test]
fn record_of_a_job_that_sbatch_queued_under_the_same_id_at_the_same_time_is_not_the_jobs() {
    let row = |line| format!("7|1000|COMPLETED|0:0|5000|5001|5002|{line}|1\n");
    assert_eq!(record(&row("sbatch job.sh"), Some(&token())), None);
    assert!(record(&row(""), Some(&token())).is_some());
}

#[test]
fn last_run_of_a_requeued_job_decides() {
    let preempted = "7|1000|PREEMPTED|0:15|5000|5001|5100|sbatch|99\n";
    let ending =
        |later: &str| record(&format!("{preempted}{later}"), None).map(|record| record.ending);
    assert_eq!(ending(""), Some(Ending::Preempted));
    assert_eq!(ending("7|1000|PENDING|0:0|5100|Unknown|Unknown||0\n"), None);
    assert_eq!(ending("7|1000|COMPLETED|0:0|5100|5200|5300||100\n"), Some(Ending::Completed));
    assert_eq!(ending("7|1000|COMPLETED|0:0|9000|9001|9002||1\n"), Some(Ending::Preempted));
}

#[test]
fn answer_that_cannot_be_read_in_full_is_no_answer() {
    for text in ["Slurm accounting storage is disabled\n", &format!("{HEADER}7|1000|COMPLETED")] {
        assert!(sacct::parse(text.replace('|', FIELD).as_bytes(), &delimiters()).is_err());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn submit_line_changes_no_record(line in r"([^|]|\n|7 COMPLETED){0,20}") {
        let record = record(&format!("7|1000|FAILED|3:0|5000|5001|5002|{line}|1\n"), None).unwrap();
        prop_assert_eq!((record.ending, record.exit_code), (Ending::Failed, Some(3)));
    }
}
