//! Groups the tasks of arrays into native arrays.

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_adapters::SchedulerInfo;
use onequeue_model::{Job, JobId, array};
use onequeue_spool::native_index;

/// Splits the jobs into batches of at most `size`, keeping their order. Each batch is one submit. An
/// array that is to go whole is not split.
pub fn batches(
    jobs: &[Arc<Job>],
    scheduler: Option<&SchedulerInfo>,
    size: usize,
) -> Vec<Vec<JobId>> {
    let mut batches = Vec::<Vec<JobId>>::new();
    // For each group of compatible tasks: the position of the batch that is being filled, and its
    // array indices.
    let mut open = HashMap::<_, (usize, Vec<u32>)>::new();
    for job in jobs {
        let joins = |so_far: &[u32]| {
            let admitted = |index: &u32| {
                scheduler.is_some_and(|scheduler| scheduler.admits_to_array(so_far, *index))
            };
            let has_room = so_far.len() < size || job.routing.with_whole_array;
            native_index(job).filter(|index| has_room && admitted(index))
        };
        let block = job.array_index().map(|index| index / array::BLOCK);
        let kind = (job.group(), block, job.hold, job.routing.is_race(), &job.routing.excluded);
        if let Some((place, indices)) = open.get_mut(&kind)
            && let Some((index, batch)) = joins(indices).zip(batches.get_mut(*place))
        {
            indices.push(index);
            batch.push(job.id);
        } else {
            open.extend(joins(&[]).map(|index| (kind, (batches.len(), vec![index]))));
            batches.push(vec![job.id]);
        }
    }
    batches
}
