//! A cancel of waiting jobs never ends a job that has started.

use super::{shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::tab::Tab;
use crate::support::{assert_has, until};

const LATER: &str = "--begin=now+1day";

/// Tests share the cluster and its user, so each chooses its jobs by a name of its own.
fn unique_name() -> String {
    onequeue_spool::random_id().to_string()
}

fn start(lab: &Lab, native_id: &str) {
    lab.slurm("dev", &format!("scontrol update job={native_id} starttime=now"));
}

fn task_states(lab: &Lab, array: &str) -> String {
    let tasks = lab.jobs(&format!("dev:{array}"));
    tasks.iter().map(|task| task["state"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs the lab"]
fn job_that_starts_while_polls_stall_is_spared_by_every_route() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let stall = r#"while [[ -e stall ]]; do touch stalled; sleep 0.1; done; exec squeue "$@""#;
    lab.wrap_command("dev", "squeue", stall);
    lab.settings("confirm_seconds: 1\ncommand_timeout_seconds: 900");
    let name = unique_name();
    let submit = || lab.submit(&format!("{LATER} -J {name} job.sh"));
    let started = submit();
    let waiting = submit();
    let adopted = lab.sbatch("dev", &format!("{LATER} -J {name} job.sh"));
    let native_ids = [lab.native_id(&started), adopted.clone(), lab.native_id(&waiting)];
    let adopted = lab.until_state(&format!("dev:{adopted}"), "pending")["id"].to_string();
    let tab = Tab::of(&lab);

    lab.write("stall", "");
    lab.until_file("stalled");
    native_ids[..2].iter().for_each(|native_id| start(&lab, native_id));
    lab.until_runs(2);
    assert_eq!(lab.show(&started)["state"], "pending");
    lab.ok(&shimmed(&format!("scancel -t PD -n {name}")));
    lab.ends(&waiting, "cancelled", None);
    lab.until_job(&started, "spared", |job| job["history"].to_string().contains("already started"));
    lab.ok(&format!("onequeue cancel --state pending --name {name}"));
    tab.send(
        "/orders",
        &format!("-d 'verb=cancel&id={started},{adopted}&back=/jobs?state=pending'"),
    );

    lab.ok("rm stall");
    lab.until_state(&adopted, "running");
    lab.until_native("dev", &native_ids[2], "CANCELLED");
    lab.let_jobs_end();
    for id in [&started, &adopted] {
        assert_has(&lab.ends(id, "completed", Some(0)).to_string(), &["the cancel was dropped"]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn adopted_job_or_task_that_starts_just_before_the_command_is_spared() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let delay = |program: &str| {
        format!(
            r#"if [[ $0 == *scancel || " $* " == *" hold "* ]] && [[ -e delay ]]; then
                touch reached; while [[ -e delay ]]; do sleep 0.1; done
            fi
            exec {program} "$@""#
        )
    };
    ["scancel", "scontrol"]
        .into_iter()
        .for_each(|program| lab.wrap_command("dev", program, &delay(program)));
    lab.settings("command_timeout_seconds: 900");
    let plain = lab.sbatch("dev", &format!("{LATER} job.sh"));
    let array = lab.sbatch("dev", &format!("{LATER} -a 1-4 job.sh"));
    let cases = [(plain.clone(), plain.clone()), (format!("{array}_[1-2]"), format!("{array}_1"))];
    for (runs, (named, starts)) in (1..).zip(&cases) {
        lab.until_state(&format!("dev:{starts}"), "pending");
        lab.ok("rm -f reached; touch delay");
        let mut cancel =
            lab.command(&shimmed(&format!("scancel -t PD '{named}'"))).spawn().unwrap();
        lab.until_file("reached");
        start(&lab, starts);
        lab.until_runs(runs);
        lab.ok("rm delay");
        assert!(cancel.wait().unwrap().success());
    }
    until("one task is cancelled", || {
        task_states(&lab, &array) == "running cancelled pending pending"
    });

    lab.ok(&format!("onequeue cancel --state pending dev:{array}"));
    lab.let_jobs_end();
    lab.ends(&format!("dev:{plain}"), "completed", Some(0));
    lab.ends(&format!("dev:{array}_1"), "completed", Some(0));
    until("the rest are cancelled", || {
        task_states(&lab, &array) == "completed cancelled cancelled cancelled"
    });
}

#[test]
#[ignore = "needs the lab"]
fn waiting_tasks_of_an_adopted_array_end_as_cancelled_by_either_scancel() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    let name = unique_name();
    let cancel = format!("scancel -t PD -n {name}");
    for line in [shimmed(&cancel), cancel] {
        let array = lab.sbatch("teach", &format!("-H -a 1-8 -J {name} job.sh"));
        lab.until_state(&format!("teach:{array}_8"), "held");
        lab.slurm("teach", &line);
        (1..=8)
            .for_each(|index| drop(lab.ends(&format!("teach:{array}_{index}"), "cancelled", None)));
        assert_eq!(lab.jobs(&format!("teach:{array}")).len(), 8);
    }
    assert_eq!(lab.jobs(&format!("--all --name {name}")).len(), 16);
}

#[test]
#[ignore = "needs the lab"]
fn cancel_by_partition_or_name_spares_a_job_that_slurm_has_under_another() {
    let lab = Lab::sharing(&["teach"]);
    lab.ok("onequeue shims install shims");
    let id = lab.submit("-J before -p windfall,defq job.sh");
    let job =
        lab.until_job(&id, "placed", |job| job["state"] == "running" && !job["nodes"].is_null());
    let other = if job["partition"] == "defq" { "windfall" } else { "defq" };
    lab.ok(&format!("shims/scancel -n before -p {other}"));
    lab.slurm("teach", &format!("scontrol update job={} name=after", lab.native_id(&id)));
    lab.ok("shims/scancel -n before");
    lab.let_jobs_end();
    assert_eq!(lab.ends(&id, "completed", Some(0))["name"], "after");
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn cancel_of_pending_tasks_reaches_the_one_that_has_no_id_yet() {
        let lab = Lab::owning(&["dev"]);
        let array = lab.sbatch("dev", &format!("{LATER} -a 0-1000 job.sh"));
        lab.until_state(&format!("dev:{array}_999"), "pending");
        lab.ok(&format!("onequeue cancel --state pending dev:{array}"));
        lab.until_state(&format!("dev:{array}_999"), "cancelled");
        assert_eq!(lab.queue("dev"), [""; 0]);
    }
}
