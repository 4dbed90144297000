//! On every scheduler, a job has its submitter's limits and group, and can have a terminal.

use crate::support::cells::Cells;
use crate::support::lab::{Lab, home_of};
use crate::support::{Home, assert_has};

fn job_has_the_submitters_limits_and_group(home: &Home) {
    home.ok("onequeue clusters");
    home.write(
        "a.sh",
        "#!/bin/bash\nulimit -Ss; ulimit -Sn; id -gn; greet; echo $LD_LIBRARY_PATH; exit 3",
    );
    home.write(
        "submit",
        "#!/bin/bash\nulimit -Ss 12344 -Sn 777; greet() { echo hello; }; export -f greet\n\
         LD_LIBRARY_PATH=/kept exec onequeue submit -o out a.sh",
    );
    home.ends(&home.ok("sg labgroup -c ./submit"), "failed", Some(3));
    assert_eq!(home.ok("cat out; stat -c %G out"), "12344\n777\nlabgroup\nhello\n/kept\nlabgroup");
}

fn run_gives_a_shell_with_a_terminal(home: &Home) {
    home.write("keys", "stty size; tty; echo job $ONEQUEUE_JOB_ID $ONEQUEUE_TERMINAL; exit 7\n");
    let line = "stty rows 31 cols 97; SHELL=/bin/sh onequeue run --pty";
    // The terminal's input stays open, as a user's does.
    let ended = home.sh(&format!("script -qec '{line}; echo code $?; touch ended' /dev/null < <(cat keys; until [[ -e ended ]]; do sleep 0.1; done)"));
    let jobs = home.jobs("--all");
    let job = jobs.iter().find(|job| job["adopted"] == false).unwrap();
    assert_has(&ended.stdout, &["31 97\r\n/dev/pts/", &format!("job {}\r\n", job["id"]), "code 7"]);
}

macro_rules! run_on {
    ($scheduler:ident, $rig:expr) => {
        mod $scheduler {
            use super::*;

            #[test]
            #[ignore = "needs the labs"]
            fn limits_and_group() {
                job_has_the_submitters_limits_and_group(&$rig);
            }

            #[test]
            #[ignore = "needs the labs"]
            fn terminal() {
                run_gives_a_shell_with_a_terminal(&$rig);
            }
        }
    };
}

run_on!(local, home_of("labuser1"));
run_on!(slurm, Lab::sharing(&["dev"]));
run_on!(sge, Cells::sharing());
