//! The tasks of native arrays. A scheduler lists any number of waiting tasks in one line, so only
//! the first of them get rows, and the rest stay ranges until their turn comes.

use std::collections::HashMap;

use crate::{NativeId, State};

/// This many waiting tasks of each native array have rows. No array of Onequeue's own is larger.
pub const LISTED: usize = 1000;

/// Indices as a scheduler lists them: each first, last and step, in order of the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranges(Vec<(u32, u32, u32)>);

impl Ranges {
    /// Reads a list such as `1-9:2,12`.
    pub fn parse(list: &str) -> Option<Self> {
        let range = |item: &str| {
            let (range, step) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let first = first.parse().ok()?;
            let last = last.parse().ok()?;
            let step = step.parse().ok()?;
            (first <= last && step > 0).then_some((first, last, step))
        };
        let mut ranges = list.split(',').map(range).collect::<Option<Vec<_>>>()?;
        ranges.sort_unstable();
        Some(Self(ranges))
    }

    pub fn only(index: u32) -> Self {
        Self(vec![(index, index, 1)])
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(first, last, step)| u64::from((last - first) / step) + 1).sum()
    }

    /// Returns the indices that are no higher than `most`.
    pub fn up_to(&self, most: u32) -> impl Iterator<Item = u32> {
        let each = move |&(first, last, step): &(u32, u32, u32)| {
            (first..=last.min(most)).step_by(step as usize)
        };
        self.0.iter().flat_map(each)
    }

    fn contains(&self, index: u32) -> bool {
        self.0.iter().any(|&(first, last, step)| {
            (first..=last).contains(&index) && (index - first).is_multiple_of(step)
        })
    }
}

/// The waiting tasks that have no row in a listing, by their array.
#[derive(Debug, Default)]
pub struct LeftOut(HashMap<String, Rest>);

#[derive(Debug)]
struct Rest {
    waiting: Vec<Ranges>,
    last_listed: u32,
    count: u64,
    states: Vec<State>,
}

impl LeftOut {
    /// `waiting` has all the waiting tasks, in any number of parts for each array. Each part says
    /// whether its tasks are held.
    pub fn among(waiting: impl IntoIterator<Item = (String, Ranges, bool)>) -> Self {
        let mut arrays = HashMap::<_, Vec<_>>::new();
        for (array, part, is_held) in waiting {
            let state = if is_held { State::Held } else { State::Pending };
            arrays.entry(array).or_default().push((part, state));
        }
        let rest = |(array, parts): (String, Vec<(Ranges, State)>)| {
            let (waiting, states): (Vec<Ranges>, Vec<State>) = parts.into_iter().unzip();
            let all: u64 = waiting.iter().map(Ranges::count).sum();
            let count = all.checked_sub(LISTED as u64).filter(|count| *count > 0)?;
            let mut first: Vec<u32> =
                waiting.iter().flat_map(|part| part.up_to(u32::MAX).take(LISTED)).collect();
            first.sort_unstable();
            let last_listed = *first.get(LISTED - 1)?;
            let goes_on = |part: &Ranges| part.0.iter().any(|(_, last, _)| *last > last_listed);
            let unlisted = waiting.iter().zip(states).filter(|(part, _)| goes_on(part));
            let mut states: Vec<State> = unlisted.map(|(_, state)| state).collect();
            states.sort_unstable();
            states.dedup();
            Some((array, Rest { waiting, last_listed, count, states }))
        };
        Self(arrays.into_iter().filter_map(rest).collect())
    }

    /// The highest index with which a waiting task of the array has a row.
    pub fn last_listed(&self, array: &str) -> u32 {
        self.0.get(array).map_or(u32::MAX, |rest| rest.last_listed)
    }

    pub fn count(&self, array: &str) -> u64 {
        self.0.get(array).map_or(0, |rest| rest.count)
    }

    /// The states of the array's tasks that have no row.
    pub fn states(&self, array: &str) -> &[State] {
        self.0.get(array).map_or(&[], |rest| &rest.states)
    }

    /// The native ids of the array's waiting tasks that have no row.
    pub fn ids<'a>(&'a self, array: &'a str) -> impl Iterator<Item = String> + 'a {
        self.0.get(array).into_iter().flat_map(move |rest| {
            let array_id = NativeId::from(array);
            let indices = rest.waiting.iter().flat_map(|part| part.up_to(u32::MAX));
            indices
                .filter(|index| *index > rest.last_listed)
                .map(move |index| array_id.task(index).into())
        })
    }

    pub fn has(&self, native_id: &str) -> bool {
        let id = NativeId::from(native_id);
        id.array().zip(id.task_index()).is_some_and(|(array, index)| {
            let rest = self.0.get(array.as_str()).filter(|rest| index > rest.last_listed);
            rest.is_some_and(|rest| rest.waiting.iter().any(|part| part.contains(index)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waiting_tasks_beyond_their_arrays_first_thousand_are_left_out() {
        let parts = [("7", "11-4000000000:2"), ("7", "1-10"), ("8", "1-1000")];
        let left_out =
            LeftOut::among(parts.map(|(array, list)| {
                (array.to_owned(), Ranges::parse(list).unwrap(), list == "1-10")
            }));
        assert_eq!((left_out.last_listed("7"), left_out.count("7")), (1989, 1_999_999_005));
        assert_eq!((left_out.last_listed("8"), left_out.count("8")), (u32::MAX, 0));
        assert_eq!(left_out.states("7"), [State::Pending]);
        let ids = ["7_1989", "7_1991", "7_1992", "8_1000", "7"];
        assert_eq!(ids.map(|id| left_out.has(id)), [false, true, false, false, false]);
        assert_eq!(left_out.ids("7").take(2).collect::<Vec<_>>(), ["7_1991", "7_1993"]);
    }
}
