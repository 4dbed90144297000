//! Native job ids as Slurm prints them: `7`, `8+1`, `70_3` and `70_[2-4,9%2]`.

/// Slurm's own ceiling for an array index.
const MAX_INDEX: u32 = 4_000_000;

/// One id for each job that `text` stands for, with its index if it is a task of an array.
pub fn expand(text: &str) -> Option<Vec<(String, Option<u32>)>> {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let Some((array, tasks)) = text.split_once('_') else {
        return text.splitn(2, '+').all(digits).then(|| vec![(text.to_owned(), None)]);
    };
    let list = match tasks.strip_prefix('[') {
        Some(list) => list.strip_suffix(']')?,
        None => tasks,
    };
    let list = list.split_once('%').map_or(list, |(list, _limit)| list);
    let index = |text: &str| text.parse::<u32>().ok().filter(|index| *index <= MAX_INDEX);
    let mut ids = Vec::new();
    for item in list.split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let step = step.parse::<usize>().ok().filter(|step| *step > 0)?;
        let indices = (index(first)?..=index(last)?).step_by(step);
        ids.extend(indices.map(|index| (format!("{array}_{index}"), Some(index))));
        if ids.len() > MAX_INDEX as usize + 1 {
            return None;
        }
    }
    (digits(array) && !ids.is_empty()).then_some(ids)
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
