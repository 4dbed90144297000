use expect_test::expect;
use onequeue_model::queue_order::Factor;
use onequeue_shims::Output;
use onequeue_shims::sprio::{JobPriority, Query};

use crate::fixtures::{Spec, WAITING, job, rows};
use crate::{Call, check};

/// Age, fair share, job size, partition, QOS and association.
const WEIGHTS: [u32; 6] = [1000, 10_000, 0, 0, 0, 0];

fn sprio(call: &Call) -> Result<Output, Output> {
    let query = Query::read(&call.words, &call.environment)?;
    let factor = |name, weight: u32, value: f64| Factor {
        name,
        weight: Some(weight),
        value: Some(value),
        points: f64::from(weight) * value,
        basis: None,
    };
    let anns = [factor("age", 1000, 0.25), factor("fair_share", 10_000, 0.05)];
    let bobs = [factor("age", 1000, 0.0), factor("fair_share", 10_000, 1.0)];
    let jobs = [Spec { id: 8, user: ("bob", 1001), ..WAITING }, Spec { id: 7, ..WAITING }].map(job);
    let ranked = rows(&jobs, false, |row| query.filter.passes(row)).into_iter().map(|row| {
        let factors = if row.job.owner.name == "bob" { &bobs } else { &anns };
        let priority = factors.iter().map(|factor| factor.points as u32).sum();
        JobPriority { row, cluster: "alpha", partition: "defq", priority, factors }
    });
    let mut stdout = String::new();
    query.print(ranked.collect(), WEIGHTS, &mut stdout);
    Ok(Output::of(stdout))
}

#[test]
fn only_the_factors_that_have_a_weight_get_a_column() {
    check(
        sprio,
        expect![[r#"
        $ sprio
                  JOBID PARTITION   PRIORITY       SITE        AGE  FAIRSHARE
                      7 defq             750          0        250        500
                      8 defq           10000          0          0      10000
        $ sprio -w
                  JOBID PARTITION   PRIORITY       SITE        AGE  FAIRSHARE
                Weights                               1       1000      10000
    "#]],
    );
}

#[test]
fn normalized_factors_run_from_zero_to_one() {
    check(
        sprio,
        expect![[r#"
        $ sprio -n
                  JOBID PARTITION PRIORITY   AGE        FAIRSHARE ¶
                      7 defq      0.00000017 0.2500000  0.0500000 ¶
                      8 defq      0.00000232 0.0000000  1.0000000 ¶
    "#]],
    );
}

#[test]
fn jobs_are_filtered_by_user_and_sorted_by_number() {
    check(
        sprio,
        expect![[r#"
        $ sprio -u bob
                  JOBID PARTITION     USER   PRIORITY       SITE        AGE  FAIRSHARE
                      8 defq           bob      10000          0          0      10000
        $ sprio -u nobody
        Unable to find jobs matching user/id(s) specified
        $ sprio -h -S -Y -o '%i %Y %c'
        8 10000 alpha
        7 750 alpha
    "#]],
    );
}

#[test]
fn invalid_value_is_refused_by_name() {
    check(
        sprio,
        expect![[r#"
        $ sprio -j abc
        ! sprio: error: Invalid job id: abc
        [exit 1]
        $ sprio -o %z
        ! sprio: error: Invalid job format specification: z
        [exit 1]
    "#]],
    );
}
