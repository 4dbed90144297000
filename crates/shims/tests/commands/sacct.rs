use expect_test::expect;
use onequeue_model::State;
use onequeue_shims::Origin;
use onequeue_shims::sacct::{Lines, Query};
use onequeue_shims::{Output, SelectedJob};

use crate::fixtures::{ME, Spec, WAITING, job, now, queue, rows};
use crate::{Call, check};

fn sacct_on(jobs: &[SelectedJob], call: &Call) -> Result<Output, Output> {
    let query = Query::read(&call.words, &call.environment, ME, now())?;
    let mut lines = Lines::default();
    query.add(rows(jobs, query.each_task, |row| query.passes(row)), &mut lines);
    Ok(Output::of(query.print(lines, &Origin::default())))
}

fn sacct(call: &Call) -> Result<Output, Output> {
    sacct_on(&queue(), call)
}

#[test]
fn default_table_has_the_callers_jobs_of_today() {
    check(
        sacct,
        expect![[r#"
        $ sacct -X
        JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ¶
        ------------ ---------- ---------- ---------- ---------- ---------- -------- ¶
        101                done       defq   research          1  COMPLETED      0:0 ¶
        102              failed       defq   research          2     FAILED      3:0 ¶
        103          simulatio+       defq   research          4    RUNNING      0:0 ¶
        106                held       defq   research          0    PENDING      0:0 ¶
        110_1             sweep       defq   research          1    RUNNING      0:0 ¶
        110_[2-5%2]       sweep       defq   research          0    PENDING      0:0 ¶
    "#]],
    );
}

#[test]
fn table_may_be_brief_parsable_or_have_its_own_widths() {
    check(
        sacct,
        expect![[r#"
        $ sacct -nb --name=failed
        102              FAILED      3:0 ¶
        $ sacct -pb --name=failed
        JobID|State|ExitCode|
        102|FAILED|3:0|
        $ sacct -Pb --delimiter=, --name=failed
        JobID,State,ExitCode
        102,FAILED,3:0
        $ sacct --name=failed -o jobname%3,partition%-6 -o stat
        Job Partit      State ¶
        --- ------ ---------- ¶
        fa+ defq       FAILED ¶
        $ SACCT_FORMAT=jobname sacct -nP --name=failed
        failed
    "#]],
    );
}

#[test]
fn fields_are_in_saccts_notation() {
    check(
        sacct,
        expect![[r#"
        $ sacct -nP --name=done,simulations,held -o Start,End,Elapsed,CPUTimeRAW,Timelimit,NodeList
        2031-03-09T12:01:00|2031-03-09T12:02:30|00:01:30|90|00:10:00|n1
        2031-03-09T12:55:30|Unknown|01:04:30|15480|1-02:00:00|n[1-2]
        Unknown|Unknown|00:00:00|0|00:10:00|None assigned
        $ sacct -nP --name=simulations -o User,UID,Group,Cluster,QOS,NNodes,Planned,ReqMem,AllocTRES,MaxRSS
        ann|1000|lab|alpha|normal|2|00:25:30|2G|cpu=4,mem=2G,node=2|
        $ sacct -nP --name=simulations -o ReqMem --units=K
        2097152K
        $ sacct -nP --name=simulations -o ReqMem --noconvert
        2048M
    "#]],
    );
}

/// The rules are those of "DEFAULT TIME WINDOW" in sacct's manual page.
#[test]
fn state_filter_matches_the_states_that_a_job_had_in_the_period() {
    check(
        sacct,
        expect![[r#"
        $ sacct -nPo jobid -S 12:05 -E 12:40
        102
        103
        $ sacct -nPo jobid,state -s pending -S 12:40 -E 12:50
        103|RUNNING
        $ sacct -nPo jobid -s running -S 12:02
        101
        $ sacct -nPo jobid -s running
        103
        110_1
        $ sacct -nPo jobid -s completed
        $ sacct -nPo jobid -s CD,F -S today -E now
        101
        102
    "#]],
    );
}

#[test]
fn other_users_jobs_are_listed_only_on_request() {
    check(
        sacct,
        expect![[r#"
        $ sacct -nPo jobid -r gpu
        $ sacct -nPo jobid -r gpu -a
        104
        $ sacct -nPo jobid -u bob
        104
        105
    "#]],
    );
}

#[test]
fn no_failure_looks_like_a_success_and_no_name_forges_a_row() {
    let ended = Spec { times: &["13:00:00", "13:00:00", "13:10:00"], ..WAITING };
    let jobs = [
        Spec { id: 1, state: State::Lost, exit_code: Some(0), ..ended },
        Spec { id: 2, state: State::OutOfMemory, exit_code: Some(137), ..ended },
        Spec { id: 3, state: State::Preempted, exit_code: Some(143), ..ended },
        Spec { id: 4, state: State::Failed, name: "x\n5|COMPLETED", ..ended },
    ]
    .map(job);
    check(
        |call| sacct_on(&jobs, call),
        expect![[r#"
        $ sacct -nPb -o jobname
        1|FAILED|1:0|job
        2|OUT_OF_MEMORY|0:125|job
        3|CANCELLED|0:0|job
        4|FAILED|1:0|x_5_COMPLETED
    "#]],
    );
}

#[test]
fn invalid_value_is_refused_by_name() {
    check(
        sacct,
        expect![[r#"
        $ sacct -o nonsense
        ! sacct: error: Invalid field requested: "nonsense"
        [exit 1]
        $ sacct -j abc
        ! sacct: fatal: Bad job/step specified: abc
        [exit 1]
        $ sacct -S never
        ! Invalid time specification (pos=0): never
        [exit 1]
    "#]],
    );
    // Snakemake runs this without a shell, and relies on its failure.
    let refusal = sacct(&Call::parse("sacct -nu ann -o Account%256 | tail -1")).unwrap_err();
    assert_eq!((refusal.code, refusal.stdout.as_str()), (1, ""));
}

/// AiiDA does this, and counts the fields.
#[test]
fn every_field_of_helpformat_can_be_asked_for() {
    let help = sacct(&Call::parse("sacct --helpformat")).unwrap_err().stdout;
    let names: Vec<&str> = help.split_whitespace().collect();
    let line = format!("sacct -P --name=simulations --format={}", names.join(","));
    let table = sacct(&Call::parse(&line)).unwrap().stdout;
    let lines: Vec<Vec<&str>> = table.lines().map(|line| line.split('|').collect()).collect();
    assert!(names.contains(&"MaxRSS"));
    assert_eq!((&lines[0], lines[1].len(), lines.len()), (&names, names.len(), 2));
}
