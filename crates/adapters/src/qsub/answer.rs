//! Tells a scheduler's refusal from a failure to communicate with it.

use onequeue_exec::{Output, RunError};
use onequeue_model::dispatch::Submitted;
use onequeue_model::text::last_words;

use crate::error::unanswered_submit;

/// The phrases by which one scheduler's commands show the kind of a failure.
pub(crate) struct Phrases {
    /// The scheduler was not reached, or its answer was lost.
    pub communication_failure: &'static [&'static str],
    /// The scheduler refuses the job for now, as at a limit on queued jobs.
    pub temporary_refusal: &'static [&'static str],
    /// The scheduler itself rejects the job, as opposed to a site's wrapper script in front of
    /// qsub.
    pub rejection: &'static [&'static str],
    /// Returns the job's id, if the line is qsub's reply and nothing else.
    pub id_in: fn(&str) -> Option<&str>,
}

/// Returns a failed command's message, without any usage text.
pub(crate) fn error_message(program: &str, output: &Output) -> String {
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
            || has_any(&output.stderr, self.communication_failure)
            || has_any(&stdout, self.communication_failure)
    }

    pub fn submitted(&self, answer: Result<Output, RunError>) -> Submitted {
        let unknown = |why: String, refusal| Submitted::Unknown { why, refusal };
        let output = match answer {
            Ok(output) => output,
            Err(error) => return unanswered_submit(&error),
        };
        let stdout = String::from_utf8_lossy(&output.stdout);
        let ids: Vec<&str> = stdout.lines().filter_map(|line| (self.id_in)(line.trim())).collect();
        let why = error_message("qsub", &output);
        match (output.code, &ids[..]) {
            (Some(0), [id]) => Submitted::Accepted { native_id: (*id).to_owned() },
            (Some(0), _) => unknown("qsub printed no clear job id".to_owned(), false),
            (_, [_, ..]) => unknown(why, false),
            _ if self.is_communication_failure(&output) => unknown(why, false),
            _ if has_any(&why, self.temporary_refusal) => Submitted::Deferred(why),
            _ if has_any(&why, self.rejection) => Submitted::Rejected(why),
            _ => unknown(why, !output.stderr.trim().is_empty()),
        }
    }
}
