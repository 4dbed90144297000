//! The parsers of Slurm's syntax, tested on text.
#![cfg(test)]

mod accounting;
mod listing;
mod messages;
mod options;

use onequeue_model::SubmissionId;
use onequeue_slurm_syntax::replies::Delimiters;
use proptest::test_runner::{Config, RngSeed};

const FIELD: &str = "@f0123456789ab";
const RECORD: &str = "@r0123456789ab";

fn token() -> SubmissionId {
    SubmissionId::parse("0123456789abcdef01234567").unwrap()
}

fn delimiters() -> Delimiters {
    Delimiters::new(&token())
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(1000) }
}
