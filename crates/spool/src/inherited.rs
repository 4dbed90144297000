//! Gives a job its submitter's limits and group, where the scheduler is not Slurm.

use onequeue_model::limits::{self, Direction};
use onequeue_model::{Bytes, Request};

/// Each limit's option of bash's `ulimit`, and the size of that option's unit.
const OPTIONS: [(&str, &str, u64); 10] = [
    ("AS", "-v", 1024),
    ("CORE", "-c", 1024),
    ("CPU", "-t", 1),
    ("DATA", "-d", 1024),
    ("FSIZE", "-f", 1024),
    ("MEMLOCK", "-l", 1024),
    ("NOFILE", "-n", 1),
    ("NPROC", "-u", 1),
    ("RSS", "-m", 1024),
    ("STACK", "-s", 1024),
];

/// Returns the arguments of the wrapper's `_oq_set_limits`.
pub(crate) fn ulimit_words(request: &Request) -> Vec<String> {
    let (wanted, _) = request.propagated_limits();
    let words = |(name, option, unit): (&str, &str, u64)| {
        let value =
            wanted.get(name)?.map_or("unlimited".into(), |limit| (limit / unit).to_string());
        let rule = match limits::direction(name) {
            Direction::Any => "any",
            Direction::Lower => "lower",
            Direction::Raise => "raise",
        };
        Some([option.to_owned(), value, rule.to_owned()])
    };
    OPTIONS.into_iter().filter_map(words).flatten().collect()
}

/// Returns the words that go before a command, and run it under the job's group.
pub fn as_group(request: &Request) -> Vec<Bytes> {
    let words =
        |group| ["/bin/bash", "--norc", "-pc", include_str!("group.bash"), "onequeue", group];
    request.group.iter().flat_map(|group| words(group.as_str())).map(Bytes::from).collect()
}
