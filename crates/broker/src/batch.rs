//! Gathers the tasks of arrays into native arrays.

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_adapters::{Description, native_index};
use onequeue_model::{Job, JobId, array};

/// Parts the jobs into submits of at most `size`, keeping their order.
pub(crate) fn batches(
    jobs: &[Arc<Job>],
    scheduler: Option<&Description>,
    size: usize,
) -> Vec<Vec<JobId>> {
    let (mut batches, mut open) = (Vec::<Vec<JobId>>::new(), HashMap::new());
    let max_array_size = scheduler.map_or(0, |it| it.max_array_size);
    for job in jobs {
        let fits = native_index(job).is_some_and(|index| index < max_array_size);
        let block = job.array_index.map(|index| index / array::BLOCK);
        let kind = (job.group(), block, job.hold, job.routing.is_race(), &job.routing.barred);
        let batch =
            open.get(&kind).filter(|_| fits).and_then(|place: &usize| batches.get_mut(*place));
        match batch.filter(|batch| batch.len() < size) {
            Some(batch) => batch.push(job.id),
            None => {
                open.extend(fits.then_some((kind, batches.len())));
                batches.push(vec![job.id]);
            }
        }
    }
    batches
}
