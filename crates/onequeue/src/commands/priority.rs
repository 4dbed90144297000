//! `onequeue priority`

use onequeue_api::{Factor, PriorityQuery, Ranked};
use onequeue_config::Paths;

use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

fn words(factor: &Factor) -> String {
    factor.name.replace('_', " ")
}

fn obstacle(job: &Ranked) -> &str {
    job.reason.as_deref().unwrap_or("no reason is given")
}

fn list(jobs: Vec<Ranked>) -> String {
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
    let row = |job: Ranked| {
        let terms: Vec<String> =
            job.factors.iter().map(|it| format!("{} {:.0}", words(it), it.points)).collect();
        let (position, last) = match job.position {
            Some(position) => (position.to_string(), terms.join(" + ")),
            None => ("-".to_owned(), format!("not in line: {}", obstacle(&job))),
        };
        let [tier, priority] = [job.tier, job.priority].map(|it| it.to_string());
        [
            job.cluster,
            position,
            job.display_id,
            job.name,
            job.user,
            job.partition,
            tier,
            priority,
            last,
        ]
    };
    table::render(columns, jobs.into_iter().map(row), terminal::width())
}

fn arithmetic(job: &Ranked) -> Result<(), Error> {
    let Ranked { cluster, position, display_id, partition, tier, priority, factors, .. } = job;
    terminal::print_line(&match position {
        Some(position) => format!("Job {display_id} is number {position} in line on {cluster}."),
        None => format!("Job {display_id} is not in line on {cluster}: {}.", obstacle(job)),
    })?;
    terminal::print_line(&format!(
        "Its partition {partition} has tier {tier}, which counts first. Within that tier, its priority is {priority}."
    ))?;
    if factors.is_empty() {
        return terminal::print_line("No factor is known to have a weight there.");
    }
    let columns = ["FACTOR", "WEIGHT", "× VALUE", "= POINTS"].map(|title| (title, Fit::Whole));
    let [a, b, c, d] = columns;
    let row = |it: &Factor| {
        let (weight, value) =
            (it.weight.map(|it| it.to_string()), it.value.map(|it| format!("{it:.7}")));
        [Some(words(it)), weight, value, Some(format!("{:.1}", it.points)), it.basis.clone()]
            .map(Option::unwrap_or_default)
    };
    terminal::print(&table::render(
        [a, b, c, d, ("", Fit::Cut(10, 200))],
        factors.iter().map(row),
        terminal::width(),
    ))
}

pub async fn priority(paths: Paths, query: &PriorityQuery, json: bool) -> Result<u8, Error> {
    let found = Client::connect(paths).await?.priorities(query).await?;
    if json {
        return terminal::print_json(&found).map(|()| 0);
    }
    match found.jobs.first() {
        None if found.notes.is_empty() => terminal::say("No job waits in a scheduler's line."),
        None => {}
        Some(first) if query.id.is_some() && found.jobs.iter().all(|it| it.id == first.id) => {
            found.jobs.iter().try_for_each(arithmetic)?;
        }
        Some(_) => terminal::print(&list(found.jobs))?,
    }
    found.notes.iter().for_each(|note| terminal::say(&format!("note: {note}")));
    Ok(0)
}
