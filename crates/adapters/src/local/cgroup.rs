//! A control group that holds one run to its memory.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use procfs::process::Process;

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

pub(super) struct Cgroup {
    dir: PathBuf,
    /// The group that this process is in.
    home: PathBuf,
    version: &'static Version,
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn write(dir: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let path = dir.join(file);
    fs::write(&path, value.to_string()).map_err(at(&path))
}

impl Cgroup {
    /// Where the group of this name is, or would be.
    fn find(name: &str) -> Option<Self> {
        let process = Process::myself().ok()?;
        let (groups, mounts) = (process.cgroups().ok()?.0, process.mountinfo().ok()?.0);
        let old = groups.iter().find(|it| it.controllers.iter().any(|name| name == "memory"));
        let own = old.or(groups.iter().find(|it| it.hierarchy == 0))?;
        let mount = mounts.iter().rfind(|it| match old {
            Some(_) => it.fs_type == "cgroup" && it.super_options.contains_key("memory"),
            None => it.fs_type == "cgroup2",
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

    pub fn make(name: &str, memory_mb: u64) -> io::Result<Self> {
        let group =
            Self::find(name).ok_or_else(|| io::Error::other("no memory cgroup is mounted"))?;
        fs::create_dir_all(&group.dir).map_err(at(&group.dir))?;
        let bytes = memory_mb.saturating_mul(1 << 20);
        write(&group.dir, group.version.limit, bytes)?;
        // The file is missing where swap is not counted. Version 1 counts it with the memory.
        let _ = write(
            &group.dir,
            group.version.swap,
            if group.version.swap == V1.swap { bytes } else { 0 },
        );
        Ok(group)
    }

    /// Why this process could confine no job, if it could not.
    pub fn obstacle() -> Option<String> {
        let open = |dir: &Path| {
            let path = dir.join("cgroup.procs");
            fs::File::options().write(true).open(&path).map_err(at(&path))
        };
        let probe = Self::make(&crate::random_token().to_string(), 1).and_then(|it| open(&it.home));
        probe.err().map(|error| format!("the daemon cannot make a cgroup ({error})"))
    }

    /// Removes what a supervisor that was killed has left.
    pub fn remove(name: &str) {
        drop(Self::find(name));
    }

    /// Moves this process in. A child is in the group that its parent was in at its birth.
    pub fn enter(&self) -> io::Result<()> {
        write(&self.dir, "cgroup.procs", std::process::id())
    }

    pub fn leave(&self) -> io::Result<()> {
        write(&self.home, "cgroup.procs", std::process::id())
    }

    /// Whether the kernel has killed a process of the group for want of memory.
    pub fn has_killed(&self) -> bool {
        let events = fs::read_to_string(self.dir.join(self.version.events)).unwrap_or_default();
        events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.dir);
    }
}
