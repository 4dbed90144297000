//! The names of sbatch's options. Others, such as a site's SPANK options, pass through unread.

use crate::getopt::Takes;

const WITH_VALUE: &str = "\
    account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters comment \
    constraint container container-id core-spec cores-per-socket cpu-freq cpus-per-gpu \
    cpus-per-task deadline delay-boot dependency distribution error exclude export export-file \
    extra extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task \
    gres gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label \
    mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks \
    ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode \
    output partition power prefer priority profile qos reservation segment signal sockets-per-node \
    switches tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind tres-per-task \
    uid wait-all-nodes wckey wrap container-type context mem-update resources runtime";
const WITH_OPTIONAL_VALUE: &str =
    "exclusive get-user-env nice no-kill oom-kill-step propagate requeue resv-ports";
const WITHOUT_VALUE: &str = "\
    contiguous help hold ignore-pbs no-requeue overcommit oversubscribe parsable quiet reboot \
    spread-job stepmgr test-only usage use-min-nodes verbose version wait consolidate-segments \
    spread-segments";

const SHORT: &str = "\
    A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir d=dependency \
    e=error F=nodefile G=gpus H=hold h=help i=input J=job-name k=no-kill L=licenses M=clusters \
    m=distribution N=nodes n=ntasks O=overcommit o=output p=partition Q=quiet q=qos S=core-spec \
    s=oversubscribe t=time V=version v=verbose W=wait w=nodelist x=exclude";

/// Variables that are named `SBATCH_` and the option's name in capitals.
const NAMED_VARIABLES: &str = "\
    account acctg-freq batch cluster-constraint clusters constraint container container-id \
    core-spec cpus-per-gpu delay-boot distribution error exclusive export get-user-env gpu-bind \
    gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint ignore-pbs input \
    job-name mem-bind mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode output \
    overcommit partition power profile qos requeue reservation signal spread-job thread-spec \
    threads-per-core tres-bind tres-per-task use-min-nodes wait wait-all-nodes wckey \
    consolidate-segments container-type spread-segments";
const OTHER_VARIABLES: &str = "\
    SBATCH_ARRAY_INX=array SBATCH_BURST_BUFFER=bb SBATCH_CPU_FREQ_REQ=cpu-freq \
    SBATCH_MEM_PER_NODE=mem SBATCH_REQ_SWITCH=switches SBATCH_SEGMENT_SIZE=segment \
    SBATCH_TIMELIMIT=time SLURM_CLUSTERS=clusters SLURM_HINT=hint";

pub(super) fn options() -> impl Iterator<Item = (&'static str, Takes)> {
    let group = |names: &'static str, takes| names.split(' ').map(move |name| (name, takes));
    group(WITH_VALUE, Takes::Value)
        .chain(group(WITH_OPTIONAL_VALUE, Takes::OptionalValue))
        .chain(group(WITHOUT_VALUE, Takes::Nothing))
}

pub(super) fn long(name: &str) -> Option<(&'static str, Takes)> {
    options().find(|(known, _)| *known == name)
}

pub(super) fn short(letter: char) -> Option<(&'static str, Takes)> {
    long(SHORT.split(' ').find_map(|pair| pair.strip_prefix(letter)?.strip_prefix('='))?)
}

/// Returns each variable that sbatch reads, with the option that it sets.
pub(super) fn variables() -> impl Iterator<Item = (String, &'static str)> {
    let capitals = |name: &str| format!("SBATCH_{}", name.to_uppercase().replace('-', "_"));
    let others = OTHER_VARIABLES.split(' ').filter_map(|pair| pair.split_once('='));
    (NAMED_VARIABLES.split(' ').map(move |name| (capitals(name), name)))
        .chain(others.map(|(variable, name)| (variable.to_owned(), name)))
}

/// Whether sbatch takes the variable for an option that Onequeue reads from it too.
pub fn is_option_variable(name: &str) -> bool {
    name.starts_with('S') && variables().any(|(variable, _)| variable == name)
}

/// Whether sbatch itself has an option of this full name.
pub fn is_known(name: &str) -> bool {
    long(name).is_some()
}

/// Returns the option that `name` is probably a typo of.
pub(super) fn nearest(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase().replace('_', "-");
    let allowed = if name.len() >= 8 { 2 } else { 1 };
    let distances = options()
        .filter(|(known, _)| known.len().abs_diff(name.len()) <= allowed)
        .map(|(known, _)| (strsim::osa_distance(&name, known), known));
    distances.min().filter(|(distance, _)| *distance <= allowed).map(|(_, known)| known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_letter_and_variable_names_an_option() {
        assert!(SHORT.split(' ').all(|pair| short(pair.chars().next().unwrap()).is_some()));
        assert!(variables().all(|(_, name)| is_known(name)));
    }
}
