//! The local queue: reads its directory, carries out a scheduling cycle's decisions, and lists the
//! jobs.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use onequeue_exec::Launcher;
use onequeue_model::control::JobAction;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::queue_order::Score;
use onequeue_model::usage::Share;
use onequeue_model::{Ending, PendingReason, Record, Row, SubmissionId};
use onequeue_root_launcher::Cgroup;
use onequeue_sched::{Preempt, Setup, Usage};
use onequeue_spool::directory;
use tokio::sync::Notify;

use crate::cycle::{Change, Cycle, Progress, Queued};
use crate::process_tree;
use crate::rows::RowBuilder;
use crate::spec::{Files, JobSpec, RunState};
use crate::supervisor::{self, SUPERVISE};

/// How long an ended job stays listed. The time counts from when this daemon first lists the end,
/// so that no end goes unseen.
pub const LIST_ENDED_SECONDS: u32 = 60;

/// The settings that a queue runs under.
pub(crate) struct QueueConfig {
    /// This has no nodes while the `slurm.conf` cannot be used.
    pub setup: Arc<Setup>,
    /// Why the `slurm.conf` cannot be used.
    pub fault: Option<String>,
}

/// The result of a scheduling cycle.
pub(crate) struct Report {
    pub rows: Vec<Row>,
    /// Whether every job's files could be read.
    pub complete: bool,
    pub scores: Vec<Score>,
}

/// The jobs in the queue's directory.
#[derive(Default)]
struct Contents {
    /// Oldest first.
    jobs: Vec<Queued>,
    has_gaps: bool,
    /// Set if the files of a job that may be running cannot be read. The resources in use are then
    /// unknown.
    unseen: Option<String>,
}

pub(crate) struct Queue {
    dir: PathBuf,
    config: Arc<QueueConfig>,
    /// The nodes and partitions, as of the last cycle.
    pub layout: ClusterLayout,
    usage: Option<Usage>,
    changed: Arc<Notify>,
    launcher: Option<Arc<Launcher>>,
    specs: HashMap<SubmissionId, Arc<JobSpec>>,
    ended: HashMap<SubmissionId, (Record, RunState, Instant)>,
}

impl Queue {
    /// Returns each user's fair share, if that counts for the priorities here.
    pub fn shares(&self, setup: &Setup) -> Vec<Share> {
        let usage = self.usage.as_ref().filter(|_| setup.weights.fair_share > 0);
        usage.map(Usage::shares).unwrap_or_default()
    }

    pub fn new(
        dir: PathBuf,
        config: Arc<QueueConfig>,
        changed: Arc<Notify>,
        launcher: Option<Arc<Launcher>>,
    ) -> Self {
        let layout = config.setup.layout.clone();
        Self {
            dir,
            config,
            layout,
            usage: None,
            changed,
            launcher,
            specs: HashMap::new(),
            ended: HashMap::new(),
        }
    }

    pub fn add(&mut self, spec: &JobSpec, hold: bool) -> io::Result<()> {
        let files = Files::of(&self.dir, &spec.token);
        directory::make_private_dir(&self.dir)?;
        if hold {
            File::create(files.path("hold"))?;
        }
        // Jobs wait in the order of these times, which a step of the clock must not change.
        let earlier = self.specs.values().map(|earlier| earlier.submitted_at);
        let submitted_at = earlier.fold(spec.submitted_at, Timestamp::max);
        files.write("job", &JobSpec { submitted_at, ..spec.clone() })
    }

    /// Locks the directory against the `Queue` that this one replaces after a change of settings,
    /// which may still be in a cycle. Returns `None` if there is no directory yet.
    fn lock(&self) -> io::Result<Option<Unlock>> {
        match File::open(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            dir => dir.and_then(|dir| dir.lock().map(|()| Some(Unlock(dir)))),
        }
    }

    pub fn mark(&mut self, action: JobAction, native_ids: &HashSet<String>) -> io::Result<()> {
        let Some(_lock) = self.lock()? else { return Ok(()) };
        let live = self.specs.values().filter(|spec| !self.ended.contains_key(&spec.token));
        for spec in live.filter(|spec| native_ids.contains(&spec.native_id())) {
            let files = Files::of(&self.dir, &spec.token);
            match action {
                JobAction::Hold => drop(File::create(files.path("hold"))?),
                JobAction::Release => {
                    if self.config.setup.weights.age > 0 {
                        files.write(
                            "course",
                            &RunState {
                                queued_at: Some(onequeue_clock::wall()),
                                ..files.run_state()?
                            },
                        )?;
                    }
                    directory::unless_gone(fs::remove_file(files.path("hold")))?;
                }
                JobAction::Cancel | JobAction::Requeue => drop(File::create(files.path("cancel"))?),
            }
        }
        directory::sync_dir(&self.dir)
    }

    fn read(&mut self) -> io::Result<Contents> {
        let names = fs::read_dir(&self.dir)?
            .map(|file| Ok(file?.file_name().to_string_lossy().into_owned()));
        let names: Vec<String> = names.collect::<io::Result<_>>()?;
        let mut kinds = HashMap::<&str, Vec<&str>>::new();
        for (stem, kind) in names.iter().filter_map(|name| name.split_once('.')) {
            kinds.entry(stem).or_default().push(kind);
        }
        let mut known = std::mem::take(&mut self.specs);
        let mut found = Contents::default();
        for (stem, kinds) in kinds {
            let has = |kind: &str| kinds.contains(&kind);
            let Some(token) = SubmissionId::parse(stem).filter(|_| has("job")) else { continue };
            let files = Files::of(&self.dir, &token);
            let spec = known.remove(&token).map_or_else(|| files.read("job").map(Arc::new), Ok);
            match spec.and_then(|spec| Ok((self.progress(&spec, &files, has)?, spec))) {
                Ok((None, _)) => {}
                Ok((Some((progress, run_state)), spec)) => {
                    self.specs.insert(token, Arc::clone(&spec));
                    found.jobs.push(Queued { spec, run_state, progress, id: None });
                }
                Err(error) => {
                    found.has_gaps = true;
                    if has("lock") && is_supervised(&files).unwrap_or(true) {
                        found.unseen = Some(format!(
                            "a running job's files, {}.*, cannot be read: {error}",
                            files.0.display()
                        ));
                    }
                }
            }
        }
        found.jobs.sort_by_key(|job| (job.spec.submitted_at, job.spec.job));
        Ok(found)
    }

    /// Runs one scheduling cycle, and starts, preempts and resumes jobs as it decides.
    pub fn run_cycle(&mut self, with_scores: bool) -> io::Result<Report> {
        let lock = self.lock()?;
        let known_ends = self.ended.len();
        let Contents { mut jobs, has_gaps, unseen } =
            if lock.is_some() { self.read()? } else { Contents::default() };
        let fault = self.config.fault.clone().or(unseen);
        let config = Arc::clone(&self.config);
        let now = onequeue_clock::wall();
        let stored = Files(self.dir.join("usage"));
        let usage = self.usage.take().or_else(|| stored.read("json").ok()).unwrap_or_default();
        let mut cycle = Cycle::new(&config.setup, usage, &mut jobs, now);
        let changes = if fault.is_none() { cycle.decide(&mut jobs) } else { Vec::new() };
        // After one failure nothing more is done, since a later decision may depend on the failed
        // one.
        let mut failure = None;
        for (index, change) in changes {
            let job = &mut jobs[index];
            // One user's job must not take the memory that others' jobs and the daemon need.
            if self.launcher.is_some() && job.run_state.grant.memory_mb.is_none() {
                job.run_state.grant.memory_mb =
                    job.run_state.grant.memory_of_nodes(&config.setup.layout);
            }
            failure = failure.or_else(|| self.apply(job, &change).err());
            match (&failure, change) {
                (None, _) => {}
                (Some(error), Change::Start) => {
                    job.progress = Progress::Waiting;
                    let why = format!("its supervisor cannot be started: {error}");
                    job.id = Some(Err((PendingReason::Limit, why)));
                }
                (Some(_), Change::Store) => {
                    job.run_state = Files::of(&self.dir, &job.spec.token).run_state()?
                }
            }
        }
        if let Some(fault) = &fault {
            // The jobs wait and are not refused, since the corrected file may have room for them.
            jobs.iter_mut()
                .for_each(|job| job.id = Some(Err((PendingReason::Limit, fault.clone()))));
        }
        let usage = self.usage.insert(cycle.scheduler.usage().clone());
        if self.ended.len() > known_ends && config.setup.weights.fair_share > 0 {
            // If this write fails, the only harm is a slightly wrong fair share after a restart.
            let _ = stored.write("json", usage);
        }
        self.layout = cycle.scheduler.layout();
        self.forget_ended();
        let row_builder = RowBuilder { setup: &config.setup, scheduler: &cycle.scheduler, now };
        let scores =
            jobs.iter().filter(|_| with_scores).filter_map(|job| row_builder.score(job)).collect();
        Ok(Report {
            rows: jobs.iter().map(|job| row_builder.row(job)).collect(),
            complete: !has_gaps,
            scores,
        })
    }

    /// Returns `None` for a run on another host that has left no record of its end. File locks may
    /// not reach that far, so nothing shows whether it goes on.
    fn progress(
        &mut self,
        spec: &JobSpec,
        files: &Files,
        has: impl Fn(&str) -> bool,
    ) -> io::Result<Option<(Progress, RunState)>> {
        if let Some((record, run_state, _)) = self.ended.get(&spec.token) {
            return Ok(Some((Progress::Ended(record.clone()), run_state.clone())));
        }
        let run_state = if has("course") { files.run_state()? } else { RunState::default() };
        let run = run_state.file("run");
        let end = run_state.file("end");
        // The lock is tested first: once a supervisor has released it, everything that it wrote is
        // there.
        let supervised = has("lock") && is_supervised(files)?;
        let begun = has("lock") && files.path(&run).try_exists()?;
        let started_at = begun.then(|| files.read::<Timestamp>(&run)).transpose()?;
        if supervised {
            return Ok(Some((
                Progress::Running(started_at.unwrap_or_else(onequeue_clock::wall)),
                run_state,
            )));
        }
        let waiting = if has("hold") { Progress::Held } else { Progress::Waiting };
        let mut record = if (has(&end) || has("lock")) && files.path(&end).try_exists()? {
            files.read(&end)?
        } else if begun
            && run_state.host.as_ref().is_some_and(|host| *host != onequeue_exec::host_name())
        {
            return Ok(None);
        } else if begun {
            process_tree::kill_marked(&spec.token);
            let detail = "its supervisor was killed, or the machine restarted";
            Record {
                ended_at: None,
                ..supervisor::record(Ending::NodeFail, started_at, Some(detail))
            }
        } else if has("cancel") {
            supervisor::record(Ending::Cancelled, None, None)
        } else {
            return Ok(Some((waiting, RunState { displaced: None, ..run_state })));
        };
        if record.ending == Ending::Preempted
            && run_state.displaced.is_some_and(|preemption| preemption.how == Preempt::Requeue)
        {
            if !has("cancel") {
                let restarts = run_state.restarts.saturating_add(1);
                let queued_at = Some(onequeue_clock::wall());
                let requeued = RunState {
                    restarts,
                    queued_at,
                    preemptor: run_state.preemptor,
                    ..RunState::default()
                };
                return files.write("course", &requeued).map(|()| Some((waiting, requeued)));
            }
            record.ending = Ending::Cancelled;
        }
        self.ended.insert(spec.token.clone(), (record.clone(), run_state.clone(), Instant::now()));
        Ok(Some((Progress::Ended(record), run_state)))
    }

    /// Stores a job's new state, and starts its supervisor if the job starts. The supervisor
    /// inherits the held lock, so the lock is never free in between.
    fn apply(&self, Queued { spec, run_state, .. }: &Queued, change: &Change) -> io::Result<()> {
        let files = Files::of(&self.dir, &spec.token);
        let lock = match change {
            Change::Start => try_lock(&files)?.ok_or(io::ErrorKind::ResourceBusy)?,
            Change::Store => return files.write("course", run_state),
        };
        files.write("course", run_state)?;
        let start = |launcher: &Arc<Launcher>| {
            launcher.start_agent(spec.owner.uid, run_state.grant.memory_mb)
        };
        let agent = self.launcher.as_ref().map(start).transpose()?;
        // `/proc/self/exe` is this very binary, even after an upgrade has replaced its file.
        let mut child = tokio::process::Command::new("/proc/self/exe")
            .arg0(supervisor::NAME)
            .arg(SUPERVISE)
            .arg(&files.0)
            .args(agent.as_ref().map(|_| "--agent"))
            .env_clear()
            .current_dir("/")
            .stdin(lock)
            .stdout(agent.map_or_else(Stdio::null, |socket| OwnedFd::from(socket).into()))
            .stderr(Stdio::null())
            .spawn()?;
        let changed = Arc::clone(&self.changed);
        tokio::spawn(async move {
            // A supervisor that failed to start is tried again at the next poll, not at once.
            if child.wait().await.is_ok_and(|status| status.code() != Some(1)) {
                changed.notify_one();
            }
        });
        Ok(())
    }

    fn forget_ended(&mut self) {
        let dir = &self.dir;
        self.ended.retain(|token, (record, run_state, since)| {
            if since.elapsed().as_secs() < LIST_ENDED_SECONDS.into() {
                return true;
            }
            if record.ending == Ending::NodeFail {
                Cgroup::remove(&token.to_string());
            }
            let runs =
                (0..=run_state.restarts).flat_map(|n| [format!("run{n}"), format!("end{n}")]);
            // The `job` file goes first. Left without the others, it would be a waiting job again.
            let mut kinds = ["job", "course", "hold", "cancel", "lock"]
                .map(str::to_owned)
                .into_iter()
                .chain(runs);
            kinds
                .try_for_each(|kind| {
                    directory::unless_gone(fs::remove_file(Files::of(dir, token).path(&kind)))
                })
                .is_err()
        });
    }
}

/// Releases a lock on drop. Closing the file would not release it while a child is between fork and
/// exec.
struct Unlock(File);

impl Drop for Unlock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn is_supervised(files: &Files) -> io::Result<bool> {
    Ok(try_lock(files)?.is_none_or(|lock| lock.unlock().is_err()))
}

/// Takes the job's lock. Returns `None` if a supervisor holds it.
fn try_lock(files: &Files) -> io::Result<Option<File>> {
    let lock = File::options().append(true).create(true).open(files.path("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
