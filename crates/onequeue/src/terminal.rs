//! What the commands print. Control codes in other users' text are escaped before they reach a
//! terminal.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use onequeue_api::Job;
use onequeue_model::Problem;
use onequeue_model::text::{is_control, printable};
use serde::Serialize;

use crate::error::Error;

pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(Error::from_output)
}

pub fn print_line(line: &str) -> Result<(), Error> {
    print(&format!("{}\n", printable(line)))
}

/// Prints a line on stderr. A failure is ignored, because there is nowhere left to report it.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

pub fn report(level: &str, problem: &Problem) {
    say(&format!("{level}: {problem}"));
    problem.details.iter().for_each(|line| say(&format!("  {line}")));
    say(&format!("hint: {}", problem.hint));
}

/// Prints the policy's messages and the daemon's warnings about a new job.
pub fn print_submit_notices(messages: &[String], warnings: &[onequeue_api::Problem]) {
    messages.iter().for_each(|line| say(&format!("policy: {line}")));
    warnings.iter().for_each(|warning| report("warning", &warning.clone().into()));
}

pub fn print_json(value: &impl Serialize) -> Result<(), Error> {
    let write = if io::stdout().is_terminal() {
        serde_json::to_string_pretty
    } else {
        serde_json::to_string
    };
    let json = write(value).map_err(|error| Error::from_output(error.into()))?;
    print(&(escape_controls(json) + "\n"))
}

/// Escapes DEL, the C1 control codes and the bidirectional marks, which JSON allows unescaped in a
/// string.
fn escape_controls(json: String) -> String {
    let unsafe_char = |c: char| c >= '\x7f' && is_control(c);
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    json.chars().fold(String::with_capacity(json.len()), |mut out, c| {
        let _ =
            if unsafe_char(c) { write!(out, "\\u{:04x}", u32::from(c)) } else { out.write_char(c) };
        out
    })
}

/// Returns the width that tables must fit: `$COLUMNS`, or else the terminal's width.
pub fn width() -> Option<usize> {
    let configured = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || Some(terminal_size::terminal_size_of(io::stdout())?.0.0.into());
    configured.filter(|columns| *columns > 0).or_else(measured)
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Formats a duration as Slurm does: `M:SS`, `H:MM:SS` or `D-HH:MM:SS`.
pub fn duration(seconds: i64) -> String {
    let mut text = String::new();
    onequeue_shims::write_duration(seconds, &mut text);
    text
}

pub fn ago(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds => format!("{} h ago", seconds / 3600),
    }
}

pub fn state(job: &Job) -> String {
    format!("{}{}", job.state, if job.stale { " (stale)" } else { "" })
}

/// Returns the job's cluster, or the clusters that it may run on if none is chosen yet.
pub fn clusters_of(job: &Job) -> String {
    match &job.cluster {
        Some(cluster) => cluster.clone(),
        None if job.viable.is_empty() => "-".to_owned(),
        None => job.viable.join(","),
    }
}

/// Returns " on CLUSTER", or an empty string if the job has no cluster yet.
pub fn on_cluster(job: &Job) -> String {
    job.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default()
}

/// Returns one line with the job's id, state, cluster and reason.
pub fn summary(job: &Job) -> String {
    let reason = job.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("job {} {}{}{reason}", job.display_id, state(job), on_cluster(job))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_meaning_with_every_control_code_escaped() {
        let text = "é\x1b\x7f\u{9b}\u{202e}";
        let json = escape_controls(serde_json::to_string(text).unwrap());
        assert!(!json.contains(is_control) && json.contains('é'), "{json:?}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn durations_read_as_in_slurm() {
        assert_eq!([-5, 61, 3661, 90_061].map(duration), ["0:00", "1:01", "1:01:01", "1-01:01:01"]);
    }
}
