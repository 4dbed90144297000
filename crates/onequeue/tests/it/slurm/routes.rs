//! Which cluster a job goes to.

use crate::support::lab::RESTART_SOON;
use crate::support::lab::{Lab, MEMBERS};
use crate::support::{assert_has, until};

const PROD: &str = "federations: {prod: {clusters: [alpha, beta, gamma]}}";

#[test]
#[ignore = "needs the lab"]
fn one_script_runs_on_clusters_that_name_things_differently() {
    let lab = Lab::sharing(&["dev", "teach"]);
    lab.add_onequeue_keys(
        "dev",
        "partitions: {normal: batch}, accounts: {proj: ~}, options: [--nice=3, -t 7]",
    );
    lab.add_onequeue_keys(
        "teach",
        "partitions: {normal: defq}, accounts: {proj: research}, qos: {std: normal}",
    );
    lab.write("a.sh", "#!/bin/sh\n#SBATCH -p normal -A proj --nice=9 -H");
    for (args, fields) in [
        ("dev", &["Partition=batch", "Account=(null)", "Nice=9", "TimeLimit=00:07:00"][..]),
        ("teach -q std", &["Partition=defq", "Account=research", "QOS=normal"]),
    ] {
        let native_id = lab.native_id(&lab.submit(&format!("-M {args} a.sh")));
        let cluster = args.split(' ').next().unwrap();
        assert_has(&lab.slurm(cluster, &format!("scontrol show job {native_id}")), fields);
    }
}

#[test]
#[ignore = "needs the lab"]
fn job_on_other_storage_gets_a_directory_of_its_own_if_its_working_directory_is_not_there() {
    let lab = Lab::sharing(&["dev", "teach"]);
    lab.add_onequeue_keys("teach", "storage: far");
    let id = lab.submit(&format!("-M teach -D /no/such -o {}/out --wrap pwd", lab.dir()));
    lab.ends(&id, "completed", Some(0));
    let home = lab.ok("echo ~labuser1");
    let output = lab.read("out");
    assert_has(&output, &["has no /no/such, so the job runs in"]);
    let dir = output.lines().next().unwrap();
    assert!(dir.starts_with(&format!("{home}/onequeue-jobs/{id}")), "{output}");
    assert_has(&lab.why(&id), &[dir]);
    lab.ok(&format!("rmdir {dir}"));
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn jobs_of_a_full_federation_never_reach_dev_or_teach() {
        let lab = Lab::new(&MEMBERS, &["dev", "teach"]);
        lab.settings(&format!("default: prod\n{PROD}"));
        let fillers = MEMBERS.map(|member| lab.fill(member));
        let ids = ["", "-M prod", "-M all", "-M all --route race", "-M all --route first-fit"]
            .map(|args| lab.submit(&format!("{args} job.sh")));
        let from_alpha = lab.ok("ONEQUEUE_CLUSTER=alpha onequeue submit -M all job.sh");
        for id in ids.iter().chain([&from_alpha]) {
            lab.native_id(id);
            assert_eq!(lab.viable(id), "alpha,beta,gamma");
        }
        assert_has(&lab.why(&ids[2]), &["is waiting", "dev    is not in -M all"]);

        lab.slurm("beta", &format!("scancel {}", fillers[1]));
        lab.let_jobs_end();
        lab.ok(&format!("onequeue wait {} {} {} {} {from_alpha}", ids[0], ids[1], ids[2], ids[3]));
        // First-fit had no room anywhere, so it went to the last, and stays.
        assert_eq!(lab.show(&ids[4])["cluster"], "gamma");
        for job in lab.jobs("--all").iter().filter(|job| job["adopted"] == false) {
            let attempts = job["copies"].as_array().unwrap();
            assert!(
                attempts
                    .iter()
                    .all(|attempt| MEMBERS.iter().any(|member| attempt["cluster"] == *member)),
                "{job:#}"
            );
            assert!(job["state"] == "pending" || job["cluster"] == "beta", "{job:#}");
        }
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_names_no_cluster_waits_at_home_while_the_siblings_are_idle() {
        let lab = Lab::owning(&MEMBERS);
        lab.settings(&format!("default: alpha\n{PROD}"));
        let filler = lab.fill("alpha");
        let stays = lab.submit("job.sh");
        let listed = lab.submit("-M beta,gamma job.sh");
        // A later job that Slurm may hand to a sibling shows that it has had the chance.
        let roams = lab.sbatch("alpha", "job.sh");
        lab.until_state(&format!("alpha:{roams}"), "running");
        assert_eq!(lab.native_state("alpha", &lab.native_id(&stays)), "PENDING");
        assert_eq!(lab.viable(&stays), "alpha");
        assert_ne!(lab.until_state(&listed, "running")["cluster"], "alpha");
        lab.slurm("alpha", &format!("scancel {filler}"));
        lab.runs_on(&stays, "alpha");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn earliest_queues_where_room_comes_first_and_moves_when_another_frees_up() {
        let lab = Lab::owning(&["dev", "teach"]);
        let on_dev = lab.fill("dev");
        let on_teach = lab.fill("teach");
        lab.slurm("teach", &format!("scontrol update job={on_teach} timelimit=10"));
        let id = lab.submit("-M dev,teach job.sh");
        let left_behind = lab.queued_on(&id, "teach");
        lab.slurm("dev", &format!("scancel {on_dev}"));
        lab.runs_on(&id, "dev");
        lab.until_native("teach", &left_behind, "CANCELLED");
        assert_has(&lab.why(&id), &["It left teach: dev has room for it"]);
        lab.let_jobs_end();
        assert_eq!(lab.ends(&id, "completed", Some(0))["restarts"], 0);
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn preempted_and_requeued_job_is_one_job_with_one_end() {
        let lab = Lab::new(&["teach"], &["dev"]);
        // Only teach has the node, so dev drops out of the race.
        let id = lab.submit("-M dev,teach --route race -w teach1 job.sh");
        lab.runs_on(&id, "teach");
        lab.until_runs(1);
        let native_id = lab.native_id(&id);
        let owner = lab.submit("-M teach -p lab1 -c8 --wrap true");
        let after = lab.submit(&format!("-M dev -d afterany:{id} --wrap 'wc -l <runs >seen'"));
        lab.ends(&owner, "completed", Some(0));
        lab.until_job(&id, "requeued", |job| job["restarts"] == 1 && job["state"] == "pending");
        lab.let_jobs_end();
        lab.slurm("teach", &format!("scontrol update job={native_id} {RESTART_SOON}"));
        assert_eq!(lab.ends(&id, "completed", Some(0))["restarts"], 1);
        assert_has(&lab.why(&id), &["requeued 1 time"]);
        lab.ends(&after, "completed", Some(0));
        assert_eq!(lab.read("seen"), "2\n");
        let is_same_job =
            |job: &&serde_json::Value| job["cluster"] == "teach" && job["native_id"] == *native_id;
        until("it is one job", || lab.jobs("--all").iter().filter(is_same_job).count() == 1);
    }
}
