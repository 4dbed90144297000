//! Which options a local cluster honours, and which jobs it takes.

use std::ffi::CString;
use std::sync::Arc;

use nix::unistd::{Group, User, getgrouplist};
use onequeue_model::{NativeOption, Owner, Problem};
use onequeue_sched::{Scheduler, Setup, Usage};

use crate::spec::{JobSpec, RunState};

/// Options that are honoured, or that only label a job.
const HONOURED: &str = "\
    comment cpus-per-task exclusive get-user-env mem mem-per-cpu no-requeue nodes ntasks \
    ntasks-per-node partition propagate requeue signal tasks-per-node time wckey";
/// Options that are honoured only if a `slurm.conf` says what the nodes have.
const WITH_CONF: &str = "constraint gpus gpus-per-node gpus-per-task gres";
/// Options that ask for nothing which a job could depend on.
const WITHOUT_EFFECT: &str =
    "account hint mail-type mail-user nice oversubscribe priority qos time-min";

pub(crate) struct OptionSupport<'a> {
    pub cluster: &'a str,
    /// The settings from the cluster's `slurm.conf`, if it has one.
    pub conf: Option<&'a Setup>,
}

impl OptionSupport<'_> {
    pub fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        let Self { cluster, conf } = self;
        let mut warnings = Vec::new();
        let qos = conf.map(|setup| &setup.weights.qos_priorities).filter(|all| !all.is_empty());
        for NativeOption { name, value, place } in options {
            let listed = |list: &str| list.split(' ').any(|listed| listed == name);
            let remove = format!("leave --{name} out, or name a Slurm cluster with -M");
            if let Some((known, value)) = qos.zip(value.as_ref()).filter(|_| name == "qos") {
                if !known.contains_key(value) {
                    let names = known.keys().cloned().collect::<Vec<_>>().join(", ");
                    let hint = format!("name one of {names}");
                    return Err(Problem::new(format!("has no QOS '{value}'"), hint).at(place));
                }
            } else if listed(WITHOUT_EFFECT) {
                let message = format!("--{name} has no effect on {cluster}");
                warnings.push(Problem::new(message, remove).at(place));
            } else if !(listed(HONOURED) || (conf.is_some() && listed(WITH_CONF))) {
                return Err(Problem::new(format!("does not support --{name}"), remove).at(place));
            }
        }
        Ok(warnings)
    }
}

fn is_in_any(owner: &Owner, groups: &[String]) -> Option<bool> {
    let user = User::from_uid(owner.uid.into()).ok()??;
    let own = getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?;
    let mut named = groups.iter().filter_map(|name| Group::from_name(name).ok()?);
    Some(named.any(|group| own.contains(&group.gid)))
}

/// Restricts the job to the partitions that could run it and that its owner may use. Fails with the
/// reason if there is none.
pub(crate) fn admit(setup: &Arc<Setup>, spec: &mut JobSpec) -> Result<(), String> {
    let mut scheduler = Scheduler::new(Arc::clone(setup), Usage::default());
    let id = scheduler
        .submit(&spec.job(&RunState::default()), 0)
        .map_err(|refusal| format!("it {}", refusal.in_full()))?;
    let mut open = Vec::new();
    let mut refusal = String::new();
    for (place, ..) in scheduler.priorities(id) {
        let name = &setup.layout.partitions[place].name;
        let groups = &setup.rules[place].groups;
        if groups.is_empty() || is_in_any(&spec.owner, groups) == Some(true) {
            open.push(name.as_str());
        } else {
            refusal = format!("partition {name} admits only the groups {}", groups.join(", "));
        }
    }
    spec.resources.partition = Some(open.join(","));
    if open.is_empty() { Err(refusal) } else { Ok(()) }
}
