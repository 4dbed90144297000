//! Putting the drop-in commands in front of clusters that have jobs.

use nix::sys::signal::Signal;

use super::{shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn native_ids_from_before_the_switch_still_work() {
    let lab = Lab::sharing(&["teach"]);
    let ended = lab.sbatch("teach", "-W --wrap true");
    let running = lab.sbatch("teach", "job.sh");
    let unwanted = lab.sbatch("teach", "-H job.sh");
    lab.until_native("teach", &running, "RUNNING");
    let lab = with_shims(lab);
    let ask = |line: String| lab.ok(&shimmed(&line));

    assert_eq!(ask(format!("squeue -h -o '%i %T' -j {running}")), format!("{running} RUNNING"));
    assert_eq!(ask(format!("sacct -XnP -o jobid,state -j {ended}")), format!("{ended}|COMPLETED"));
    ask(format!("scancel {unwanted}"));
    lab.until_native("teach", &unwanted, "CANCELLED");
    let child = ask(format!("sbatch --parsable -d afterok:{running} --wrap 'test -e go'"));
    assert_eq!(ask(format!("squeue -h -o %r -j {child}")), "Dependency");
    lab.let_jobs_end();
    lab.ends(&child, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn adapter_passes_over_the_shims_on_its_path_and_behind_a_sites_wrapper() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    lab.wrap_command("dev", "sbatch", "echo called >>calls; exec sbatch \"$@\"");
    let id = lab.ok(&shimmed("sbatch --parsable --wait --wrap 'echo run >>runs'"));
    lab.ends(&id, "completed", Some(0));
    let own = lab.jobs("--all").into_iter().filter(|job| job["adopted"] == false).count();
    assert_eq!((own, lab.runs(), lab.read("calls").as_str()), (1, 1, "called\n"));
}

#[test]
#[ignore = "needs the lab"]
fn update_of_a_waiting_job_reaches_slurm() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    let id = lab.ok(&shimmed("sbatch --parsable -H -t 30 job.sh"));
    lab.native_id(&id);
    lab.ok(&shimmed(&format!("scontrol update JobId={id} TimeLimit=20 Partition=lab1 Name=new")));
    let wanted = "new lab1 20:00";
    until("Slurm has the changes", || {
        let line = format!("squeue -h -o '%j %P %l' -j {}", lab.native_id(&id));
        lab.slurm("teach", &line) == wanted
    });
    until("they are listed", || {
        lab.ok(&shimmed(&format!("squeue -ho '%j %P %l' -j {id}"))) == wanted
    });
    let refused = lab.sh(&shimmed(&format!("scontrol update JobId={id} Partition=nowhere")));
    assert_eq!(refused.code, 1);
    assert_has(&refused.stderr, &["artition"]);
    lab.let_jobs_end();
    lab.ok(&shimmed(&format!("scontrol release {id}")));
    lab.ends(&id, "completed", Some(0));
    assert_eq!(lab.runs(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn control_request_for_a_list_of_jobs_is_recorded_for_all_before_slurm_has_answered_for_one() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    lab.settings("command_timeout_seconds: 900");
    let slow = r#"[[ $* == *release* ]] && until [ -e go -o ! -e oq ]; do sleep 0.1; done
        exec scontrol "$@""#;
    lab.wrap_command("teach", "scontrol", slow);
    // So many that a wait for each in turn would outlast the command's timeout.
    let ids = [(); 5].map(|()| lab.submit("-H --wrap true"));
    let release = shimmed(&format!("scontrol release {}", ids.join(",")));
    let mut release = lab.command(&release).spawn().unwrap();
    for id in &ids {
        lab.until_job(id, "asked to be released", |job| {
            job["history"].to_string().contains("release")
        });
    }
    lab.let_jobs_end();
    assert!(release.wait().unwrap().success());
    for id in &ids {
        lab.ends(id, "completed", Some(0));
    }
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn native_id_that_two_clusters_have_is_refused_until_one_is_named() {
        let lab = with_shims(Lab::owning(&["dev", "teach"]));
        lab.align_ids();
        let [on_dev, on_teach] = ["dev", "teach"].map(|name| lab.sbatch(name, "-H job.sh"));
        assert_eq!(on_dev, on_teach);
        let result = lab.sh(&shimmed(&format!("scancel {on_dev}")));
        assert_eq!(result.code, 1);
        assert_has(&result.stderr, &["is the id of jobs on", "on dev", "on teach"]);
        let inside = format!("SLURM_JOB_ID={on_dev} SLURM_CLUSTER_NAME=dev");
        lab.ok(&shimmed(&format!("{inside} sbatch -M dev -d afterok:{on_dev} job.sh")));
        lab.ok(&shimmed(&format!("scancel {on_dev} -M teach")));
        lab.until_native("teach", &on_teach, "CANCELLED");
        assert_eq!(lab.native_state("dev", &on_dev), "PENDING");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn native_id_is_not_called_invalid_while_its_cluster_gives_no_new_listing() {
        let lab = with_shims(Lab::owning(&["dev"]));
        lab.ok(&shimmed("squeue"));
        lab.signal_controller("dev", Signal::SIGSTOP);
        let result = lab.sh(&shimmed("squeue -j 9999999"));
        lab.signal_controller("dev", Signal::SIGCONT);
        assert_has(&result.stderr, &["slurm_load_jobs error: Unable to contact"]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cancel_by_a_filter_takes_just_the_tasks_that_pass_and_ends_them_truly() {
        let lab = with_shims(Lab::owning(&["dev"]));
        let array = lab.ok(&shimmed("sbatch --parsable -a 1-2 -c 8 job.sh"));
        let ask = |line: &str| lab.ok(&shimmed(line));
        until("both tasks run", || ask("squeue -h -t R -o %N | sort | xargs") == "dev1 dev2");
        ask(&format!("scancel -w dev1 {array}"));
        let states = format!("squeue -h -t all -j {array} -o '%N %t' | sort | xargs");
        until("one is cancelled", || ask(&states) == "dev1 CA dev2 R");

        lab.sbatch("dev", "-H -a 1-3 -J native job.sh");
        ask("scancel -n native");
        until("all are cancelled", || {
            ask("squeue -hr -t all -n native -o %t | xargs") == "CA CA CA"
        });
        assert_eq!(ask(&states), "dev1 CA dev2 R");
    }
}
