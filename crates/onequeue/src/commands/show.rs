//! `onequeue show`

use jiff::Timestamp;
use onequeue_api::{Attempt, JobDetail};
use onequeue_config::Paths;

use super::jobs::run_time;
use crate::client::Client;
use crate::error::Error;
use crate::terminal::{self, duration, local_time};

fn lines(detail: &JobDetail) -> Vec<String> {
    let job = &detail.job;
    let join = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
    let attempt = |Attempt { cluster, native_id, state }: &Attempt| {
        format!("{cluster}:{} {state}", native_id.as_deref().unwrap_or("?"))
    };
    let adopted = if job.adopted { " (straight to the scheduler)" } else { "" };
    let fields = [
        ("Job", Some(job.display_id.clone())),
        ("Name", Some(job.name.clone())),
        ("Comment", detail.comment.clone()),
        ("User", Some(job.user.clone())),
        ("State", Some(terminal::state(job))),
        ("Reason", job.reason.clone()),
        ("Last seen", job.last_seen.filter(|_| job.stale).map(local_time)),
        ("Exit code", job.exit_code.map(|code| code.to_string())),
        ("Cluster", job.cluster.clone()),
        ("May run on", join(job.viable.clone()).filter(|_| job.viable.len() > 1)),
        ("Attempts", join(job.copies.iter().map(attempt).collect())),
        ("Partition", job.partition.clone()),
        ("Account", detail.used.usage.account.clone()),
        ("Nodes", detail.nodes.clone()),
        ("CPUs", detail.cpus.map(|cpus| cpus.to_string())),
        ("Submitted", Some(local_time(job.submitted_at) + adopted)),
        ("Started", job.started_at.map(local_time)),
        ("Ended", job.ended_at.map(local_time)),
        ("Run time", run_time(job, Timestamp::now())),
        ("Time limit", detail.time_limit_minutes.map(|minutes| duration(60 * i64::from(minutes)))),
        ("Restarts", (job.restarts > 0).then(|| job.restarts.to_string())),
        ("Directory", Some(detail.workdir.clone())),
        ("Output", detail.stdout.clone()),
        ("Errors", detail.stderr.clone().filter(|_| detail.stderr != detail.stdout)),
    ];
    let fields =
        fields.into_iter().filter_map(|(label, value)| Some(format!("{label:12}{}", value?)));
    let history = detail.history.iter().map(|event| {
        let state = event.state.map(|state| format!("{state}: ")).unwrap_or_default();
        format!("  {}  {state}{}", local_time(event.at), event.message)
    });
    let usage = super::show_usage::lines(&detail.used, job.state.is_final());
    fields.chain(usage).chain([String::new(), "History".to_owned()]).chain(history).collect()
}

pub async fn show(paths: Paths, id: &str, json: bool) -> Result<u8, Error> {
    let detail = Client::connect(paths).await?.show(id).await?;
    if json {
        terminal::print_json(&detail)?;
    } else {
        lines(&detail).iter().try_for_each(|line| terminal::print_line(line))?;
    }
    Ok(0)
}
