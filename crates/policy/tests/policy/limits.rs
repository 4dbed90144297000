//! What contains a faulty script: its own process, and the limits on time, memory and messages.

use std::time::Duration;

use crate::{accept, block_on, input, refusal, run, tests};

tests![
    globals_do_not_last_from_job_to_job,
    debug_library_and_c_modules_are_unavailable,
    script_that_exits_accepts_no_job,
    endless_loop_is_stopped_at_its_line,
    endless_library_call_is_stopped_too,
    script_that_waits_is_stopped_at_the_deadline,
    memory_is_limited,
    messages_are_limited_in_number_and_length,
];

const OUT_OF_CPU_TIME: &str = "the submit policy failed: it ran for more than 2 s of CPU time";

fn globals_do_not_last_from_job_to_job() {
    let job = input("", "count = (count or 0) + 1 slurm.log_user('%d', count) return 0");
    assert_eq!([accept(&job).for_user, accept(&job).for_user], [["1"], ["1"]]);
}

fn debug_library_and_c_modules_are_unavailable() {
    let body = "slurm.log_user('%s %s', debug, pcall(package.loadlib, 'libm.so.6', '*')) return 0";
    assert_eq!(accept(&input("", body)).for_user, ["nil false"]);
}

fn script_that_exits_accepts_no_job() {
    let problem = run(&input("", "os.exit(0)")).unwrap_err();
    assert_eq!(problem.message, "the submit policy failed: it ended without returning");
}

fn endless_loop_is_stopped_at_its_line() {
    assert_eq!(
        refusal("while true do end").to_string(),
        format!("policy.lua:2: {OUT_OF_CPU_TIME}")
    );
}

fn endless_library_call_is_stopped_too() {
    let body = "string.find(('a'):rep(5000), ('a*'):rep(20) .. 'b') return 0";
    assert_eq!(run(&input("", body)).unwrap_err().message, OUT_OF_CPU_TIME);
}

fn script_that_waits_is_stopped_at_the_deadline() {
    let dir = tempfile::tempdir().unwrap();
    let fifo = dir.path().join("never-written");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let job = input("", &format!("io.open([[{}]]) return 0", fifo.display()));
    let problem = block_on(onequeue_policy::run(&job, Duration::from_secs(1))).unwrap_err();
    assert_eq!(problem.message, "the submit policy failed: it gave no answer in 1 s");
}

fn memory_is_limited() {
    accept(&input("", "local text = ('x'):rep(16 << 20) return 0"));
    assert_eq!(
        refusal("local text = ('x'):rep(65 << 20) return 0").to_string(),
        "policy.lua:2: the submit policy failed: it used more than 64 MiB"
    );
}

fn messages_are_limited_in_number_and_length() {
    let body = "for _ = 1, 500 do slurm.user_msg(('x'):rep(3000)) end return 0";
    assert_eq!(accept(&input("", body)).for_user, vec!["x".repeat(2000); 100]);
}
