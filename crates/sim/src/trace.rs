//! What happened in an episode, line by line.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::time::{Millis, seconds};
use crate::world::ScriptId;

const MOST_REPEATS: usize = 4;

#[derive(Clone, Debug, Hash)]
pub struct Line {
    pub at: Millis,
    /// `None` for a line that concerns all jobs, such as a fault.
    pub script: Option<ScriptId>,
    pub text: String,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:9.3}  {}", seconds(self.at), self.text)
    }
}

#[derive(Default)]
pub struct Trace(pub Vec<Line>);

impl Trace {
    /// The last `most` lines that concern one script or all jobs.
    pub fn about<'a>(&'a self, script: Option<ScriptId>, most: usize) -> Vec<Line> {
        let is_wanted = |line: &&Line| line.script.is_none() || line.script == script;
        // A job that is stuck repeats the same lines until the episode's deadline.
        let mut repeats = BTreeMap::<&str, usize>::new();
        let is_news = |line: &&'a Line| {
            let count = repeats.entry(&line.text).or_default();
            *count += 1;
            *count <= MOST_REPEATS
        };
        let lines: Vec<&Line> = self.0.iter().filter(is_wanted).filter(is_news).collect();
        lines.iter().skip(lines.len().saturating_sub(most)).copied().cloned().collect()
    }

    /// A value that differs between two runs unless every line and time is the same.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        hasher.finish()
    }
}
