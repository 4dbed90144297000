//! Jobs that a scheduler has accepted, and will never start as they are.

use std::collections::{BTreeMap, HashMap};

use onequeue_api::Finding;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::text::counted;
use onequeue_model::{NativeState, PendingReason, Row};
use onequeue_slurm_syntax::replies::reasons;

use crate::Code;
use crate::evidence::{Answer, Case};
use crate::finding::{Amend, some_of};

const RESUBMIT: &str =
    "cancel each with 'onequeue cancel ID' and submit it again within the limits";
/// PBS puts a job's own figures in its reason, so that each may differ.
const MAX_REASONS: usize = 20;

/// The CPUs of each partition whose nodes are all known.
fn sizes(layout: &ClusterLayout) -> HashMap<&str, u64> {
    let known =
        layout.partitions.iter().filter(|it| !it.has_unlisted_nodes && !it.nodes.is_empty());
    let cpus =
        |partition| layout.nodes_of(partition).map(|(_, node)| u64::from(node.size.cpus)).sum();
    known.map(|partition| (partition.name.as_str(), cpus(partition))).collect()
}

/// Why it can never start, and what to do.
fn obstacle(row: &Row, sizes: &HashMap<&str, u64>) -> Option<(String, String)> {
    let reason = row.reason.as_deref().unwrap_or("no reason is given");
    let explained = || match reasons::read(reason).1 {
        Some(meaning) => format!("{reason:.200} ({meaning})"),
        None => format!("{reason:.200}"),
    };
    Some(match row.pending_reason {
        // Another member of its federation may.
        _ if row.viable.len() > 1 => return None,
        PendingReason::Refusal if reason.starts_with("PartitionTimeLimit") => {
            (explained(), format!("run 'scontrol update job=NATIVE_ID timelimit=LIMIT', or {RESUBMIT}"))
        }
        PendingReason::Refusal => (explained(), RESUBMIT.to_owned()),
        PendingReason::FalseStart => {
            (explained(), "mend what failed on the node, then run 'onequeue release ID'".to_owned())
        }
        _ if reason == "DependencyNeverSatisfied" => (
            format!("{reason} (a job that it waits for has ended the wrong way)"),
            "run 'onequeue cancel ID', or 'scontrol update job=NATIVE_ID dependency=' to let it start".to_owned(),
        ),
        _ => {
            let names = row.placement.partition.as_ref().filter(|_| row.state == NativeState::Pending)?;
            let each: Option<Vec<u64>> = names.split(',').map(|name| sizes.get(name).copied()).collect();
            let most = each?.into_iter().max().filter(|most| *most < row.placement.cpus.unwrap_or(0).into())?;
            (format!("it asks for more than the {} of {names}", counted(most, "CPU")), RESUBMIT.to_owned())
        }
    })
}

pub(super) fn never_start(case: &Case) -> Vec<Finding> {
    let Ok(Answer { layout, waiting, ids, .. }) = &case.answer else { return Vec::new() };
    let (sizes, mut alike) = (sizes(layout), BTreeMap::<_, Vec<&Row>>::new());
    for row in waiting {
        let Some(mut why) = obstacle(row, &sizes) else { continue };
        if alike.len() >= MAX_REASONS && !alike.contains_key(&why) {
            why = ("for other reasons".to_owned(), "'onequeue why ID' gives each one's".to_owned());
        }
        alike.entry(why).or_default().push(row);
    }
    let id = |row: &&Row| match ids.get(&row.native_id) {
        Some(id) => format!("{id} ({}:{})", case.name, row.native_id),
        None => format!("{}:{}", case.name, row.native_id),
    };
    let finding = |((why, hint), rows): ((String, String), Vec<&Row>)| {
        let jobs = if rows.len() == 1 { "job" } else { "jobs" };
        let message =
            format!("{jobs} {} can never start: {why}", some_of(rows.iter().map(id), ", "));
        let evidence = rows.iter().map(|row| {
            let place =
                row.placement.partition.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
            format!("{} is {}'s {:.80}{place}", id(row), row.owner.name, row.name)
        });
        Code::JOB_NEVER_STARTS.finding(&case.name, message, hint).showing(evidence)
    };
    alike.into_iter().map(finding).collect()
}
