//! Native job ids as Slurm prints them: `7`, `8+1`, `70_3` and `70_[2-4,9%2]`.

use onequeue_model::tasks::Ranges;

/// The highest array index that Slurm allows.
const MAX_INDEX: u32 = 4_000_000;

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit())
}

/// Returns the array's id and the tasks' indices, if `text` names array tasks.
pub fn tasks(text: &str) -> Option<(&str, Ranges)> {
    let (array, tasks) = text.split_once('_').filter(|(array, _)| is_number(array))?;
    let list = match tasks.strip_prefix('[') {
        Some(list) => list.strip_suffix(']')?,
        None => tasks,
    };
    let ranges = Ranges::parse(list.split_once('%').map_or(list, |(list, _limit)| list))?;
    (ranges.count() <= u64::from(MAX_INDEX) + 1).then_some((array, ranges))
}

/// Returns the id of each job that `text` names, with its index if it is an array task.
pub fn expand(text: &str) -> Option<Vec<(String, Option<u32>)>> {
    expand_up_to(text, u32::MAX)
}

/// Like [`expand`], but leaves out the tasks whose index is above `last`.
pub fn expand_up_to(text: &str, last: u32) -> Option<Vec<(String, Option<u32>)>> {
    if text.splitn(2, '+').all(is_number) {
        return Some(vec![(text.to_owned(), None)]);
    }
    let (array, ranges) = tasks(text)?;
    Some(ranges.up_to(last).map(|index| (format!("{array}_{index}"), Some(index))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(text: &str) -> Vec<String> {
        expand(text).unwrap().into_iter().map(|(id, _)| id).collect()
    }

    #[test]
    fn throttled_row_stands_for_each_of_its_tasks() {
        assert_eq!(ids("70_[1%1]"), ["70_1"]);
        assert_eq!(ids("70_[2-4,9%2]"), ["70_2", "70_3", "70_4", "70_9"]);
        assert_eq!(ids("70_[0-8:4]"), ["70_0", "70_4", "70_8"]);
        assert_eq!(ids("8+1"), ["8+1"]);
    }

    #[test]
    fn id_that_was_cut_or_is_no_id_is_not_read() {
        for text in ["", "70_[2-4,9", "70_[1,2,...]", "x", "7.batch", "70_[0-4294967295]", "_1"] {
            assert_eq!(expand(text), None, "{text}");
        }
    }
}
