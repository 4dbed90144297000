//! The trait that every adapter implements, and its arguments.

use async_trait::async_trait;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::lifecycle::CommandKind;
use onequeue_model::{Job, Listing, NativeOption, Problem, Request, Resources, SubmissionId};
use onequeue_spool::RunSpec;

use crate::capabilities::{
    Accounting, Diagnostics, FairShare, Federation, History, Inventory, JobUpdates, Messages,
    NodeAccess, Priorities, SshToNodes, UsageRecords,
};
use crate::{AdapterError, SchedulerInfo};

/// One scheduler, as one user reaches it. Every call but `changed` ends within a deadline.
///
/// The first six methods are required. The others have defaults that suit a scheduler without the
/// feature.
#[async_trait]
pub trait Adapter: Send + Sync {
    async fn describe(&self) -> Result<SchedulerInfo, AdapterError>;

    /// Refuses an option that the scheduler cannot honour, or returns warnings about the options.
    /// A refusal is a clause that follows the cluster's name, such as "does not support --nice".
    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem>;

    /// Lists the jobs of this scheduler alone, never a view that merges a federation's members.
    async fn list(&self, query: ListQuery<'_>) -> Result<Listing, AdapterError>;

    async fn submit(&self, submit: &SubmitRequest<'_>) -> Submitted;

    /// Sends a control request for some jobs, and returns those for which it was refused. Only a
    /// later listing shows whether the request had its effect.
    async fn control(
        &self,
        instruction: &CommandKind,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError>;

    /// Returns the nodes, partitions and reservations. Unless `full` is set, only the nodes need be
    /// read anew.
    async fn nodes(&self, full: bool) -> Result<ClusterLayout, AdapterError>;

    /// Refuses resources that cannot be requested from the scheduler, as `check` does options.
    fn check_resources(
        &self,
        _resources: &Resources,
        _options: &[NativeOption],
        _scheduler: &SchedulerInfo,
    ) -> Result<(), Problem> {
        Ok(())
    }

    /// Whether the scheduler can take a job as Slurm's own sbatch would have it: under an id that
    /// becomes the job's, as a whole array with its limit, and while it waits for a dependency.
    fn is_slurm(&self) -> bool {
        false
    }

    /// Whether the scheduler's submit command takes the word after this long option, which Onequeue
    /// does not know, as the option's value.
    async fn option_takes_value(&self, _name: &str) -> bool {
        false
    }

    /// The job option that passes words to this kind of scheduler alone, such as `pbs` for `--pbs`.
    fn own_option(&self) -> Option<&'static str> {
        None
    }

    /// Lists at least these jobs, so that their ids can be verified just before they are used.
    /// Returns `None` if the scheduler never reissues an id after a crash.
    async fn list_by_id(&self, _native_ids: &[String]) -> Result<Option<Listing>, AdapterError> {
        Ok(None)
    }

    /// Returns when a new listing would differ from the last, if the scheduler can tell.
    async fn changed(&self) {
        std::future::pending().await
    }

    fn accounting(&self) -> Option<&dyn Accounting> {
        None
    }

    fn history(&self) -> Option<&dyn History> {
        None
    }

    fn usage_records(&self) -> Option<&dyn UsageRecords> {
        None
    }

    fn fair_share(&self) -> Option<&dyn FairShare> {
        None
    }

    fn inventory(&self) -> Option<&dyn Inventory> {
        None
    }

    fn priorities(&self) -> Option<&dyn Priorities> {
        None
    }

    fn federation(&self) -> Option<&dyn Federation> {
        None
    }

    fn job_updates(&self) -> Option<&dyn JobUpdates> {
        None
    }

    fn messages(&self) -> Option<&dyn Messages> {
        None
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        None
    }

    fn node_access(&self) -> &dyn NodeAccess {
        &SshToNodes
    }
}

/// The jobs that a listing must cover.
#[derive(Clone, Copy)]
pub struct ListQuery<'a> {
    /// The jobs of the user who asks are enough, which costs a busy scheduler far less. A listing
    /// that does leave out other users' jobs is marked `is_own_only`.
    pub own_only: bool,
    /// Returns the attempts that Onequeue follows on the cluster. Only a scheduler whose jobs can
    /// move out of its ordinary listing needs to call this.
    pub tracked: &'a (dyn Fn() -> Vec<TrackedJob> + Sync),
}

impl ListQuery<'_> {
    /// All users' jobs, with no search for any particular one.
    pub const ALL: Self = Self { own_only: false, tracked: &Vec::new };
}

/// An attempt that a listing has to cover.
#[derive(Clone, Debug, Default)]
pub struct TrackedJob {
    pub native_id: Option<String>,
    pub token: Option<SubmissionId>,
    /// The partition that the attempt was submitted to.
    pub partition: Option<String>,
}

/// One attempt to submit, or the attempts of several tasks as one native array.
pub struct SubmitRequest<'a> {
    /// The job, whose directory is already staged.
    pub job: &'a Job,
    /// All tasks of a native array, `job` among them. Empty for any other submit.
    pub tasks: &'a [Job],
    /// The tasks are their whole array, under their own indices.
    pub is_whole_array: bool,
    /// The most of those tasks that may run at once, which the scheduler has to enforce.
    pub limit: Option<u32>,
    /// The job's request, in the cluster's own names.
    pub request: &'a Request,
    pub token: &'a SubmissionId,
    pub scheduler: &'a SchedulerInfo,
    /// The members of the native federation that may run the attempt. Empty if any may.
    pub pin: &'a [String],
    /// The cluster may not have the job's working directory.
    pub needs_staging: bool,
}

impl<'a> SubmitRequest<'a> {
    /// Whether the scheduler must not start the attempt until Onequeue says that its dependency is
    /// met. This is asked only of Slurm.
    pub fn is_parked(&self) -> bool {
        self.tasks.iter().chain([self.job]).any(|job| job.dependency.is_some())
    }

    /// How the attempt is to run, with the scheduler's defaults applied.
    pub(crate) fn run_spec(&self) -> RunSpec<'a> {
        let Self { job, tasks, is_whole_array, request, token, scheduler, needs_staging, .. } =
            *self;
        RunSpec {
            job,
            tasks,
            is_whole_array,
            request,
            token,
            needs_staging,
            appends_output: request.append.unwrap_or(scheduler.appends_output),
            // The drop-in `sbatch` does as Slurm has since 23.02. submitit makes a job's directory
            // only when it has the id, and a job may start sooner than that.
            makes_output_directories: request.drop_in || scheduler.makes_output_directories,
            program: onequeue_exec::program().ok(),
        }
    }
}

/// A job for which the scheduler refused a control request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub native_id: String,
    pub why: String,
}
