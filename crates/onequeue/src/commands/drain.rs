//! `onequeue clusters drain` and `onequeue clusters resume`

use jiff::Timestamp;
use jiff::tz::TimeZone;
use onequeue_api::{CancelDrain, Cluster, Drain, DrainPeriod};
use onequeue_config::Paths;
use onequeue_slurm_syntax::time_spec;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

pub const HELP: &str = "Examples:
  onequeue clusters drain beta --reason 'a broken switch'        Now, until you resume it
  onequeue clusters drain beta --until now+2hours                Now, for two hours
  onequeue clusters drain beta --from 2027-03-01T08:00 --until 18:00
  onequeue clusters drain beta --cancel

Before a scheduled drain, the cluster gets no job whose time limit reaches into the drain.
No drain stops a running job, or a job that the scheduler has already queued.";

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    cluster: String,
    /// The text to show to users whose jobs are waiting for the cluster
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// When the drain starts, as in 2027-03-01T08:00, 22:00 or now+2days [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// When the drain ends [default: when you resume the cluster]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Cancel the drains that have not begun, or with --from only the one that starts then
    #[arg(long, conflicts_with_all = ["reason", "until"])]
    cancel: bool,
}

/// Returns the period's start, unless that has passed, and its end.
fn times(drain: &DrainPeriod) -> String {
    let local = |time: Timestamp| {
        time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    };
    let from = drain.from.filter(|_| !drain.in_force).map(|from| format!("from {} ", local(from)));
    let until = drain.until.map_or_else(|| "it is resumed".to_owned(), local);
    format!("{}until {until}", from.unwrap_or_default())
}

/// Returns a line for each drain of the cluster that starts or ends at a set time.
pub fn schedule(cluster: &Cluster) -> impl Iterator<Item = String> {
    let timed = cluster.drains.iter().filter(|drain| !drain.in_force || drain.until.is_some());
    timed.map(|drain| match drain.in_force {
        true => format!("{} is drained {}", cluster.name, times(drain)),
        false => format!("{} will be drained {} ({})", cluster.name, times(drain), drain.reason),
    })
}

fn report(done: Option<String>, cluster: &Cluster, json: bool) -> Result<u8, Error> {
    match json {
        true => terminal::print_json(cluster)?,
        false => (done.into_iter().chain(schedule(cluster)))
            .try_for_each(|line| terminal::print_line(&line))?,
    }
    Ok(0)
}

pub async fn drain(paths: Paths, args: Args, json: bool) -> Result<u8, Error> {
    let Args { cluster: name, reason, from, until, cancel } = args;
    // The times are sent with their zone, since the daemon's zone may not be the user's.
    let now = time_spec::in_zone(Timestamp::now(), std::env::var("TZ").ok().as_deref());
    let period = time_spec::coming_period(from.as_deref(), until.as_deref(), &now)?;
    let [from, until] = [period.from, period.until].map(|time| time.map(|time| time.to_string()));
    let client = Client::connect(paths).await?;
    if cancel {
        let which = if from.is_some() { "that scheduled drain" } else { "every scheduled drain" };
        let cluster = client.cancel_drain(&name, &CancelDrain { from }).await?;
        return report(Some(format!("cancelled {which} of {name}")), &cluster, json);
    }
    let cluster = client.drain(&name, Some(Drain { reason, from, until })).await?;
    let Cluster { running, waiting, .. } = cluster;
    let is_later = period.from.is_some_and(|from| from > now.timestamp());
    let done = format!("drained {name}, which has {running} running and {waiting} waiting");
    let code = report((!is_later).then_some(done), &cluster, json)?;
    if is_later && !json {
        terminal::say(&format!(
            "From now on, {name} gets no job whose time limit reaches into a drain."
        ));
    }
    Ok(code)
}

pub async fn resume(paths: Paths, name: &str, json: bool) -> Result<u8, Error> {
    let cluster = Client::connect(paths).await?.drain(name, None).await?;
    report(Some(format!("resumed {name}")), &cluster, json)
}
