//! A cancel for one member of a federation.

use crate::support::lab::{Lab, MEMBERS};
use crate::support::{assert_has, until};

/// Waits until `squeue --local` on the members shows jobs of these names, and no others.
#[track_caller]
fn queues_hold(lab: &Lab, shares: [&str; 3]) {
    let names = |member| {
        let own = format!("squeue --local -h -o '%Z %j' | sed -n 's|^{} ||p'", lab.dir());
        lab.slurm(member, &format!("{own} | sort | xargs"))
    };
    until(format_args!("the queues hold {shares:?}"), || MEMBERS.map(names) == shares);
}

#[test]
#[ignore = "needs the lab"]
fn job_that_is_taken_off_its_own_files_member_before_it_has_an_attempt_runs_on_a_sibling() {
    let lab = Lab::sharing(&["alpha"]);
    let parent = lab.submit("-H --wrap true");
    let id = lab.submit(&format!("-d after:{parent} job.sh"));
    assert_eq!(lab.viable(&id), "alpha,beta,gamma");
    lab.ok(&format!("onequeue cancel -M alpha {id}"));
    assert_eq!(lab.viable(&id), "beta,gamma");
    lab.ok(&format!("onequeue release {parent}"));
    assert_ne!(lab.until_state(&id, "running")["cluster"], "alpha");
    lab.ok(&format!("onequeue cancel {id}"));
    lab.until_state(&id, "cancelled");
}

#[test]
#[ignore = "needs the lab"]
fn task_that_is_left_only_a_cluster_that_rejects_it_fails_alone() {
    let lab = Lab::sharing(&["dev", "teach"]);
    lab.wrap_command(
        "dev",
        "sbatch",
        "echo 'sbatch: error: Batch job submission failed: Access/permission denied' >&2; exit 1",
    );
    let id = lab.submit("-M teach,dev -H -a 1-3 --wrap true");
    lab.ok(&format!("onequeue cancel -M teach {id}_1 && onequeue release {id}_1"));
    lab.until_state(&format!("{id}_1"), "failed");
    assert_eq!(lab.show(&id)["tasks"], serde_json::json!({"held": 2, "failed": 1}));
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn cancel_on_one_member_leaves_exactly_the_others_share() {
        let lab = Lab::owning(&MEMBERS);
        lab.settings("federations: {prod: {clusters: [alpha, beta, gamma], route: race}}");
        for member in MEMBERS {
            lab.runs_on(
                &lab.submit(&format!("-M {member} -J runs -N2 --exclusive --wrap 'sleep 900'")),
                member,
            );
            lab.submit(&format!("-M {member} -J pinned -N2 --exclusive job.sh"));
        }
        // Other jobs of the user's would keep a member from standing empty.
        let raced = lab.submit("-M prod -J raced job.sh");
        let adopted = lab.sbatch("alpha", "-J adopted job.sh");
        let others = lab.slurm_as(
            "labuser2",
            "alpha",
            "sbatch --parsable -H -J other -o /dev/null --wrap true",
        );
        let all = "adopted pinned raced runs";
        queues_hold(&lab, ["adopted other pinned raced runs", all, all]);

        let plan = lab.ok("onequeue cancel -u labuser1 -M alpha --dry-run");
        assert_has(&plan, &["(runs), running on alpha", "(pinned), pending on alpha"]);
        assert_has(
            &plan,
            &[
                "(raced) off alpha, leaving it beta, gamma",
                "(adopted) off alpha, leaving it beta, gamma",
            ],
        );
        assert_eq!(plan.lines().count(), 4, "{plan}");
        queues_hold(&lab, ["adopted other pinned raced runs", all, all]);

        lab.ok("onequeue cancel -u labuser1 -M alpha");
        queues_hold(&lab, ["other", all, all]);
        lab.ok("onequeue cancel -u labuser1 -M beta");
        queues_hold(&lab, ["other", "", all]);
        assert_eq!(
            [lab.viable(&raced), lab.viable(&format!("alpha:{adopted}"))],
            ["gamma", "gamma"]
        );
        assert_eq!((lab.native_state("alpha", &others).as_str(), lab.runs()), ("PENDING", 0));

        lab.ok("onequeue cancel -M gamma --name runs,pinned");
        for name in [raced, format!("alpha:{adopted}")] {
            lab.runs_on(&name, "gamma");
        }
        lab.ok("onequeue cancel -M gamma --state running");
        queues_hold(&lab, ["other", "", ""]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn file_that_stands_for_the_federation_can_cancel_on_a_sibling_alone() {
        let lab = Lab::owning(&["alpha"]);
        MEMBERS.iter().for_each(|member| drop(lab.fill(member)));
        let id = lab.submit("-J own job.sh");
        queues_hold(&lab, ["own wrap"; 3]);
        lab.ok("onequeue cancel -M beta");
        queues_hold(&lab, ["own wrap", "", "own wrap"]);
        assert_eq!(lab.viable(&id), "alpha,gamma");
    }
}
