//! `onequeue cancel`, `hold`, `release` and `requeue`

use onequeue_api::{Job, Order, OrderResult, Verdict};
use onequeue_config::Paths;
use onequeue_model::order::Verb;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

fn line(verb: Verb, verdict: Verdict, job: &Job) -> String {
    let Job { id, name, cluster, .. } = job;
    let done = match verb {
        Verb::Cancel => "cancelled",
        Verb::Hold => "held",
        Verb::Release => "released",
        Verb::Requeue => "requeued",
    };
    match verdict {
        Verdict::Planned => format!("would {verb} job {id} ({name}), {} on {cluster}", job.state),
        Verdict::Done => format!("{done} job {id} ({name}) on {cluster}"),
        _ => {
            format!("the {verb} is recorded, and will be seen through; {}", terminal::summary(job))
        }
    }
}

pub async fn order(paths: Paths, verb: Verb, order: Order, json: bool) -> Result<u8, Error> {
    let results = Client::connect(paths).await?.order(verb, &order).await?;
    let code = u8::from(results.iter().any(|result| result.verdict == Verdict::Refused));
    if json {
        return terminal::print_json(&results).map(|()| code);
    }
    if results.is_empty() {
        terminal::say("note: no unfinished job matches");
    }
    for OrderResult { verdict, problem, job } in results {
        match (verdict, problem) {
            (Verdict::Refused, Some(problem)) => terminal::report("error", &problem.into()),
            (_, Some(problem)) => terminal::say(&format!("note: {}", problem.message)),
            (_, None) => terminal::print_line(&line(verb, verdict, &job))?,
        }
    }
    Ok(code)
}
