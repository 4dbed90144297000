//! Converts the keys of `scontrol update JobId=...` to sbatch's options, and back.

use onequeue_model::NativeOption;
use onequeue_slurm_syntax::sbatch::COMMAND_LINE;

use crate::Output;
use crate::getopt::abbreviates;

/// Each key, the length of its shortest abbreviation, and its option.
const KEYS: [(&str, usize, &str); 28] = [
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
    ("numnodes", 4, "nodes"),
    ("numtasks", 4, "ntasks"),
    ("partition", 2, "partition"),
    ("qos", 2, "qos"),
    ("reqnodelist", 8, "nodelist"),
    ("reservationname", 3, "reservation"),
    ("starttime", 2, "begin"),
    ("timelimit", 5, "time"),
    ("timemin", 5, "time-min"),
    ("wckey", 1, "wckey"),
];

/// Converts `KEY=VALUE` words. The option `array` holds only the throttle, without indices.
pub fn options(words: &[String]) -> Result<Vec<NativeOption>, Output> {
    let option = |word: &String| {
        let known = word.split_once('=').and_then(|(key, value)| {
            let (.., name) = KEYS.iter().find(|(full, least, _)| abbreviates(key, full, *least))?;
            Some((*name, value))
        });
        let refusal = || {
            Output::failure(format_args!("Update of this parameter is not supported: {word}"))
                .failing("Request aborted")
        };
        let (name, value) = known.ok_or_else(refusal)?;
        Ok(NativeOption {
            name: name.to_owned(),
            value: Some(value.to_owned()),
            place: COMMAND_LINE.to_owned(),
        })
    };
    if words.is_empty() {
        Err(Output::failure("No changes specified"))
    } else {
        words.iter().map(option).collect()
    }
}

/// Returns the `KEY=VALUE` word that passes an option to the real scontrol.
pub fn word(option: &NativeOption) -> Option<String> {
    let (key, ..) = KEYS.iter().rfind(|(.., name)| *name == option.name)?;
    Some(format!("{key}={}", option.value.as_ref()?))
}
