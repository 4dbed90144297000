//! The drop-in Slurm commands where there is no Slurm.

use crate::support::{Home, assert_has, free_address, until};

fn with_shims(home: Home) -> Home {
    home.ok("onequeue shims install path");
    home
}

#[test]
fn install_can_be_repeated_and_replaces_no_other_file() {
    let home = with_shims(with_shims(Home::new()));
    assert_eq!(home.ok("ls path | wc -l"), "13");
    home.write("bin/squeue", "real");
    home.sh("onequeue shims install bin").refused(&["bin/squeue", "in the way"]);
    assert_eq!((home.ok("ls bin"), home.read("bin/squeue")), ("squeue".into(), "real".into()));
}

#[test]
fn job_is_listed_before_sbatch_returns_and_keeps_its_outcome() {
    let home = with_shims(Home::new());
    assert_eq!(home.ok("sbatch job.sh 7"), "Submitted batch job 100000001");
    assert_eq!(home.ok("squeue -ho %i; sacct -XnP -o jobid"), "100000001\n100000001");
    home.let_jobs_end();
    home.ends("100000001", "failed", Some(7));
    assert_eq!(home.ok("squeue -h"), "");
    assert_eq!(home.ok("squeue -ht all -o '%t %r'"), "F NonZeroExitCode");
    assert_eq!(home.ok("sacct -XnP -o state,exitcode"), "FAILED|7:0");
    assert_eq!(home.sh("sbatch --wait --wrap 'exit 5'").code, 5);
}

#[test]
fn users_text_forges_no_row_and_no_field() {
    let home = with_shims(Home::new());
    home.write("text", "a|b\x1fc\x1e^^^,d\n7 R JobState=COMPLETED \x1b[2J");
    home.ok(r#"sbatch -H -J "$(<text)" --comment="$(<text)" job.sh"#);
    for (line, separator, fields) in [
        ("squeue -ho '%j|%k|%T'", "|", 3),
        ("squeue -ho '%j^^^%k^^^%T'", "^^^", 3),
        ("squeue -ho $'%j\\x1f%k\\x1f%T'", "\x1f", 3),
        ("squeue -hO 'name:|,comment:|,state:'", "|", 3),
        ("sacct -XnP -o jobname,comment,state", "|", 3),
        ("sacct -XnP --delimiter=, -o jobname,comment,state", ",", 3),
        ("scontrol -o show job", " JobState=", 2),
    ] {
        let text = home.ok(line);
        assert_eq!(text.split(separator).count(), fields, "{line}: {text:?}");
        assert!(text.contains("PENDING") && !text.contains(['\n', '\x1b', '\x1e']), "{text:?}");
    }
}

#[test]
fn daemon_that_is_down_is_never_an_empty_listing_or_an_unknown_job() {
    let home = with_shims(Home::new());
    // Nothing listens at this address, and no daemon is started for one.
    let closed = free_address();
    for line in ["squeue", "squeue -j 1", "sacct", "sinfo", "scancel 1", "sbatch job.sh"] {
        let result = home.sh(&format!("ONEQUEUE_TOKEN=t ONEQUEUE_URL=https://{closed} {line}"));
        assert_eq!((result.code, result.stdout.as_str()), (1, ""), "{result:#?}");
        assert_has(&result.stderr, &["Unable to contact slurm controller"]);
        assert!(
            !line.starts_with("squeue") || result.stderr.starts_with("slurm_load_jobs error: Un")
        );
        assert!(!result.stderr.contains("Invalid job id"));
    }
}

#[test]
fn unsupported_option_is_refused_by_name() {
    let home = with_shims(Home::new());
    for (line, word) in [
        ("squeue --yaml", "--yaml"),
        ("sacct --json=v0.0.40", "--json"),
        ("sinfo -T", "--reservation"),
        ("scancel -i 1", "--interactive"),
        ("sbatch --licenses=x job.sh", "--licenses"),
        ("salloc", "not a Slurm cluster"),
        ("sacctmgr show qos", "not a Slurm cluster"),
        ("srun --pty bash", "not a Slurm cluster"),
        ("scontrol reconfigure", "not a Slurm cluster"),
    ] {
        let result = home.sh(line);
        assert!(result.code != 0 && result.stdout.is_empty(), "{result:#?}");
        assert_has(&result.stderr, &[word]);
    }
}

#[test]
fn cluster_whose_file_is_gone_keeps_its_jobs_in_squeue_and_offers_no_nodes_in_sinfo() {
    let home = with_shims(Home::with_clusters(&["a", "b"]));
    let id = home.ok("sbatch --parsable -HM b job.sh");
    assert_eq!(home.ok("sinfo -hO cluster: | sort -u"), "a\nb");
    home.ok("rm oq/clusters.d/b.yml && onequeue clusters");
    assert_eq!([home.ok("sinfo -hO cluster: | sort -u"), home.ok("squeue -ho %i")], ["a", &id]);
}

#[test]
fn cancel_by_user_touches_only_the_cluster_that_it_names() {
    let home = with_shims(Home::with_clusters(&["a", "b"]));
    let [on_a, on_b] =
        ["a", "b"].map(|name| home.ok(&format!("sbatch --parsable -HM {name} job.sh")));
    assert_eq!(home.ok("squeue -h -S i -o %i"), format!("{on_a}\n{on_b}"));
    assert_eq!(home.ok("squeue -o %i -M b"), format!("CLUSTER: b\nJOBID\n{on_b}"));
    home.ok("scancel -u $(id -un) -M a");
    home.ends(&on_a, "cancelled", None);
    assert_eq!(home.ok("squeue -ho %i"), on_b);
}

#[test]
fn srun_launches_tasks_in_a_job_and_is_a_job_outside_one() {
    let home = with_shims(Home::new());
    let step =
        r#"srun -n2 -l bash -c "echo \$SLURM_PROCID of \$SLURM_NTASKS" | sort; srun -N2 true"#;
    let result = home.sh(&format!("sbatch -W -o out --wrap '{step}'"));
    assert_eq!(result.code, 1);
    assert_has(&home.read("out"), &["0: 0 of 2\n1: 1 of 2\nsrun: error: ", "node"]);
    let result = home.sh("srun bash -c 'cat; exit 3' <<<in");
    assert_eq!((result.code, result.stdout.as_str()), (3, "in\n"), "{result:#?}");
}

#[test]
fn signal_reaches_the_script_and_does_not_end_the_job() {
    let home = with_shims(Home::new());
    home.write("trap.sh", "#!/bin/bash\ntrap 'touch go' USR1\n. ./job.sh\n");
    let id = home.ok("sbatch --parsable trap.sh");
    home.until_runs(1);
    until("it is listed as running", || home.ok("squeue -ho %t") == "R");
    home.ok(&format!("scancel --batch --signal=USR1 {id}"));
    home.ends(&id, "completed", Some(0));
}

#[test]
fn waiting_job_is_updated_and_test_only_submits_nothing() {
    let home = with_shims(Home::new());
    assert_has(&home.sh("sbatch --test-only job.sh").stderr, &["to start at", "partition local"]);
    home.sh("onequeue submit --test-only job.sh").refused(&["--test-only"]);
    assert_eq!(home.jobs("--all").len(), 0);
    let id = home.ok("sbatch --parsable -H --wrap 'echo $SLURM_JOB_NAME >>runs'");
    home.ok(&format!("scontrol update job={id} name=new timelimit=20"));
    until("it is listed", || home.ok("squeue -ho '%j %l'") == "new 20:00");
    home.ok(&format!("scontrol release {id}"));
    home.ends(&id, "completed", Some(0));
    assert_eq!(home.read("runs"), "new\n");
}

#[test]
fn json_describes_jobs_steps_and_nodes() {
    let home = with_shims(Home::new());
    let id = home.ok("sbatch --parsable -J '\"x' job.sh 7");
    home.until_state(&id, "running");
    for line in ["squeue --json".to_owned(), format!("scontrol --json show job {id}")] {
        let job = &home.json(&line)["jobs"][0];
        assert_eq!(job["job_id"].to_string(), id);
        assert_eq!([&job["name"], &job["job_state"][0]], ["\"x", "RUNNING"]);
    }
    assert_eq!(home.json("sinfo --json")["sinfo"][0]["cpus"]["allocated"], 1);
    home.let_jobs_end();
    crate::support::usage::measured(&home, &id);
    let job = &home.json("sacct --json")["jobs"][0];
    assert_eq!(job["exit_code"]["return_code"]["number"], 7);
    assert_eq!(job["steps"][0]["step"]["id"], format!("{id}.batch"));
}

#[test]
fn aiida_finds_as_many_fields_in_a_row_as_in_the_header() {
    let home = with_shims(Home::new());
    let id = home.ok("sbatch --parsable --wait --wrap true");
    let fields = "$(sacct --helpformat | xargs | tr ' ' ,)";
    let text = home.ok(&format!("sacct --format={fields} --parsable --jobs={id}"));
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split('|').collect()).collect();
    assert_eq!(rows.iter().map(Vec::len).collect::<Vec<_>>(), [rows[0].len(); 3]);
    assert!(rows[0].iter().zip(&rows[1]).any(|pair| pair == (&"State", &"COMPLETED")));
}

#[test]
fn name_with_a_comma_is_one_name_to_scancel() {
    let home = with_shims(Home::new());
    home.ok("sbatch -HJ a job.sh; sbatch -HJ a,b job.sh; scancel -n a,b");
    home.ends("100000002", "cancelled", None);
    assert_eq!(home.ok("squeue -ho %j"), "a");
}

#[test]
fn filtered_scancel_spares_the_tasks_that_it_does_not_name() {
    let home = with_shims(Home::new());
    let waiting = || home.ok("squeue -hr -o %K | xargs");
    let id = home.ok("sbatch --parsable -H -J old -a 1-5 job.sh");
    home.ok(&format!("scancel -t PENDING {id}_4"));
    assert_eq!(waiting(), "1 2 3 5");
    home.ok(&format!("scontrol update JobId={id}_3 JobName=odd; scancel -n odd {id}"));
    assert_eq!(waiting(), "1 2 5");
    let throttled = home.sh(&format!("scontrol update JobId={id}_2 ArrayTaskThrottle=2"));
    assert_has(&throttled.stderr, &["the whole array"]);
    home.ok(&format!("scontrol update JobId={id}_2 JobName=new; scancel -n old"));
    assert_eq!(waiting(), "2");
}

#[test]
fn array_whose_dependency_is_cleared_no_longer_says_that_it_waits_for_it() {
    let home = with_shims(Home::new());
    home.ok("sbatch -H job.sh; sbatch -H -a 1-2 -d afterok:100000001 job.sh");
    home.ok("scontrol update JobId=100000002 Dependency=");
    assert_eq!(home.show("100000002")["reason"], "tasks: 2 held");
}

#[test]
fn last_of_requeue_and_no_requeue_is_the_one_that_is_shown() {
    let home = with_shims(Home::new());
    let id = home.ok("SBATCH_NO_REQUEUE=1 sbatch --parsable -H --requeue job.sh");
    assert_has(&home.ok(&format!("scontrol show job {id}")), &["Requeue=1"]);
}

#[test]
fn id_too_large_for_the_ledger_is_only_a_wrong_id() {
    let home = with_shims(Home::new());
    home.sh("onequeue show '9223372036854775808_[1]'").refused(&["not a job id"]);
}

#[test]
fn circular_dependency_and_requeue_of_a_job_that_forbids_it_are_refused() {
    let home = with_shims(Home::new());
    home.ok(
        "sbatch -H job.sh; sbatch -d afterok:100000001 job.sh; sbatch -W --no-requeue --wrap true",
    );
    for (line, why) in [
        ("update job=100000001 dependency=afterok:100000002", "Circular job dependency"),
        ("requeue 100000003", "presently disabled for job 100000003"),
    ] {
        assert_has(&home.sh(&format!("scontrol {line}")).stderr, &[why]);
    }
}
