//! Submits an attempt, or the attempts of some tasks of an array, with sbatch.
//!
//! sbatch gets the wrapper, which has no `#SBATCH` lines, and the options on its command line.

use std::path::Path;

use onequeue_model::dispatch::Submitted;
use onequeue_model::early_submit::PARKED_UNTIL;
use onequeue_model::{Indices, NativeOption};
use onequeue_slurm_syntax::replies::messages;
use onequeue_slurm_syntax::sbatch;
use onequeue_spool::{job_directory, native_index, wrapper};

use super::client::Client;
use super::environment::Handover;
use super::node;
use crate::SubmitRequest;
use crate::error::unanswered_submit;

pub(super) async fn submit(client: &Client, submit: &SubmitRequest<'_>) -> Submitted {
    let pin = Some(submit.pin.join(",")).filter(|members| !members.is_empty());
    let client = client.for_cluster(pin.or(client.settings.cluster.clone()).as_deref());
    let request = submit.request;
    let mut command = client.command("sbatch", arguments(submit), Vec::new());
    // sbatch lets an option on its command line win over a variable that conflicts with it.
    command.environment.extend(request.options.iter().filter_map(sbatch::as_variable));
    command.environment.extend(request.time_zone.clone().map(|zone| ("TZ".into(), zone)));
    let own = command.environment.iter().map(|(name, _)| name).chain(&command.inherited);
    let handover = Handover::new(request, own.cloned().chain(["SHELL".to_owned()]).collect());
    command.environment.extend(handover.for_sbatch());
    command.arguments.extend(handover.option());
    command.group.clone_from(&request.group);

    let bin = client.settings.commands.bin.as_deref();
    let run = submit.run_spec();
    let settings = handover.settings(&client.search_path().await);
    let code = [&*settings, &node::code(bin, submit.scheduler, &run)];
    command.stdin =
        wrapper::script(&run, &node::describe(&code, bin), &mail_command(&client, submit));
    match client.runner.run(&command).await {
        Ok(output) => {
            let stdout = String::from_utf8_lossy(&output.stdout);
            messages::submitted(output.code, &stdout, &output.stderr)
        }
        Err(error) => unanswered_submit(&error),
    }
}

/// In a race, only the winner turns mail on. Otherwise each losing attempt would send mail too.
fn is_left_to_winner(submit: &SubmitRequest<'_>, option: &NativeOption) -> bool {
    submit.job.routing.is_race() && option.name == "mail-type"
}

/// Returns the command by which the winner turns mail on. The wrapper appends the job's id to the
/// last word.
fn mail_command(client: &Client, submit: &SubmitRequest<'_>) -> Vec<String> {
    let options = submit.request.options.iter().filter(|option| is_left_to_winner(submit, option));
    let types: Vec<&str> = options.filter_map(|option| option.value.as_deref()).collect();
    let scontrol = client.settings.commands.in_bin("scontrol").display().to_string();
    let command = [&scontrol, "update", &format!("MailType={}", types.join(",")), "JobId="];
    if types.is_empty() { Vec::new() } else { command.map(str::to_owned).into() }
}

fn arguments(submit: &SubmitRequest<'_>) -> Vec<String> {
    let job = submit.job;
    let request = submit.request;
    let dir = job_directory(submit.job);
    let passed_on = |option: &NativeOption| match (option.name.as_str(), &option.value) {
        // sbatch reads these files itself, and does not run where the user did.
        (name @ ("nodefile" | "bbf"), Some(file)) => {
            format!("--{name}={}", Path::new(&request.submit_dir).join(file).display())
        }
        _ => option.word(),
    };
    let mut log_dir = dir.display().to_string().replace('%', "%%");
    let mut array = None;
    if !submit.tasks.is_empty() {
        log_dir = log_dir.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned() + "%a";
        let indices: Indices = submit.tasks.iter().filter_map(native_index).collect();
        let limit = submit.limit.map(|limit| format!("%{limit}")).unwrap_or_default();
        array = Some(format!("--array={indices}{limit}"));
    }
    let log = format!("{log_dir}/{}", submit.token.log_name());
    // The log comes first: accounting cuts a long submit line, and the submission id in the
    // name of the log must survive that.
    let mut arguments = vec![
        format!("--output={log}"),
        "--open-mode=append".to_owned(),
        format!("--job-name={}", job.name),
        format!("--chdir={}", job.workdir),
        // The submitter's limits are passed on in variables, which sbatch would replace by its own.
        "--propagate=NONE".to_owned(),
    ];
    if job.hold {
        arguments.push("--hold".to_owned());
    }
    arguments.extend(array);
    let constraint = request.cluster_constraint.iter();
    arguments.extend(constraint.map(|features| format!("--cluster-constraint={features}")));
    let is_passed_on = |option: &&NativeOption| {
        option.addressee().is_none()
            && option.name != "propagate"
            && sbatch::as_variable(option).is_none()
            && !is_left_to_winner(submit, option)
    };
    arguments.extend(request.options.iter().filter(is_passed_on).map(passed_on));
    if submit.is_parked() {
        arguments.push(format!("--begin=uts{PARKED_UNTIL}"));
    }
    arguments
}
