//! A cgroup that limits the memory of one run of a local job.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use procfs::process::Process;

const AGENT_PREFIX: &str = "agent-";

/// The names of a group's files, which differ between the two versions.
struct Version {
    limit: &'static str,
    swap: &'static str,
    events: &'static str,
}

const V1: Version = Version {
    limit: "memory.limit_in_bytes",
    swap: "memory.memsw.limit_in_bytes",
    events: "memory.oom_control",
};
const V2: Version =
    Version { limit: "memory.max", swap: "memory.swap.max", events: "memory.events" };

/// The path of a cgroup, which need not exist yet.
struct Place {
    dir: PathBuf,
    /// The group that this process is in.
    home: PathBuf,
    version: &'static Version,
}

impl Place {
    fn of(name: &str) -> Option<Self> {
        let process = Process::myself().ok()?;
        let groups = process.cgroups().ok()?.0;
        let mounts = process.mountinfo().ok()?.0;
        let old = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
        let own = old.or(groups.iter().find(|group| group.hierarchy == 0))?;
        let mount = mounts.iter().rfind(|mount| match old {
            Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key("memory"),
            None => mount.fs_type == "cgroup2",
        })?;
        let within = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
        // In version 2 a group that has processes cannot limit its children.
        let parent = within.parent().filter(|_| old.is_none()).unwrap_or(within);
        Some(Self {
            dir: mount.mount_point.join(parent).join(format!("onequeue-{name}")),
            home: mount.mount_point.join(within),
            version: if old.is_some() { &V1 } else { &V2 },
        })
    }
}

pub struct Cgroup {
    place: Place,
    /// The memory limit.
    pub bytes: u64,
    /// The `cgroup.procs` files of this group and of the group that this process came from. They
    /// are opened before root is given up, since the kernel checks the rights that a process had at
    /// the open.
    own_processes: File,
    home_processes: File,
}

impl Cgroup {
    pub fn make(name: &str, memory_mb: u64) -> io::Result<Self> {
        let place =
            Place::of(name).ok_or_else(|| io::Error::other("no memory cgroup is mounted"))?;
        let Place { dir, home, version } = &place;
        let open = |dir: &Path| File::options().write(true).open(dir.join("cgroup.procs"));
        let home_processes = open(home)?;
        // A group that an earlier run left would still count that run's kills.
        let _ = fs::remove_dir(dir);
        fs::create_dir(dir)?;
        // Whatever the umask, the job's owner must be able to read the group's events.
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        let bytes = memory_mb.saturating_mul(1 << 20);
        let limited = fs::write(dir.join(version.limit), bytes.to_string());
        let own_processes = limited.and_then(|()| open(dir)).inspect_err(|_| Self::remove(name))?;
        // The file is missing where swap is not counted. Version 1 counts it with the memory.
        let swap = if version.swap == V1.swap { bytes } else { 0 };
        let _ = fs::write(dir.join(version.swap), swap.to_string());
        Ok(Self { place, bytes, own_processes, home_processes })
    }

    /// The name of the group that an agent makes while it is root. The launcher removes that group
    /// when the agent ends.
    pub(crate) fn name_for_agent(pid: u32) -> String {
        format!("{AGENT_PREFIX}{pid}")
    }

    /// Removes the groups of the agents that have outlived an earlier launcher and ended since.
    pub(crate) fn remove_those_of_ended_agents() {
        let parent = Place::of("").and_then(|place| place.dir.parent()?.read_dir().ok());
        for entry in parent.into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let pid = name.strip_prefix(&format!("onequeue-{AGENT_PREFIX}"));
            if pid.and_then(|pid| pid.parse().ok()).is_some_and(|pid| Process::new(pid).is_err()) {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }

    /// Removes a group that the process which made it could not remove.
    pub fn remove(name: &str) {
        let _ = Place::of(name).map(|place| fs::remove_dir(place.dir));
    }

    /// Moves this process into the group. A child starts in the group that its parent is in at the
    /// fork.
    pub fn enter(&self) -> io::Result<()> {
        (&self.own_processes).write_all(std::process::id().to_string().as_bytes())
    }

    pub fn leave(&self) -> io::Result<()> {
        (&self.home_processes).write_all(std::process::id().to_string().as_bytes())
    }

    /// Whether the kernel has killed a process of the group for want of memory.
    pub fn has_killed(&self) -> bool {
        let Place { dir, version, .. } = &self.place;
        let events = fs::read_to_string(dir.join(version.events)).unwrap_or_default();
        events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.place.dir);
    }
}
