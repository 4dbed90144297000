//! The `local` adapter: its queue order, its limits and its processes.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Home, assert_has, until};

fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'))
}

#[track_caller]
fn waits_for(home: &Home, id: &str, cause: &str) {
    let has_cause = |job: &serde_json::Value| job["reason"].to_string().contains(cause);
    assert_eq!(home.until_job(id, cause, has_cause)["state"], "pending");
}

#[test]
fn jobs_start_in_order_and_none_overtakes() {
    let home = Home::new();
    home.submit("job.sh");
    let wide = home.submit("--exclusive --wrap 'echo wide >>order'");
    let narrow = home.submit("--wrap 'echo narrow >>order'");
    waits_for(&home, &wide, "free CPUs");
    waits_for(&home, &narrow, "behind earlier jobs");
    home.let_jobs_end();
    home.ok(&format!("onequeue wait {wide} {narrow}"));
    assert_eq!(home.read("order"), "wide\nnarrow\n");
}

#[test]
fn job_waits_for_memory() {
    let home = Home::new();
    home.submit("--mem=0 job.sh");
    let second = home.submit("--mem=1 --wrap true");
    waits_for(&home, &second, "memory");
    home.let_jobs_end();
    home.ends(&second, "completed", Some(0));
}

#[test]
fn job_past_its_memory_is_killed() {
    let home = Home::new();
    let submit_allocating = |mb: u32, seconds: u32| {
        let script = format!("held=$(yes | head -c {mb}M); sleep {seconds}");
        home.submit(&format!("--mem=40 --wrap '{script}'"))
    };
    assert_has(
        &home.until_state(&submit_allocating(300, 5), "out_of_memory")["reason"].to_string(),
        &["memory"],
    );
    home.ends(&submit_allocating(4, 0), "completed", Some(0));
}

#[test]
fn job_that_can_never_run_here_is_refused() {
    let home = Home::new();
    for (option, cause) in [
        ("-c 100000", "100000 CPUs"),
        ("--mem=900T", "MB of memory"),
        ("-N2", "has 1 node"),
        ("--gres=gpu:1", "--gres"),
    ] {
        home.sh(&format!("onequeue submit {option} job.sh"))
            .refused(&["no cluster can run", cause]);
    }
    assert!(home.jobs("--all").is_empty());
}

#[test]
#[ignore = "waits for the shortest time limit, which is a minute"]
fn job_past_its_time_limit_is_timeout_with_no_daemon_to_watch() {
    let home = Home::new();
    let id = home.submit("-t 1 job.sh");
    home.until_runs(1);
    home.ok("onequeue stop");
    until("it has ended", || home.sh("ls oq/spool/*/receipt.1").code == 0);
    home.ends(&id, "timeout", Some(143));
}

#[test]
fn cancel_ends_every_process_of_the_job() {
    let home = Home::new();
    home.write("stay.sh", "#!/bin/bash\necho $$ >>pids\nexec ./job.sh\n");
    let strays = "(setsid ./stay.sh &); (trap '' TERM; env -i ./stay.sh) & ./stay.sh";
    home.write("tree.sh", format!("#!/bin/bash\n{strays}\n"));
    let id = home.submit("tree.sh");
    home.until_runs(3);
    assert!(home.read("pids").lines().all(is_alive));
    home.ok(&format!("onequeue cancel {id}"));
    home.ends(&id, "cancelled", Some(143));
    assert!(!home.read("pids").lines().any(is_alive));
}

#[test]
fn job_that_ends_while_the_daemon_is_dead_keeps_its_exit_code() {
    let home = Home::new();
    let id = home.submit("--exclusive job.sh 5");
    let next = home.submit("--wrap true");
    home.until_runs(1);
    home.kill_daemon();
    home.let_jobs_end();
    until("it has ended", || home.sh("ls oq/spool/*/receipt.1").code == 0);
    home.ends(&id, "failed", Some(5));
    home.ends(&next, "completed", Some(0));
    assert_eq!(home.runs(), 1);
}

#[test]
fn job_whose_supervisor_is_killed_is_a_node_failure_and_is_not_run_again() {
    let home = Home::new();
    let id = home.submit("--wrap 'echo $PPID $$ >pids; exec ./job.sh'");
    home.until_runs(1);
    let pids = home.read("pids");
    let (supervisor, script) = pids.trim().split_once(' ').unwrap();
    kill(Pid::from_raw(supervisor.parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_has(&home.ends(&id, "node_fail", None)["reason"].to_string(), &["supervisor"]);
    until("its script is gone", || !is_alive(script));
    assert_eq!(home.runs(), 1);
}

#[test]
fn resources_of_a_running_job_whose_files_cannot_be_read_go_to_no_other_job() {
    let home = Home::new();
    let first = home.submit("--exclusive job.sh");
    home.until_runs(1);
    home.ok("cd oq/local/local && cp *.course ../kept && echo x >$(ls *.course)");
    let second = home.submit("--exclusive --wrap true");
    home.until_job(&second, "is kept back", |job| {
        job["reason"].to_string().contains("cannot be read")
    });
    home.ok("cd oq/local/local && mv ../kept *.course");
    home.let_jobs_end();
    for id in [first, second] {
        home.ends(&id, "completed", Some(0));
    }
}

#[test]
fn job_that_cannot_start_fails_with_the_cause() {
    let home = Home::new();
    home.write("alien.sh", "#!/no/such/shell\n");
    for (args, code, cause) in [
        ("-o nowhere/out job.sh", 1, "its output file"),
        ("-i nothing job.sh", 1, "its input file"),
        ("alien.sh", 127, "its interpreter /no/such/shell"),
    ] {
        let job = home.ends(&home.submit(args), "failed", Some(code));
        assert_has(&job["reason"].to_string(), &[cause]);
    }
}
