//! Resolves the names that users give to jobs: ids, tasks, ranges of tasks, and
//! `CLUSTER:NATIVE_ID`.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_model::{
    ErrorKind, Indices, Job, JobId, JobRef, JobRefError, NativeId, RequestError, State, array,
    tasks,
};

use super::Query;
use crate::access::{Caller, FEW_JOBS};
use crate::adoption::{array_of, listed_array};
use crate::clusters::items;
use crate::jobs::no_such_job;

const MAX_NAMED_TASKS: usize = 10_000;

/// Of all the jobs that have had a native id, returns those that the id refers to now: the latest
/// of each task, and none from before the id was last reissued.
fn current(jobs: Vec<Job>, native_id: &str) -> Vec<Job> {
    let whole = |job: &Job| job.attempts.iter().any(|c| c.native_id.as_deref() == Some(native_id));
    let newest_whole = jobs.iter().rposition(whole);
    let mut tasks = BTreeMap::new();
    for (index, job) in jobs.into_iter().enumerate() {
        match newest_whole {
            Some(newest) if index < newest => {}
            Some(newest) if index == newest => drop(tasks.insert(None, job)),
            _ => {
                tasks.remove(&None);
                tasks.insert(job.native_id().map(str::to_owned), job);
            }
        }
    }
    let mut jobs: Vec<Job> = tasks.into_values().collect();
    jobs.sort_by_key(|job| job.id);
    jobs
}

/// What a name refers to. A range of tasks is read in small parts, so that it delays no commit.
pub(super) enum Named {
    Jobs(Vec<Arc<Job>>),
    Tasks { array: Arc<Job>, ids: Vec<JobId> },
}

impl Query {
    /// Returns the job, or the tasks of an array, that a name refers to. The result is never empty.
    pub(crate) async fn resolve(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<Vec<Arc<Job>>, RequestError> {
        let named = self.look_up(caller, name).await?;
        let mut jobs = Vec::new();
        if let Named::Tasks { ids, .. } = &named {
            caller.await_turn_to_read(ids.len()).await?;
        }
        self.read_each(caller, named, |job| jobs.push(job)).await?;
        if jobs.is_empty() { Err(no_such_job(name)) } else { Ok(jobs) }
    }

    pub(super) async fn read_each(
        &self,
        caller: &Caller,
        named: Named,
        mut take: impl FnMut(Arc<Job>),
    ) -> Result<(), RequestError> {
        let (array, ids) = match named {
            Named::Jobs(jobs) => {
                jobs.into_iter().for_each(take);
                return Ok(());
            }
            Named::Tasks { array, ids } => (array, ids),
        };
        for ids in ids.chunks(FEW_JOBS) {
            let array = Arc::clone(&array);
            let ids = ids.to_vec();
            let read = self.jobs.ledger.read(move |records| {
                let task = |id| match array::unexpanded_task(&array, id) {
                    Some(task) => Some(Ok(task)),
                    None => records.job(id).transpose(),
                };
                ids.into_iter().filter_map(task).collect()
            });
            let tasks: Vec<Job> = read.await?;
            tasks.into_iter().filter(|task| caller.sees(task)).map(Arc::new).for_each(&mut take);
        }
        Ok(())
    }

    pub(super) async fn look_up(&self, caller: &Caller, name: &str) -> Result<Named, RequestError> {
        let hint =
            "give the id that submit printed, ID_INDEX, ID_[FIRST-LAST] or CLUSTER:NATIVE_ID";
        let wrong = |error: &dyn std::fmt::Display| ErrorKind::Invalid.because(error, hint);
        let Some((array, list)) = name.strip_suffix(']').and_then(|rest| rest.split_once("_["))
        else {
            let name = name.parse().map_err(|error| wrong(&error))?;
            return self.find(caller, &name).await.map(Named::Jobs);
        };
        let named: Indices =
            list.split('%').next().unwrap_or(list).parse().map_err(|error| wrong(&error))?;
        let Ok(array @ JobRef::Id(_)) = array.parse() else {
            return Err(wrong(&JobRefError(name.to_owned())));
        };
        let mut found = self.find(caller, &array).await?;
        if found.iter().any(|job| job.first_task().is_some()) {
            found.retain(|task| {
                task.array_index().is_some_and(|index| named.position(index).is_some())
            });
            return Ok(Named::Jobs(found));
        }
        let whole = found.pop().ok_or_else(|| no_such_job(name))?;
        if whole.array().is_some_and(|array| array.indices == named) {
            return Ok(Named::Jobs(vec![whole]));
        }
        let ids = named.iter().filter_map(|index| array::task_id(&whole, index));
        let ids: Vec<JobId> = ids.take(MAX_NAMED_TASKS + 1).collect();
        if ids.len() > MAX_NAMED_TASKS {
            let message = format!("a range names more tasks than the limit of {MAX_NAMED_TASKS}");
            return Err(
                ErrorKind::TooLarge.because(message, "name the whole array, or fewer tasks")
            );
        }
        Ok(Named::Tasks { array: whole, ids })
    }

    /// Returns the jobs that a parsed name refers to. The result is never empty.
    pub async fn find(
        &self,
        caller: &Caller,
        name: &JobRef,
    ) -> Result<Vec<Arc<Job>>, RequestError> {
        let by_id = async |id: JobId| {
            self.adoption
                .job_numbered(caller, id.0)
                .await?
                .filter(|job| caller.sees(job))
                .ok_or_else(|| no_such_job(name))
        };
        match name.clone() {
            JobRef::Id(id) => match by_id(id).await? {
                first if first.id != id && first.first_task().is_some() => {
                    self.adopted_tasks(caller, &first, None, name).await
                }
                job => Ok(vec![job]),
            },
            JobRef::Task { array, index } => {
                let whole = by_id(array).await?;
                if whole.first_task() == Some(whole.id) {
                    return self.adopted_tasks(caller, &whole, Some(index), name).await;
                }
                let hint = match whole.array() {
                    Some(array) => format!("its indices are {:.200}", array.indices.to_string()),
                    None => format!("it is not an array; name it as {array}"),
                };
                let missing =
                    ErrorKind::NotFound.because(format!("job {array} has no task {index}"), hint);
                Ok(vec![by_id(array::task_id(&whole, index).ok_or(missing)?).await?])
            }
            JobRef::Native { cluster, native_id } => {
                self.clusters.named(&self.clusters.snapshot(), Some(&cluster))?;
                let read = self.jobs.ledger.read(move |records| {
                    Ok(current(records.by_native_id(&cluster, &native_id)?, &native_id))
                });
                let jobs: Vec<_> =
                    read.await?.into_iter().filter(|job| caller.sees(job)).map(Arc::new).collect();
                if jobs.is_empty() { Err(self.not_in_ledger(caller, name)) } else { Ok(jobs) }
            }
        }
    }

    /// Returns the tasks, or one task, of the adopted array that `first` stands for.
    async fn adopted_tasks(
        &self,
        caller: &Caller,
        first: &Job,
        index: Option<u32>,
        name: &JobRef,
    ) -> Result<Vec<Arc<Job>>, RequestError> {
        let (cluster, array) = array_of(first).ok_or_else(|| no_such_job(name))?;
        let array = NativeId::from(array);
        let native_id = index.map_or(array.to_string(), |index| array.task(index).into());
        let native = JobRef::Native { cluster: cluster.to_owned(), native_id };
        let mut tasks = Box::pin(self.find(caller, &native)).await?;
        // The cluster may have given the id to another array since.
        tasks.retain(|task| task.first_task() == Some(first.id));
        if tasks.is_empty() { Err(no_such_job(name)) } else { Ok(tasks) }
    }

    /// Explains a native id that the ledger lacks. It may be that of a task which is far back in
    /// a large adopted array.
    fn not_in_ledger(&self, caller: &Caller, name: &JobRef) -> RequestError {
        let JobRef::Native { cluster, native_id } = name else { return no_such_job(name) };
        let Some(array) = NativeId::from(native_id.as_str()).array() else {
            return no_such_job(name);
        };
        let whole = Some((cluster.as_str(), array.to_string()));
        let tasks = self
            .jobs
            .ledger
            .open_jobs_on(&[cluster], |job| array_of(job) == whole && caller.sees(job));
        let listed = tasks.first().and_then(|task| listed_array(&self.clusters.snapshot(), task));
        if !listed.is_some_and(|(listing, _)| listing.left_out.has(native_id)) {
            return no_such_job(name);
        }
        ErrorKind::NotFound.because(
            format!(
                "{cluster} lists the task {native_id}, but Onequeue follows only the first {} \
                 waiting tasks of an adopted array",
                tasks::LISTED
            ),
            format!(
                "name the whole array as {cluster}:{array}, or use the scheduler's own command"
            ),
        )
    }

    /// Returns the tasks of an array that have a record. Finished ones are included only if
    /// `finished` is true.
    pub async fn tasks(
        &self,
        caller: &Caller,
        whole: &Arc<Job>,
        finished: bool,
    ) -> Result<Vec<Arc<Job>>, RequestError> {
        if finished {
            caller.await_turn_to_read(array::records(whole) as usize).await?;
        }
        let whole = Arc::clone(whole);
        Ok(match (whole.array(), finished) {
            (None, _) => Vec::new(),
            (Some(_), false) => self
                .jobs
                .ledger
                .open_jobs(|job| job.array_id() == Some(whole.id) && !job.state.is_final()),
            (Some(_), true) => self
                .jobs
                .ledger
                .read(move |records| records.tasks(&whole))
                .await?
                .into_iter()
                .map(Arc::new)
                .collect(),
        })
    }

    /// Returns one job for a name. For several tasks, it prefers an unfinished one, and then one
    /// that did not complete.
    pub async fn resolve_one(&self, caller: &Caller, name: &str) -> Result<Arc<Job>, RequestError> {
        let order = |job: &Arc<Job>| (job.state.is_final(), job.state == State::Completed);
        let mut best = None;
        let keep_best = |job| best = best.take().into_iter().chain([job]).min_by_key(order);
        self.read_each(caller, self.look_up(caller, name).await?, keep_best).await?;
        best.ok_or_else(|| no_such_job(name))
    }

    /// Returns the named jobs, and the tasks of the arrays among them. Finished tasks are included
    /// only if `finished` is true.
    pub async fn named(
        &self,
        caller: &Caller,
        names: &[String],
        finished: bool,
    ) -> Result<Targets, RequestError> {
        let mut jobs = Targets::new();
        let names = names.join(",");
        for name in items(Some(&names)).unwrap_or_default() {
            for job in self.resolve(caller, name).await? {
                for task in self.tasks(caller, &job, finished).await? {
                    jobs.entry(task.id).or_insert((task, false));
                }
                jobs.insert(job.id, (job, true));
            }
            caller.await_turn_to_read(jobs.len()).await?;
        }
        Ok(jobs)
    }
}

/// The jobs of a control request. The flag is true if the job was named itself, and not selected by
/// a filter or through its array.
pub type Targets = BTreeMap<JobId, (Arc<Job>, bool)>;

#[cfg(test)]
mod tests {
    use onequeue_model::Attempt;

    use super::*;

    fn meant(native_ids: &[&str]) -> Vec<u64> {
        let job = |(id, native_id): (u64, &&str)| Job {
            id: JobId(id),
            attempts: vec![Attempt {
                native_id: Some(native_id.to_string()),
                ..Attempt::default()
            }],
            ..Job::default()
        };
        current((1..).zip(native_ids).map(job).collect(), "7").iter().map(|job| job.id.0).collect()
    }

    #[test]
    fn reissued_native_id_means_its_latest_job_or_array() {
        assert_eq!(meant(&["7", "7"]), [2]);
        assert_eq!(meant(&["7_1", "7_2", "7"]), [3]);
        assert_eq!(meant(&["7", "7_1", "7_2"]), [2, 3]);
        assert_eq!(meant(&["7_1", "7_1"]), [2]);
    }
}
