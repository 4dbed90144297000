//! A few random episodes. `scripts/sim` plays many more.

use clap::Parser;
use onequeue_sim::{Options, run};

fn report(arguments: &str) -> String {
    let mut out = Vec::new();
    let options = Options::parse_from(["sim"].into_iter().chain(arguments.split(' ')));
    let has_passed = run(&options, &mut out).unwrap();
    let out = String::from_utf8(out).unwrap();
    assert!(has_passed, "{out}");
    out
}

#[test]
fn same_seed_gives_the_same_report_on_any_number_of_threads_and_another_seed_does_not() {
    let first = report("--seed=1 --jobs=200 --threads=1");
    assert_eq!(first, report("--seed=1 --jobs=200 --threads=3"));
    assert_ne!(first.lines().next(), report("--seed=2 --jobs=200").lines().next());
}

#[test]
fn report_ends_with_a_line_of_totals() {
    let out = report("--seed=2 --jobs=3");
    let last_line = out.lines().last().unwrap();
    assert!(last_line.starts_with("seed 2: jobs 3, episodes 1, violations 0,"), "{out}");
}
