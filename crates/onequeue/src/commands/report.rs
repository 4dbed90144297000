//! `onequeue report`

use clap::Args;
use onequeue_api::{Report, ReportQuery, ReportRow};
use onequeue_config::Paths;
use onequeue_model::State;
use onequeue_model::text::{hours, percent, printable, span};

use crate::cli::{comma_list, parse_moment};
use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal::{self, local_time};

pub const HELP: &str = "\
CPU hours are allocated CPUs times hours, as sreport counts them. A job that crosses the period's edge
is split. Admins get all users' figures, and other users their own.

Examples:
  onequeue report --by cluster
  onequeue report --by account --since 2026-01 --until 2027-01 --csv >2026.csv
  onequeue report --by month,partition -M alpha --since now-52weeks";

#[derive(Args)]
pub struct Options {
    /// What each row stands for: user, account, cluster, partition, day or month [default: user]
    #[arg(long, value_name = "COLUMNS")]
    by: Vec<String>,
    /// The period's start, as in 2026-12-01, 2026-12-01T08:00 or now-7days [default: 30 days ago]
    #[arg(short = 'S', long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<String>,
    /// The period's end, which is not part of it [default: now]
    #[arg(short = 'E', long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<String>,
    /// Only these clusters or federations
    #[arg(short = 'M', long, visible_alias = "cluster", value_name = "CLUSTER")]
    clusters: Vec<String>,
    /// Only these users' jobs
    #[arg(short, long)]
    user: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long)]
    account: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short, long)]
    partition: Vec<String>,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

const FIGURES: [(&str, Fit); 11] = [
    ("JOBS", Fit::Number),
    ("CPU HOURS", Fit::Number),
    ("GPU HOURS", Fit::Number),
    ("CPU EFF", Fit::Number),
    ("MEM EFF", Fit::Number),
    ("WASTED HOURS", Fit::Number),
    ("MEAN WAIT", Fit::Number),
    ("COMPLETED", Fit::Number),
    ("FAILED", Fit::Number),
    ("CANCELLED", Fit::Number),
    ("OTHER", Fit::Number),
];

fn table(Report { by, rows, total, .. }: &Report) -> String {
    let known = |text: Option<String>| text.unwrap_or("-".to_owned());
    let cells = |name: String, row: &ReportRow| {
        let named = [State::Completed, State::Failed, State::Cancelled];
        let [completed, failed, cancelled] =
            named.map(|state| row.outcomes.get(&state).copied().unwrap_or(0));
        let other = row.outcomes.iter().filter(|(state, _)| !named.contains(state));
        [
            name,
            row.jobs.to_string(),
            hours(row.cpu_hours),
            hours(row.gpu_hours),
            known(row.cpu_efficiency.map(percent)),
            known(row.memory_efficiency.map(percent)),
            known(row.wasted_cpu_hours.map(hours)),
            known(row.mean_wait_seconds.map(|seconds| span(seconds.round() as u64))),
            completed.to_string(),
            failed.to_string(),
            cancelled.to_string(),
            other.map(|(_, count)| count).sum::<u64>().to_string(),
        ]
    };
    let name = |row: &ReportRow| {
        by.iter()
            .map(|column| known(row.key.get(column).cloned().flatten()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let title = by.join(" ").to_uppercase();
    let columns = std::array::from_fn(|index| match index {
        0 => (title.as_str(), Fit::Whole),
        _ => FIGURES[index - 1],
    });
    let rows = rows.iter().map(|row| cells(name(row), row));
    table::render(columns, rows.chain([cells("Total".to_owned(), total)]), None)
}

pub async fn report(paths: Paths, options: Options, json: bool) -> Result<u8, Error> {
    let Options { by, since, until, clusters, user, account, partition, csv } = options;
    let [by, cluster, user, account, partition] =
        [by, clusters, user, account, partition].map(|items| comma_list(&items));
    let query = ReportQuery { by, since, until, user, account, cluster, partition };
    let report = Client::connect(paths).await?.report(&query).await?;
    if json {
        return terminal::print_json(&report).map(|()| 0);
    }
    if csv {
        terminal::print(&report.to_csv())?;
    } else {
        terminal::print_line(&format!(
            "From {} to {}",
            local_time(report.since),
            local_time(report.until)
        ))?;
        terminal::print(&table(&report))?;
    }
    report.notes.iter().for_each(|note| terminal::say(&format!("note: {}", printable(note))));
    Ok(0)
}
