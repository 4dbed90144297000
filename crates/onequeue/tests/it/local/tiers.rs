//! The embedded scheduler, live, under a `slurm.conf`.

use serde_json::{Value, json};

use crate::support::{Home, assert_has, until};

pub const TIERS: &str = "PreemptType=preempt/partition_prio
NodeName=n1 CPUs=2 Gres=gpu:3
PartitionName=DEFAULT Nodes=ALL
PartitionName=windfall PriorityTier=100 PreemptMode=CANCEL
PartitionName=nap PriorityTier=100 PreemptMode=SUSPEND
PartitionName=defq PriorityTier=200 PreemptMode=REQUEUE Default=YES
PartitionName=lab1 PriorityTier=300 PreemptMode=OFF
";

fn home_with(conf: &str) -> Home {
    let home = Home::new();
    home.write("oq/slurm.conf", conf);
    home.cluster("teach", "adapter: local, conf: slurm.conf");
    home
}

/// Submits a job that runs until there is a file of its name.
fn submit(home: &Home, name: &str, args: &str) -> String {
    let script = format!(
        "echo {name} $SLURM_RESTART_COUNT >>runs; until [ -e {name} -o ! -e runs ]; do sleep 0.1; done"
    );
    home.submit(&format!("-J {name} {args} --wrap '{script}'"))
}

fn running(home: &Home, name: &str, args: &str) -> String {
    let id = submit(home, name, args);
    until("its script has started", || home.read("runs").contains(name));
    home.until_state(&id, "running");
    id
}

#[test]
fn defq_displaces_windfall_and_a_group_requeues_defq() {
    let home = home_with(TIERS);
    let low = running(&home, "low", "-p windfall -c2");
    let mid = running(&home, "mid", "-c2");
    home.ends(&low, "preempted", Some(143));
    assert_has(
        &home.why(&low),
        &[&format!("job {mid} of partition defq (tier 200)"), "windfall has tier 100"],
    );

    let top = running(&home, "top", "-p lab1");
    assert_eq!(home.until_state(&mid, "pending")["restarts"], 1);
    home.kill_daemon();
    home.ok("touch top mid");
    assert_eq!(home.ends(&mid, "completed", Some(0))["restarts"], 1);
    assert_has(
        &home.why(&mid),
        &[&format!("requeued to make way for job {top} of partition lab1 (tier 300)")],
    );
    assert_eq!(home.read("runs"), "low\nmid\ntop\nmid 1\n");
}

#[test]
fn top_tier_cancels_one_and_requeues_another_and_equals_wait() {
    let home = home_with(TIERS);
    let low = running(&home, "low", "-p windfall");
    let mid = running(&home, "mid", "");
    let equal = submit(&home, "equal", "-c2");
    home.until_job(&equal, "first", |job| job["reason"].to_string().contains("free CPUs"));
    assert_eq!(home.jobs("--state running").len(), 2);
    running(&home, "top", "-p lab1 -c2");
    home.ends(&low, "preempted", Some(143));
    assert_eq!(home.until_state(&mid, "pending")["restarts"], 1);
}

#[test]
fn suspended_job_is_stopped_and_goes_on_where_it_was() {
    let home = home_with(TIERS);
    let low = home.submit("-p nap -c2 --wrap 'echo $$ >pid; exec ./job.sh'");
    home.until_runs(1);
    let top = running(&home, "top", "-p lab1");
    assert_has(&home.until_state(&low, "suspended")["reason"].to_string(), &[&top]);
    until("its script is stopped", || home.sh("grep ') T' /proc/$(<pid)/stat").code == 0);
    home.kill_daemon();
    home.ok("touch go top");
    assert_eq!(home.ends(&low, "completed", Some(0))["restarts"], 0);
    assert_eq!(home.read("runs"), "run\ntop\n");
}

#[test]
fn suspended_job_says_that_a_broken_conf_keeps_it_from_resuming() {
    let home = home_with(TIERS);
    let low = running(&home, "low", "-p nap -c2");
    let top = running(&home, "top", "-p lab1");
    home.until_state(&low, "suspended");
    home.ok("onequeue stop");
    home.write("oq/slurm.conf", TIERS.replace("CPUs=2", "CPUs=two"));
    home.ok("touch top low");
    home.ends(&top, "completed", Some(0));
    home.until_job(&low, "told", |job| job["reason"].to_string().contains("cannot resume"));
    assert_has(&home.why(&low), &["its slurm.conf is broken", "slurm.conf:2"]);
    home.write("oq/slurm.conf", TIERS);
    home.ends(&low, "completed", Some(0));
}

#[test]
fn job_whose_partition_is_renamed_is_found_by_the_doctor_and_starts_once_it_is_back() {
    let home = home_with(TIERS);
    running(&home, "top", "-p lab1 -c2");
    let id = submit(&home, "low", "-p windfall");
    home.until_job(&id, "queued", |job| job["reason"].to_string().contains("free CPUs"));
    home.doctor("").lacks("job-never-starts").lacks("preemption-idle");
    home.write("oq/slurm.conf", TIERS.replace("windfall", "spare"));
    home.until_job(&id, "stranded", |job| job["reason"].to_string().contains("the cluster now"));
    home.doctor("").has("job-never-starts", &[&id, "windfall"]);
    assert_has(&home.sh(&format!("onequeue priority {id}")).stderr, &["in no scheduler's queue"]);
    home.write("oq/slurm.conf", TIERS);
    home.ok("touch top low");
    home.ends(&id, "completed", Some(0));
}

#[test]
fn job_that_cannot_start_has_no_number_and_is_ahead_of_none() {
    let conf = format!("{TIERS}PartitionName=shut PriorityTier=250 State=DOWN\n");
    let home = home_with(&conf);
    running(&home, "top", "-p lab1 -c2");
    let [shut, _, last] = ["-p shut", "", ""].map(|args| submit(&home, "next", args));
    let listed = home.json("onequeue priority --json");
    let numbers = listed["jobs"].as_array().unwrap().iter().map(|job| job["position"].clone());
    assert_eq!(numbers.collect::<Value>(), json!([null, 1, 2]));
    assert_has(&home.ok("onequeue priority"), &["not eligible: its partition"]);
    assert_has(&home.ok(&format!("onequeue priority {shut}")), &["not eligible", "starts no jobs"]);
    assert_has(&home.ok(&format!("onequeue priority {last}")), &["number 2 in the queue"]);
    assert_has(&home.why(&last), &["behind 1 job:"]);
}

#[test]
fn job_that_ends_within_its_grace_time_has_completed() {
    let home = home_with(&TIERS.replace("CANCEL", "CANCEL GraceTime=3600"));
    let low = running(&home, "low", "-p windfall -c2");
    let top = submit(&home, "top", "-p lab1");
    home.until_job(&low, "warned", |job| job["reason"].to_string().contains("is to be ended at"));
    home.until_job(&top, "told", |job| job["reason"] == "waiting for preempted jobs to end");
    home.ok("touch low top");
    home.ends(&low, "completed", Some(0));
    home.ends(&top, "completed", Some(0));
}

#[test]
fn jobs_get_gpus_of_their_own_and_the_others_get_none() {
    let home = home_with(&TIERS.replace("CPUs=2", "CPUs=8"));
    let devices = |args: &str| {
        home.ok(&format!(
            "CUDA_VISIBLE_DEVICES=9 onequeue run {args} -- printenv CUDA_VISIBLE_DEVICES"
        ))
    };
    assert_eq!(devices("--gres=gpu:3"), "0,1,2");
    running(&home, "first", "--gpus=1");
    assert_eq!((devices("--gres=gpu:2"), devices("")), ("1,2".into(), String::new()));
    let id = submit(&home, "more", "--gres=gpu:3");
    home.until_job(&id, "short of GPUs", |job| job["reason"].to_string().contains("GPUs"));
    home.sh("onequeue submit --gres=gpu:4 job.sh").refused(&["4 GPUs"]);
}

#[test]
fn partitions_limits_are_kept() {
    let more = "PartitionName=short MaxTime=10 DefaultTime=5\nPartitionName=club AllowGroups=no-such-group\n";
    let home = home_with(&format!("{TIERS}{more}"));
    home.sh("onequeue submit -p short -t 11 job.sh").refused(&["time limit of 00:10:00"]);
    home.sh("onequeue submit -p club job.sh").refused(&["admits only the groups no-such-group"]);
    let id = running(&home, "brief", "-p club,short");
    let job = home.until_job(&id, "placed", |job| job["partition"] == "short");
    assert_eq!(job["time_limit_minutes"], 5, "{job:#}");
}

#[test]
fn unsupported_preempt_mode_is_named_and_the_running_configuration_is_kept() {
    let home = home_with(TIERS);
    let low = running(&home, "low", "-p windfall -c2");
    home.write("oq/slurm.conf", TIERS.replace("Mode=CANCEL", "Mode=SUSPEND,REQUEUE"));
    let expected = ["slurm.conf:4", "the partition windfall", "not supported"];
    let result = home.sh("onequeue submit job.sh");
    assert_has(&result.stderr, &[&expected[..], &["stays in force"]].concat());
    home.ends(&low, "preempted", Some(143));

    home.until_runs(2);
    home.ok("onequeue stop");
    home.sh("onequeue submit -M teach job.sh").refused(&expected);
    home.let_jobs_end();
    home.ends(&result.ok(), "completed", Some(0));
}

#[test]
fn edit_of_the_conf_takes_effect_beside_running_jobs() {
    let home = home_with(TIERS);
    let first = running(&home, "first", "-c2");
    let second = submit(&home, "second", "-c2");
    let third = submit(&home, "third", "");
    home.write("oq/slurm.conf", TIERS.replace("CPUs=2", "CPUs=4"));
    home.until_state(&second, "running");
    assert_eq!(
        (&home.show(&first)["state"], &home.show(&third)["state"]),
        (&json!("running"), &json!("pending"))
    );
}

#[test]
fn priority_gives_the_true_order_and_its_arithmetic() {
    let weights = "PriorityWeightAge=7\nPriorityWeightJobSize=1000\nPriorityWeightQOS=5000\nPriorityWeightFairshare=30\nPriorityWeightPartition=200";
    let home = home_with(&format!("{weights}\n{TIERS}"));
    home.add_onequeue_keys("teach", "qos_priorities: {normal: 10, high: 40}");
    running(&home, "top", "-p lab1 -c2");
    let ids = ["-p windfall --qos high", "", "-c2", "--qos normal", "-H"]
        .map(|args| submit(&home, "next", args));
    let listed = home.json("onequeue priority --json")["jobs"].as_array().unwrap().clone();
    let ranking = |job: &Value| {
        (
            job["display_id"].as_str().unwrap().to_owned(),
            job["tier"].clone(),
            job["priority"].clone(),
        )
    };
    let expected = [(3, 200, 2230), (2, 200, 1230), (1, 200, 980), (0, 100, 5980)];
    let expected =
        expected.map(|(at, tier, priority)| (ids[at].clone(), json!(tier), json!(priority)));
    assert_eq!(listed.iter().map(ranking).collect::<Vec<_>>(), expected);

    let parts =
        ["number 1 in the queue", "5000    0.2500000  1250.0", "10 of at most 40", "1 of 2 CPUs"];
    assert_has(&home.ok(&format!("onequeue priority {}", ids[3])), &parts);
    assert_has(
        &home.why(&ids[0]),
        &[&format!("behind 3 jobs: job {} of partition defq (tier 200, priority 2230)", ids[3])],
    );
    assert_has(&home.sh(&format!("onequeue priority {}", ids[4])).stderr, &["is held"]);
    home.sh("onequeue submit --qos hihg job.sh").refused(&["has no QOS 'hihg'", "high, normal"]);
}
