//! The submitter's environment: the options that it sets, and the variables that the job inherits.

use std::collections::BTreeMap;

use onequeue_model::{Bytes, Export, NativeOption};

use super::Options;
use super::table;
use crate::getopt::Takes;

type Environment = BTreeMap<String, Bytes>;

/// Slurm's variables that are the user's own settings. The rest describe a job or a step.
const USER_SETTINGS: &str = "\
    SLURM_CLUSTERS SLURM_CPU_FREQ_REQ SLURM_DEBUG_FLAGS SLURM_EXACT SLURM_EXIT_ERROR SLURM_HINT \
    SLURM_KILL_BAD_EXIT SLURM_LABELIO SLURM_MPI_TYPE SLURM_OVERLAP SLURM_TIME_FORMAT \
    SLURM_UNBUFFEREDIO SLURM_WAIT";
/// The submitter's credentials for the daemon and for Slurm. They would be stored wherever the job
/// goes, so a job gets one only if `--export` names it.
const CREDENTIALS: [&str; 2] = ["ONEQUEUE_TOKEN", "SLURM_JWT"];
/// The variables that Slurm sets in a job, other than `SLURM_*`.
const SET_IN_A_JOB: &str = "\
    CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK ENVIRONMENT \
    HOSTNAME TMPDIR HYDRA_BOOTSTRAP HYDRA_LAUNCHER_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP \
    I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS OMPI_MCA_plm_slurm_args PRTE_MCA_plm_slurm_args";

pub(super) fn options(environment: &Environment) -> Vec<NativeOption> {
    let option = |(variable, name): (String, &str)| {
        let text = String::from_utf8_lossy(environment.get(&variable)?).into_owned();
        let value = match table::long(name)?.1 {
            Takes::Value if text.is_empty() => return None,
            Takes::Value => Some(text),
            // As with sbatch, a switch is on when its variable is empty, "yes" or not zero.
            _ if text.is_empty() || text.eq_ignore_ascii_case("yes") => None,
            takes => match text.parse::<i64>() {
                Ok(0) => return None,
                Ok(_) => None,
                Err(_) if takes == Takes::Nothing => return None,
                Err(_) => Some(text),
            },
        };
        Some(NativeOption { name: name.to_owned(), value, place: format!("${variable}") })
    };
    table::variables().filter_map(option).collect()
}

/// Returns the variable that an option came from, with the option's present value.
pub fn as_variable(option: &NativeOption) -> Option<(String, String)> {
    let name = option.place.strip_prefix('$').filter(|name| table::is_option_variable(name))?;
    Some((name.to_owned(), option.value.clone().unwrap_or_default()))
}

/// Whether a variable says which cluster or job the submitter is in, and so must not reach a job
/// that may run elsewhere.
fn describes_submitter(name: &str, inside_a_job: bool) -> bool {
    let listed = |list: &str| list.split(' ').any(|listed| listed == name);
    let prefixes = ["SLURM_", "SLURMD_", "PMI_", "PMIX_", "SBATCH_MEM_BIND_"];
    matches!(name, "SLURM_CONF" | "SLURM_CONF_SERVER" | "SLURM_RESTART_COUNT")
        || name.starts_with("ONEQUEUE_JOB_")
        || inside_a_job
            && !listed(USER_SETTINGS)
            && (listed(SET_IN_A_JOB) || prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

/// Returns the variables that the job gets.
pub fn exported(options: &Options, submitter: &Environment) -> Environment {
    let inside_a_job =
        ["SLURM_JOB_ID", "ONEQUEUE_JOB_ID"].iter().any(|name| submitter.contains_key(*name));
    let wanted = |name: &str| match &options.export {
        _ if CREDENTIALS.contains(&name) => {
            options.named_variables.iter().any(|(named, _)| named == name)
        }
        // The job's commands need the first to find their daemon, and `onequeue run --pty` the second.
        _ if matches!(name, "ONEQUEUE_HOME" | "ONEQUEUE_TERMINAL") => true,
        Export::All => true,
        Export::Named(names) => name.starts_with("SLURM_") || names.iter().any(|n| n == name),
        Export::None | Export::Nil => name.starts_with("SLURM_"),
    };
    let inherited = submitter
        .iter()
        .filter(|(name, _)| wanted(name) && !describes_submitter(name, inside_a_job))
        .map(|(name, value)| match (name.as_str(), submitter.get("ONEQUEUE_JOB_BIN")) {
            // When a job submits another, leave out the directory of commands that belong to the
            // submitting job.
            ("PATH", Some(job_bin)) => {
                let dirs: Vec<_> =
                    value.split(|byte| *byte == b':').filter(|dir| **dir != job_bin[..]).collect();
                (name.clone(), Bytes(dirs.join(&b':')))
            }
            ("BASH_ENV", Some(job_bin)) if value.starts_with(job_bin) => {
                (name.clone(), submitter.get("ONEQUEUE_JOB_BASH_ENV").cloned().unwrap_or_default())
            }
            _ => (name.clone(), value.clone()),
        });
    let assigned = (options.named_variables.iter())
        .filter_map(|(name, value)| Some((name.clone(), value.as_deref()?.into())));
    inherited.chain(assigned).collect()
}

/// Reads the file of `--export-file`: `NAME=VALUE` entries, each ended by a NUL byte.
pub fn from_export_file(file: &[u8]) -> Environment {
    let entry = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|b| *b == b'=')?);
        Some((String::from_utf8_lossy(name).into_owned(), Bytes(value.get(1..)?.to_vec())))
    };
    file.split(|b| *b == 0).filter_map(entry).collect()
}
