use expect_test::expect;
use onequeue_model::control::JobAction;
use onequeue_shims::Origin;
use onequeue_shims::Output;
use onequeue_shims::scontrol::{Query, Request, update};

use crate::fixtures::{Spec, WAITING, cluster, job, now, queue, rows};
use crate::{Call, check};

fn read(call: &Call) -> Result<Query, Output> {
    Query::read(&call.words, &call.environment, now())
}

fn scontrol(call: &Call) -> Result<Output, Output> {
    let query = read(call)?;
    Ok(match &query.request {
        Request::Jobs(id) => {
            query.jobs(rows(&queue(), false, |row| Some(row.id()) == *id), &Origin::default())
        }
        Request::Config => Output::of(cluster().config("alpha")),
        _ => query.records(&[&cluster()]),
    })
}

#[test]
fn job_record_has_slurms_keys_in_slurms_order() {
    check(
        scontrol,
        expect![[r#"
        $ scontrol show job 103
        JobId=103 JobName=simulations
           UserId=ann(1000) GroupId=lab(100) MCS_label=N/A
           Priority=500 Nice=0 Account=research QOS=normal
           JobState=RUNNING Reason=None Dependency=(null)
           Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0
           RunTime=01:04:30 TimeLimit=1-02:00:00 TimeMin=N/A
           SubmitTime=2031-03-09T12:30:00 EligibleTime=2031-03-09T12:30:00
           StartTime=2031-03-09T12:55:30 EndTime=2031-03-10T14:55:30 Deadline=N/A
           Partition=defq AllocNode:Sid=login1:0
           ReqNodeList=(null) ExcNodeList=(null)
           NodeList=n[1-2]
           BatchHost=n1
           NumNodes=2 NumCPUs=4 NumTasks=4 CPUs/Task=1 ReqB:S:C:T=0:0:*:*
           ReqTRES=cpu=4,mem=2G,node=2
           AllocTRES=cpu=4,mem=2G,node=2
           Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*
           MinCPUsNode=1 MinMemoryNode=1G MinTmpDiskNode=0
           Features=(null) DelayBoot=00:00:00
           OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
           Command=/work/job.sh
           WorkDir=/work
           StdErr=/work/job.out
           StdIn=/dev/null
           StdOut=/work/job.out
           ¶

    "#]],
    );
}

#[test]
fn oneliner_has_a_line_for_each_record_with_an_arrays_waiting_tasks_first() {
    let query = read(&Call::parse("scontrol -o show job")).unwrap();
    let stdout =
        query.jobs(rows(&queue(), false, |row| row.job.name == "sweep"), &Origin::default()).stdout;
    let heads: Vec<_> =
        stdout.lines().map(|line| line.split(" JobName=").next().unwrap()).collect();
    assert_eq!(
        heads,
        [
            "JobId=110 ArrayJobId=110 ArrayTaskId=2-5%2 ArrayTaskThrottle=2",
            "JobId=111 ArrayJobId=110 ArrayTaskId=1 ArrayTaskThrottle=2",
        ]
    );
    assert_eq!(query.jobs(Vec::new(), &Origin::default()).stdout, "No jobs in the system\n");
}

#[test]
fn name_cannot_forge_a_key() {
    let jobs = [job(Spec { name: "x JobState=COMPLETED\nExitCode=0:0", ..WAITING })];
    let query = read(&Call::parse("scontrol show job")).unwrap();
    let stdout = query.jobs(rows(&jobs, false, |_| true), &Origin::default()).stdout;
    assert_eq!(["JobState=", "ExitCode="].map(|key| stdout.matches(key).count()), [1, 1]);
}

#[test]
fn nodes_and_partitions_are_shown_as_their_controller_gave_them() {
    check(
        scontrol,
        expect![[r#"
        $ scontrol show node n[5-6]
        NodeName=n5 CoresPerSocket=4 ¶
           CPUAlloc=0 CPUTot=8
           RealMemory=16000 Sockets=2
           Partitions=defq ¶
           State=IDLE+DRAIN
           Reason=bad disk [root@2031-03-09T12:30:00]

        Node n6 not found
        [exit 1]
        $ scontrol show part=gpu -o
        PartitionName=gpu Default=NO Hidden=NO MaxTime=UNLIMITED State=UP
        $ scontrol show partition nowhere
        Partition nowhere not found
        [exit 1]
    "#]],
    );
}

#[test]
fn config_has_the_limits_that_onequeue_itself_sets() {
    check(
        scontrol,
        expect![[r#"
        $ scontrol show config
        ClusterName             = alpha
        MaxArraySize            = 4000001
        MinJobAge               = 3600 sec
    "#]],
    );
}

#[test]
fn host_lists_are_expanded_and_compressed() {
    check(
        scontrol,
        expect![[r#"
        $ scontrol show hostnames n[09-10],m1
        n09
        n10
        m1
        $ SLURM_JOB_NODELIST=a[1-2] scontrol show hostname
        a1
        a2
        $ scontrol show hostlist n3,n1,n2
        n[3,1-2]
        $ scontrol show hostlistsorted n10,n9,n1
        n[1,9-10]
    "#]],
    );
}

#[test]
fn subcommands_may_be_abbreviated_and_unknown_ones_go_to_the_real_command() {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect();
    for (line, request) in [
        ("scontrol sho j=7", Request::Jobs(Some("7".into()))),
        ("scontrol hold 7,8 JobId=9", Request::Control(JobAction::Hold, words("7 8 9"))),
        ("scontrol uhold 7_[1,3]", Request::Control(JobAction::Hold, words("7_[1,3]"))),
        ("scontrol REL 7 -M alpha", Request::Control(JobAction::Release, words("7"))),
        ("scontrol requeue 7", Request::Control(JobAction::Requeue, words("7"))),
        ("scontrol update nice=1 job=7", Request::Update("7".into(), words("nice=1"))),
        ("scontrol ping", Request::Ping),
        ("scontrol requeuehold 7", Request::Real(Some("7".into()))),
        ("scontrol update node=n1 state=resume", Request::Real(None)),
        ("scontrol --json show reservation", Request::Real(None)),
    ] {
        assert_eq!(read(&Call::parse(line)).unwrap().request, request, "{line}");
    }
}

#[test]
fn incomplete_request_is_refused() {
    check(
        scontrol,
        expect![[r#"
        $ scontrol hold
        ! too few arguments for keyword:hold
        [exit 1]
    "#]],
    );
}

#[test]
fn update_keys_become_sbatch_options_and_back() {
    let options = |line: &str| update::changes(&Call::parse(line).words).map(|all| all.options);
    let changes = options("update TimeLimit=1:00:00 part=gpu Name=a=b MinMemoryNode=5").unwrap();
    assert_eq!(
        changes.iter().map(|option| option.word()).collect::<Vec<_>>(),
        ["--time=1:00:00", "--partition=gpu", "--job-name=a=b", "--mem=5"]
    );
    assert_eq!(
        changes.iter().map(update::word).collect::<Vec<_>>(),
        ["timelimit=1:00:00", "partition=gpu", "name=a=b", "minmemorynode=5"]
    );
    assert_eq!(
        options("update nice=1 nonsense").unwrap_err().stderr,
        "Update of this parameter is not supported: nonsense\nRequest aborted\n"
    );
    assert_eq!(options("update"), Err(Output::failure("No changes specified")));
}
