//! The command line and its help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use onequeue_api::{ControlRequest, JobFilter};
use onequeue_local::SUPERVISE;
use onequeue_policy::SUBCOMMAND as POLICY_SUBCOMMAND;
use onequeue_root_launcher::parent::SERVICE_USER;
use onequeue_root_launcher::{AGENT, CHECK_ACCOUNT};
use onequeue_slurm_syntax::time_spec;

use crate::commands::{apps, backup, demo, doctor, report, simulate};

const EXAMPLES: &str = "\
Examples:
  onequeue run -- hostname          Run a command as a job, and see its output
  onequeue submit -M dev job.sh     Submit a batch script to the cluster named dev
  onequeue jobs                     List the unfinished jobs of all clusters

Each cluster has a file in ~/.config/onequeue/clusters.d, or in $ONEQUEUE_HOME/clusters.d if that
variable is set. Without any such file, jobs run on this machine, on a cluster named local.";

macro_rules! job_options {
    () => {
        "\
Job options are the same as for Slurm's sbatch. An sbatch option that is not listed here is passed
on to Slurm, or translated for another scheduler.
  -M, --clusters LIST     Where the job may run: clusters, federations (cluster groups), or all
                          [default: $ONEQUEUE_CLUSTER, else the 'default' setting]
      --route ROUTE       How to choose among those clusters: first-fit, earliest or race
      --cluster-constraint LIST  Use only clusters with one of these features; !LIST excludes them
      --no-local-files    Also allow clusters that cannot see this host's files
  -d, --dependency LIST   Start only after other jobs, as in afterok:ID:ID or singleton
  -J, --job-name NAME     The job's name
  -p, --partition NAME    The partition (queue) to run in
  -t, --time LIMIT        The time limit: MM, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS
  -c, --cpus-per-task N   CPUs for each task
  -n, --ntasks N          The number of tasks (processes)
  -N, --nodes N           The number of nodes
      --mem SIZE          Memory for each node, as in 500M or 4G
  -D, --chdir DIR         The directory that the job runs in
  -o, --output FILE       Write the output to this file; %j is the job's id and %x its name
  -e, --error FILE        Write stderr to this file, apart from the output
  -i, --input FILE        Read stdin from this file
      --export LIST       Environment variables to pass on: ALL, NONE, or a list [default: ALL]
      --copy-in FILES     Copy these files to the job, if its cluster is on other storage
      --copy-out FILES    Copy these files back from such a cluster when the job ends
  -H, --hold              Keep the job from starting until you run 'onequeue release'
      --sge WORDS         Extra qsub options, used if the job goes to Grid Engine
      --pbs WORDS         Extra qsub options, used if the job goes to PBS
"
    };
}

const RUN_HELP: &str = concat!(
    job_options!(),
    "      --pty               Run the command, or else your shell, in a terminal on the job's node

This command exits with the job's exit code, or with 125 if it could not submit or track the job.
Ctrl-C cancels the job.

Examples:
  onequeue run -- hostname
  onequeue run -M dev -c 4 -t 10 -- make -j4
  onequeue run -M all -t 60 --pty"
);

const SUBMIT_HELP: &str = concat!(
    job_options!(),
    "  -a, --array INDICES     Submit a job array, as in 1-100, 0-15:4, or 1-100%10 for ten at a time
      --wrap COMMAND      Run this shell command instead of a script
  -W, --wait              Wait until the job ends, and exit with the job's exit code

Onequeue's own options:
      --no-wait              Return without waiting for a scheduler to accept the job
      --idempotency-key KEY  Submit only once: a repeat with this key prints the first job's id

Options on the command line override SBATCH_* variables, which override the script's #SBATCH lines.

Examples:
  onequeue submit job.sh input.dat
  onequeue submit -M dev -t 1:00:00 --wrap 'python train.py'
  onequeue submit -M alpha,beta --route race --array 1-100 job.sh
  id=$(onequeue submit < job.sh) && onequeue wait \"$id\""
);

/// One queue for all of an HPC site's clusters.
#[derive(Parser)]
#[command(name = "onequeue", version, after_help = EXAMPLES, max_term_width = 100)]
pub struct Cli {
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command as a job, and show its output as it runs
    #[command(after_help = RUN_HELP, override_usage = "onequeue run [OPTIONS] -- COMMAND [ARGUMENT]...")]
    Run(SbatchArgs),

    /// Submit a batch script, and print the job's id
    #[command(after_help = SUBMIT_HELP, override_usage = "onequeue submit [OPTIONS] [SCRIPT [ARGUMENT]...]")]
    Submit(SbatchArgs),

    /// List jobs; by default, those that have not finished
    #[command(after_help = "Examples:
  onequeue jobs -u \"$USER\"
  onequeue jobs --state failed,timeout -M dev
  onequeue jobs -A chem --since 2026-12-01 --limit 100")]
    Jobs(ListArgs),

    /// Show a job's details, usage and history
    #[command(after_help = "Examples:
  onequeue show 100000001
  onequeue show dev:42        The job that has id 42 in the scheduler of the cluster dev")]
    Show {
        /// The job: ID, ID_INDEX for an array task, or CLUSTER:NATIVE_ID for a scheduler's own id
        id: String,
    },

    /// Explain why a job is waiting, why it went to its cluster, or how it ended
    #[command(after_help = "Examples:\n  onequeue why 100000001")]
    Why {
        /// The job: ID, ID_INDEX for an array task, or CLUSTER:NATIVE_ID for a scheduler's own id
        id: String,
    },

    /// List waiting jobs in queue order, or show how one job's priority is calculated
    #[command(after_help = "\
Each partition has a priority tier. A job in a higher tier always goes first, and a job's priority
counts only within its tier.

Examples:
  onequeue priority -M teach
  onequeue priority 100000001")]
    Priority {
        /// The job: ID, ID_INDEX for an array task, or CLUSTER:NATIVE_ID for a scheduler's own id
        id: Option<String>,
        /// Only these clusters or federations
        #[arg(short = 'M', long, visible_alias = "cluster", value_name = "CLUSTER")]
        clusters: Vec<String>,
    },

    /// Add up the jobs of a period by user, account, cluster or partition
    #[command(after_help = report::HELP)]
    Report(report::Options),

    /// Show your fair share on each cluster, your disk quotas and your balances
    #[command(after_help = "Examples:\n  onequeue usage")]
    Usage,

    /// Simulate how a slurm.conf would schedule a workload
    #[command(after_help = "Examples:
  onequeue simulate --slurm-conf slurm.conf --jobs jobs.csv --html timeline.html
  onequeue simulate --slurm-conf now.conf --compare tiers.conf --jobs sacct.txt
  onequeue simulate --slurm-conf alpha.conf --slurm-conf beta.conf --jobs trace.swf")]
    Simulate(simulate::Options),

    /// Print a job's output
    #[command(after_help = "Examples:
  onequeue logs 100000001
  onequeue logs -f 100000001")]
    Logs {
        /// The job: ID, ID_INDEX for an array task, or CLUSTER:NATIVE_ID for a scheduler's own id
        id: String,
        /// Keep printing until the job ends
        #[arg(short, long)]
        follow: bool,
    },

    /// Wait until jobs have ended
    #[command(after_help = "\
The exit code is 0 if every job completed successfully, 1 if any job ended in another state, 124 on
timeout, and 2 on an error.

Examples:
  onequeue wait 100000001 100000002 && echo both completed
  onequeue wait --timeout 600 dev:42")]
    Wait {
        /// The jobs: ID, ID_INDEX for an array task, or CLUSTER:NATIVE_ID for a scheduler's own id
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Stop waiting after this long; the jobs are not cancelled
        #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
        timeout: Option<Duration>,
    },

    /// Cancel jobs
    #[command(after_help = "\
With -M, a job is cancelled if it is running on those clusters or can run nowhere else. A job that
is also waiting for other clusters is only removed from the clusters that you name.

Examples:
  onequeue cancel 100000001 100000007_3
  onequeue cancel -M dev --dry-run    Show what would happen to your jobs on dev
  onequeue cancel --name sweep --state pending")]
    Cancel(ControlArgs),

    /// Keep waiting jobs from starting
    #[command(after_help = "Examples:\n  onequeue hold 100000001")]
    Hold(ControlArgs),

    /// Let held jobs start
    #[command(after_help = "Examples:\n  onequeue release 100000001")]
    Release(ControlArgs),

    /// Run jobs again under the same ids; a running job is stopped first
    #[command(after_help = "Examples:\n  onequeue requeue 100000001")]
    Requeue(ControlArgs),

    /// Move waiting jobs to other clusters
    #[command(after_help = "Examples:\n  onequeue move 100000001 -M beta")]
    Move {
        /// The jobs: ID, or ID_INDEX for an array task
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// The clusters or federations where the jobs may run from now on
        #[arg(
            short = 'M',
            long,
            visible_alias = "cluster",
            value_name = "CLUSTER",
            required = true
        )]
        clusters: Vec<String>,
    },

    /// List the clusters with their health and capacity, or drain, resume or log in to one
    #[command(after_help = "Examples:
  onequeue clusters
  onequeue clusters drain beta --from 22:00 --until 06:00 --reason 'new switches'
  onequeue clusters resume beta
  onequeue clusters login summit")]
    Clusters {
        #[command(subcommand)]
        action: Option<ClusterAction>,
    },

    /// Check the clusters or a slurm.conf for problems, and suggest fixes
    #[command(after_help = doctor::HELP)]
    Doctor(doctor::Options),

    /// Print a link that signs you in to the web portal
    #[command(after_help = "\
The link works only once. In personal mode, this command also starts the portal, on the address in
the 'portal.listen' setting or else on a free port of 127.0.0.1. The link then has a random host
name that ends in .localhost. To use it from another computer, forward its port with 'ssh -L', and
keep that host name.

Examples:
  xdg-open \"$(onequeue portal)\"")]
    Portal,

    /// List, launch or check interactive apps
    #[command(after_help = apps::HELP)]
    Apps {
        #[command(subcommand)]
        action: Option<apps::Action>,
    },

    /// Start temporary clusters to try things on, and print a link to their portal
    #[command(after_help = demo::HELP)]
    Demo(demo::Options),

    /// List, create or revoke API tokens, which identify you from other hosts
    #[command(after_help = "\
On the other host, set ONEQUEUE_TOKEN to the token and ONEQUEUE_URL to the daemon's address.

Examples:
  onequeue tokens create --name laptop --days 30
  onequeue tokens revoke 4")]
    Tokens {
        #[command(subcommand)]
        action: Option<TokenAction>,
    },

    /// List or reset the OpenID Connect identities that users are bound to
    #[command(after_help = crate::commands::identities::HELP)]
    Identities {
        #[command(subcommand)]
        action: Option<crate::commands::identities::Action>,
    },

    /// Install Onequeue's drop-in replacements for sbatch, squeue and other Slurm commands
    #[command(after_help = "Examples:\n  onequeue shims install ~/.local/share/onequeue/bin")]
    Shims {
        #[command(subcommand)]
        action: ShimsAction,
    },

    /// Install the JavaScript libraries that the portal uses
    #[command(after_help = crate::commands::assets::HELP)]
    Assets {
        #[command(subcommand)]
        action: crate::commands::assets::Action,
    },

    /// Print the tab-completion script for a shell
    #[command(after_help = "Examples:\n  source <(onequeue completions bash)")]
    Completions { shell: clap_complete::Shell },

    /// Back up the ledger (Onequeue's database of jobs) while the daemon runs
    #[command(after_help = backup::BACKUP_HELP)]
    Backup {
        /// The file to create [default: a new file beside the ledger]
        file: Option<PathBuf>,
    },

    /// Replace the ledger with a backup, while the daemon is stopped
    #[command(after_help = backup::RESTORE_HELP)]
    Restore {
        /// A file that 'onequeue backup' has written
        file: PathBuf,
    },

    /// Move the ledger between SQLite and PostgreSQL
    #[command(after_help = crate::commands::ledger::HELP)]
    Ledger {
        #[command(subcommand)]
        action: crate::commands::ledger::Action,
    },

    /// Run the daemon (Onequeue's background process) in the foreground
    #[command(after_help = "\
Run as an ordinary user, this starts your personal daemon, which the other commands also start when
they need it. Run as root, it starts the daemon for a whole site.

Examples:
  ONEQUEUE_HOME=~/test onequeue serve")]
    Serve {
        #[arg(long, hide = true)]
        on_demand: bool,
        #[arg(long = SERVICE_USER, hide = true)]
        service_user: Option<String>,
    },

    /// Stop the daemon; jobs keep running
    #[command(after_help = "Examples:\n  onequeue stop")]
    Stop,

    #[command(name = SUPERVISE, hide = true)]
    Supervise {
        entry: PathBuf,
        #[arg(long)]
        agent: bool,
    },

    #[command(name = AGENT, hide = true)]
    Agent {
        uid: u32,
        service: u32,
        #[arg(long)]
        memory_mb: Option<u64>,
    },

    #[command(name = CHECK_ACCOUNT, hide = true)]
    CheckAccount { uid: u32, service: u32, from: std::net::IpAddr },

    #[command(name = "__man-pages", hide = true)]
    ManPages { dir: PathBuf },

    #[command(name = POLICY_SUBCOMMAND, hide = true)]
    Judge,

    #[command(name = onequeue_apps::WORK, hide = true)]
    AppWork,
}

#[derive(Subcommand)]
pub enum ClusterAction {
    /// Send no new jobs to a cluster, now or later, and move its waiting jobs that can run elsewhere
    #[command(after_help = crate::commands::drain::HELP)]
    Drain(crate::commands::drain::Args),
    /// Let a drained or quarantined cluster take jobs again
    Resume {
        /// The cluster's name
        cluster: String,
    },
    /// Enter the password or code that a cluster's SSH host asks for, once for all your jobs
    Login {
        /// The cluster's name
        cluster: String,
    },
}

#[derive(Subcommand)]
pub enum ShimsAction {
    /// Create links to the drop-in commands in a directory, which is created if needed
    Install {
        /// The directory, which you then put first on your PATH
        dir: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Create an API token, and print it
    Create {
        /// A label that says what the token is for
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
        /// The number of days until the token expires, at most 366 [default: 90]
        #[arg(long)]
        days: Option<f64>,
    },
    /// Revoke an API token, with immediate effect
    Revoke {
        /// The token's id, as 'onequeue tokens' lists it
        id: u64,
    },
}

/// Accepts any words. The command reads them itself, with sbatch's rules.
#[derive(Args)]
pub struct SbatchArgs {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

#[derive(Args)]
struct FilterArgs {
    /// Only these clusters or federations
    #[arg(short = 'M', long, visible_alias = "cluster", value_name = "CLUSTER")]
    clusters: Vec<String>,
    /// Only these users' jobs
    #[arg(short, long)]
    user: Vec<String>,
    /// Only jobs with these names
    #[arg(short, long, visible_alias = "job-name", alias = "jobname", short_alias = 'J')]
    name: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short, long)]
    partition: Vec<String>,
    /// Only jobs in these states, such as pending or running
    #[arg(short = 't', long)]
    state: Vec<String>,
}

#[derive(Args)]
pub struct ListArgs {
    /// Only these jobs, finished or not; an array's id also selects its tasks
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Include finished jobs
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    filters: FilterArgs,
    /// Only jobs of these accounts
    #[arg(short = 'A', long)]
    account: Vec<String>,
    /// Only jobs, finished or not, that had not ended before this time, as in 2026-12-01 or now-7days
    #[arg(short = 'S', long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<String>,
    /// Only jobs, finished or not, that were submitted before this time
    #[arg(short = 'E', long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<String>,
    /// List at most this many jobs
    #[arg(long, value_name = "COUNT")]
    limit: Option<u32>,
    /// Begin after this job, which is the last one of the page before
    #[arg(long, value_name = "ID")]
    after: Option<u64>,
}

#[derive(Args)]
pub struct ControlArgs {
    /// The jobs: ID, ID_INDEX or CLUSTER:NATIVE_ID; without ids, the options select among your
    /// unfinished jobs
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    filters: FilterArgs,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// Joins the items with commas, or returns `None` if there are no items.
pub fn comma_list(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}

impl From<FilterArgs> for JobFilter {
    fn from(FilterArgs { clusters, user, name, partition, state }: FilterArgs) -> Self {
        let [cluster, user, name, partition, state] =
            [clusters, user, name, partition, state].map(|items| comma_list(&items));
        Self { cluster, user, name, partition, state, ..Self::default() }
    }
}

impl From<ListArgs> for JobFilter {
    fn from(ListArgs { ids, all, filters, account, since, until, limit, after }: ListArgs) -> Self {
        let [id, account] = [ids, account].map(|items| comma_list(&items));
        Self { all, id, account, since, until, limit, after, ..filters.into() }
    }
}

impl From<ControlArgs> for ControlRequest {
    fn from(ControlArgs { ids, filters, dry_run }: ControlArgs) -> Self {
        let JobFilter { cluster, user, name, partition, state, .. } = filters.into();
        Self { jobs: ids, cluster, user, name, partition, state, dry_run }
    }
}

/// Returns the time with its zone, since the daemon's zone may not be the user's.
pub fn parse_moment(text: &str) -> Result<String, &'static str> {
    let now = time_spec::in_zone(jiff::Timestamp::now(), std::env::var("TZ").ok().as_deref());
    time_spec::moment(text, &now).map(|time| time.to_string()).ok_or(time_spec::MOMENT_HINT)
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, such as 90 or 0.5")
}

/// Returns the `--help` text of a subcommand.
pub fn help(command: &str) -> String {
    let mut cli = Cli::command();
    cli.build();
    cli.find_subcommand_mut(command)
        .map(|subcommand| subcommand.render_help().to_string())
        .unwrap_or_default()
}
