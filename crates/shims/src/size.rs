//! The limits on one call, which bound the memory that the daemon needs to answer it.

use crate::{Environment, Output};

/// Enough for the largest array, task by task, beside a long queue.
pub const MAX_ROWS: usize = 1_100_000;
pub const MAX_OUTPUT_BYTES: usize = 100 << 20;
/// The most tasks that the ranges in one call's ids may span together.
const MAX_SPANNED: u64 = 16_000_000;
/// No array has a higher index.
const MAX_INDEX: u64 = 4_000_000;

/// Whether output is too large. Writers stop once it is, and [`Output::within_limit`] then refuses
/// the answer.
pub(crate) fn is_over_limit(out: &str) -> bool {
    out.len() > MAX_OUTPUT_BYTES
}

/// Counts the tasks that the ranges in a word such as `7_[1-4,9]` span, without expanding them.
fn spanned(word: &str) -> u64 {
    let span = |range: &str| {
        let (first, last) = range.split_once('-')?;
        let last: u64 = last.parse().ok().filter(|last| *last <= MAX_INDEX)?;
        last.checked_sub(first.parse().ok()?)
    };
    let tasks = word.split_once('_').map_or("", |(_, tasks)| tasks);
    tasks.split(|c: char| !c.is_ascii_digit() && c != '-').filter_map(span).sum()
}

pub fn check_call(
    command: &str,
    words: &[String],
    environment: &Environment,
) -> Result<(), Output> {
    if words.iter().chain(environment.values()).map(|word| spanned(word)).sum::<u64>() > MAX_SPANNED
    {
        return Err(Output::failure(format_args!(
            "{command}: error: the ids name more tasks than the limit of {MAX_SPANNED}"
        )));
    }
    Ok(())
}

impl Output {
    pub fn too_many_rows(command: &str) -> Self {
        Self::too_large(command, &format!("has more rows than the limit of {MAX_ROWS}"))
    }

    fn too_large(command: &str, how: &str) -> Self {
        Self::failure(format_args!("{command}: error: the answer {how}"))
            .failing(format_args!("{command}: ask for fewer jobs, or for fewer or narrower fields"))
    }

    /// Refuses an answer that was cut short, since a script would take the part for the whole.
    pub fn within_limit(self, command: &str) -> Self {
        if !is_over_limit(&self.stdout) {
            return self;
        }
        Self::too_large(
            command,
            &format!("is larger than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20),
        )
    }
}
