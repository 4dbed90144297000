//! Converts a submit file's `script` section to sbatch's options.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use onequeue_model::Problem;
use serde_json::Value;

use crate::native::{seconds, time_option};
use crate::value::{all_given, entries, given, is_truthy, text};

const PLAIN: [(&str, &str); 11] = [
    ("job_name", "job-name"),
    ("input_path", "input"),
    ("output_path", "output"),
    ("error_path", "error"),
    ("reservation_id", "reservation"),
    ("queue_name", "partition"),
    ("priority", "priority"),
    ("accounting_id", "account"),
    ("job_array_request", "array"),
    ("qos", "qos"),
    ("cores", "ntasks"),
];

fn invalid(key: &str, value: &str, kind: &str) -> Problem {
    Problem::new(format!("script.{key} is '{value:.60}'"), format!("give {kind}"))
}

fn mail_type(script: &Value) -> Option<&'static str> {
    let flag = |key| Some(&script[key]).filter(|value| !value.is_null()).map(is_truthy);
    match (flag("email_on_started"), flag("email_on_terminated")) {
        (Some(true), Some(true)) => Some("ALL"),
        (Some(true), _) => Some("BEGIN"),
        (_, Some(true)) => Some("END"),
        (Some(false), Some(false)) => Some("NONE"),
        _ => None,
    }
}

pub(crate) fn environment(script: &Value) -> Result<Vec<(String, String)>, Problem> {
    let variable = |(name, value): (&String, &Value)| {
        let is_name = !name.starts_with(|c: char| c.is_ascii_digit())
            && !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let hint = "names of letters, digits and underscores";
        if is_name {
            Ok((name.clone(), text(value)))
        } else {
            Err(invalid("job_environment", name, hint))
        }
    };
    entries(&script["job_environment"]).map(variable).collect()
}

/// Converts every key except `native`, whose options come after these.
pub(crate) fn of_script(script: &Value) -> Result<Vec<String>, Problem> {
    let mut options = Vec::new();
    let mut add = |name: &str, value: Option<String>| {
        options.extend(value.map(|value| format!("--{name}={}", value.trim())));
    };
    for (key, name) in PLAIN {
        add(name, given(&script[key]));
    }
    add("gpus-per-node", given(&script["gpus_per_node"]).filter(|count| count != "0"));
    let addresses = all_given(&script["email"]);
    add("mail-user", Some(addresses.join(",")).filter(|list| !list.is_empty()));
    add("mail-type", mail_type(script).map(str::to_owned));
    if let Some(start) = given(&script["start_time"]) {
        let time = start.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
        let time = time.ok_or_else(|| invalid("start_time", &start, "seconds since 1970"))?;
        add("begin", Some(time.to_zoned_datetime(TimeZone::system()).datetime().to_string()));
    }
    let names = environment(script)?.into_iter().map(|(name, _)| name);
    let all = is_truthy(&script["copy_environment"]).then(|| "ALL".to_owned());
    let export = all.into_iter().chain(names).collect::<Vec<_>>().join(",");
    add("export", Some(if export.is_empty() { "NONE".to_owned() } else { export }));

    if let Some(limit) = given(&script["wall_time"]) {
        let whole = limit.split('.').next().and_then(seconds);
        options.push(time_option(whole.ok_or_else(|| invalid("wall_time", &limit, "seconds"))?));
    }
    if is_truthy(&script["submit_as_hold"]) {
        options.push("--hold".to_owned());
    }
    let requeue = Some(&script["rerunnable"]).filter(|value| !value.is_null());
    options.extend(
        requeue.map(|value| if is_truthy(value) { "--requeue" } else { "--no-requeue" }.to_owned()),
    );
    Ok(options)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn keys_become_options_and_blank_ones_none() {
        let script = json!({
            "queue_name": "", "accounting_id": " lab ", "cores": 2, "gpus_per_node": 0,
            "wall_time": "5400.0", "email": ["a@x", "b@x"], "email_on_terminated": true,
            "rerunnable": false, "job_environment": {"A": "1,2"}, "unknown": 1,
        });
        assert_eq!(
            super::of_script(&script).unwrap().join(" "),
            "--account=lab --ntasks=2 --mail-user=a@x,b@x --mail-type=END --export=A --time=90 --no-requeue"
        );
    }
}
