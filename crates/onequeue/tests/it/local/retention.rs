//! What is removed after `retention_days`.

use crate::support::{Home, until};

#[test]
fn job_stays_in_the_ledger_until_its_output_can_be_removed() {
    let home = Home::new();
    home.ok("onequeue run -- echo first; onequeue run -- echo second");
    let output = home.show("100000001")["stdout"].as_str().unwrap().to_owned();
    // A directory is not removed as a file is, even by root.
    home.ok(&format!("rm {output}; mkdir {output}"));
    // The queue lists an ended job for a minute, and the job is not closed before that.
    home.ok("onequeue stop; rm -r oq/local");
    home.settings("retention_days: 0");
    let is_removed = |id: &str| home.sh(&format!("onequeue show {id}")).code != 0;
    let restart_until_removed = |id: &str| {
        until(format_args!("{id} is removed"), || {
            let is_gone = (0..10).any(|_| is_removed(id));
            home.ok("onequeue stop");
            is_gone
        })
    };
    restart_until_removed("100000002");
    assert!(!is_removed("100000001"));

    home.ok(&format!("rmdir {output}; touch {output}"));
    restart_until_removed("100000001");
    assert_eq!(home.ok("ls oq/spool"), "");
}
