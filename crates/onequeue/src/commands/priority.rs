//! `onequeue priority`

use onequeue_api::{Factor, PriorityQuery, QueueEntry};
use onequeue_config::Paths;

use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

fn label(factor: &Factor) -> String {
    factor.name.replace('_', " ")
}

fn blocking_reason(job: &QueueEntry) -> &str {
    job.reason.as_deref().unwrap_or("no reason is given")
}

fn queue_table(jobs: Vec<QueueEntry>) -> String {
    let columns = [
        ("CLUSTER", Fit::Whole),
        ("#", Fit::Whole),
        ("ID", Fit::Whole),
        ("NAME", Fit::Cut(6, 20)),
        ("USER", Fit::Optional),
        ("PARTITION", Fit::Cut(9, 20)),
        ("TIER", Fit::Whole),
        ("PRIORITY", Fit::Whole),
        ("FACTORS", Fit::Cut(10, 200)),
    ];
    let row = |job: QueueEntry| {
        let terms: Vec<String> = job
            .factors
            .iter()
            .map(|factor| format!("{} {:.0}", label(factor), factor.points))
            .collect();
        let (position, factors) = match job.position {
            Some(position) => (position.to_string(), terms.join(" + ")),
            None => ("-".to_owned(), format!("not eligible: {}", blocking_reason(&job))),
        };
        let [tier, priority] = [job.tier, job.priority].map(|number| number.to_string());
        [
            job.cluster,
            position,
            job.display_id,
            job.name,
            job.user,
            job.partition,
            tier,
            priority,
            factors,
        ]
    };
    table::render(columns, jobs.into_iter().map(row), terminal::width())
}

fn print_calculation(job: &QueueEntry) -> Result<(), Error> {
    let QueueEntry { cluster, position, display_id, partition, tier, priority, factors, .. } = job;
    terminal::print_line(&match position {
        Some(position) => {
            format!("Job {display_id} is number {position} in the queue on {cluster}.")
        }
        None => format!(
            "Job {display_id} is not eligible to start on {cluster}: {}.",
            blocking_reason(job)
        ),
    })?;
    terminal::print_line(&format!(
        "Its partition {partition} has tier {tier}, which counts first. Within that tier, its priority is {priority}."
    ))?;
    if factors.is_empty() {
        return terminal::print_line("No factor is known to have a weight there.");
    }
    let columns = [
        ("FACTOR", Fit::Whole),
        ("WEIGHT", Fit::Whole),
        ("× VALUE", Fit::Whole),
        ("= POINTS", Fit::Whole),
        ("", Fit::Cut(10, 200)),
    ];
    let row = |factor: &Factor| {
        let weight = factor.weight.map(|weight| weight.to_string());
        let value = factor.value.map(|value| format!("{value:.7}"));
        [
            Some(label(factor)),
            weight,
            value,
            Some(format!("{:.1}", factor.points)),
            factor.basis.clone(),
        ]
        .map(Option::unwrap_or_default)
    };
    terminal::print(&table::render(columns, factors.iter().map(row), terminal::width()))
}

pub async fn priority(paths: Paths, query: &PriorityQuery, json: bool) -> Result<u8, Error> {
    let found = Client::connect(paths).await?.priorities(query).await?;
    if json {
        return terminal::print_json(&found).map(|()| 0);
    }
    match found.jobs.first() {
        None if found.notes.is_empty() => {
            terminal::say("No job is waiting in a scheduler's queue.")
        }
        None => {}
        Some(first) if query.id.is_some() && found.jobs.iter().all(|job| job.id == first.id) => {
            found.jobs.iter().try_for_each(print_calculation)?;
        }
        Some(_) => terminal::print(&queue_table(found.jobs))?,
    }
    found.notes.iter().for_each(|note| terminal::say(&format!("note: {note}")));
    Ok(0)
}
