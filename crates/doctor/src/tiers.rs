//! Checks whether the priority numbers reflect the partitions' tiers, in a file or on a controller.

use std::collections::BTreeMap;

use onequeue_api::Finding;

use crate::Code;
use crate::finding::{FindingExt, join_first_few};

pub(crate) struct PartitionRank<'a> {
    pub partition: &'a str,
    pub tier: u32,
    pub job_factor: u32,
}

/// `weight` is zero unless the priority is multifactor.
pub(crate) fn not_in_priority(
    subject: &str,
    weight: u32,
    ranks: &[PartitionRank<'_>],
) -> Option<Finding> {
    let factor = ranks.first()?.job_factor;
    let mut tiers: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    ranks.iter().for_each(|rank| tiers.entry(rank.tier).or_default().push(rank.partition));
    if weight == 0 || tiers.len() < 2 || ranks.iter().any(|rank| rank.job_factor != factor) {
        return None;
    }
    let message = format!(
        "the partitions differ in PriorityTier, but all have PriorityJobFactor={factor}, so \
         PriorityWeightPartition={weight} adds the same to every job and sprio cannot show the tiers"
    );
    let each = |(tier, names): (&u32, &Vec<&str>)| {
        format!("PriorityJobFactor={tier} to {}", join_first_few(names, ", "))
    };
    let hint = format!(
        "the tiers work as they are; to see them in sprio, add {}, and run 'scontrol reconfigure'",
        join_first_few(tiers.iter().map(each), "; ")
    );
    let evidence = tiers
        .iter()
        .map(|(tier, names)| format!("PriorityTier={tier}: {}", join_first_few(names, ", ")));
    Some(Code::TIER_NOT_IN_PRIORITY.finding(subject, message, hint).with_evidence(evidence))
}
