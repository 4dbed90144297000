//! Sends a copy, or the copies of some tasks of an array, to sbatch.
//!
//! sbatch gets the wrapper, which has no `#SBATCH` lines, and every option on its command line. The
//! job's variables go in a file, so that they neither steer sbatch nor show in a list of processes.

use std::path::Path;

use onequeue_model::dispatch::Submitted;
use onequeue_model::{Export, Indices, NativeOption};
use onequeue_slurm_syntax::replies::messages;

use super::client::Client;
use crate::{Launch, launch, native_index, spool, wrapper};

pub(super) async fn submit(client: &Client, launch: &Launch<'_>) -> Submitted {
    let pin = Some(launch.pin.join(",")).filter(|members| !members.is_empty());
    let mut client = client.aimed_at(pin.or(client.settings.cluster.clone()).as_deref());
    client
        .settings
        .commands
        .env
        .extend(launch.request.time_zone.clone().map(|zone| ("TZ".into(), zone)));
    let bin = client.settings.commands.bin.as_deref();
    let code = wrapper::slurm_code(bin, launch.scheduler);
    let script =
        wrapper::script(launch, &wrapper::slurm(&[&code], bin), &mail_command(&client, launch));
    match client.run("sbatch", arguments(launch), script).await {
        Ok(output) => {
            let stdout = String::from_utf8_lossy(&output.stdout);
            messages::submitted(output.code, &stdout, &output.stderr)
        }
        Err(error) => error.into(),
    }
}

/// Mail is left to the winner of a race, or each loser would send its own.
fn is_left_to_winner(launch: &Launch<'_>, option: &NativeOption) -> bool {
    launch.job.routing.is_race() && option.name == "mail-type"
}

/// The command by which the winner turns mail on, less the id that ends its last word.
fn mail_command(client: &Client, launch: &Launch<'_>) -> Vec<String> {
    let options = launch.request.options.iter().filter(|option| is_left_to_winner(launch, option));
    let types: Vec<&str> = options.filter_map(|option| option.value.as_deref()).collect();
    let scontrol = client.settings.commands.in_bin("scontrol").display().to_string();
    let command = [&scontrol, "update", &format!("MailType={}", types.join(",")), "JobId="];
    if types.is_empty() { Vec::new() } else { command.map(str::to_owned).into() }
}

fn arguments(launch: &Launch<'_>) -> Vec<String> {
    let (job, request, dir) = (launch.job, launch.request, launch::directory(launch.job));
    let passed_on = |option: &NativeOption| match (option.name.as_str(), &option.value) {
        // sbatch reads these files itself, and does not run where the user did.
        (name @ ("nodefile" | "bbf"), Some(file)) => {
            format!("--{name}={}", Path::new(&request.submit_dir).join(file).display())
        }
        _ => option.word(),
    };
    let mut log_dir = dir.display().to_string().replace('%', "%%");
    let mut array = None;
    if !launch.tasks.is_empty() {
        log_dir = log_dir.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned() + "%a";
        let indices: Indices = launch.tasks.iter().filter_map(native_index).collect();
        array = Some(format!("--array={indices}"));
    }
    let log = format!("{log_dir}/{}", launch.token.log_name());
    // The log comes first: accounting cuts a long submit line, and the token must survive that.
    let mut arguments = vec![
        format!("--output={log}"),
        "--open-mode=append".to_owned(),
        format!("--job-name={}", job.name),
        format!("--chdir={}", job.workdir),
        format!("--export-file={}", dir.join(spool::ENVIRONMENT).display()),
    ];
    arguments.push(match &request.export {
        // It is the default, but without it Slurm 26.05 drops the variables of that file.
        Export::All => "--export=ALL".to_owned(),
        Export::None => "--export=NONE".to_owned(),
        Export::Nil => "--export=NIL".to_owned(),
        Export::Named(names) => format!("--export={}", names.join(",")),
    });
    arguments.extend(job.hold.then(|| "--hold".to_owned()));
    arguments.extend(array);
    let constraint = request.cluster_constraint.iter();
    arguments.extend(constraint.map(|features| format!("--cluster-constraint={features}")));
    let options = request.options.iter().filter(|option| option.addressee().is_none());
    arguments.extend(options.filter(|option| !is_left_to_winner(launch, option)).map(passed_on));
    arguments
}
