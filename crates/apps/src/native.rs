//! Converts `script.native` to sbatch's options.

use onequeue_model::Problem;
use onequeue_slurm_syntax::sbatch;
use serde_json::Value;

use crate::value::{entries, given, text};
use crate::{AppContext, SchedulerKind};

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Native {
    pub options: Vec<String>,
    /// The clusters that the options send the job to, if they name any.
    pub clusters: Vec<String>,
}

/// Splits a list into words. An item such as `-N 1` is two words, unless it is the value of the
/// option before it.
fn words(items: &[Value]) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for item in items.iter().flat_map(crate::value::items).map(text) {
        let last = words.last().filter(|word| word.starts_with('-')).map(std::slice::from_ref);
        let is_value = last.is_some_and(|option| sbatch::parse_words(option, &[]).is_err());
        match item.trim().split_once(char::is_whitespace) {
            Some((flag, value)) if flag.starts_with('-') && !flag.contains('=') && !is_value => {
                let unquoted =
                    shlex::split(value).and_then(|parts| <[String; 1]>::try_from(parts).ok());
                words.extend([
                    flag.to_owned(),
                    unquoted.map_or(value.trim().to_owned(), |[value]| value),
                ]);
            }
            _ => words.push(item.trim().to_owned()),
        }
    }
    words
}

/// Parses sbatch's options. A field that was left blank gives an empty word, which is dropped along
/// with its option.
fn of_sbatch(words: Vec<String>, context: &AppContext) -> Result<Native, Problem> {
    let mut kept: Vec<String> = Vec::new();
    for word in words {
        let wants_value = || sbatch::parse_words(&kept, &[]).is_err();
        match word.is_empty() {
            true if wants_value() => drop(kept.pop()),
            true => {}
            false => kept.push(word),
        }
    }
    let parsed = sbatch::parse_words(&kept, &[])?;
    if let Some(stray) = kept.get(parsed.used) {
        let message = format!("'{stray:.80}' in script.native is not an option");
        return Err(Problem::new(message, "give each option, and each value, an item of its own"));
    }
    let mut native = Native::default();
    for option in parsed.options {
        match (option.name.as_str(), option.value.as_deref()) {
            (_, Some("")) => {}
            ("clusters" | "cluster", Some(list)) => {
                native.clusters = list
                    .split(',')
                    .map(|name| context.id_for_name(name.trim()).to_owned())
                    .collect();
            }
            _ => native.options.push(option.word()),
        }
    }
    Ok(native)
}

/// Parses `[[HH:]MM:]SS`.
pub(crate) fn seconds(clock: &str) -> Option<u64> {
    clock
        .trim()
        .split(':')
        .try_fold(0_u64, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?))
}

pub(crate) fn time_option(seconds: u64) -> String {
    format!("--time={}", seconds.div_ceil(60))
}

/// Converts the qsub options that Onequeue understands. The rest are passed on through `--pbs` or
/// `--sge`.
fn of_qsub(
    words: Vec<String>,
    scheduler: SchedulerKind,
    context: &AppContext,
) -> Result<Native, Problem> {
    let (passthrough, time, account) = match scheduler {
        SchedulerKind::Pbs => ("pbs", "walltime=", "-A"),
        _ => ("sge", "h_rt=", "-P"),
    };
    let mut native = Native::default();
    let mut rest = Vec::new();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let (flag, joined) = match word.split_at_checked(2) {
            Some(parts) if scheduler == SchedulerKind::Pbs => parts,
            _ => (word.as_str(), ""),
        };
        let mut value =
            || if joined.is_empty() { words.next().unwrap_or_default() } else { joined.to_owned() };
        let mut option = |name: &str, value: &str| {
            if !value.is_empty() {
                native.options.push(format!("--{name}={value}"));
            }
        };
        match flag {
            "" | "-cwd" => {}
            "-j" | "-S" => drop(value()),
            "-V" => option("export", "ALL"),
            "-N" => option("job-name", &value()),
            "-o" => option("output", &value()),
            "-e" => option("error", &value()),
            "-M" => option("mail-user", &value()),
            _ if flag == account => option("account", &value()),
            "-q" => {
                let value = value();
                match value
                    .split_once('@')
                    .map(|(queue, server)| (queue, context.id_for_name(server)))
                {
                    // On Grid Engine the part after `@` is a node, unless a cluster has that name.
                    Some((queue, server))
                        if scheduler == SchedulerKind::Pbs || context.cluster(server).is_some() =>
                    {
                        option("partition", queue);
                        native.clusters = vec![server.to_owned()];
                    }
                    Some(_) => rest.extend(["-q".to_owned(), value]),
                    None => option("partition", &value),
                }
            }
            "-l" => {
                for resource in value().split(',').filter(|resource| !resource.is_empty()) {
                    match resource.strip_prefix(time).and_then(seconds) {
                        Some(seconds) => native.options.push(time_option(seconds)),
                        None => rest.extend(["-l".to_owned(), resource.to_owned()]),
                    }
                }
            }
            _ => rest.push(word),
        }
    }
    let rest = shlex::try_join(rest.iter().map(String::as_str))
        .map_err(|error| Problem::new(format!("script.native has a {error}"), "remove it"))?;
    if !rest.is_empty() {
        native.options.push(format!("--{passthrough}={rest}"));
    }
    Ok(native)
}

/// Converts Torque's `resources`, such as `nodes: "2:ppn=28:gpus=1:ib"`, to sbatch's options.
fn of_torque(resources: &Value) -> Result<Vec<String>, Problem> {
    let unknown = |what: &str| {
        let message = format!("Torque's '{what:.80}' in script.native has no equal here");
        Problem::new(message, "write script.native as a list of your scheduler's options")
    };
    let mut options = Vec::new();
    for (name, value) in entries(resources).filter_map(|(name, value)| Some((name, given(value)?)))
    {
        match name.as_str() {
            "walltime" => {
                options.push(time_option(seconds(&value).ok_or_else(|| unknown(&value))?))
            }
            "mem" => options.push(format!("--mem={}", value.trim_end_matches(['b', 'B']))),
            "nodes" if value.contains('+') => return Err(unknown(&value)),
            "nodes" => {
                let mut parts = value.split(':');
                let mut features = Vec::new();
                options.extend(parts.next().map(|count| format!("--nodes={count}")));
                for part in parts.filter(|part| !part.is_empty()) {
                    match part.split_once('=') {
                        Some(("ppn", count)) => options.push(format!("--ntasks-per-node={count}")),
                        Some(("gpus", count)) => options.push(format!("--gpus-per-node={count}")),
                        Some(_) => return Err(unknown(part)),
                        None => features.push(part),
                    }
                }
                if !features.is_empty() {
                    options.push(format!("--constraint={}", features.join("&")));
                }
            }
            _ => return Err(unknown(name)),
        }
    }
    Ok(options)
}

pub(crate) fn read(
    native: &Value,
    scheduler: SchedulerKind,
    context: &AppContext,
) -> Result<Native, Problem> {
    let words = match native {
        Value::Null => Vec::new(),
        Value::Array(items) => words(items),
        Value::String(_) => words(std::slice::from_ref(native)),
        Value::Object(map) if map.keys().all(|key| key == "resources") => {
            return of_sbatch(of_torque(&native["resources"])?, context);
        }
        _ => {
            let hint = "list the options of Slurm, PBS or Grid Engine, one word to an item";
            let message = match native["container"].is_null() {
                true => "script.native is not a list",
                false => "script.native describes a pod, and Onequeue runs nothing on Kubernetes",
            };
            return Err(Problem::new(message, hint));
        }
    };
    // No qsub has `-n` or long options, so an app that uses them was written for Slurm.
    let is_sbatchs =
        words.iter().any(|word| word == "-n" || (word.starts_with("--") && word.len() > 2));
    match scheduler == SchedulerKind::Slurm || is_sbatchs {
        true => of_sbatch(words, context),
        false => of_qsub(words, scheduler, context),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Cluster;

    fn options(native: Value, scheduler: SchedulerKind) -> (String, String) {
        let far = Cluster {
            id: "far".into(),
            names: vec!["head.example.org".into()],
            ..Cluster::default()
        };
        let context = AppContext { clusters: vec![far], ..AppContext::default() };
        let native = read(&native, scheduler, &context).unwrap();
        (native.options.join(" | "), native.clusters.join(","))
    }

    #[test]
    fn blank_values_go_with_their_options_and_an_item_may_hold_both() {
        let native = json!([
            "-N 1",
            "-p",
            "",
            "--exclusive",
            "",
            "--mem",
            4,
            "--comment=a b",
            "--qos=",
            "-Mhead"
        ]);
        let expected = "--nodes=1 | --exclusive | --mem=4 | --comment=a b";
        assert_eq!(options(native, SchedulerKind::Slurm), (expected.into(), "far".into()));
    }

    #[test]
    fn queue_at_a_server_routes_the_job_and_a_queue_on_a_node_does_not() {
        let native = json!(["-q", "big@head", "-lselect=1:ncpus=2,walltime=01:30:00", "-j", "oe"]);
        let expected = "--partition=big | --time=90 | --pbs=-l 'select=1:ncpus=2'";
        assert_eq!(options(native, SchedulerKind::Pbs), (expected.into(), "far".into()));
        let native = json!(["-q", "all.q@node7", "-pe", "smp", 2, "-cwd"]);
        let (options, clusters) = options(native, SchedulerKind::GridEngine);
        assert_eq!(
            (&*options.replace('\'', ""), &*clusters),
            ("--sge=-q all.q@node7 -pe smp 2", "")
        );
    }

    #[test]
    fn pasted_value_stays_one_value() {
        let native = json!(["--comment", "-x --time=9", "-J a --time=9"]);
        assert_eq!(
            options(native, SchedulerKind::Slurm).0,
            "--comment=-x --time=9 | --job-name=a --time=9"
        );
    }

    #[test]
    fn torques_resources_become_options_or_are_named_as_unknown() {
        let native =
            json!({"resources": {"nodes": "2:ppn=28:gpus=1:ib:vis", "walltime": "1:00:00"}});
        let expected = "--nodes=2 | --ntasks-per-node=28 | --gpus-per-node=1 | --constraint=ib&vis | --time=60";
        assert_eq!(options(native, SchedulerKind::Pbs).0, expected);
        let refused = read(
            &json!({"resources": {"pvmem": "1gb"}}),
            SchedulerKind::Pbs,
            &AppContext::default(),
        );
        assert!(refused.unwrap_err().message.contains("'pvmem'"));
    }

    #[test]
    fn app_for_slurm_keeps_its_meaning_on_another_scheduler() {
        assert_eq!(
            options(json!(["-N", 1, "--mem", "1G"]), SchedulerKind::GridEngine).0,
            "--nodes=1 | --mem=1G"
        );
    }
}
