//! `onequeue cancel`, `hold`, `release`, `requeue` and `move`

use onequeue_api::{Move, Order, OrderResult, Verdict};
use onequeue_config::Paths;
use onequeue_model::order::JobAction;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

/// `done` is the verb's past.
fn line(
    verb: &str,
    done: &str,
    OrderResult { verdict, taken_off, job, .. }: &OrderResult,
) -> String {
    let (it, place) = (format!("job {} ({})", job.display_id, job.name), terminal::on_cluster(job));
    let left: Vec<&str> =
        job.viable.iter().filter(|it| !taken_off.contains(it)).map(String::as_str).collect();
    let off = format!("{it} off {}, leaving it {}", taken_off.join(", "), left.join(", "));
    match (verdict, taken_off.is_empty()) {
        (Verdict::Planned, true) => format!("would {verb} {it}, {}{place}", job.state),
        (Verdict::Planned, false) => format!("would take {off}"),
        (Verdict::Done, true) if verb == "move" => {
            format!("{done} {it} to {}", terminal::place(job))
        }
        (Verdict::Done, true) => format!("{done} {it}{place}"),
        (Verdict::Done, false) => format!("took {off}"),
        _ => {
            format!("the {verb} is recorded, and will be seen through; {}", terminal::summary(job))
        }
    }
}

fn report(verb: &str, done: &str, results: &[OrderResult], json: bool) -> Result<u8, Error> {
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
            (_, None) => terminal::print_line(&line(verb, done, result))?,
        }
    }
    Ok(code)
}

pub async fn order(paths: Paths, verb: JobAction, order: Order, json: bool) -> Result<u8, Error> {
    let done = match verb {
        JobAction::Cancel => "cancelled",
        JobAction::Hold => "held",
        JobAction::Release => "released",
        JobAction::Requeue => "requeued",
    };
    report(&verb.to_string(), done, &Client::connect(paths).await?.order(verb, &order).await?, json)
}

pub async fn move_jobs(paths: Paths, order: &Move, json: bool) -> Result<u8, Error> {
    report("move", "moved", &Client::connect(paths).await?.move_jobs(order).await?, json)
}
