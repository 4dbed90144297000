//! A ledger that is restored from a backup, after the clusters have moved on.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn restored_ledger_follows_what_it_knew_adopts_the_rest_and_holds_what_has_moved() {
    let lab = Lab::sharing(&["dev", "teach"]);
    let [ended, moved, stayed] =
        ["-H --wrap 'exit 3'", "-H job.sh", "-H --wrap true"].map(|args| {
            let id = lab.submit(&format!("-M dev {args}"));
            lab.native_id(&id);
            id
        });
    lab.ok("onequeue backup saved");

    lab.ok(&format!("onequeue move {moved} -M teach && onequeue release {ended} {moved}"));
    lab.ends(&ended, "failed", Some(3));
    lab.runs_on(&moved, "teach");
    lab.until_runs(1);
    let there = format!("teach:{}", lab.native_id(&moved));
    lab.kill_daemon();
    lab.ok("rm -f oq/ledger.db && onequeue restore saved");

    lab.ends(&ended, "failed", Some(3));
    until("the moved job is held back", || lab.why(&moved).contains("may have run since"));
    assert_eq!(lab.until_state(&there, "running")["adopted"], true);
    assert_has(&lab.why(&stayed), &["is held on dev"]);
    lab.ok(&format!("onequeue release {stayed}"));
    lab.ends(&stayed, "completed", Some(0));
    lab.let_jobs_end();
    lab.ends(&there, "completed", Some(0));
    assert_eq!((lab.runs(), &lab.show(&moved)["state"]), (1, &"held".into()));
}
