//! Jobs that a scheduler has accepted, but that can never start as they are.

use std::collections::{BTreeMap, HashMap};

use onequeue_api::Finding;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::text::counted;
use onequeue_model::{NativeState, PendingReason, Row};
use onequeue_slurm_syntax::replies::reasons;

use crate::Code;
use crate::evidence::{ClusterEvidence, SchedulerState};
use crate::finding::{FindingExt, join_first_few};

const RESUBMIT: &str =
    "cancel each with 'onequeue cancel ID' and submit it again within the limits";
/// The most distinct reasons to report. PBS puts a job's own figures in its reason, so every job's
/// may differ.
const MAX_REASONS: usize = 20;

/// Returns the CPUs of each partition whose nodes are all known.
fn sizes(layout: &ClusterLayout) -> HashMap<&str, u64> {
    let known = layout
        .partitions
        .iter()
        .filter(|partition| !partition.has_unlisted_nodes && !partition.nodes.is_empty());
    let cpus =
        |partition| layout.nodes_of(partition).map(|(_, node)| u64::from(node.size.cpus)).sum();
    known.map(|partition| (partition.name.as_str(), cpus(partition))).collect()
}

/// Returns why the job can never start and what to do about it, or `None` if it can start.
fn why_never(row: &Row, sizes: &HashMap<&str, u64>) -> Option<(String, String)> {
    let reason = row.reason.as_deref().unwrap_or("no reason is given");
    let explained = || match reasons::read(reason).1 {
        Some(meaning) => format!("{reason:.200} ({meaning})"),
        None => format!("{reason:.200}"),
    };
    Some(match row.pending_reason {
        // Another member of the job's federation may be able to start it.
        _ if row.viable.len() > 1 => return None,
        PendingReason::Refusal if reason.starts_with("PartitionTimeLimit") => {
            (explained(), format!("run 'scontrol update job=NATIVE_ID timelimit=LIMIT', or {RESUBMIT}"))
        }
        PendingReason::Refusal => (explained(), RESUBMIT.to_owned()),
        PendingReason::LaunchFailure => {
            (explained(), "fix what failed on the node, then run 'onequeue release ID'".to_owned())
        }
        _ if reason == "DependencyNeverSatisfied" => (
            format!("{reason} (a job that it waits for has ended the wrong way)"),
            "run 'onequeue cancel ID', or 'scontrol update job=NATIVE_ID dependency=' to let it start".to_owned(),
        ),
        _ => {
            if row.state != NativeState::Pending {
                return None;
            }
            let names = row.placement.partition.as_ref()?;
            let each: Option<Vec<u64>> = names.split(',').map(|name| sizes.get(name).copied()).collect();
            let most = each?.into_iter().max().filter(|most| *most < row.placement.cpus.unwrap_or(0).into())?;
            (format!("it asks for more than the {} of {names}", counted(most, "CPU")), RESUBMIT.to_owned())
        }
    })
}

pub(super) fn never_start(cluster: &ClusterEvidence) -> Vec<Finding> {
    let Ok(SchedulerState { layout, waiting, ids, .. }) = &cluster.answer else {
        return Vec::new();
    };
    let sizes = sizes(layout);
    let mut groups = BTreeMap::<_, Vec<&Row>>::new();
    for row in waiting {
        let Some(mut why) = why_never(row, &sizes) else { continue };
        if groups.len() >= MAX_REASONS && !groups.contains_key(&why) {
            why = ("for other reasons".to_owned(), "'onequeue why ID' gives each one's".to_owned());
        }
        groups.entry(why).or_default().push(row);
    }
    let id = |row: &&Row| match ids.get(row.native_id.as_str()) {
        Some(id) => format!("{id} ({}:{})", cluster.name, row.native_id),
        None => format!("{}:{}", cluster.name, row.native_id),
    };
    let finding = |((why, hint), rows): ((String, String), Vec<&Row>)| {
        let jobs = if rows.len() == 1 { "job" } else { "jobs" };
        let message =
            format!("{jobs} {} can never start: {why}", join_first_few(rows.iter().map(id), ", "));
        let evidence = rows.iter().map(|row| {
            let place = row
                .placement
                .partition
                .as_ref()
                .map(|name| format!(" in {name}"))
                .unwrap_or_default();
            format!("{} is {}'s {:.80}{place}", id(row), row.owner.name, row.name)
        });
        Code::JOB_NEVER_STARTS.finding(&cluster.name, message, hint).with_evidence(evidence)
    };
    groups.into_iter().map(finding).collect()
}
