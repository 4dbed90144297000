//! `onequeue doctor` on a file alone, on `local`, and on the daemon's own configuration.

use std::path::Path;

use crate::support::pbs::FakePbs;
use crate::support::{Home, assert_has};

const TIERS: &str = "\
ClusterName=big
SlurmctldHost=head.invalid
SlurmUser=nosuch
StateSaveLocation=/nowhere
PriorityType=priority/multifactor
PriorityWeightPartition=1000
Include nodes.conf
PartitionName=windfall Nodes=ALL PriorityTier=100
PartitionName=defq Nodes=ALL PriorityTier=200 Default=YES
";

#[test]
fn file_alone_gets_its_warnings_with_no_daemon_and_none_once_their_hints_are_followed() {
    let home = Home::new();
    home.write("etc/slurm.conf", TIERS);
    home.write("etc/nodes.conf", "# all alike\nNodeName=n[01-40] RealMemory=900");
    (home.doctor("--slurm-conf etc/slurm.conf").has_errors(&[]))
        .has("node-cpus-undeclared", &["warning: etc/nodes.conf:2", "n[01-40]", "slurmd -C"])
        .has("tier-not-in-priority", &["warning: ", "PriorityJobFactor=200 to defq"]);

    home.ok(
        "sed -i 's/n.01-40./& CPUs=8/; s/PriorityTier=\\(...\\)/& PriorityJobFactor=\\1/' etc/*",
    );
    assert_eq!(
        home.ok("onequeue doctor --slurm-conf etc/slurm.conf"),
        "no findings in etc/slurm.conf"
    );
    assert!(home.daemon().is_none());
}

#[test]
fn bad_file_is_an_error_that_names_its_line_and_reaches_the_terminal_as_text() {
    let home = Home::new();
    home.write("bad.conf", "NodeName=n[0-99999999999] CPUs=1\nPartitionName=p MaxTime=\x1b[2J\n");
    let result = home.sh("onequeue doctor --slurm-conf bad.conf");
    assert_eq!((result.code, result.stdout.contains('\x1b')), (1, false), "{result:#?}");
    assert_has(
        &result.stdout,
        &["error[conf-invalid]: bad.conf:1", "limit of", "bad.conf:2", "\nhint: "],
    );

    home.ok("touch empty && head -c 900000 /dev/urandom >noise && mkfifo pipe && echo 'Include pipe' >piped");
    home.doctor("--slurm-conf nosuch").has_errors(&["nosuch conf-missing"]);
    home.doctor("--slurm-conf empty").has_errors(&["empty conf-invalid"]);
    home.doctor("--slurm-conf noise").has("conf-invalid", &["are left out"]);
    home.doctor("--slurm-conf piped").has("conf-incomplete", &["not a regular file"]);
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_data_of_working_sites_gives_no_error() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/slurm-conf");
    let files = dir.read_dir().unwrap();
    let home = Home::new();
    let files = files.map(|file| file.unwrap().path()).collect::<Vec<_>>();
    assert!(!files.is_empty());
    for file in files {
        let findings = home.doctor(&format!("--slurm-conf '{}'", file.display()));
        findings.has_errors(&[]).lacks("key-misspelt").lacks("node-cpus-undeclared");
    }
}

#[test]
fn healthy_machine_has_no_findings_and_gets_a_job_only_when_one_is_asked_for() {
    let home = Home::new();
    assert_eq!(home.ok("onequeue doctor"), "no findings; asked local");
    assert!(home.jobs("--all").is_empty());
    home.doctor("--test-job").has_errors(&[]).has("test-job-passed", &["note: local", "100000001"]);
    home.ends("100000001", "completed", Some(0));
}

#[test]
fn test_job_tells_of_a_spool_that_cannot_be_made_and_is_cancelled_if_it_waits_too_long() {
    let home = Home::with_clusters(&["full", "stuck"]);
    home.add_onequeue_keys("stuck", &format!("spool: {}/job.sh/spool", home.dir()));
    home.doctor("").has_errors(&[]);
    (home.doctor("-M stuck --test-job").has_errors(&["stuck test-job-failed"]))
        .has("test-job-failed", &["job.sh/spool"]);

    let cpus = &home.json("onequeue clusters --json")[0]["capacity"]["cpus"];
    let filler = home.submit(&format!("-M full -c {cpus} job.sh"));
    home.until_state(&filler, "running");
    home.doctor("-M full --test-job --timeout 0.5").has("test-job-waiting", &["warning: full"]);
    home.ends(&home.jobs("--all -n onequeue-doctor")[0]["id"].to_string(), "cancelled", None);
    home.let_jobs_end();
    home.doctor("-M full --test-job").has("test-job-passed", &[]).lacks("test-job-waiting");
}

#[test]
fn faults_of_the_daemons_own_files_are_findings_until_they_are_fixed() {
    let home = Home::with_clusters(&["a"]);
    home.settings("default: [");
    home.doctor("").has("daemon-fault", &["error: ", "onequeue.yml"]);

    home.settings("default: b");
    home.add_onequeue_keys("a", "spol: /x");
    home.write("oq/clusters.d/broken.yml", "v2: [");
    home.write("oq/clusters.d/login.yml", "v2: {login: {host: x}}");
    home.write("oq/policy.lua", "\nif then");
    home.ok("onequeue clusters drain a --reason dusty");
    home.doctor("").has("config-invalid", &["policy.lua:2"]);
    home.write("oq/policy.lua", "function slurm_job_submit() error('no job is to come') end");
    (home.doctor("--test-job").lacks("test-job-passed"))
        .has("config-invalid", &["no cluster named 'b'", "broken.yml"])
        .has("config-doubtful", &["spol"])
        .has("not-examined", &["note: login", "no 'job.adapter'"])
        .has("cluster-drained", &["dusty", "onequeue clusters resume a"]);
    home.sh("onequeue doctor -M nosuch").refused(&["no cluster named 'nosuch'"]);

    home.settings("");
    home.cluster("a", "adapter: local");
    home.ok("rm oq/clusters.d/{broken,login}.yml && onequeue clusters resume a");
    assert_eq!(home.ok("onequeue doctor"), "no findings; asked a");
}

#[test]
fn local_cluster_that_loses_cpus_and_gpus_by_an_edit_is_told_which_edit() {
    let home = Home::new();
    let declare =
        |size| home.write("oq/q.conf", format!("NodeName=n {size}\nPartitionName=p Nodes=n"));
    declare("CPUs=4 Gres=gpu:2");
    home.cluster("q", "adapter: local, conf: q.conf");
    assert_eq!(home.ok("onequeue doctor"), "no findings; asked q");
    declare("Gres=gpu:1");
    (home.doctor("").has("node-cpus-undeclared", &["warning: q", "q.conf:1"]))
        .has("capacity-dropped", &["4 CPUs to 1", "2 GPUs to 1", "from gpu:2 to gpu:1"]);
    declare("CPUs=4 Gres=gpu:2");
    assert_eq!(home.ok("onequeue doctor"), "no findings; asked q");
}

#[test]
fn pbs_server_that_is_down_is_told_from_a_missing_command() {
    let pbs = FakePbs::new(true);
    pbs.doctor("").has_errors(&[]);
    pbs.set("down.pbs1", true);
    pbs.doctor("").has_errors(&["pbs controller-down"]).has("controller-down", &["cannot connect"]);
    pbs.set("down.pbs1", false);
    pbs.ok("rm pbs/bin/qsub");
    pbs.doctor("").has_errors(&["pbs command-missing"]).has("command-missing", &["pbs/bin/qsub"]);
}
