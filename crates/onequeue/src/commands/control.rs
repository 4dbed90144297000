//! `onequeue cancel`, `hold`, `release`, `requeue` and `move`

use onequeue_api::{ControlRequest, ControlResult, Move, Verdict};
use onequeue_config::Paths;
use onequeue_model::control::JobAction;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

/// Describes one job's result in a line. `done` is the past tense of `verb`.
fn describe(
    verb: &str,
    done: &str,
    ControlResult { verdict, taken_off, job, .. }: &ControlResult,
) -> String {
    let subject = format!("job {} ({})", job.display_id, job.name);
    let location = terminal::on_cluster(job);
    let remaining: Vec<&str> = job
        .viable
        .iter()
        .filter(|cluster| !taken_off.contains(cluster))
        .map(String::as_str)
        .collect();
    let removal =
        format!("{subject} off {}, leaving it {}", taken_off.join(", "), remaining.join(", "));
    match (verdict, taken_off.is_empty()) {
        (Verdict::Planned, true) => format!("would {verb} {subject}, {}{location}", job.state),
        (Verdict::Planned, false) => format!("would take {removal}"),
        (Verdict::Done, true) if verb == "move" => {
            format!("{done} {subject} to {}", terminal::clusters_of(job))
        }
        (Verdict::Done, true) => format!("{done} {subject}{location}"),
        (Verdict::Done, false) => format!("took {removal}"),
        _ => {
            format!("the {verb} is recorded, and will be carried out; {}", terminal::summary(job))
        }
    }
}

fn report(verb: &str, done: &str, results: &[ControlResult], json: bool) -> Result<u8, Error> {
    let code = u8::from(results.iter().any(|result| result.verdict == Verdict::Refused));
    if json {
        return terminal::print_json(&results).map(|()| code);
    }
    if results.is_empty() {
        terminal::say("note: no unfinished job matches");
    }
    for result in results {
        match (result.verdict, &result.problem) {
            (Verdict::Refused, Some(problem)) => terminal::report("error", &problem.clone().into()),
            (_, Some(problem)) => terminal::say(&format!("note: {}", problem.message)),
            (_, None) => terminal::print_line(&describe(verb, done, result))?,
        }
    }
    Ok(code)
}

pub async fn control(
    paths: Paths,
    action: JobAction,
    request: ControlRequest,
    json: bool,
) -> Result<u8, Error> {
    let done = match action {
        JobAction::Cancel => "cancelled",
        JobAction::Hold => "held",
        JobAction::Release => "released",
        JobAction::Requeue => "requeued",
    };
    let results = Client::connect(paths).await?.control(action, &request).await?;
    report(&action.to_string(), done, &results, json)
}

pub async fn move_jobs(paths: Paths, request: &Move, json: bool) -> Result<u8, Error> {
    report("move", "moved", &Client::connect(paths).await?.move_jobs(request).await?, json)
}
