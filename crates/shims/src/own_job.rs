//! Recognizes a command line with which a job on Slurm names itself, by an id that Slurm knows.

use crate::{Environment, Id};

/// Whether the command runs in such a job, and its arguments name that job or its array and no other.
pub fn is_named(words: &[String], environment: &Environment) -> bool {
    // Only Slurm sets the first variable, and a job has the second if its ids are not Slurm's.
    if !environment.contains_key("SLURM_JOB_UID") || environment.contains_key("ONEQUEUE_JOB_BIN") {
        return false;
    }
    let own =
        ["SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID"].map(|name| environment.get(name)?.parse().ok());
    let values =
        words.iter().map(|word| word.rsplit('=').next().unwrap_or(word).trim_start_matches("-j"));
    let ids: Vec<Id> = values.flat_map(|value| value.split(',')).filter_map(Id::parse).collect();
    !ids.is_empty() && ids.iter().all(|id| own.contains(&Some(id.number)))
}

/// Returns the arguments with a task's own id written as `ARRAY_INDEX`. The last task's id is also its
/// array's, so that Slurm would otherwise requeue every task.
pub fn with_exact_task(words: &[String], environment: &Environment) -> Vec<String> {
    let variables = ["SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"];
    let [Some(own), Some(array), Some(index)] = variables.map(|name| environment.get(name)) else {
        return words.to_vec();
    };
    let exact = |word: &String| match word.strip_suffix(own.as_str()) {
        Some(key) if key.is_empty() || key.ends_with('=') => format!("{key}{array}_{index}"),
        _ => word.clone(),
    };
    words.iter().map(exact).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_is_named_only_if_no_other_number_is() {
        let variables =
            [("SLURM_JOB_UID", "5"), ("SLURM_JOB_ID", "8"), ("SLURM_ARRAY_JOB_ID", "7")];
        let environment = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let is_named =
            |line: &str| is_named(&Vec::from_iter(line.split(' ').map(Into::into)), &environment);
        assert_eq!(["8", "requeue JobId=7_2", "-j8 -h"].map(is_named), [true; 3]);
        assert_eq!(["8 9", "8,100000001", "--me"].map(is_named), [false; 3]);
    }
}
