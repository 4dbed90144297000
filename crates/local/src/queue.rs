//! The local queue: reads its directory, carries out a turn's decisions, and lists it all.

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
use onequeue_model::layout::ClusterLayout;
use onequeue_model::line::Score;
use onequeue_model::order::JobAction;
use onequeue_model::{Ending, PendingReason, Record, Row, SubmissionId};
use onequeue_root_launcher::Cgroup;
use onequeue_sched::{Preempt, Setup, Usage};
use onequeue_spool::directory;
use tokio::sync::Notify;

use crate::cycle::{Change, Progress, Queued, Turn};
use crate::entry::{Course, Entry, Files};
use crate::rows::Lister;
use crate::supervisor::{self, SUPERVISE};
use crate::tree;

/// Counted from when this daemon first lists the end, so that no end goes unseen.
pub const LIST_ENDED_SECONDS: u32 = 60;

/// What a queue runs under.
pub(crate) struct Terms {
    /// With no nodes while the `slurm.conf` cannot be used.
    pub setup: Arc<Setup>,
    /// Why it cannot.
    pub fault: Option<String>,
}

/// What a turn found.
pub(crate) struct Report {
    pub rows: Vec<Row>,
    /// Whether every entry could be read.
    pub complete: bool,
    pub scores: Vec<Score>,
}

/// What is in the directory.
#[derive(Default)]
struct Contents {
    /// Oldest first.
    jobs: Vec<Queued>,
    has_gaps: bool,
    /// Why a job that may be running is not among them. What it has taken is then unknown.
    unseen: Option<String>,
}

pub(crate) struct Queue {
    dir: PathBuf,
    terms: Arc<Terms>,
    /// As of the last turn.
    pub layout: ClusterLayout,
    usage: Option<Usage>,
    changed: Arc<Notify>,
    launcher: Option<Arc<Launcher>>,
    entries: HashMap<SubmissionId, Arc<Entry>>,
    ended: HashMap<SubmissionId, (Record, Course, Instant)>,
}

impl Queue {
    pub fn new(
        dir: PathBuf,
        terms: Arc<Terms>,
        changed: Arc<Notify>,
        launcher: Option<Arc<Launcher>>,
    ) -> Self {
        let (layout, (usage, entries, ended)) = (terms.setup.layout.clone(), Default::default());
        Self { dir, terms, layout, usage, changed, launcher, entries, ended }
    }

    pub fn add(&mut self, entry: &Entry, hold: bool) -> io::Result<()> {
        let files = Files::of(&self.dir, &entry.token);
        directory::make_private_dir(&self.dir)?;
        if hold {
            File::create(files.path("hold"))?;
        }
        // Jobs wait in the order of these times, which a step of the clock must not change.
        let earlier = self.entries.values().map(|earlier| earlier.submitted_at);
        let submitted_at = earlier.fold(entry.submitted_at, Timestamp::max);
        files.write("job", &Entry { submitted_at, ..entry.clone() })
    }

    /// Keeps out the queue that this one replaces after an edit, which may still be in its turn.
    /// Nothing if there is no directory yet.
    fn lock(&self) -> io::Result<Option<Unlock>> {
        match File::open(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            dir => dir.and_then(|dir| dir.lock().map(|()| Some(Unlock(dir)))),
        }
    }

    pub fn mark(&mut self, verb: JobAction, native_ids: &HashSet<String>) -> io::Result<()> {
        let Some(_alone) = self.lock()? else { return Ok(()) };
        let live = self.entries.values().filter(|entry| !self.ended.contains_key(&entry.token));
        for entry in live.filter(|entry| native_ids.contains(&entry.native_id())) {
            let files = Files::of(&self.dir, &entry.token);
            match verb {
                JobAction::Hold => drop(File::create(files.path("hold"))?),
                JobAction::Release => {
                    if self.terms.setup.weights.age > 0 {
                        files.write(
                            "course",
                            &Course { queued_at: Some(onequeue_clock::wall()), ..files.course()? },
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
        let names =
            fs::read_dir(&self.dir)?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned()));
        let names: Vec<String> = names.collect::<io::Result<_>>()?;
        let mut kinds = HashMap::<&str, Vec<&str>>::new();
        for (stem, kind) in names.iter().filter_map(|name| name.split_once('.')) {
            kinds.entry(stem).or_default().push(kind);
        }
        let (mut known, mut found) = (std::mem::take(&mut self.entries), Contents::default());
        for (stem, kinds) in kinds {
            let has = |kind: &str| kinds.contains(&kind);
            let Some(token) = SubmissionId::parse(stem).filter(|_| has("job")) else { continue };
            let files = Files::of(&self.dir, &token);
            let entry = known.remove(&token).map_or_else(|| files.read("job").map(Arc::new), Ok);
            match entry.and_then(|entry| Ok((self.progress(&entry, &files, has)?, entry))) {
                Ok(((progress, course), entry)) => {
                    self.entries.insert(token, Arc::clone(&entry));
                    found.jobs.push(Queued { entry, course, progress, id: None });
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
        found.jobs.sort_by_key(|job| (job.entry.submitted_at, job.entry.job));
        Ok(found)
    }

    /// Starts, preempts and resumes what the scheduler says.
    pub fn turn(&mut self, with_scores: bool) -> io::Result<Report> {
        let (alone, known_ends) = (self.lock()?, self.ended.len());
        let Contents { mut jobs, has_gaps, unseen } =
            if alone.is_some() { self.read()? } else { Contents::default() };
        let fault = self.terms.fault.clone().or(unseen);
        let (terms, now, stored) =
            (Arc::clone(&self.terms), onequeue_clock::wall(), Files(self.dir.join("usage")));
        let usage = self.usage.take().or_else(|| stored.read("json").ok()).unwrap_or_default();
        let mut turn = Turn::new(&terms.setup, usage, &mut jobs, now);
        let changes = if fault.is_none() { turn.decide(&mut jobs) } else { Vec::new() };
        // After one failure nothing more is done, since a later decision may rest on that one.
        let mut failure = None;
        for (place, change) in changes {
            let job = &mut jobs[place];
            // One user's job must not take the memory that others' jobs and the daemon need.
            if self.launcher.is_some() && job.course.grant.memory_mb.is_none() {
                job.course.grant.memory_mb = job.course.grant.memory_of_nodes(&terms.setup.layout);
            }
            failure = failure.or_else(|| self.carry_out(job, &change).err());
            match (&failure, change) {
                (None, _) => {}
                (Some(error), Change::Start) => {
                    job.progress = Progress::Waiting;
                    let why = format!("its supervisor cannot be started: {error}");
                    job.id = Some(Err((PendingReason::Limit, why)));
                }
                (Some(_), Change::Tell) => {
                    job.course = Files::of(&self.dir, &job.entry.token).course()?
                }
            }
        }
        if let Some(fault) = &fault {
            // No refusal, since the mended file may well have room for each.
            jobs.iter_mut()
                .for_each(|job| job.id = Some(Err((PendingReason::Limit, fault.clone()))));
        }
        let usage = self.usage.insert(turn.scheduler.usage().clone());
        if self.ended.len() > known_ends && terms.setup.weights.fair_share > 0 {
            // Without it, only the fair share after a restart is a little off.
            let _ = stored.write("json", usage);
        }
        self.layout = turn.scheduler.layout();
        self.forget_ended();
        let lister = Lister { setup: &terms.setup, scheduler: &turn.scheduler, now };
        let scores =
            jobs.iter().filter(|_| with_scores).filter_map(|job| lister.score(job)).collect();
        Ok(Report {
            rows: jobs.iter().map(|job| lister.row(job)).collect(),
            complete: !has_gaps,
            scores,
        })
    }

    fn progress(
        &mut self,
        entry: &Entry,
        files: &Files,
        has: impl Fn(&str) -> bool,
    ) -> io::Result<(Progress, Course)> {
        if let Some((record, course, _)) = self.ended.get(&entry.token) {
            return Ok((Progress::Ended(record.clone()), course.clone()));
        }
        let course = if has("course") { files.course()? } else { Course::default() };
        let (run, end) = (course.file("run"), course.file("end"));
        // The lock is asked first: what a supervisor wrote is all there once it has let go.
        let supervised = has("lock") && is_supervised(files)?;
        let begun = has("lock") && files.path(&run).try_exists()?;
        let started_at = begun.then(|| files.read::<Timestamp>(&run)).transpose()?;
        if supervised {
            return Ok((
                Progress::Running(started_at.unwrap_or_else(onequeue_clock::wall)),
                course,
            ));
        }
        let waiting = if has("hold") { Progress::Held } else { Progress::Waiting };
        let mut record = if (has(&end) || has("lock")) && files.path(&end).try_exists()? {
            files.read(&end)?
        } else if begun {
            tree::kill_marked(&entry.token);
            let detail = "its supervisor was killed, or the machine restarted";
            Record {
                ended_at: None,
                ..supervisor::record(Ending::NodeFail, started_at, Some(detail))
            }
        } else if has("cancel") {
            supervisor::record(Ending::Cancelled, None, None)
        } else {
            return Ok((waiting, Course { displaced: None, ..course }));
        };
        if record.ending == Ending::Preempted
            && course.displaced.is_some_and(|it| it.how == Preempt::Requeue)
        {
            if !has("cancel") {
                let (restarts, queued_at) =
                    (course.restarts.saturating_add(1), Some(onequeue_clock::wall()));
                let anew = Course {
                    restarts,
                    queued_at,
                    preemptor: course.preemptor,
                    ..Course::default()
                };
                return files.write("course", &anew).map(|()| (waiting, anew));
            }
            record.ending = Ending::Cancelled;
        }
        self.ended.insert(entry.token.clone(), (record.clone(), course.clone(), Instant::now()));
        Ok((Progress::Ended(record), course))
    }

    /// The supervisor is born holding the lock, so there is no moment when nobody does.
    fn carry_out(&self, Queued { entry, course, .. }: &Queued, change: &Change) -> io::Result<()> {
        let files = Files::of(&self.dir, &entry.token);
        let lock = match change {
            Change::Start => try_lock(&files)?.ok_or(io::ErrorKind::ResourceBusy)?,
            Change::Tell => return files.write("course", course),
        };
        files.write("course", course)?;
        let start = |it: &Arc<Launcher>| it.start_agent(entry.owner.uid, course.grant.memory_mb);
        let agent = self.launcher.as_ref().map(start).transpose()?;
        // The link names this very program, even after an upgrade has replaced its file.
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
            // One that could not even begin is tried again at the next poll, not at once.
            if child.wait().await.is_ok_and(|status| status.code() != Some(1)) {
                changed.notify_one();
            }
        });
        Ok(())
    }

    fn forget_ended(&mut self) {
        let dir = &self.dir;
        self.ended.retain(|token, (record, course, since)| {
            if since.elapsed().as_secs() < LIST_ENDED_SECONDS.into() {
                return true;
            }
            if record.ending == Ending::NodeFail {
                Cgroup::remove(&token.to_string());
            }
            let runs = (0..=course.restarts).flat_map(|n| [format!("run{n}"), format!("end{n}")]);
            // The entry goes first: without its marks it would be a waiting job again.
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

/// Lets go of a lock at once, which closing it would not while a child is between fork and exec.
struct Unlock(File);

impl Drop for Unlock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn is_supervised(files: &Files) -> io::Result<bool> {
    Ok(try_lock(files)?.is_none_or(|lock| lock.unlock().is_err()))
}

/// The entry's lock, unless a supervisor has it.
fn try_lock(files: &Files) -> io::Result<Option<File>> {
    let lock = File::options().append(true).create(true).open(files.path("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
