//! Sends a copy to sbatch.
//!
//! sbatch gets the wrapper, which has no `#SBATCH` lines, and every option on its command line. The
//! job's variables go in a file, so that they neither steer sbatch nor show in a list of processes.

use std::path::Path;

use onequeue_model::dispatch::Submitted;
use onequeue_model::{Export, NativeOption};
use onequeue_slurm_syntax::replies::messages;

use super::client::Client;
use crate::process::RunError;
use crate::{Launch, spool, wrapper};

pub(super) async fn submit(client: &Client, launch: &Launch<'_>) -> Submitted {
    let pin = launch.pin.then_some(&launch.scheduler.name).or(client.settings.cluster.as_ref());
    let mut client = client.aimed_at(pin.map(String::as_str));
    client.settings.env.extend(launch.request.time_zone.clone().map(|zone| ("TZ".into(), zone)));
    match client.run("sbatch", arguments(launch), wrapper::script(launch)).await {
        Ok(output) => {
            let stdout = String::from_utf8_lossy(&output.stdout);
            messages::submitted(output.code, &stdout, &output.stderr)
        }
        Err(error @ RunError::Start { .. }) => Submitted::NotSent(error.to_string()),
        Err(error) => Submitted::Unknown { why: error.to_string(), refusal: false },
    }
}

fn arguments(launch: &Launch<'_>) -> Vec<String> {
    let Launch { job, request, dir, .. } = launch;
    let passed_on = |NativeOption { name, value, .. }: &NativeOption| match (name.as_str(), value) {
        // sbatch reads these files itself, and does not run where the user did.
        ("nodefile" | "bbf", Some(file)) => {
            format!("--{name}={}", Path::new(&request.submit_dir).join(file).display())
        }
        (_, Some(value)) => format!("--{name}={value}"),
        (_, None) => format!("--{name}"),
    };
    let log = dir.join(launch.token.log_name()).display().to_string().replace('%', "%%");
    // The log comes first: accounting cuts a long submit line, and the token must survive that.
    let mut arguments = vec![
        format!("--output={log}"),
        "--open-mode=append".to_owned(),
        format!("--job-name={}", job.name),
        format!("--chdir={}", job.workdir),
        format!("--export-file={}", dir.join(spool::ENVIRONMENT).display()),
    ];
    arguments.extend(match &request.export {
        Export::All => None,
        Export::None => Some("--export=NONE".to_owned()),
        Export::Nil => Some("--export=NIL".to_owned()),
        Export::Named(names) => Some(format!("--export={}", names.join(","))),
    });
    arguments.extend(job.hold.then(|| "--hold".to_owned()));
    arguments.extend(request.options.iter().map(passed_on));
    arguments
}
