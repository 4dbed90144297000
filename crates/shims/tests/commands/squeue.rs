use expect_test::expect;
use onequeue_model::State;
use onequeue_shims::squeue::Query;
use onequeue_shims::{Output, SelectedJob};

use crate::fixtures::{ME, Spec, WAITING, job, now, queue, rows};
use crate::{Call, check};

fn squeue_on(jobs: &[SelectedJob], call: &Call) -> Result<Output, Output> {
    let query = Query::read(&call.words, &call.environment, ME, now())?;
    let mut stdout = String::new();
    query.print(rows(jobs, query.each_task, |row| query.filter.passes(row)), &mut stdout);
    Ok(Output::of(stdout))
}

pub fn squeue(call: &Call) -> Result<Output, Output> {
    squeue_on(&queue(), call)
}

#[test]
fn default_listing_has_the_unfinished_jobs_by_partition_state_and_priority() {
    check(
        squeue,
        expect![[r#"
        $ squeue
                     JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)
                       105      defq     next      bob PD       0:00      1 (Resources)
               110_[2-5%2]      defq    sweep      ann PD       0:00      1 (JobArrayTaskLimit)
                       106      defq     held      ann PD       0:00      1 (JobHeldUser)
                       103      defq simulati      ann  R    1:04:30      2 n[1-2]
                     110_1      defq    sweep      ann  R       0:10      1 n3
                       104       gpu    train      bob  R       1:05      1 g1
    "#]],
    );
}

#[test]
fn long_and_start_listings_have_slurms_columns() {
    check(
        squeue,
        expect![[r#"
        $ squeue -l -t R,F
        Sun Mar 09 14:00:00 2031
                     JOBID PARTITION     NAME     USER    STATE       TIME TIME_LIMI  NODES NODELIST(REASON)
                       102      defq   failed      ann   FAILED       0:05     10:00      1 (NonZeroExitCode)
                       103      defq simulati      ann  RUNNING    1:04:30 1-02:00:00      2 n[1-2]
                     110_1      defq    sweep      ann  RUNNING       0:10     10:00      1 n3
                       104       gpu    train      bob  RUNNING       1:05 UNLIMITED      1 g1
        $ squeue --start -u bob
                     JOBID PARTITION     NAME     USER ST          START_TIME  NODES SCHEDNODES           NODELIST(REASON)
                       105      defq     next      bob PD                 N/A      1 (null)               (Resources)
    "#]],
    );
}

#[test]
fn every_filter_must_match_and_any_item_of_its_list_may() {
    check(
        squeue,
        expect![[r#"
        $ squeue -ho %i --me -t running
        103
        110_1
        $ squeue -ho %i -u 1001,nobody
        105
        104
        $ squeue -ho %i -A vision -p defq,other
        105
        $ squeue -ho %i -w n2,g[1-4]
        103
        104
        $ squeue -ho %i -q normal
        103
        $ squeue -ho %i -n done,held
        106
        $ squeue -ho %i -n done,held -t all
        101
        106
        $ squeue -o %i -p nowhere
        JOBID
    "#]],
    );
}

#[test]
fn sort_keys_compare_numbers_as_numbers_and_may_descend() {
    check(
        squeue,
        expect![[r#"
        $ squeue -h -t R -o '%C %j' -S -C
        16 train
        4 simulations
        1 sweep
        $ squeue -h -t R -o '%l %j' -S l
        10:00 sweep
        1-02:00:00 simulations
        UNLIMITED train
        $ squeue -h -t R -o '%u %i' --sort=-u,-i
        bob 104
        ann 110_1
        ann 103
    "#]],
    );
}

#[test]
fn array_option_lists_each_task_and_the_last_has_the_arrays_id() {
    check(
        squeue,
        expect![[r#"
        $ squeue -r -n sweep -S i -o '%i %A %F %K %t'
        JOBID JOBID ARRAY_JOB_ID ARRAY_TASK_ID ST
        110_1 111 110 1 R
        110_2 112 110 2 PD
        110_3 113 110 3 PD
        110_4 114 110 4 PD
        110_5 110 110 5 PD
    "#]],
    );
}

#[test]
fn formats_pad_truncate_and_justify() {
    check(
        squeue,
        expect![[r#"
        $ squeue -n train -o '%8j|%.8j|%3j|%.3j|job %i is %T.'
        NAME    |    NAME|NAM|NAM|job JOBID is STATE.
        train   |   train|tra|tra|job 104 is RUNNING.
        $ squeue -n train -O 'name,State:.9,numcpus:|,Partition:2'
        NAME                    STATECPUS|PA
        train                 RUNNING16|gp
        $ squeue -hn simulations -o '%a %g %G %U %q %m %B %L %V %S %e'
        research lab 100 1000 normal 1G n1 1-00:55:30 2031-03-09T12:30:00 2031-03-09T12:55:30 2031-03-10T14:55:30
        $ squeue -hn simulations --noconvert -o %m
        1024M
    "#]],
    );
}

#[test]
fn times_follow_the_callers_zone_and_format() {
    check(
        squeue,
        expect![[r#"
        $ TZ=JST-9 squeue -hn train -o %V
        2031-03-09T22:50:00
        $ SLURM_TIME_FORMAT=%s squeue -hn simulations -o %V
        1930825800
        $ SLURM_TIME_FORMAT=relative squeue -hn simulations -o '%S|%e'
        12:55:30|Tomorr 14:55
    "#]],
    );
}

#[test]
fn states_and_reasons_are_ones_that_workflow_tools_understand() {
    let ended = Spec { times: &["13:00:00", "13:00:00", "13:10:00"], ..WAITING };
    let jobs = [
        Spec { id: 1, state: State::Suspended, ..WAITING },
        Spec { id: 2, state: State::Ending, ..WAITING },
        Spec { id: 3, state: State::Preempted, ..ended },
        Spec { id: 4, state: State::Lost, ..ended },
        Spec { id: 5, state: State::Timeout, ..ended },
        Spec { id: 6, state: State::OutOfMemory, exit_code: Some(137), ..ended },
        Spec { id: 7, state: State::NodeFail, ..ended },
        Spec { id: 8, reason: Some("ReqNodeNotAvail, Reserved for maintenance"), ..WAITING },
        Spec { id: 9, reason: Some("waiting behind other jobs"), ..WAITING },
    ]
    .map(job);
    check(
        |call| squeue_on(&jobs, call),
        expect![[r#"
        $ squeue -h -t all -S i -o '%i %t %T %r'
        1 R RUNNING None
        2 CG COMPLETING None
        3 CA CANCELLED None
        4 F FAILED SystemFailure
        5 TO TIMEOUT TimeLimit
        6 OOM OUT_OF_MEMORY NonZeroExitCode
        7 NF NODE_FAIL NodeDown
        8 PD PENDING ReqNodeNotAvail
        9 PD PENDING Priority
    "#]],
    );
}

#[test]
fn name_cannot_forge_a_row_or_a_field_and_an_id_is_never_truncated() {
    let jobs = [job(Spec { id: 100_000_001, name: "a|b\n7 é", ..WAITING })];
    check(
        |call| squeue_on(&jobs, call),
        expect![[r#"
        $ squeue -h -o '%.5i|%j|%t'
        100000001|a_b_7 é|PD
        $ squeue -h -o '%j %t'
        a|b_7_é PD
    "#]],
    );
}

#[test]
fn ids_may_follow_the_option_as_a_separate_word() {
    for line in ["squeue -j 7,8_2", "squeue -j7,8_2", "squeue --job=7,8_2", "squeue 7,8_2 -j"] {
        let call = Call::parse(line);
        let ids = Query::read(&call.words, &call.environment, ME, now()).unwrap().ids.unwrap();
        let ids: Vec<_> = ids.into_iter().map(|id| (id.number, id.indices)).collect();
        assert_eq!(ids, [(7, None), (8, "2".parse().ok())], "{line}");
    }
}

#[test]
fn invalid_value_is_refused_by_name() {
    check(
        squeue,
        expect![[r#"
        $ squeue -j abc
        ! squeue: error: Invalid job id: abc
        [exit 1]
        $ squeue extra
        ! squeue: error: Unrecognized option: extra
        [exit 1]
        $ squeue -O name,nonsense
        ! squeue: error: Invalid job format specification: nonsense
        [exit 1]
    "#]],
    );
    let refusal = squeue(&Call::parse("squeue -t R,nonsense")).unwrap_err();
    assert_eq!((refusal.code, refusal.stdout.as_str()), (1, ""));
    let start = "squeue: error: Invalid job state specified: nonsense\n\
                 squeue: error: Valid job states include: pending,running,";
    assert!(refusal.stderr.starts_with(start), "{}", refusal.stderr);
}
