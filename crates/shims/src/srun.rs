//! `srun` outside a job: splits its options into those of a job and those of the job's one step.

use onequeue_slurm_syntax::sbatch;

use crate::getopt::{ANY_OTHER, Arguments, Grammar};
use crate::{Environment, Output};

const GRAMMAR: Grammar = Grammar {
    command: "srun",
    options: "account|A= begin|b= chdir|D= cluster-constraint= clusters|cluster|M= comment= constraint|C= \
        contiguous core-spec|S= cores-per-socket= cpu-bind= cpus-per-gpu= cpus-per-task|c= deadline= \
        dependency|d= distribution|m= error|e= exact exclude|x= exclusive? export= gpu-bind= gpus|G= \
        gpus-per-node= gpus-per-task= gres= gres-flags= help|h hint= hold|H input|i= job-ids= job-name|J= \
        jobid= kill-on-bad-exit|K? label|l licenses|L= mail-type= mail-user= mem= mem-bind= mem-per-cpu= \
        mem-per-gpu= mincpus= mpi= multi-prog nice? no-kill|k? nodelist|w= nodes|N= ntasks|n= \
        ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= open-mode= output|o= \
        overcommit|O overlap oversubscribe|s partition|p= preserve-env|E priority= propagate? pty? qos|q= quiet|Q \
        reservation= route= signal= sockets-per-node= spread-job task-epilog= task-prolog= \
        threads-per-core= time|t= time-min= tmp= unbuffered|u verbose|v wait|W= wckey= x11? \
        !bcast? !epilog= !immediate|I? !no-allocate|Z !prolog= !relative|r= !test-only \
        !acctg-freq= !bb= !bbf= !container= !container-id= !cpu-freq= !delay-boot= !disable-status|X \
        !extra= !extra-node-info|B= !gpu-freq= !gpus-per-socket= !het-group= !mcs-label= !msg-timeout= \
        !network= !nodefile|F= !prefer= !profile= !slurmd-debug= !switches= !thread-spec= !threads|T= \
        !tres-bind= !tres-per-task= !wait-all-nodes= !*?",
    variables: "SLURM_ACCOUNT=account SLURM_PARTITION=partition SLURM_QOS=qos SLURM_TIMELIMIT=time",
};
const SALLOC: Grammar = Grammar {
    command: "salloc",
    variables: "SALLOC_ACCOUNT=account SALLOC_CONSTRAINT=constraint SALLOC_GPUS=gpus SALLOC_GRES=gres \
        SALLOC_MEM_PER_CPU=mem-per-cpu SALLOC_MEM_PER_NODE=mem SALLOC_PARTITION=partition SALLOC_QOS=qos \
        SALLOC_RESERVATION=reservation SALLOC_TIMELIMIT=time SLURM_CLUSTERS=clusters",
    ..GRAMMAR
};
const OF_THE_STEP: &str = "cpu-bind error exact input kill-on-bad-exit label mpi multi-prog output overlap \
    preserve-env quiet task-epilog task-prolog unbuffered verbose wait";
/// Options that go to both, since a step does not inherit them on every version of Slurm.
const OF_BOTH: &str = "cpus-per-task ntasks open-mode propagate";

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// A step in an existing job, which the real command must start.
    InOtherJob,
    /// A new job that needs a terminal, or something else that only the real command has.
    Real,
    /// The options for sbatch, the options for srun, and how many words at the end are the command.
    Job { job: Vec<String>, step: Vec<String>, command_words: usize },
}

fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

fn words(arguments: &Arguments, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let word = |(name, value): &(&str, Option<String>)| match value {
        Some(value) => format!("--{name}={value}"),
        None => format!("--{name}"),
    };
    arguments.options.iter().filter(|(name, _)| wanted(name)).map(word).collect()
}

pub fn read(given: &[String], environment: &Environment) -> Result<Request, Output> {
    let arguments = GRAMMAR.scan(given, environment, false)?;
    if arguments.has("jobid") {
        return Ok(Request::InOtherJob);
    }
    if arguments.last_of(&["pty", "x11"]).is_some()
        || arguments.unsupported.is_some()
        || arguments.operands.iter().any(|word| word == ":")
    {
        return Ok(Request::Real);
    }
    if arguments.operands.is_empty() {
        return Err(Output::failure("srun: fatal: No command given to execute."));
    }
    Ok(Request::Job {
        job: words(&arguments, |name| !is_in(OF_THE_STEP, name)),
        step: words(&arguments, |name| is_in(OF_THE_STEP, name) || is_in(OF_BOTH, name)),
        command_words: arguments.operands.len(),
    })
}

/// Returns those options of `srun` or `salloc` that sbatch has too, and how many words at the end
/// are the command.
pub(crate) fn job_options(
    command: &str,
    given: &[String],
    environment: &Environment,
) -> Result<(Vec<String>, usize), Output> {
    let grammar = if command == "salloc" { SALLOC } else { GRAMMAR };
    let arguments = grammar.scan(given, environment, false)?;
    let is_of_job = |name: &str| {
        sbatch::is_known(name) && !is_in(OF_THE_STEP, name) && !is_in("chdir test-only", name)
    };
    Ok((words(&arguments, is_of_job), arguments.operands.len()))
}

/// Returns the position of a site's own option that is followed by the first operand.
pub fn doubtful_option(given: &[String]) -> Option<usize> {
    let arguments = GRAMMAR.scan(given, &Environment::new(), false).ok()?;
    let at = (given.len() - arguments.operands.len()).checked_sub(1)?;
    (arguments.options.last()? == &(ANY_OTHER, None) && given[at] != "--").then_some(at)
}
