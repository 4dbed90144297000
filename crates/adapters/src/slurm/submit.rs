//! Submits an attempt, or the attempts of some tasks of an array, with sbatch.
//!
//! sbatch gets the wrapper, which has no `#SBATCH` lines, and every option on its command line. The
//! job's variables go in a file, so that they neither steer sbatch nor show in a list of processes.

use std::path::Path;

use onequeue_model::dispatch::Submitted;
use onequeue_model::{Export, Indices, NativeOption};
use onequeue_slurm_syntax::replies::messages;
use onequeue_spool::{directory, job_directory, native_index, wrapper};

use super::client::Client;
use super::node;
use crate::SubmitRequest;
use crate::error::unanswered_submit;

pub(super) async fn submit(client: &Client, submit: &SubmitRequest<'_>) -> Submitted {
    let pin = Some(submit.pin.join(",")).filter(|members| !members.is_empty());
    let mut client = client.for_cluster(pin.or(client.settings.cluster.clone()).as_deref());
    client
        .settings
        .commands
        .env
        .extend(submit.request.time_zone.clone().map(|zone| ("TZ".into(), zone)));
    let bin = client.settings.commands.bin.as_deref();
    let code = node::code(bin, submit.scheduler);
    let script = wrapper::script(
        &submit.run_spec(),
        &node::describe(&[&code], bin),
        &mail_command(&client, submit),
    );
    match client.run("sbatch", arguments(submit), script).await {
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
        array = Some(format!("--array={indices}"));
    }
    let log = format!("{log_dir}/{}", submit.token.log_name());
    // The log comes first: accounting cuts a long submit line, and the submission id in the
    // name of the log must survive that.
    let mut arguments = vec![
        format!("--output={log}"),
        "--open-mode=append".to_owned(),
        format!("--job-name={}", job.name),
        format!("--chdir={}", job.workdir),
        format!("--export-file={}", dir.join(directory::ENVIRONMENT).display()),
    ];
    arguments.push(match &request.export {
        // ALL is the default, but without this option Slurm 26.05 drops the variables of
        // `--export-file`.
        Export::All => "--export=ALL".to_owned(),
        Export::None => "--export=NONE".to_owned(),
        Export::Nil => "--export=NIL".to_owned(),
        Export::Named(names) => format!("--export={}", names.join(",")),
    });
    if job.hold {
        arguments.push("--hold".to_owned());
    }
    arguments.extend(array);
    let constraint = request.cluster_constraint.iter();
    arguments.extend(constraint.map(|features| format!("--cluster-constraint={features}")));
    let options = request.options.iter().filter(|option| option.addressee().is_none());
    arguments.extend(options.filter(|option| !is_left_to_winner(submit, option)).map(passed_on));
    arguments
}
