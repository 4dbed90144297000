//! The command line and its help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use onequeue_adapters::agent::AGENT;
use onequeue_adapters::local::SUPERVISE;
use onequeue_api::{JobFilter, Order};
use onequeue_policy::JUDGE;

use crate::commands::simulate::Simulation;
use crate::commands::{apps, backup, demo, doctor};
use crate::site::SERVICE_USER;

const EXAMPLES: &str = "\
Examples:
  onequeue run -- hostname          Run a command as a job, and see its output
  onequeue submit -M dev job.sh     Queue a script on the cluster dev
  onequeue jobs                     List the unfinished jobs of all clusters

With no cluster files there is one cluster, local: this machine. The files are in
~/.config/onequeue/clusters.d, or in $ONEQUEUE_HOME/clusters.d if that is set.";

macro_rules! job_options {
    () => {
        "\
Job options are sbatch's. Those not listed here are passed on to Slurm, or translated.
  -M, --clusters LIST     Clusters, federations or all [default: $ONEQUEUE_CLUSTER, else the default]
      --route ROUTE       How to choose among them: first-fit, earliest or race
      --cluster-constraint LIST  Only clusters with one of these features, or with ! none
      --no-local-files    It may run on clusters that do not see this host's files
  -d, --dependency LIST   Wait for other jobs, as in afterok:ID:ID or singleton
  -J, --job-name NAME     The job's name
  -p, --partition NAME    The partition
  -t, --time LIMIT        MM, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS
  -c, --cpus-per-task N   CPUs for each task
  -n, --ntasks N          The number of tasks
  -N, --nodes N           The number of nodes
      --mem SIZE          Memory for each node, as in 500M or 4G
  -D, --chdir DIR         The working directory
  -o, --output FILE       The file for the output; %j is the job's id and %x its name
  -e, --error FILE        A file of its own for stderr
  -i, --input FILE        The file for stdin
      --export LIST       The variables to pass on: ALL, NONE, or a list [default: ALL]
      --copy-in FILES, --copy-out FILES  Copy these to a cluster on other storage, or back
  -H, --hold              Queue it held
      --sge WORDS, --pbs WORDS  Options of qsub's own, for when it lands on Grid Engine or on PBS
"
    };
}

const RUN: &str = concat!(
    job_options!(),
    "
The exit code is the job's, or 125 if it could not be submitted or followed. Ctrl-C cancels it.

Examples:
  onequeue run -- hostname
  onequeue run -M dev -c 4 -t 10 -- make -j4"
);

const SUBMIT: &str = concat!(
    job_options!(),
    "  -a, --array INDICES     An array, as in 1-100, 0-15:4, or 1-100%10 for ten at a time
      --wrap COMMAND      Run this shell command instead of a script
  -W, --wait              Wait for the job's end, and exit with its code

Onequeue's own options:
      --no-wait              Do not wait for the scheduler's verdict
      --idempotency-key KEY  A repeat with this key gives the first job's id

The command line wins over SBATCH_* variables, and those over #SBATCH lines.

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
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command as a job, and stream its output
    #[command(after_help = RUN, override_usage = "onequeue run [OPTIONS] -- COMMAND [ARGUMENT]...")]
    Run(JobWords),

    /// Queue a batch script, and print the job's id
    #[command(after_help = SUBMIT, override_usage = "onequeue submit [OPTIONS] [SCRIPT [ARGUMENT]...]")]
    Submit(JobWords),

    /// List jobs
    #[command(after_help = "Examples:
  onequeue jobs -u \"$USER\"
  onequeue jobs --state failed,timeout -M dev")]
    Jobs(Listed),

    /// Show a job, with its history and evidence
    #[command(after_help = "Examples:
  onequeue show 100000001
  onequeue show dev:42        The job that Slurm on dev calls 42")]
    Show {
        /// ID, ID_INDEX or CLUSTER:NATIVE_ID
        id: String,
    },

    /// Say why a job waits, why it went where it did, or how it ended
    #[command(after_help = "Examples:\n  onequeue why 100000001")]
    Why {
        /// ID, ID_INDEX or CLUSTER:NATIVE_ID
        id: String,
    },

    /// List the waiting jobs in their true order, or show how one job's priority is made up
    #[command(after_help = "\
A higher tier always goes first. Priority counts only within a tier.

Examples:
  onequeue priority -M teach
  onequeue priority 100000001")]
    Priority {
        /// ID, ID_INDEX or CLUSTER:NATIVE_ID
        id: Option<String>,
        /// Only these clusters or federations
        #[arg(short = 'M', long, visible_alias = "cluster", value_name = "CLUSTER")]
        clusters: Vec<String>,
    },

    /// Show what a slurm.conf would do to a workload
    #[command(after_help = "Examples:
  onequeue simulate --slurm-conf slurm.conf --jobs jobs.csv --html timeline.html
  onequeue simulate --slurm-conf now.conf --compare tiers.conf --jobs sacct.txt
  onequeue simulate --slurm-conf alpha.conf --slurm-conf beta.conf --jobs trace.swf")]
    Simulate(Simulation),

    /// Print a job's output
    #[command(after_help = "Examples:
  onequeue logs 100000001
  onequeue logs -f 100000001")]
    Logs {
        /// ID, ID_INDEX or CLUSTER:NATIVE_ID
        id: String,
        /// Keep printing until the job ends
        #[arg(short, long)]
        follow: bool,
    },

    /// Wait for jobs to end
    #[command(after_help = "\
The exit code is 0 if all completed, 1 if any ended otherwise, 124 on timeout and 2 on an error.

Examples:
  onequeue wait 100000001 100000002 && echo both completed
  onequeue wait --timeout 600 dev:42")]
    Wait {
        /// ID, ID_INDEX or CLUSTER:NATIVE_ID
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Give up after this long; the jobs go on
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        timeout: Option<Duration>,
    },

    /// Cancel jobs
    #[command(after_help = "\
With -M, jobs that run there or can run only there are ended. Those that also wait for other
clusters are only taken off these.

Examples:
  onequeue cancel 100000001 100000007_3
  onequeue cancel -M dev --dry-run    What would become of your jobs on dev
  onequeue cancel --name sweep --state pending")]
    Cancel(Chosen),

    /// Keep waiting jobs from starting
    #[command(after_help = "Examples:\n  onequeue hold 100000001")]
    Hold(Chosen),

    /// Let held jobs start
    #[command(after_help = "Examples:\n  onequeue release 100000001")]
    Release(Chosen),

    /// Run jobs again under the same ids, ending any run that is going
    #[command(after_help = "Examples:\n  onequeue requeue 100000001")]
    Requeue(Chosen),

    /// Send waiting jobs to other clusters
    #[command(after_help = "Examples:\n  onequeue move 100000001 -M beta")]
    Move {
        /// ID or ID_INDEX
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// The clusters or federations where they may run from now on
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
  onequeue clusters drain beta --reason 'new switches, until Monday'
  onequeue clusters resume beta
  onequeue clusters login summit")]
    Clusters {
        #[command(subcommand)]
        change: Option<ClusterChange>,
    },

    /// Check the clusters, or a slurm.conf, and say how to mend what is amiss
    #[command(after_help = doctor::HELP)]
    Doctor(doctor::Options),

    /// Print a link that signs you in to the web portal
    #[command(after_help = "\
The link works once. A daemon of your own opens its portal only now, on 'portal.listen' or else on
a free port of 127.0.0.1. Its link has a random name under .localhost. To use it from another
computer, forward its port with 'ssh -L', and keep the name.

Examples:
  xdg-open \"$(onequeue portal)\"")]
    Portal,

    /// List, launch or check interactive apps
    #[command(after_help = apps::HELP)]
    Apps {
        #[command(subcommand)]
        action: Option<apps::Action>,
    },

    /// Start a throw-away site to try things on, and print its portal's link
    #[command(after_help = demo::HELP)]
    Demo(demo::Options),

    /// List, create or revoke the tokens for ONEQUEUE_TOKEN, which says who you are on other hosts
    #[command(after_help = "Examples:
  onequeue tokens create --name laptop --days 30
  onequeue tokens revoke 4")]
    Tokens {
        #[command(subcommand)]
        change: Option<TokenChange>,
    },

    /// List or reset the OpenID Connect identities that accounts are bound to
    #[command(after_help = crate::commands::identities::HELP)]
    Identities {
        #[command(subcommand)]
        change: Option<crate::commands::identities::Change>,
    },

    /// Make sbatch, squeue and the rest lead to Onequeue
    #[command(after_help = "Examples:\n  onequeue shims install ~/.local/share/onequeue/bin")]
    Shims {
        #[command(subcommand)]
        action: ShimsAction,
    },

    /// Install the portal's browser libraries
    #[command(after_help = crate::commands::assets::HELP)]
    Assets {
        #[command(subcommand)]
        action: crate::commands::assets::Action,
    },

    /// Print a shell's completions
    #[command(after_help = "Examples:\n  source <(onequeue completions bash)")]
    Completions { shell: clap_complete::Shell },

    /// Back up the ledger, while the daemon runs
    #[command(after_help = backup::BACKUP_HELP)]
    Backup {
        /// A new file [default: one beside the ledger]
        file: Option<PathBuf>,
    },

    /// Put a backup in the ledger's place, while the daemon is stopped
    #[command(after_help = backup::RESTORE_HELP)]
    Restore {
        /// What 'onequeue backup' has made
        file: PathBuf,
    },

    /// Run the daemon in the foreground: your own, which other commands start too, or as root a site's
    #[command(after_help = "Examples:\n  ONEQUEUE_HOME=~/trial onequeue serve")]
    Serve {
        #[arg(long, hide = true)]
        on_demand: bool,
        #[arg(long = SERVICE_USER, hide = true)]
        service_user: Option<String>,
    },

    /// Stop the daemon; jobs run on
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

    #[command(name = onequeue_adapters::launcher::CHECK_ACCOUNT, hide = true)]
    CheckAccount { uid: u32, service: u32, from: std::net::IpAddr },

    #[command(name = "__man-pages", hide = true)]
    ManPages { dir: PathBuf },

    #[command(name = JUDGE, hide = true)]
    Judge,

    #[command(name = onequeue_apps::WORK, hide = true)]
    AppWork,
}

#[derive(Subcommand)]
pub enum ClusterChange {
    /// Send a cluster no new jobs, and move its waiting ones where they have other clusters
    Drain {
        cluster: String,
        /// Shown to those whose jobs wait for it
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Let a cluster that is drained or set aside take jobs again
    Resume { cluster: String },
    /// Answer the password or code that a cluster's SSH host asks for, once for all your jobs
    Login { cluster: String },
}

#[derive(Subcommand)]
pub enum ShimsAction {
    /// Link the drop-in Slurm commands into a directory, which is made if need be
    Install { dir: PathBuf },
}

#[derive(Subcommand)]
pub enum TokenChange {
    /// Print a new token
    Create {
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
        /// How long it is good for, up to 366 [default: 90]
        #[arg(long)]
        days: Option<f64>,
    },
    /// End a token at once
    Revoke { id: u64 },
}

#[derive(Args)]
pub struct JobWords {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

#[derive(Args)]
struct Filters {
    /// Only these clusters or federations
    #[arg(short = 'M', long, visible_alias = "cluster", value_name = "CLUSTER")]
    clusters: Vec<String>,
    /// Only these users' jobs
    #[arg(short, long)]
    user: Vec<String>,
    /// Only jobs of these names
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
pub struct Listed {
    /// Only these jobs, finished or not; an array brings its tasks
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Include finished jobs
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Args)]
pub struct Chosen {
    /// ID, ID_INDEX or CLUSTER:NATIVE_ID; with none, your unfinished jobs that the options choose
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
}

pub fn list(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}

impl From<Filters> for JobFilter {
    fn from(Filters { clusters, user, name, partition, state }: Filters) -> Self {
        let [cluster, user, name, partition, state] =
            [clusters, user, name, partition, state].map(|items| list(&items));
        Self { cluster, user, name, partition, state, ..Self::default() }
    }
}

impl From<Listed> for JobFilter {
    fn from(Listed { ids, all, filters }: Listed) -> Self {
        Self { all, id: list(&ids), ..filters.into() }
    }
}

impl From<Chosen> for Order {
    fn from(Chosen { ids, filters, dry_run }: Chosen) -> Self {
        let JobFilter { cluster, user, name, partition, state, .. } = filters.into();
        Self { jobs: ids, cluster, user, name, partition, state, dry_run }
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds, such as 90 or 0.5")
}

pub fn help(command: &str) -> String {
    let mut cli = Cli::command();
    cli.build();
    cli.find_subcommand_mut(command).map(|it| it.render_help().to_string()).unwrap_or_default()
}
