//! Other people's text, the daemon's environment and a site's own wrappers change no answer.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn hostile_names_and_comments_change_no_answer_and_reach_no_terminal() {
    let lab = Lab::sharing(&["dev"]);
    let id = lab.submit("job.sh");
    let native_id = lab.native_id(&id);
    lab.until_state(&id, "running");
    let log = lab.ok(&format!("echo $PWD/oq/spool/{id}-*/copy-*.log"));
    let texts = [
        format!(r"x\n{native_id} COMPLETED\n{native_id}|COMPLETED|0:0"),
        r"a|b\x1f\x1e@f000000000000@r".to_owned(),
        r"\e[2J\e]0;owned\a\r\x7f\xc2\x9b\xe2\x80\xae".to_owned(),
        r"caf\xe9 \xff JobState=COMPLETED".to_owned(),
        "é".repeat(500),
    ];
    lab.settings("adopt: all");
    let mut names = Vec::new();
    for text in &texts {
        let args = format!("--hold -J $'{text}' --comment=$'{text}' --wrap true");
        // The output file of another user's job even has this job's submission id in its name.
        let theirs = lab.slurm_as("labuser2", "dev", &format!("sbatch --parsable -o {log} {args}"));
        names.extend([format!("dev:{theirs}"), lab.submit(&args)]);
    }
    for (name, text) in names.iter().zip(texts.iter().flat_map(|text| [text, text])) {
        let job = lab.until_state(name, "held");
        let text = lab.ok(&format!("printf %s $'{text}'"));
        assert_eq!([&job["name"], &job["comment"]], [&text, &text]);
    }
    let each = "onequeue show {}; onequeue show --json {}; onequeue cancel --dry-run {}";
    let line = format!("printf '%s\\n' {} | xargs -I{{}} sh -c '{each}'", names.join(" "));
    let printed = lab.ok(&format!("(onequeue jobs; onequeue jobs --json; {line}) 2>&1"));
    let control = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!printed.contains(control), "{printed:?}");
    assert_has(&printed, &[r"\u{1b}[2J"]);

    let job = lab.show(&id);
    assert_eq!((&job["stale"], &job["native_id"]), (&false.into(), &native_id.as_str().into()));
    lab.let_jobs_end();
    lab.ends(&id, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn slurms_variables_in_the_daemons_environment_change_nothing() {
    let lab = Lab::sharing(&["teach"]);
    lab.ok(
        "SQUEUE_STATES=PD SQUEUE_USERS=root SQUEUE_PARTITION=lab1 SQUEUE_ACCOUNT=x SQUEUE_NAMES=x \
        SQUEUE_FORMAT=%u SQUEUE_FORMAT2=Name SLURM_CLUSTERS=alpha SBATCH_CLUSTERS=alpha \
        SBATCH_TIMELIMIT=1 SBATCH_ARRAY_INX=1-3 SBATCH_WAIT=1 SCANCEL_STATE=PENDING \
        SLURM_TIME_FORMAT=relative TZ=Pacific/Kiritimati SLURM_CONF=/nowhere onequeue clusters",
    );
    let began = jiff::Timestamp::now().as_second();
    let id = lab.submit("-t 30 job.sh");
    let job = lab.until_state(&id, "running");
    assert_eq!((&job["cluster"], &job["time_limit_minutes"]), (&"teach".into(), &30.into()));
    let started: jiff::Timestamp = job["started_at"].as_str().unwrap().parse().unwrap();
    assert!((began..=jiff::Timestamp::now().as_second()).contains(&started.as_second()));
    assert_eq!(lab.queue("teach"), [lab.native_id(&id)]);
    lab.until_runs(1);
    lab.ok(&format!("onequeue cancel {id}"));
    lab.ends(&id, "cancelled", Some(143));
    assert_eq!(lab.ok("onequeue run -- printenv SBATCH_WAIT TZ || true"), "");

    for (zone, offset) in [("", 0), ("TZ=EST5", 5)] {
        let id = lab.ok(&format!("{zone} onequeue submit --begin=2036-01-01T00:00:00 job.sh"));
        let native = lab.slurm("teach", &format!("scontrol show job {}", lab.native_id(&id)));
        assert_has(&native, &[&format!("EligibleTime=2036-01-01T0{offset}:00:00")]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn banners_and_noise_of_a_sites_wrappers_are_ordinary() {
    let lab = Lab::sharing(&["teach"]);
    let banner = r#"printf 'Welcome to Orion7\nquota 0.00%%\n2026\n'; echo "warning: $*" >&2"#;
    for program in ["sbatch", "squeue", "scontrol", "scancel", "sinfo", "sacct"] {
        let script =
            format!(r#"{banner}; echo "+ $*"; {program} "$@" || exit; echo 'used 42 hours'"#);
        lab.wrap_command("teach", program, &script);
    }
    let job = lab.json("onequeue submit --json --hold job.sh");
    let id = job["id"].to_string();
    assert_eq!(lab.queue("teach"), [lab.native_id(&id)]);
    lab.let_jobs_end();
    lab.ok(&format!("onequeue release {id}"));
    lab.ends(&id, "completed", Some(0));
    lab.sh("onequeue submit -L nosuch job.sh").refused(&["Invalid license"]);
    lab.sh("onequeue submit -p nosuch job.sh").refused(&["no such partition"]);
    until("it is measured", || lab.json("onequeue clusters --json")[0]["capacity"]["cpus"] == 16);
}

#[test]
#[ignore = "needs the lab"]
fn refusal_by_a_sites_wrapper_is_final_and_quoted() {
    let lab = Lab::sharing(&["teach"]);
    lab.wrap_command(
        "teach",
        "sbatch",
        "echo >>tries; echo 'Your allocation is used up. Try again in May.' >&2; exit 1",
    );
    lab.sh("onequeue submit job.sh")
        .refused(&["teach rejected the job", "Your allocation is used up."]);
    assert_eq!(lab.read("tries"), "\n");
}

#[test]
#[ignore = "needs the lab"]
fn job_whose_output_was_redirected_in_slurm_keeps_its_id_through_a_requeue() {
    let lab = Lab::sharing(&["teach"]);
    let id = lab.submit("--hold job.sh");
    let native_id = lab.native_id(&id);
    // A command that needs a new listing, so that the daemon has seen the job with its submission
    // id.
    lab.ok("onequeue cancel --dry-run -M teach --name none || true");
    lab.slurm("teach", &format!("scontrol update job={native_id} StdOut=$PWD/elsewhere"));
    lab.ok(&format!("onequeue release {id}"));
    lab.until_state(&id, "running");
    lab.until_runs(1);
    lab.slurm("teach", &format!("scontrol requeue {native_id}"));
    lab.until_job(&id, "requeued", |job| job["restarts"] == 1 && job["state"] == "pending");
    lab.ok(&format!("onequeue cancel {id}"));
    lab.until_state(&id, "cancelled");
    assert_eq!(lab.jobs("--all").iter().filter(|job| job["native_id"] == *native_id).count(), 1);
}
