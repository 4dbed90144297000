//! The suite itself. It knows no scheduler: only Onequeue's commands, and what a job can see.

use crate::support::{Home, assert_has};

pub fn script_gets_its_arguments_and_files_and_its_exit_code_is_the_outcome(home: &Home) {
    home.write("a b/in", "from stdin\n");
    home.write("a.sh", "#!/bin/sh\nprintf '[%s]' \"$@\"; pwd; cat; echo trouble >&2; exit $1");
    let submit =
        |code| home.submit(&format!("-D 'a b' -i in -o o.%j -e e.%j a.sh {code} '' '$x y'"));
    // Grid Engine would take 99 as a request to run the script again.
    for (id, code) in [0, 3, 99].map(|code| (submit(code), code)) {
        let job = home.ends(&id, if code == 0 { "completed" } else { "failed" }, Some(code));
        let printed = format!("[{code}][][$x y]{}/a b\nfrom stdin\n", home.dir());
        assert_eq!(home.read(&format!("a b/o.{id}")), printed);
        assert_eq!(home.read(&format!("a b/e.{id}")), "trouble\n");
        assert!(job["started_at"].is_string() && job["ended_at"].is_string(), "{job:#}");
    }
}

pub fn script_gets_its_submitters_variables_and_slurms(home: &Home) {
    let each = "NOT_UTF8 ODD SLURM_JOB_NAME SLURM_NTASKS SLURM_CPUS_PER_TASK SLURM_JOB_NUM_NODES SLURM_SUBMIT_DIR";
    let set = "${SLURM_JOB_ID:?} ${SLURM_JOB_NODELIST:?} ${SLURM_JOB_PARTITION:?} ${SLURM_CPUS_ON_NODE:?}";
    home.write("a.sh", format!("#!/bin/bash\n: {set}\ngreet; printenv {each} ONEQUEUE_JOB_ID"));
    let exports =
        r#"greet() { echo hello; }; export -f greet; export ODD=$'a,"b\\\n007' NOT_UTF8=$'\xe9'"#;
    let id = home.ok(&format!("{exports}; onequeue submit -J named -n 1 -c 1 -t 5 -o out a.sh"));
    home.ends(&id, "completed", Some(0));
    assert_eq!(
        home.read("out"),
        format!("hello\n\u{fffd}\na,\"b\\\n007\nnamed\n1\n1\n1\n{}\n{id}\n", home.dir())
    );
}

pub fn drop_in_job_gets_the_missing_directories_of_its_output(home: &Home) {
    home.ok("onequeue shims install shims");
    let args = "-o logs/%j/out -e errors/err --wrap 'echo one; echo two >&2'";
    let id = home.ok(&format!("shims/sbatch --parsable {args}"));
    home.ends(&id, "completed", Some(0));
    assert_eq!([home.read(&format!("logs/{id}/out")), home.read("errors/err")], ["one\n", "two\n"]);
}

pub fn any_name_is_kept_and_stays_text(home: &Home) {
    let name = "1 <é>/@:*,\"$(touch made)\"";
    let id = home.submit(&format!("-J '{name}' -o out --wrap 'printenv SLURM_JOB_NAME'"));
    assert_eq!(home.ends(&id, "completed", Some(0))["name"], name);
    assert_eq!(home.read("out"), format!("{name}\n"));
    assert_eq!(home.sh("test -e made").code, 1);
}

fn submit_held(home: &Home) -> String {
    let id = home.submit("--hold job.sh");
    home.until_job(&id, "held by its scheduler", |job| job["copies"][0]["state"] == "held");
    id
}

pub fn held_job_waits_until_it_is_released(home: &Home) {
    home.let_jobs_end();
    let id = submit_held(home);
    home.ends(&home.submit("--wrap true"), "completed", Some(0));
    assert_eq!((home.runs(), &home.show(&id)["state"]), (0, &"held".into()));
    home.ok(&format!("onequeue release {id}"));
    home.ends(&id, "completed", Some(0));
    assert_eq!(home.runs(), 1);
}

pub fn job_that_is_cancelled_while_it_waits_never_runs(home: &Home) {
    let id = submit_held(home);
    home.ok(&format!("onequeue cancel {id}"));
    home.ends(&id, "cancelled", None);
    home.until_job(&id, "out of the queue", |job| job["copies"][0]["state"] != "held");
    assert_eq!(home.runs(), 0);
}

pub fn cancelled_job_is_cancelled_even_if_its_script_exits_with_0(home: &Home) {
    let id = home.submit("--wrap 'trap \"exit 0\" TERM; ./job.sh & wait'");
    home.until_runs(1);
    home.until_state(&id, "running");
    home.ok(&format!("onequeue cancel {id}"));
    assert_has(home.until_state(&id, "cancelled")["reason"].as_str().unwrap(), &["cancelled by"]);
    assert!(!home.states(&id).contains(&"completed".to_owned()));
}

pub fn each_task_of_an_array_runs_once_and_has_its_own_outcome(home: &Home) {
    let script = "echo $SLURM_ARRAY_JOB_ID.$SLURM_ARRAY_TASK_ID; exit $SLURM_ARRAY_TASK_ID";
    let id = home.submit(&format!("-a 0-2,7 --open-mode=append -o out.%a --wrap '{script}'"));
    for index in [0, 1, 2, 7] {
        let state = if index == 0 { "completed" } else { "failed" };
        home.ends(&format!("{id}_{index}"), state, Some(index));
        assert_eq!(home.read(&format!("out.{index}")), format!("{id}.{index}\n"));
    }
}

pub fn requeued_job_runs_again_under_its_id(home: &Home) {
    let id = home.submit("job.sh");
    home.until_runs(1);
    home.until_state(&id, "running");
    home.ok(&format!("onequeue requeue {id}"));
    home.until_runs(2);
    home.let_jobs_end();
    assert_eq!(home.ends(&id, "completed", Some(0))["restarts"], 1);
    assert_eq!(home.runs(), 2);
}

pub fn job_runs_once_wherever_its_submit_is_cut_short(home: &Home) {
    for step in ["opened", "submitted"] {
        home.start_daemon_that_crashes_at(step);
        let doomed = home.daemon();
        home.sh(&format!("onequeue submit --no-wait -J {step} --wrap 'echo >>{step}'"));
        crate::support::until("the daemon has died", || home.daemon() != doomed);
        let jobs = home.jobs("--all");
        let own = jobs.iter().find(|job| job["name"] == step && job["adopted"] == false);
        home.ends(&own.unwrap()["id"].to_string(), "completed", Some(0));
        assert_eq!(home.read(step), "\n");
    }
}

pub fn job_that_ends_while_the_daemon_is_dead_has_its_true_outcome(home: &Home) {
    let id = home.submit("--wrap './job.sh; touch ended; exit 5'");
    home.until_runs(1);
    home.kill_daemon();
    home.let_jobs_end();
    home.until_file("ended");
    home.ends(&id, "failed", Some(5));
    assert_eq!(home.runs(), 1);
}

pub fn job_that_no_node_could_hold_is_refused_with_the_cause(home: &Home) {
    home.sh("onequeue submit -c 9999 job.sh").refused(&["9999 CPUs", "largest node has"]);
    home.sh("onequeue submit -p nosuch job.sh").refused(&["nosuch"]);
}
