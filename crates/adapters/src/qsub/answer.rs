//! Tells a scheduler's "no" from an answer that went astray.

use onequeue_exec::{Output, RunError};
use onequeue_model::dispatch::Submitted;
use onequeue_model::text::last_words;

use crate::error::unanswered_submit;

/// The words by which one scheduler's commands show what kind of failure they met.
pub(crate) struct Phrases {
    /// It was not reached, or its answer was lost.
    pub astray: &'static [&'static str],
    /// A "no" that will pass.
    pub for_now: &'static [&'static str],
    /// A "no" of its own, as opposed to one from a site's script in front of it.
    pub verdict: &'static [&'static str],
    /// The job's id, if a line is the whole of qsub's reply.
    pub id_in: fn(&str) -> Option<&str>,
}

/// What a command that failed had to say, less any usage text.
pub(crate) fn complaint(program: &str, output: &Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let said = if output.stderr.trim().is_empty() { &stdout[..] } else { &output.stderr };
    let before_usage = said.split("\nusage: ").next().unwrap_or_default();
    match last_words(&before_usage.replace("\nExiting.", "")) {
        words if words.is_empty() => format!("{program} failed without a message"),
        words => words,
    }
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

impl Phrases {
    pub fn is_communication_failure(&self, output: &Output) -> bool {
        let stdout = String::from_utf8_lossy(&output.stdout);
        output.code.is_none()
            || has_any(&output.stderr, self.astray)
            || has_any(&stdout, self.astray)
    }

    pub fn submitted(&self, answer: Result<Output, RunError>) -> Submitted {
        let unknown = |why: String, refusal| Submitted::Unknown { why, refusal };
        let output = match answer {
            Ok(output) => output,
            Err(error) => return unanswered_submit(&error),
        };
        let stdout = String::from_utf8_lossy(&output.stdout);
        let ids: Vec<&str> = stdout.lines().filter_map(|line| (self.id_in)(line.trim())).collect();
        let why = complaint("qsub", &output);
        match (output.code, &ids[..]) {
            (Some(0), [id]) => Submitted::Accepted { native_id: (*id).to_owned() },
            (Some(0), _) => unknown("qsub printed no clear job id".to_owned(), false),
            (_, [_, ..]) => unknown(why, false),
            _ if self.is_communication_failure(&output) => unknown(why, false),
            _ if has_any(&why, self.for_now) => Submitted::Deferred(why),
            _ if has_any(&why, self.verdict) => Submitted::Rejected(why),
            _ => unknown(why, !output.stderr.trim().is_empty()),
        }
    }
}
