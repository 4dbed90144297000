//! The output of `--json`, in the form of Slurm's `data_parser/v0.0.42`.
//!
//! Every key of that form is present. One whose value only a controller knows has the value that Slurm
//! gives when it is not set.

pub(crate) mod accounting;
pub(crate) mod job;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::Output;
use crate::getopt::Arguments;

const VERSION: &str = "v0.0.42";

/// What a document says about the call that it answers.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub user: String,
    pub group: String,
    pub cluster: String,
}

/// Whether the command is to print JSON. Any other version than Onequeue's needs the real command.
pub(crate) fn is_wanted(command: &str, arguments: &Arguments) -> Result<bool, Output> {
    match arguments.value("json").map(|version| version.trim_start_matches("data_parser/")) {
        None | Some(VERSION | "latest" | "") => Ok(arguments.has("json")),
        Some(other) => Err(Output::unsupported(command, format_args!("--json={other:.40}"))),
    }
}

/// Returns a number that may be unset.
pub(crate) fn number(value: Option<impl Into<Value>>) -> Value {
    json!({ "set": value.is_some(), "infinite": false, "number": value.map_or(0.into(), Into::into) })
}

pub(crate) fn unset() -> Value {
    number(None::<u64>)
}

/// Returns a limit, which is infinite if there is none.
pub(crate) fn limit(value: Option<impl Into<Value>>) -> Value {
    json!({ "set": value.is_some(), "infinite": value.is_none(), "number": value.map_or(0.into(), Into::into) })
}

/// Slurm gives a time that has not come as 0.
pub(crate) fn seconds(time: Option<Timestamp>) -> i64 {
    time.map_or(0, |time| time.as_second())
}

pub(crate) fn exit_code((code, signal): (i32, i32)) -> Value {
    let name = onequeue_slurm_syntax::units::signal(&signal.to_string()).filter(|_| signal > 0);
    let status = match (code, signal) {
        (0, 0) => "SUCCESS",
        (_, 0) => "ERROR",
        _ => "SIGNALED",
    };
    json!({
        "status": [status],
        "return_code": number((signal == 0).then_some(code)),
        "signal": { "id": number((signal > 0).then_some(signal)), "name": name.unwrap_or_default() },
    })
}

/// Joins objects into one. Each of the lists of `defaults` names keys, which all get one value.
pub(crate) fn object<const N: usize>(parts: [Value; N], defaults: &[(&str, Value)]) -> Value {
    let default = |(keys, value): &(&str, Value)| {
        keys.split_whitespace().map(|key| (key.to_owned(), value.clone())).collect::<Vec<_>>()
    };
    let given = parts
        .into_iter()
        .flat_map(|part| if let Value::Object(map) = part { map } else { Map::new() });
    Value::Object(defaults.iter().flat_map(default).chain(given).collect())
}

/// Appends records to those that [`document`] takes, up to the limit. Each has a line of its own.
pub(crate) fn push_all(records: &mut String, more: impl IntoIterator<Item = Value>) {
    let mut more = more.into_iter();
    while !crate::size::is_over_limit(records)
        && let Some(record) = more.next()
    {
        *records += &format!(",\n{record}");
    }
}

/// Returns the whole answer. `list` is the key of the records, and `now` is given if they come from a
/// controller's queue.
pub(crate) fn document(
    list: &str,
    records: &str,
    command: &[&str],
    origin: &Origin,
    now: Option<Timestamp>,
) -> String {
    let meta = json!({
        "plugin": { "type": "", "name": "", "data_parser": format!("data_parser/{VERSION}"), "accounting_storage": "" },
        "client": { "source": "", "user": origin.user, "group": origin.group },
        "command": command,
        "slurm": {
            "version": { "major": "24", "minor": "11", "micro": "0" },
            "release": "24.11.0-onequeue",
            "cluster": origin.cluster,
        },
    });
    let times = now.map(|now| {
        format!(
            "\"last_backfill\":{},\"last_update\":{},",
            number(Some(0)),
            number(Some(now.as_second()))
        )
    });
    let records = records.strip_prefix(',').unwrap_or(records);
    format!(
        "{{\"{list}\":[{records}\n],{}\"meta\":{meta},\"errors\":[],\"warnings\":[]}}\n",
        times.unwrap_or_default()
    )
}
