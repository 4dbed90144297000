//! The labs that `lab/pool` runs, in the directory that `LAB_POOL` names.
//!
//! Lab 0 is shared by all tests that leave its clusters working. A test in a module named `exclusive`
//! has one of the other labs to itself: `.config/nextest.toml` puts it in a group with one slot for each.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

fn is_exclusive() -> bool {
    std::env::var("NEXTEST_TEST_GROUP").is_ok_and(|group| group == "exclusive-lab")
}

#[track_caller]
pub fn assert_exclusive() {
    assert!(
        is_exclusive(),
        "this test needs a lab of its own: put it in `mod exclusive`, and use nextest"
    );
}

/// Returns the directory of this test's lab. `scheduler` is `slurm` or `sge`.
pub fn lab_directory(scheduler: &str) -> String {
    let pool =
        std::env::var("LAB_POOL").expect("this test needs the labs; run scripts/test as root");
    let slot = || std::env::var("NEXTEST_TEST_GROUP_SLOT").unwrap().parse::<u32>().unwrap();
    format!("{pool}/{}/{scheduler}", if is_exclusive() { slot() + 1 } else { 0 })
}

/// Returns a directory with a copy of the binary that the labs' users can reach. The tests of one
/// build share the copy.
pub fn binary_directory() -> PathBuf {
    let pool = std::env::var("LAB_POOL").unwrap();
    let built = env!("CARGO_BIN_EXE_onequeue");
    let dir = PathBuf::from(format!("{pool}/bin-{}", std::fs::metadata(built).unwrap().mtime()));
    if !dir.exists() {
        let draft = dir.with_extension(std::process::id().to_string());
        assert!(
            Command::new("install").arg("-Dt").arg(&draft).arg(built).status().unwrap().success()
        );
        // The rename fails if another test was quicker.
        if std::fs::rename(&draft, &dir).is_err() {
            std::fs::remove_dir_all(draft).unwrap();
        }
    }
    dir
}
