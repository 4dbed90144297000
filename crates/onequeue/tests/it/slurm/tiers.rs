//! The teach cluster's real preemption and priorities, beside the embedded scheduler's.

use jiff::Timestamp;
use serde_json::Value;

use crate::support::lab::Lab;
use crate::support::teach::Teach;
use crate::support::{assert_has, until};

/// A partition, CPUs and nodes.
type Shape = (&'static str, u32, u32);

fn shape_args((partition, cpus, nodes): &Shape) -> String {
    format!("-p {partition} -n{cpus} -N{nodes}")
}

/// Simulates jobs that arrive a second apart, and run for an hour.
fn simulate(lab: &Lab, jobs: &[Shape]) -> Vec<Value> {
    let line = |(n, (partition, cpus, nodes)): (usize, &Shape)| {
        format!("{n},{n},{partition},{cpus},3600,{nodes}\n")
    };
    let lines: String = jobs.iter().enumerate().map(line).collect();
    lab.write("jobs.csv", format!("id,submit,partition,cpus,runtime,nodes\n{lines}"));
    let report = lab.json(&format!(
        "onequeue simulate --json --slurm-conf {} --jobs jobs.csv",
        lab.conf("teach")
    ));
    report["jobs"].as_array().unwrap().clone()
}

/// Returns the indices of the jobs that the last job preempts: on Slurm, and in the simulator.
fn victims(lab: &Lab, jobs: &[Shape]) -> [Vec<usize>; 2] {
    let start = |job| {
        let id = lab.sbatch("teach", &format!("{} --wrap 'sleep 900'", shape_args(job)));
        lab.until_native("teach", &id, "RUNNING");
        id
    };
    let ids: Vec<String> = jobs.iter().map(start).collect();
    let real =
        (0..ids.len()).filter(|at| lab.native_state("teach", &ids[*at]) != "RUNNING").collect();
    lab.slurm("teach", &format!("scancel -Q {} || true", ids.join(" ")));
    until("teach is empty", || lab.queue("teach").is_empty());
    let simulated = simulate(lab, jobs);
    [real, (0..ids.len()).filter(|at| simulated[*at]["preempted_by"] == ids.len() - 1).collect()]
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn slurm_and_the_simulator_choose_the_same_victims_except_where_fewer_will_do() {
        let lab = Lab::owning(&["teach"]);
        let [low, mid, top] =
            ["windfall", "defq", "lab1"].map(|partition| move |cpus| (partition, cpus, 1));
        for (jobs, expected) in [
            (vec![low(8), low(4), low(4), mid(8)], vec![0]),
            (vec![mid(4), low(4), mid(8), top(4)], vec![1]),
            (vec![mid(4), low(4), mid(8), top(8)], vec![0, 1]),
            (vec![mid(6), low(2), mid(8), top(6)], vec![0]),
            (vec![("windfall", 12, 2), low(4), mid(4)], vec![1]),
        ] {
            assert_eq!(victims(&lab, &jobs), [expected.clone(), expected], "{jobs:?}");
        }
        assert_eq!(victims(&lab, &[low(4), low(4), low(8), mid(8)]), [vec![0, 1], vec![2]]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn jobs_start_in_the_order_that_priority_and_the_simulator_give() {
        let lab = Lab::owning(&["teach"]);
        // Slower than the default `confirm_seconds` allows for.
        lab.wrap_command("teach", "sprio", r#"sleep 4; echo >>answered; exec sprio "$@""#);
        let jobs =
            [("lab1", 8, 1), ("windfall", 16, 2), ("defq", 16, 2), ("lab1", 8, 1), ("defq", 16, 2)];
        lab.runs_on(&lab.submit(&format!("{} job.sh", shape_args(&jobs[0]))), "teach");
        let submit = |at: usize| {
            lab.submit(&format!("-J {at} {} --wrap 'echo {at} >>order'", shape_args(&jobs[at])))
        };
        let ids = [1, 2, 3, 4].map(submit);
        let listed = lab.json("onequeue priority --json");
        let names: Vec<&Value> =
            listed["jobs"].as_array().unwrap().iter().map(|job| &job["name"]).collect();
        assert_eq!(names, ["3", "2", "4", "1"]);
        assert!(
            !lab.read("answered").is_empty() && !listed.to_string().contains("factors:"),
            "{listed:#}"
        );
        let ahead = format!("behind 3 jobs: job {} of partition lab1 (tier 300", ids[2]);
        until("why names the jobs ahead", || lab.why(&ids[0]).contains(&ahead));

        lab.let_jobs_end();
        lab.ok(&format!("onequeue wait {}", ids.join(" ")));
        assert_eq!(lab.read("order"), "3\n2\n4\n1\n");
        let mut simulated = simulate(&lab, &jobs);
        simulated.sort_by_key(|job| job["start"].as_u64());
        assert_eq!(simulated.iter().map(|job| &job["id"]).collect::<Vec<_>>(), [0, 3, 2, 4, 1]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn why_names_the_job_and_tier_that_slurm_preempted_for() {
        let lab = Lab::owning(&["teach"]);
        let run = |args: &str| {
            let id = lab.submit(&format!("{args} job.sh"));
            lab.runs_on(&id, "teach");
            id
        };
        let low = run("-p windfall -N2 --exclusive");
        let mid = run("-p defq -N2 --exclusive");
        lab.until_state(&low, "preempted");
        let top = run("-p lab1");
        lab.until_job(&mid, "requeued", |job| job["restarts"] == 1);
        assert_has(
            &lab.why(&mid),
            &["requeued", &format!("job {top} of partition lab1 (tier 300)"), "defq has tier 200"],
        );
        assert_has(
            &lab.why(&low),
            &[&format!("job {mid} of partition defq (tier 200)"), "windfall has tier 100"],
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn priority_matches_sprio_factor_by_factor_and_the_embedded_scheduler_agrees() {
        let teach = Teach::new();
        let lab = &teach.0;
        teach.as_root(
            "for qos in gold=80 tin=20; do sacctmgr -i add qos ${qos%=*} priority=${qos#*=}; done
         sacctmgr -i modify user labuser1 where cluster=teach set qos=normal,gold,tin || true",
        );
        teach.edit(
        "s/PriorityTier=\\(.\\)00/& PriorityJobFactor=\\1/
         $aPriorityWeightAge=60000\\nPriorityMaxAge=60\\nPriorityWeightJobSize=3000\\nPriorityWeightQOS=7000\\nPriorityWeightFairshare=900",
    );
        teach.restart();
        lab.cluster("twin", &format!("adapter: local, conf: {}", lab.conf("teach")));
        lab.add_onequeue_keys("twin", "qos_priorities: {gold: 80, tin: 20}");
        for cluster in ["teach", "twin"] {
            lab.runs_on(&lab.submit(&format!("-M {cluster} -p lab1 -c8 job.sh")), cluster);
            for args in [
                "-p windfall -N2 -n12 --qos gold",
                "-p defq -N2 -n2 --qos tin",
                "-p lab1 -c3 --qos tin",
            ] {
                lab.submit(&format!("-M {cluster} {args} job.sh"));
            }
        }
        // Slurm works ages out when it starts, and then not for five minutes.
        let submitted = Timestamp::now().as_second();
        until("the jobs have an age", || Timestamp::now().as_second() > submitted + 2);
        teach.restart();

        let jobs = |cluster: &str| {
            lab.json(&format!("onequeue priority --json -M {cluster}"))["jobs"]
                .as_array()
                .unwrap()
                .clone()
        };
        let points = |job: &Value| -> Vec<f64> {
            job["factors"]
                .as_array()
                .unwrap()
                .iter()
                .map(|factor| factor["points"].as_f64().unwrap())
                .collect()
        };
        until("they have aged", || {
            jobs("teach").iter().filter(|job| points(job).first() > Some(&0.0)).count() == 3
        });
        for (job, twin) in jobs("teach").iter().zip(jobs("twin")) {
            let line =
                format!("sprio -hj {} -o '%A %F %J %P %Q %Y'", job["native_id"].as_str().unwrap());
            let real: Vec<f64> = lab
                .slurm("teach", &line)
                .split_whitespace()
                .map(|field| field.parse().unwrap())
                .collect();
            assert_eq!([points(job), vec![job["priority"].as_f64().unwrap()]].concat(), real);
            assert!(real.iter().all(|points| *points > 0.0), "{job:#}");
            for (factor, name) in job["factors"].as_array().unwrap().iter().zip([
                "age",
                "fair_share",
                "size",
                "partition",
                "qos",
            ]) {
                let [weight, value, points] =
                    ["weight", "value", "points"].map(|key| factor[key].as_f64().unwrap());
                assert!(
                    factor["name"] == name && (weight * value - points).abs() <= 1.0,
                    "{factor}"
                );
            }
            assert_eq!(job["partition"], twin["partition"]);
            assert!(
                (2..5).all(|at| (real[at] - points(&twin)[at]).abs() <= 1.0),
                "{job:#} {twin:#}"
            );
        }
        lab.ok("onequeue cancel -M teach,twin");
    }
}
