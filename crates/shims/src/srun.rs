//! `srun` outside a job: splits its options into those of a job and those of the job's one step.

use crate::getopt::Grammar;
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
        overcommit|O overlap oversubscribe|s partition|p= preserve-env|E priority= pty? qos|q= quiet|Q \
        reservation= route= signal= sockets-per-node= spread-job task-epilog= task-prolog= \
        threads-per-core= time|t= time-min= tmp= unbuffered|u verbose|v wait|W= wckey= x11? \
        !bcast? !epilog= !immediate|I? !no-allocate|Z !prolog= !relative|r= !test-only",
    variables: "SLURM_ACCOUNT=account SLURM_PARTITION=partition SLURM_QOS=qos SLURM_TIMELIMIT=time",
};
const OF_THE_STEP: &str = "cpu-bind error exact input kill-on-bad-exit label mpi multi-prog output overlap \
    preserve-env quiet task-epilog task-prolog unbuffered verbose wait";
/// Options that go to both, since a step does not inherit them on every version of Slurm.
const OF_BOTH: &str = "cpus-per-task ntasks open-mode";

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// The request needs a terminal or another job's allocation, so the real command must handle
    /// it.
    Real,
    /// The options for sbatch, the options for srun, and how many words at the end are the command.
    Job { job: Vec<String>, step: Vec<String>, command_words: usize },
}

pub fn read(words: &[String], environment: &Environment) -> Result<Request, Output> {
    let arguments = GRAMMAR.scan(words, environment, false)?;
    if arguments.last_of(&["pty", "jobid", "x11"]).is_some() {
        return Ok(Request::Real);
    }
    if let Some(name) = arguments.unsupported {
        return Err(Output::unsupported("srun", format_args!("--{name}")));
    }
    if arguments.operands.is_empty() {
        return Err(Output::failure("srun: fatal: No command given to execute."));
    }
    let words = |wanted: &dyn Fn(&str) -> bool| {
        let options = arguments.options.iter().filter(|(name, _)| wanted(name));
        options
            .map(|(name, value)| {
                format!(
                    "--{name}{}",
                    value.iter().map(|value| format!("={value}")).collect::<String>()
                )
            })
            .collect()
    };
    let is_in = |list: &str, name: &str| list.split_whitespace().any(|listed| listed == name);
    Ok(Request::Job {
        job: words(&|name| !is_in(OF_THE_STEP, name)),
        step: words(&|name| is_in(OF_THE_STEP, name) || is_in(OF_BOTH, name)),
        command_words: arguments.operands.len(),
    })
}
