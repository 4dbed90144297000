//! Values that must be one of a few words. A word from any version of Slurm is accepted.

use std::collections::HashSet;

use onequeue_api::{Finding, Severity};
use onequeue_model::Problem;
use onequeue_slurm_syntax::conf::{Setting, Settings};

use super::File;
use crate::Code;
use crate::finding::FindingExt;

/// Each key, its plugins' prefix, the plugins of current Slurm, and those of older versions.
const PLUGINS: [(&str, &str, &str, &str); 4] = [
    ("PreemptType", "preempt/", "partition_prio qos none", "job_prio"),
    ("PriorityType", "priority/", "multifactor basic", "multifactor2"),
    ("SchedulerType", "sched/", "backfill builtin", "hold wiki wiki2"),
    ("SelectType", "select/", "cons_tres linear", "cons_res cray cray_aries serial alps bluegene"),
];
/// `SelectTypeParameters` may have at most one of these, and any of [`SELECT_FLAGS`].
const CONSUMED: &str =
    "CR_CPU CR_CPU_Memory CR_Core CR_Core_Memory CR_Socket CR_Socket_Memory CR_Memory";
const SELECT_FLAGS: &str = "\
    CR_ONE_TASK_PER_CORE CR_CORE_DEFAULT_DIST_BLOCK CR_LLN CR_Pack_Nodes CR_ALLOCATE_FULL_SOCKET \
    CR_NO_DIST_TOPO_BLOCK LL_SHARED_GRES MULTIPLE_SHARING_GRES_PJ ENFORCE_BINDING_GRES \
    ONE_TASK_PER_SHARING_GRES OTHER_CONS_RES OTHER_CONS_TRES NHC_ABSOLUTELY_NO NHC_No NHC_No_Steps";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

fn distance(typed: &str, word: &str) -> usize {
    strsim::osa_distance(&format!("{typed:.60}").to_lowercase(), &word.to_lowercase())
}

fn plugin(
    setting: &Setting,
    kind: &str,
    present: &str,
    older: &str,
) -> Option<(Problem, Severity)> {
    let value = setting.value.to_lowercase();
    let name = value.rsplit('/').next().unwrap_or(&value);
    let is_of_kind = value.strip_prefix(kind) == Some(name) && !name.is_empty();
    if is_of_kind && (is_among(name, present) || is_among(name, older)) {
        return None;
    }
    let is_near = |known: &&str| {
        distance(name, known) <= 2 || name.starts_with(known) || known.starts_with(name)
    };
    let meant = present.split(' ').filter(is_near).min_by_key(|known| distance(name, known));
    let all: Vec<String> = present.split(' ').map(|name| format!("{kind}{name}")).collect();
    let hint = match meant {
        Some(name) => format!("write {}={kind}{name}", setting.key),
        None => format!("give one of {}", all.join(", ")),
    };
    Some(if is_of_kind && meant.is_none() {
        let why = "Slurm comes with no such plugin, so the site must have built its own";
        (setting.fault(why, hint), Severity::Warning)
    } else {
        (setting.fault("Slurm has no such plugin", hint), Severity::Error)
    })
}

fn select_parameters(settings: &Settings) -> Option<Problem> {
    let setting = settings.get("SelectTypeParameters")?;
    let words = || setting.value.split(',').filter(|word| !word.is_empty());
    if let Some(word) =
        words().find(|word| !is_among(word, CONSUMED) && !is_among(word, SELECT_FLAGS))
    {
        let known = CONSUMED.split(' ').chain(SELECT_FLAGS.split(' '));
        let nearest = known.min_by_key(|known| distance(word, known))?;
        return Some(setting.fault(
            format_args!("Slurm does not know {word:.60}"),
            format_args!("take it out, or write a word that it knows, such as {nearest}"),
        ));
    }
    (words().filter(|word| is_among(word, CONSUMED)).count() > 1).then(|| {
        setting.fault(
            "Slurm takes only one word for what is scheduled",
            format_args!("keep one of {}", CONSUMED.replace(' ', ", ")),
        )
    })
}

fn oversubscribe(partition: &Settings) -> Option<Problem> {
    let setting = partition.get("OverSubscribe")?;
    let is_known = match setting.value.split_once(':') {
        Some((word, _)) => is_among(word, "YES FORCE"),
        None => is_among(&setting.value, "NO YES FORCE EXCLUSIVE"),
    };
    let hint = "give NO, EXCLUSIVE, YES or FORCE; the last two may have a count, as in FORCE:2";
    (!is_known).then(|| setting.fault("Slurm does not know the value", hint))
}

/// Checks a partition's state. Slurm looks only at how the value begins.
fn state(partition: &Settings) -> Option<Problem> {
    let setting = partition.get("State")?;
    let value = setting.value.to_uppercase();
    (!["UP", "DOWN", "DRAIN", "INACTIVE"].iter().any(|state| value.starts_with(state)))
        .then(|| setting.fault("Slurm does not know the value", "give UP, DOWN, DRAIN or INACTIVE"))
}

pub(super) fn unknown(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    let plugins = PLUGINS.iter().filter_map(|(key, kind, present, older)| {
        plugin(conf.settings.get(key)?, kind, present, older)
    });
    let of_partitions = conf.partitions.iter().flat_map(|line| {
        [select_parameters, oversubscribe, state].map(|check| check(&line.settings))
    });
    let others = [select_parameters(&conf.settings)].into_iter().chain(of_partitions).flatten();
    // An error in a `DEFAULT` line recurs for each line that inherits from it.
    let mut seen = HashSet::new();
    (plugins.chain(others.map(|fault| (fault, Severity::Error))))
        .filter(|(fault, _)| seen.insert(fault.to_string()))
        .map(|(fault, severity)| Code::CONF_INVALID.of(&conf.file, &fault).with_severity(severity))
        .collect()
}
