use expect_test::expect;
use onequeue_shims::Output;
use onequeue_shims::scancel::Query;

use crate::fixtures::{ME, queue, rows};
use crate::{Call, check};

fn read(call: &Call) -> Result<Query, Output> {
    Query::read(&call.words, &call.environment, ME)
}

#[test]
fn filters_select_only_the_jobs_that_match_them_all() {
    for (line, expected) in [
        ("scancel -u bob", &["104", "105"][..]),
        ("scancel --me -t PENDING", &["106", "110_[2-5%2]"]),
        ("scancel -u bob -p gpu", &["104"]),
        ("scancel -w n3", &["110_1"]),
        ("SCANCEL_ACCOUNT=vision scancel -t R", &["104"]),
        // Unlike squeue's, scancel's name is not a list.
        ("scancel -n train,next", &[]),
    ] {
        let filter = read(&Call::parse(line)).unwrap().filter;
        let jobs = queue();
        let selected = rows(&jobs, false, |row| filter.passes(row));
        assert_eq!(selected.iter().map(|row| row.id()).collect::<Vec<_>>(), expected, "{line}");
    }
}

#[test]
fn options_may_follow_the_ids() {
    let query = read(&Call::parse("scancel 7,8_2 9.0 -Q --clusters=all")).unwrap();
    assert_eq!(query.ids.iter().map(|id| &id.text).collect::<Vec<_>>(), ["7", "8_2", "9.0"]);
    assert!(query.is_quiet);
    assert_eq!(query.clusters.unwrap(), ["all"]);
}

#[test]
fn signal_is_given_by_name_or_number_and_kill_is_a_cancel() {
    for (line, signal) in [
        ("scancel 7", None),
        ("scancel 7 --signal SIGTERM", Some(("TERM", "steps"))),
        ("scancel -b -s usr1 7", Some(("USR1", "batch"))),
        ("scancel -fs12 7", Some(("USR2", "full"))),
        ("scancel -s 9 7", None),
    ] {
        assert_eq!(read(&Call::parse(line)).unwrap().signal, signal, "{line}");
    }
}

#[test]
fn call_that_names_no_job_or_has_an_invalid_value_is_refused() {
    check(
        |call| read(call).map(|_| Output::default()),
        expect![[r#"
        $ scancel
        ! scancel: error: No job identification provided
        [exit 1]
        $ scancel -M alpha -Q
        ! scancel: error: No job identification provided
        [exit 1]
        $ scancel 7 abc
        ! scancel: error: Invalid job id abc
        [exit 1]
        $ scancel -s NONSENSE 7
        ! Unknown job signal: NONSENSE
        [exit 1]
        $ scancel -t COMPLETED
        ! Invalid job state specified: COMPLETED
        ! Valid job states are PENDING, RUNNING, and SUSPENDED
        [exit 1]
        $ scancel -i --me
        ! scancel: error: --interactive is not supported by Onequeue's scancel
        [exit 1]
    "#]],
    );
}
