//! The indices of an array, kept as runs so that a large one takes no room.

use std::fmt;
use std::str::FromStr;

/// Slurm's own ceiling.
const MAX_INDEX: u32 = 4_000_000;
const MAX_COUNT: usize = 1_000_001;

/// Ascending, with no index twice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indices(Vec<Run>);

/// The first index, the step and the count. Neither the step nor the count is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run(u32, u32, u32);

impl Run {
    fn at(self, position: u32) -> u32 {
        self.0.saturating_add(self.1.saturating_mul(position))
    }

    fn position(self, index: u32) -> Option<u32> {
        let position = index.checked_sub(self.0)?.checked_div(self.1)?;
        (position < self.2 && self.at(position) == index).then_some(position)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IndicesError {
    #[error("'{0}' is not an index, FIRST-LAST or FIRST-LAST:STEP")]
    Malformed(String),
    #[error("the range {0}-{1} runs backwards")]
    Backwards(u32, u32),
    #[error("a step cannot be 0")]
    NoStep,
    #[error("the index {0} is past the limit of {MAX_INDEX}")]
    TooHigh(String),
    #[error("it has more tasks than the limit of {MAX_COUNT}")]
    TooMany,
}

impl Indices {
    /// The reverse of [`Self::runs`].
    pub fn from_runs(runs: impl IntoIterator<Item = (u32, u32, u32)>) -> Self {
        Self(runs.into_iter().map(|(first, step, count)| Run(first, step, count)).collect())
    }

    /// The first index, the step and the count of each evenly spaced run of indices.
    pub fn runs(&self) -> impl Iterator<Item = (u32, u32, u32)> {
        self.0.iter().map(|&Run(first, step, count)| (first, step, count))
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|run| run.2).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.0.iter().flat_map(|run| (0..run.2).map(|position| run.at(position)))
    }

    /// Returns how many indices come before `index`, if the array has that index.
    pub fn position(&self, index: u32) -> Option<u32> {
        let mut before = 0;
        self.0.iter().find_map(|run| {
            before += run.2;
            Some(before - run.2 + run.position(index)?)
        })
    }

    pub fn at(&self, mut position: u32) -> Option<u32> {
        self.0.iter().find_map(|run| {
            let found = (position < run.2).then(|| run.at(position));
            position = position.saturating_sub(run.2);
            found
        })
    }

    /// The distance between all neighbours, or 1 if it varies.
    pub fn step(&self) -> u32 {
        if let [Run(_, step, _)] = self.0[..] { step } else { 1 }
    }

    pub fn remove(&mut self, index: u32) {
        let holds = |(place, run): (usize, &Run)| Some((place, *run, run.position(index)?));
        let Some((place, run, position)) = self.0.iter().enumerate().find_map(holds) else {
            return;
        };
        let before = Run(run.0, run.1, position);
        let after = Run(run.at(position + 1), run.1, run.2 - position - 1);
        self.0.splice(place..=place, [before, after].into_iter().filter(|run| run.2 > 0));
    }
}

impl FromIterator<u32> for Indices {
    fn from_iter<T: IntoIterator<Item = u32>>(indices: T) -> Self {
        let mut sorted: Vec<u32> = indices.into_iter().collect();
        sorted.sort_unstable();
        sorted.dedup();
        let mut runs: Vec<Run> = Vec::new();
        for index in sorted {
            match runs.last_mut() {
                Some(run) if run.2 == 1 => *run = Run(run.0, index - run.0, 2),
                Some(run) if run.at(run.2) == index => run.2 += 1,
                _ => runs.push(Run(index, 1, 1)),
            }
        }
        Self(runs)
    }
}

impl FromStr for Indices {
    type Err = IndicesError;

    /// Reads a list such as `0-15:4,20`.
    fn from_str(list: &str) -> Result<Self, IndicesError> {
        let mut indices = Vec::new();
        for item in list.split(',').map(str::trim) {
            let number = |text: &str| match text.parse() {
                _ if text.is_empty() || !text.bytes().all(|b| b.is_ascii_digit()) => {
                    Err(IndicesError::Malformed(format!("{item:.40}")))
                }
                Ok(number @ ..=MAX_INDEX) => Ok(number),
                _ => Err(IndicesError::TooHigh(format!("{text:.40}"))),
            };
            let (range, step) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (number(first)?, number(last)?, number(step)?) {
                (first, last, _) if first > last => {
                    return Err(IndicesError::Backwards(first, last));
                }
                (.., 0) => return Err(IndicesError::NoStep),
                (first, last, step) => indices.extend((first..=last).step_by(step as usize)),
            }
            if indices.len() > MAX_COUNT {
                return Err(IndicesError::TooMany);
            }
        }
        Ok(indices.into_iter().collect())
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |run: &Run| match (*run, run.at(run.2.saturating_sub(1))) {
            (Run(only, _, 1), _) => only.to_string(),
            (Run(first, 1, _), last) => format!("{first}-{last}"),
            (Run(first, _, 2), last) => format!("{first},{last}"),
            (Run(first, step, _), last) => format!("{first}-{last}:{step}"),
        };
        f.write_str(&self.0.iter().map(text).collect::<Vec<_>>().join(","))
    }
}
