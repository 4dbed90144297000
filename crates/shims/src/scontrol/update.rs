//! Converts the keys of `scontrol update JobId=...` to sbatch's options, and back.

use onequeue_model::NativeOption;

use crate::Output;
use crate::getopt::abbreviates;

/// Each key, the length of its shortest abbreviation, and its option.
const KEYS: [(&str, usize, &str); 35] = [
    ("account", 1, "account"),
    ("arraytaskthrottle", 10, "array"),
    ("comment", 3, "comment"),
    ("cpuspertask", 4, "cpus-per-task"),
    ("deadline", 3, "deadline"),
    ("dependency", 1, "dependency"),
    ("eligibletime", 2, "begin"),
    ("excnodelist", 3, "exclude"),
    ("features", 1, "constraint"),
    ("gres", 2, "gres"),
    ("jobname", 4, "job-name"),
    ("licenses", 1, "licenses"),
    ("mailtype", 5, "mail-type"),
    ("mailuser", 5, "mail-user"),
    ("minmemorycpu", 10, "mem-per-cpu"),
    ("minmemorynode", 10, "mem"),
    ("name", 2, "job-name"),
    ("nice", 2, "nice"),
    ("numcpus", 4, "ntasks"),
    ("numnodes", 4, "nodes"),
    ("numtasks", 4, "ntasks"),
    ("partition", 2, "partition"),
    ("priority", 2, "priority"),
    ("qos", 2, "qos"),
    ("reqnodelist", 8, "nodelist"),
    ("requeue", 4, "requeue"),
    ("reservationname", 3, "reservation"),
    ("starttime", 2, "begin"),
    ("stderr", 4, "error"),
    ("stdin", 4, "input"),
    ("stdout", 4, "output"),
    ("timelimit", 5, "time"),
    ("timemin", 5, "time-min"),
    ("wckey", 1, "wckey"),
    ("workdir", 2, "chdir"),
];

/// The changes that a command line asks for.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// The option `array` holds only the throttle, without indices. An option's place is its key.
    pub options: Vec<NativeOption>,
    /// The words that sbatch has no option for, so that only Slurm can judge them.
    pub others: Vec<String>,
}

/// Converts `KEY=VALUE` words.
pub fn changes(words: &[String]) -> Result<Changes, Output> {
    let mut changes = Changes::default();
    for word in words {
        let refusal = || {
            Output::failure(format_args!("Update of this parameter is not supported: {word}"))
                .failing("Request aborted")
        };
        let (key, value) = word.split_once('=').ok_or_else(refusal)?;
        let (key, name, value) =
            match KEYS.iter().find(|(full, least, _)| abbreviates(key, full, *least)) {
                Some((key, _, "requeue")) => {
                    (key, if value == "0" { "no-requeue" } else { "requeue" }, None)
                }
                Some((key, _, name)) => (key, *name, Some(value.to_owned())),
                None => {
                    changes.others.push(word.clone());
                    continue;
                }
            };
        changes.options.push(NativeOption {
            name: name.to_owned(),
            value,
            place: (*key).to_owned(),
        });
    }
    if words.is_empty() { Err(Output::failure("No changes specified")) } else { Ok(changes) }
}

/// Returns the `KEY=VALUE` word that passes one of those options to the real scontrol.
pub fn word(option: &NativeOption) -> String {
    let switch = if option.name == "no-requeue" { "0" } else { "1" };
    format!("{}={}", option.place, option.value.as_deref().unwrap_or(switch))
}
