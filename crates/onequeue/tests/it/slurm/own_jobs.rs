//! A personal daemon follows its own user's jobs, and asks for other users' only when it needs them.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

/// Notes each call of the cluster's `squeue` in the file `asked`, as `own`, `one` or `all`.
fn note_listings(lab: &Lab, cluster: &str) {
    let script = r#"case " $* " in *" --me "*) echo own ;; *" -j "*) echo one ;; *) echo all ;; esac >>asked
        exec squeue "$@""#;
    lab.wrap_command(cluster, "squeue", script);
}

fn listings(lab: &Lab, kind: &str) -> usize {
    lab.read("asked").lines().filter(|line| *line == kind).count()
}

fn until_polled_twice(lab: &Lab) {
    let before = listings(lab, "own");
    until("it has polled twice", || listings(lab, "own") >= before + 2);
}

/// A job of labuser2's, which is cancelled when this is dropped.
struct OtherUsersJob<'a>(&'a Lab, &'static str, String);

impl<'a> OtherUsersJob<'a> {
    fn submit(lab: &'a Lab, cluster: &'static str, args: &str) -> Self {
        let line = format!("sbatch --parsable -D /tmp -o /dev/null {args}");
        Self(lab, cluster, lab.slurm_as("labuser2", cluster, &line))
    }
}

impl Drop for OtherUsersJob<'_> {
    fn drop(&mut self) {
        self.0.slurm_as("root", self.1, &format!("scancel -Q {} || true", self.2));
    }
}

#[test]
#[ignore = "needs the lab"]
fn other_users_jobs_are_shown_by_slurms_commands_but_neither_polled_for_nor_stored() {
    let lab = Lab::sharing(&["teach"]);
    note_listings(&lab, "teach");
    let done = OtherUsersJob::submit(&lab, "teach", "-J bobs-done --wrap true");
    let waits = OtherUsersJob::submit(&lab, "teach", "-J bobs-waits --begin=now+1day --wrap true");
    let array = OtherUsersJob::submit(&lab, "teach", "-J bobs-array -H -a 1-3 --wrap true");
    let own = lab.sbatch("teach", "-H job.sh");
    lab.until_state(&format!("teach:{own}"), "held");
    lab.ok("onequeue shims install shims && onequeue submit -H job.sh");
    let ours = |line: &str| lab.ok(&format!("PATH=$PWD/shims:$PATH; {line}"));
    ours("squeue --me; squeue -u labuser1; sacct; sinfo");
    until_polled_twice(&lab);
    assert_eq!(listings(&lab, "all"), 0);

    let done = &done.2;
    let waits = &waits.2;
    let array = &array.2;
    let of_done = format!("sacct -nXP -o jobid,user,state,jobname -j {done}");
    // Unless it is given an id, sacct leaves out the jobs of the present second.
    until("accounting lists his job", || {
        let listed = lab.slurm("teach", "sacct -naXP -o jobid,state --name bobs-done");
        listed.lines().any(|line| line == format!("{done}|COMPLETED"))
    });
    for line in [
        "squeue -h -n bobs-waits,bobs-array -S i -o '%i %u %j %T %r'".to_owned(),
        "squeue -hr -u labuser2 -n bobs-array -o '%i %t'".to_owned(),
        format!("squeue -h -j {waits} -o '%i %u %j'; squeue -h -j {array}_2 -o %i"),
        format!("scontrol show job {waits} | grep -o 'JobName=.*'"),
        "scontrol show job | grep -c JobName=bobs-waits".to_owned(),
        format!("sacct -naXP -o jobid,state --name bobs-done | grep ^{done}"),
        of_done,
    ] {
        assert_eq!(ours(&line), lab.slurm("teach", &line), "{line}");
    }
    assert_has(&lab.ok("onequeue priority"), &[&format!("teach:{waits}")]);

    until_polled_twice(&lab);
    let whole = listings(&lab, "all");
    until_polled_twice(&lab);
    assert_eq!(listings(&lab, "all"), whole);
    assert!(lab.jobs("--all").iter().all(|job| job["user"] == "labuser1"));
    lab.ok("onequeue stop && ! grep -q bobs- oq/ledger.db");
}

#[test]
#[ignore = "needs the lab"]
fn other_users_job_is_followed_while_it_is_a_parent_or_was_adopted_before() {
    let lab = Lab::sharing(&["dev"]);
    note_listings(&lab, "dev");
    let parent = OtherUsersJob::submit(&lab, "dev", "-H --wrap true");
    let child = lab.submit(&format!("-d afterok:{} --wrap true", parent.2));
    let name = format!("dev:{}", parent.2);
    until("it is polled for", || listings(&lab, "all") >= 3);
    assert_eq!(lab.show(&name)["state"], "held");

    // As after an upgrade, a daemon starts with another user's job in its ledger.
    lab.ok("onequeue stop");
    lab.slurm_as("labuser2", "dev", &format!("scontrol release {}", parent.2));
    lab.ends(&name, "completed", Some(0));
    lab.ends(&child, "completed", Some(0));
    assert_eq!(lab.jobs("--all -u labuser2").len(), 1);
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn routing_choice_counts_other_users_waiting_jobs() {
        let lab = Lab::owning(&["dev", "teach"]);
        // Both clusters are full for as long. Only another user's queue tells them apart.
        ["dev", "teach"].into_iter().for_each(|cluster| drop(lab.fill(cluster)));
        lab.ok("onequeue clusters");
        for (busy, other) in [("dev", "teach"), ("teach", "dev")] {
            let _queue =
                OtherUsersJob::submit(&lab, busy, "-N2 --exclusive -t 30 -a 1-20 --wrap true");
            let mut chosen = String::new();
            // Routing may use a cached load that is about a second old.
            until(format_args!("a job goes to {other}"), || {
                let id = lab.submit(&format!("-M {busy},{other} -t 5 job.sh"));
                chosen = lab.show(&id)["cluster"].to_string();
                lab.ok(&format!("onequeue cancel {id}"));
                chosen.contains(other)
            });
        }
    }
}
