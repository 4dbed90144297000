//! The reasons for which a command does not fall through to Slurm's own.

use crate::client::ClientError;

/// Each message completes the sentence "Slurm's own command cannot be used instead, because".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    // A daemon may be at work.
    #[error("a daemon may have received the request")]
    MayHaveBeenReceived,
    #[error("the daemon is not known to be down")]
    OtherFailure,
    #[error("a daemon may have received an earlier submit with this idempotency key")]
    HasIdempotencyKey,

    // The answer would mislead.
    #[error(
        "it would leave out jobs or show them under other ids, so they would seem to have ended"
    )]
    PartialListing,
    #[error("only the daemon can answer this")]
    OnlyDaemonAnswers,

    // The site's rules cannot be known.
    #[error("with ONEQUEUE_URL set, the site's clusters and rules are not known on this host")]
    RemoteClient,
    #[error("the configuration cannot be used: {0}")]
    UnusableConfiguration(String),
    #[error("no daemon on this host has left word of its drains and job ids")]
    NoSummary,
    #[error("a daemon on another host may be leading, and may have changed its drains and job ids")]
    SharedLedger,

    // The site's rules would be skipped.
    #[error("that would skip the site's submit policy")]
    Policy,
    #[error("{0}")]
    NotAnOrdinaryUser(String),
    #[error("{cluster} is closed to you: {why}")]
    Closed { cluster: String, why: String },
    #[error("{0} is drained, or is going to be")]
    Drained(String),
    #[error("you may be near the limit of {0} unfinished jobs, which only the daemon can count")]
    NearQuota(u32),
    #[error("the settings of {cluster} leave out {option}, which only the daemon can do")]
    OptionIsDropped { cluster: String, option: String },

    // There is no cluster to go to.
    #[error("no cluster is chosen; name one with -M")]
    NoHome,
    #[error("{0} may name a cluster; give -M as a word of its own")]
    BundledClusters(String),
    #[error("there is no cluster {0}")]
    UnknownCluster(String),
    #[error("{0} is not a Slurm cluster whose commands are on this host")]
    NotSlurmHere(String),
    #[error("{0} is on other storage")]
    OtherStorage(String),
    #[error("{cluster} cannot be asked: {why}")]
    SlurmFailed { cluster: String, why: String },

    // A new job needs something from Onequeue.
    #[error("only the daemon chooses among clusters; name one with -M")]
    SeveralClusters,
    #[error("--{0} needs the daemon")]
    NeedsDaemon(String),
    #[error("--{0} in the script would reach Slurm as it is; give it on the command line")]
    OptionInScript(String),
    #[error("only the daemon can tell whether {0} takes a value; write it as {0}=VALUE if it does")]
    DoubtfulOption(String),
    #[error("a heterogeneous job needs the daemon")]
    Heterogeneous,
    #[error("an array of more than {0} tasks needs the daemon")]
    LargeArray(usize),
    #[error("Slurm on {cluster} cannot be trusted with a dependency on job {parent}")]
    ParentElsewhere { cluster: String, parent: String },

    // The id that Slurm prints might not stay the job's id.
    #[error("the job's id on {cluster} might be taken, since {other} may give out the same ids")]
    IdsNearCluster { cluster: String, other: String },
    #[error("the job's id on {0} might be one of Onequeue's own")]
    IdsNearOwn(String),
    #[error("the next id on {0} is not known to be free")]
    NextIdNotFree(String),
    #[error("the job cannot be noted in your spool for the daemon to find: {0}")]
    CannotNote(String),

    // A job cannot be identified for certain.
    #[error("a filter would miss the jobs that wait in Onequeue; name the jobs by their ids alone")]
    Filter,
    #[error("your spool cannot be read: {0}")]
    UnreadableSpool(String),
    #[error("only the daemon knows where job {0} is")]
    Unidentified(String),
    #[error("{0} may be the id of a job on another cluster; name the job's cluster with -M")]
    AmbiguousNumber(String),
    #[error("{cluster} lists no job {id} of yours")]
    NotListed { cluster: String, id: String },
    #[error("job {0} is being moved or ended")]
    InTransit(String),
    #[error("job {0} is in a race among clusters")]
    Racing(String),
    #[error("job {0} has ended or been cancelled, and only the daemon knows whether it runs again")]
    Ended(String),
    #[error("the daemon may move job {0}, which would undo the change")]
    MayMove(String),
    #[error("an update of '{0}' needs the daemon")]
    UpdateNeedsDaemon(String),
    #[error("the jobs are on different clusters; name one cluster's at a time")]
    JobsOnSeveralClusters,
}

/// Passes only if it is certain that no daemon has the request.
pub fn check_unsent(error: &ClientError) -> Result<(), Refusal> {
    match error {
        ClientError::Unreached(_) => Ok(()),
        ClientError::Unanswered(_) => Err(Refusal::MayHaveBeenReceived),
        ClientError::Failed(_) => Err(Refusal::OtherFailure),
    }
}

/// Passes for the commands that can ever fall through.
pub fn check_command(command: &str) -> Result<(), Refusal> {
    match command {
        "salloc" | "sbatch" | "scancel" | "scontrol" | "sinfo" | "srun" => Ok(()),
        "sacct" | "sprio" | "squeue" => Err(Refusal::PartialListing),
        _ => Err(Refusal::OnlyDaemonAnswers),
    }
}
