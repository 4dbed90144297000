//! A few random episodes. `scripts/sim` plays many more.

use clap::Parser;
use onequeue_sim::{Options, run};

#[test]
fn random_episodes_break_no_promise() {
    let mut out = Vec::new();
    let options = Options::parse_from(["sim", "--seed=2", "--jobs=420", "--threads=2"]);
    let has_passed = run(&options, &mut out).unwrap();
    let out = String::from_utf8(out).unwrap();
    assert!(has_passed, "{out}");
    assert!(
        out.lines().last().unwrap().starts_with("seed 2: jobs 420, episodes 9, violations 0,"),
        "{out}"
    );
}
