//! What a user is told when something is refused or amiss.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An error as a user sees it: the cause, where the cause lies, and the next step. Typed errors are
/// converted to this at the program's edge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    /// A file and line, a variable, or the command line.
    pub place: Option<String>,
    pub hint: String,
    /// Lines that follow the message, such as each cluster's reason.
    #[serde(default)]
    pub details: Vec<String>,
}

impl Problem {
    pub fn new(message: impl fmt::Display, hint: impl fmt::Display) -> Self {
        Self {
            message: message.to_string(),
            place: None,
            hint: hint.to_string(),
            details: Vec::new(),
        }
    }

    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { place: Some(place.to_string()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(place) => write!(f, "{place}: {}", self.message),
            None => self.message.fmt(f),
        }
    }
}
