//! The Standard Workload Format: 18 numbers on a line, with -1 for what is not known.

use onequeue_model::Resources;

use super::{LineError, MAX_SECONDS, TraceJob, cells};

const FIELDS: usize = 18;
const HINT: &str = "a line of the Standard Workload Format has 18 numbers, with -1 for the unknown";

fn records(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = text.lines().map(|line| line.split([';', '#']).next().unwrap_or(line).trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// Whether the text is in this format. Every other kind of workload begins with the names of its
/// columns.
pub(super) fn is_swf(text: &str) -> bool {
    let is_numbers = |line: &str| {
        line.split_whitespace().take(2).filter(|word| word.parse::<f64>().is_ok()).count() == 2
    };
    records(text).next().is_none_or(|(_, line)| is_numbers(line))
}

fn parse_job(line: u64, text: &str) -> Result<Option<TraceJob>, LineError> {
    let words: Vec<&str> = text.split_whitespace().take(FIELDS + 1).collect();
    if words.len() != FIELDS {
        return Err(LineError::new(
            line,
            format!("it has {} fields", text.split_whitespace().count()),
            HINT,
        ));
    }
    let mut numbers = [0; FIELDS];
    for (field, (word, number)) in (1..).zip(words.iter().zip(&mut numbers)) {
        let read = word.parse::<f64>().ok().filter(|value| value.abs() <= MAX_SECONDS as f64);
        let fault = || {
            LineError::new(
                line,
                format!("field {field} is '{word:.40}', and no number up to {MAX_SECONDS}"),
                HINT,
            )
        };
        *number = read.ok_or_else(fault)?.round() as i64;
    }
    let [
        _,
        submit,
        _,
        runtime,
        allocated,
        _,
        _,
        requested,
        limit,
        memory_kb,
        _,
        user,
        _,
        _,
        _,
        partition,
        ..,
    ] = numbers;
    let positive = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
    if runtime < 0 || submit < 0 {
        return Ok(None);
    }
    let cpus = positive(requested).or(positive(allocated)).unwrap_or(1);
    let resources = Resources {
        partition: (partition >= 0).then(|| partition.to_string()),
        tasks: Some(cpus.try_into().unwrap_or(u32::MAX)),
        memory_per_cpu_mb: positive(memory_kb).map(|kb| kb.div_ceil(1024)),
        time_limit: cells::limit(limit),
        ..Resources::default()
    };
    let id = words[0].to_owned();
    let user = user.to_string();
    Ok(Some(TraceJob {
        id,
        line,
        user,
        submit,
        runtime,
        resources,
        any_partition: true,
        ..TraceJob::default()
    }))
}

pub(super) fn read(
    text: &str,
    take: &mut impl FnMut(Option<TraceJob>) -> Result<(), LineError>,
) -> Result<(), LineError> {
    records(text).try_for_each(|(line, text)| take(parse_job(line, text)?))
}
