//! sbatch's replies, and slurmstepd's lines.

use onequeue_model::dispatch::Submitted;
use onequeue_model::{Ending, PendingReason};
use onequeue_slurm_syntax::replies::messages::{stated_end, submitted};
use onequeue_slurm_syntax::replies::reasons;
use proptest::prelude::*;

use crate::seeded;

fn accepted(native_id: &str) -> Submitted {
    Submitted::Accepted { native_id: native_id.to_owned() }
}

#[test]
fn id_is_read_from_each_form_of_the_reply() {
    for reply in ["Submitted batch job 55", "Submitted batch job 55 on cluster beta", "55;beta"] {
        let stdout = format!("Welcome to Orion7\nquota 0.00%\n{reply}\n");
        assert_eq!(submitted(Some(0), &stdout, ""), accepted("55"));
    }
}

#[test]
fn only_slurms_own_refusal_is_a_rejection() {
    let failed = "sbatch: error: Batch job submission failed: ";
    let result = submitted(Some(1), "", &format!("{failed}Invalid partition name specified"));
    assert!(matches!(result, Submitted::Rejected(why) if why.contains("Invalid partition")));
    for (code, stdout, stderr) in [
        (Some(1), "", format!("{failed}Socket timed out on send/recv operation")),
        (Some(1), "", format!("{failed}Unable to contact slurm controller (connect failure)")),
        (Some(1), "", "sbatch: error: 'beta' can't be reached now".into()),
        (Some(0), "Welcome", String::new()),
        (Some(0), "12\n13", String::new()),
        (None, "", String::new()),
    ] {
        let result = submitted(code, stdout, &stderr);
        assert!(matches!(result, Submitted::Unknown { refusal: false, .. }), "{stdout}{stderr}");
    }
}

#[test]
fn log_states_an_end_and_whether_a_requeue_can_follow() {
    let line = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00";
    let end = |cause| stated_end(&format!("{line} {cause}***\n")).unwrap();
    assert_eq!((end("").ending, end("").may_requeue), (Ending::Cancelled, false));
    assert_eq!(end("DUE TO TIME LIMIT ").ending, Ending::Timeout);
    assert!(end("DUE TO PREEMPTION ").may_requeue && end("DUE TO JOB REQUEUE ").may_requeue);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn banner_is_never_taken_for_the_id(noise in r"([0-9]{1,4}|\n|;|job |.){0,20}", id in 1u32..) {
        let stdout = format!("{noise}\nSubmitted batch job {id}\n{noise}");
        prop_assert_eq!(submitted(Some(0), &stdout, &noise), accepted(&id.to_string()));
    }
}

#[test]
fn controller_that_is_full_defers_and_a_wait_for_topology_is_ordinary_queueing() {
    let stderr = "sbatch: error: Batch job submission failed: MaxJobCount limit reached";
    assert!(matches!(submitted(Some(1), "", stderr), Submitted::Deferred(_)));
    assert_eq!(reasons::read("no topology block is free").0, PendingReason::Queue);
}
