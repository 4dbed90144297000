//! What a request takes of this machine, and whether it can ever have it.

use onequeue_model::{Problem, Request, Resources};
use procfs::Current;
use serde::{Deserialize, Serialize};

pub(super) const PARTITION: &str = "local";
/// Options that are honoured, or that only label a job.
const HONOURED: &str = "\
    comment cpus-per-task exclusive get-user-env mem mem-per-cpu no-requeue nodes ntasks \
    ntasks-per-node partition requeue tasks-per-node time wckey";
/// Options that ask for nothing which a job could depend on.
const WITHOUT_EFFECT: &str =
    "account hint mail-type mail-user nice oversubscribe priority qos time-min";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Size {
    pub cpus: u32,
    pub memory_mb: u64,
}

impl Size {
    pub fn of_this_machine() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let memory = procfs::Meminfo::current().map_or(0, |info| info.mem_total);
        Self { cpus: u32::try_from(cpus).unwrap_or(u32::MAX), memory_mb: memory >> 20 }
    }

    pub fn asked(resources: &Resources, machine: Self) -> Self {
        let tasks = resources.tasks.or(resources.tasks_per_node).unwrap_or(1);
        let cpus = tasks.saturating_mul(resources.cpus_per_task.unwrap_or(1));
        let memory_mb = match (resources.memory_mb, resources.memory_per_cpu_mb) {
            (Some(0), _) => machine.memory_mb,
            (Some(memory), _) => memory,
            (None, per_cpu) => per_cpu.unwrap_or(0).saturating_mul(cpus.into()),
        };
        Self { cpus: if resources.exclusive { cpus.max(machine.cpus) } else { cpus }, memory_mb }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.memory_mb <= room.memory_mb
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
        }
    }
}

pub(super) fn check(
    cluster: &str,
    request: &Request,
    machine: Size,
) -> Result<Vec<Problem>, Problem> {
    let never = |why: String, hint: String| {
        Problem::new(format!("{cluster} cannot run this job: {why}"), hint)
    };
    let mut warnings = Vec::new();
    for option in &request.options {
        let name = option.name.as_str();
        let listed = |list: &str| list.split(' ').any(|listed| listed == name);
        let remove = || format!("leave --{name} out, or name a Slurm cluster with -M");
        let why = match (name, option.value.as_deref()) {
            ("partition", Some(asked)) if asked.split(',').all(|one| one != PARTITION) => {
                format!("it has no partition '{asked}'")
            }
            ("nodes", _) if request.resources.min_nodes > Some(1) => "it has one node".to_owned(),
            _ if listed(HONOURED) => continue,
            _ if listed(WITHOUT_EFFECT) => {
                let message = format!("--{name} has no effect on {cluster}");
                warnings.push(Problem::new(message, remove()).at(&option.place));
                continue;
            }
            _ => format!("it does not support --{name}"),
        };
        return Err(never(why, remove()).at(&option.place));
    }
    let asked = Size::asked(&request.resources, machine);
    if asked.cpus > machine.cpus {
        let why = format!("it asks for {} CPUs, and there are {}", asked.cpus, machine.cpus);
        return Err(never(why, format!("ask for {} or fewer with -n and -c", machine.cpus)));
    }
    if asked.memory_mb > machine.memory_mb {
        let (asked, has) = (asked.memory_mb, machine.memory_mb);
        let why = format!("it asks for {asked} MB of memory, and there are {has} MB");
        return Err(never(why, format!("ask for at most --mem={has}M")));
    }
    Ok(warnings)
}
