//! libFuzzer on the target that `FUZZ_TARGET` names.

#![no_main]

use std::sync::LazyLock;

use onequeue_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let Some((_, target)) = TARGETS.into_iter().find(|(own, _)| *own == name) else {
        eprintln!("FUZZ_TARGET must name one of the files in crates/fuzz/seeds");
        std::process::exit(2)
    };
    target
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
