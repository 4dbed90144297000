//! Jobs with an attempt on each of several clusters.

use nix::sys::signal::Signal;

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

const RACE: &str = "-M dev,teach --route race";

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn hundred_raced_jobs_each_run_once_while_the_daemon_and_the_controllers_are_killed() {
        let lab = Lab::owning(&["dev", "teach"]);
        lab.write("a.sh", "#!/bin/sh\necho $1 >>runs; echo begin $1; sleep 0.5; echo end $1");
        // A node that finds its controller gone says so in the error file.
        let submit = |from: usize| {
            let each = format!("onequeue submit {RACE} -c2 -o out.{{}} -e err.{{}} a.sh {{}}");
            lab.ok(&format!("seq {from} {} | xargs -P4 -I{{}} {each}", from + 24)) + "\n"
        };
        // A controller saves its state when it stops. Without that, a kill can undo the cancel of an
        // earlier test's job, which then occupies every node although nothing runs there.
        for cluster in ["dev", "teach"] {
            lab.control("stop", cluster);
            lab.control("start", cluster);
        }
        let mut ids = String::new();
        for (from, victim) in [(1, "dev"), (26, "teach"), (51, "teach"), (76, "dev")] {
            ids += &submit(from);
            lab.kill_daemon();
            lab.ok("onequeue jobs");
            lab.signal_controller(victim, Signal::SIGKILL);
            lab.control("stop", victim);
            lab.control("start", victim);
        }
        let wait = format!("onequeue wait --timeout 2 {}", ids.replace('\n', " "));
        // An end that a controller forgot takes up to two minutes to find out.
        until("all have ended", || {
            ["dev", "teach"].iter().for_each(|cluster| lab.resume_nodes(cluster));
            lab.sh(&wait).code != 124
        });
        for cluster in ["dev", "teach"] {
            // Uses up the ids that the nodes have seen, for the tests that follow.
            lab.slurm(
                cluster,
                "for _ in {1..100}; do sbatch --test-only --wrap true 2>&1; done; true",
            );
            lab.resume_nodes(cluster);
        }
        lab.ok(&wait);

        let mut runs: Vec<usize> =
            lab.read("runs").lines().map(|line| line.parse().unwrap()).collect();
        runs.sort_unstable();
        assert_eq!(runs, (1..=100).collect::<Vec<_>>());
        for n in 1..=100 {
            assert_eq!(lab.read(&format!("out.{n}")), format!("begin {n}\nend {n}\n"));
            let errors = lab.read(&format!("err.{n}"));
            assert!(errors.lines().all(|line| line.starts_with("slurmstepd")), "{n}: {errors}");
        }
        until("no attempt is left", || {
            lab.queue("dev").is_empty() && lab.queue("teach").is_empty()
        });
        let attempts = |job: &serde_json::Value| job["copies"].as_array().unwrap().len();
        assert!(lab.jobs("--all").iter().any(|job| attempts(job) > 1));
    }

    #[test]
    #[ignore = "needs the lab"]
    fn race_is_capped_and_without_a_mail_program_only_its_winner_has_mail() {
        let lab = Lab::owning(&["dev", "teach"]);
        let _elsewhere = ["dev", "teach"].map(|name| lab.configure(name, "MailProg=/nowhere"));
        lab.settings("race_limit: 2");
        lab.fill("dev");
        let filler = lab.fill("teach");
        let ids = [(); 4]
            .map(|()| lab.submit(&format!("{RACE} --mail-type=END --mail-user=root job.sh")));
        let loser = lab.queued_on(&ids[0], "dev");
        let winner = lab.queued_on(&ids[0], "teach");
        ids.iter().for_each(|id| drop(lab.native_id(id)));
        until("two race, and two have one attempt", || {
            lab.queue("dev").len() + lab.queue("teach").len() == 2 + 6
        });
        let native = |cluster, id| lab.slurm(cluster, &format!("scontrol show job {id}"));
        assert!(!native("teach", &winner).contains("MailType=END"));

        lab.slurm("teach", &format!("scancel {filler}"));
        lab.runs_on(&ids[0], "teach");
        lab.until_runs(4);
        assert_has(&native("teach", &winner), &["MailType=END"]);
        until("the losers are withdrawn", || lab.queue("dev").len() == 1);
        let job = lab.until_job(&ids[0], "rid of an attempt", |job| {
            job["copies"].to_string().contains("withdrawn")
        });
        assert_has(&job["copies"].to_string(), &[&loser]);
    }
}
