//! Checks whether one number could be both a native job id and a Onequeue job id.

use onequeue_api::Finding;
use onequeue_model::id_range;

use crate::Code;
use crate::evidence::{ClusterEvidence, SchedulerState};
use crate::finding::FindingExt;

pub(super) fn overlap(cluster: &ClusterEvidence) -> Vec<Finding> {
    let Ok(SchedulerState { native_ids, own_ids: (first, last), .. }) = &cluster.answer else {
        return Vec::new();
    };
    let near = native_ids.iter().filter(|id| id_range::is_near(**id, &(*first..=*last)));
    let finding = |native_id| {
        let message = "its native job ids are close to Onequeue's, and the drop-in commands refuse \
                       a number that is the id of two jobs";
        let far = (last / 1_000_000_000 + 1) * 1_000_000_000 + 1;
        let hint = format!("set 'first_job_id' in onequeue.yml far above both, such as to {far}");
        Code::JOB_IDS_OVERLAP.finding(&cluster.name, message, hint).with_evidence([
            format!("its ids have reached about {native_id}"),
            format!("Onequeue's ids run from {first} to {last} so far"),
        ])
    };
    near.max().map(finding).into_iter().collect()
}
