//! Lines and values that Slurm refuses, and parts that a file lacks.

use std::collections::{BTreeMap, HashSet};

use onequeue_api::{Finding, Severity};
use onequeue_model::Problem;
use onequeue_slurm_syntax::conf::{Entity, Setting};

use super::File;
use crate::Code;
use crate::finding::FindingExt;

/// Keys that take a number without a unit, each with its maximum.
const NUMBERS: [(&str, u64); 13] = [
    ("CPUs", 65535),
    ("Sockets", 65535),
    ("CoresPerSocket", 65535),
    ("ThreadsPerCore", 65535),
    ("PriorityTier", 65535),
    ("PriorityJobFactor", 65535),
    ("RealMemory", u64::MAX),
    ("MemSpecLimit", u64::MAX),
    ("DefMemPerCPU", u64::MAX),
    ("DefMemPerGPU", u64::MAX),
    ("DefMemPerNode", u64::MAX),
    ("MaxMemPerCPU", u64::MAX),
    ("MaxMemPerNode", u64::MAX),
];

fn settings_of(line: &Entity) -> impl Iterator<Item = &Setting> {
    [&line.head].into_iter().chain(&line.settings.0)
}

pub(super) fn bad_lines(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    let unread = conf.unread.iter().map(|problem| {
        let message = format!("{}; what it holds is not checked", problem.message);
        Code::CONF_INCOMPLETE.of(&conf.file, &Problem { message, ..problem.clone() })
    });
    conf.faults
        .iter()
        .map(|problem| Code::CONF_INVALID.of(&conf.file, problem))
        .chain(unread)
        .collect()
}

/// The embedded scheduler accepts `4G` for these keys. Slurm accepts only the suffix `k`, for 1024.
fn invalid_number(setting: &Setting) -> Option<Problem> {
    let (key, most) = NUMBERS.iter().find(|(key, _)| setting.is(key))?;
    let unit = if key.contains("Mem") { " of megabytes" } else { "" };
    let value = setting.value.as_str();
    let (digits, times) =
        value.strip_suffix(['k', 'K']).map_or((value, 1), |digits| (digits, 1024));
    match digits.parse::<u64>().map(|number| number.saturating_mul(times)) {
        Ok(number) if number <= *most => None,
        Ok(_) => {
            Some(setting.fault("the number is too large", format_args!("give at most {most}")))
        }
        Err(_) if ["unlimited", "infinite"].iter().any(|word| setting.has(word)) => None,
        Err(_) => Some(setting.fault(
            "the value is not a plain number",
            format_args!("give a whole number{unit}, in digits alone"),
        )),
    }
}

pub(super) fn bad_values(File { conf, faults, .. }: &File<'_>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    let settings = conf.nodes.iter().chain(&conf.partitions).flat_map(|line| &line.settings.0);
    let numbers: Vec<Problem> =
        conf.settings.0.iter().chain(settings).filter_map(invalid_number).collect();
    // Slurm starts in spite of an unknown node on these lines.
    let harmless: HashSet<&String> = conf
        .down_nodes
        .iter()
        .chain(&conf.node_sets)
        .flat_map(settings_of)
        .map(|setting| &setting.place)
        .collect();
    let finding = |fault: &Problem| {
        let names_unknown = fault.message.contains("no NodeName line declares");
        let is_harmless = fault.place.as_ref().is_some_and(|place| harmless.contains(place));
        let finding = Code::CONF_INVALID.of(&conf.file, fault);
        match names_unknown {
            true if !conf.unread.is_empty() => None,
            true if is_harmless => Some(finding.with_severity(Severity::Warning)),
            _ => Some(finding),
        }
    };
    // Each message begins by quoting its setting, so that part identifies duplicates.
    let is_new = |fault: &&Problem| {
        seen.insert((fault.place.clone(), fault.message.split(", ").next().map(str::to_owned)))
    };
    numbers.iter().chain(faults).filter(is_new).filter_map(finding).collect()
}

/// Finds lines with two cluster-wide settings. A space in a list turns the rest of the list into a
/// second setting.
pub(super) fn several_settings_on_a_line(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    let mut crowded = BTreeMap::new();
    for pair in conf.settings.0.windows(2) {
        if let [first, second] = pair
            && first.place == second.place
            && !first.key.eq_ignore_ascii_case(&second.key)
        {
            crowded.entry(&first.place).or_insert((&first.key, &second.key));
        }
    }
    let finding = |(place, (first, second))| {
        Code::CONF_INVALID.finding(
            place,
            format!(
                "{second:.60} follows {first:.60} on one line, where Slurm takes only one setting"
            ),
            "give each setting a line of its own, and leave no space in a list",
        )
    };
    crowded.into_iter().map(finding).collect()
}

/// Missing parts are only warnings, since a fragment of a site's file is worth checking too.
pub(super) fn missing_parts(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    if !conf.unread.is_empty() || !conf.faults.is_empty() {
        return Vec::new();
    }
    let lacks = |key| conf.settings.get(key).is_none();
    let parts = [
        ("ClusterName", lacks("ClusterName")),
        ("SlurmctldHost", lacks("SlurmctldHost")),
        ("NodeName", conf.nodes.is_empty() && lacks("MaxNodeCount")),
        ("PartitionName", conf.partitions.is_empty()),
    ];
    let missing: Vec<&str> =
        parts.iter().filter(|(_, lacks)| *lacks).map(|(key, _)| *key).collect();
    vec![match missing.len() {
        0 => return Vec::new(),
        count if count == parts.len() && conf.settings.0.is_empty() => {
            Code::CONF_INVALID.finding(&conf.file, "it has no settings", "name a slurm.conf")
        }
        _ => Code::CONF_INCOMPLETE.finding(
            &conf.file,
            format!("it has no {} line, which a controller needs", missing.join(" or ")),
            "add what is missing, unless this is only a part of the file",
        ),
    }]
}
