//! The local queue: reads its directory, starts what fits, and lists it all.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use onequeue_model::order::Verb;
use onequeue_model::{Ending, NativeState, Placement, Record, Row, Token};
use tokio::sync::Notify;

use super::capacity::{PARTITION, Size};
use super::entry::{Entry, Files};
use super::supervisor::{self, SUPERVISE};
use super::tree;
use crate::launcher::Launcher;
use crate::spool;

/// Counted from when this daemon first lists the end, so that no end goes unseen.
pub(super) const LIST_ENDED_SECONDS: u32 = 60;

pub(super) struct Queue {
    dir: PathBuf,
    machine: Size,
    /// As of the last turn.
    pub free: Size,
    changed: Arc<Notify>,
    launcher: Option<Arc<Launcher>>,
    entries: HashMap<Token, Arc<Entry>>,
    ended: HashMap<Token, (Record, Instant)>,
}

enum Progress {
    Waiting,
    Held,
    Running(Timestamp),
    Ended(Record),
}

impl Queue {
    pub fn new(
        dir: PathBuf,
        machine: Size,
        changed: Arc<Notify>,
        launcher: Option<Arc<Launcher>>,
    ) -> Self {
        Self {
            dir,
            machine,
            free: machine,
            changed,
            launcher,
            entries: HashMap::new(),
            ended: HashMap::new(),
        }
    }

    pub fn add(&mut self, entry: &Entry, hold: bool) -> io::Result<()> {
        let files = Files::of(&self.dir, &entry.token);
        spool::make_private_dir(&self.dir)?;
        if hold {
            File::create(files.path("hold"))?;
        }
        files.write("job", entry)
    }

    pub fn mark(&mut self, verb: Verb, native_ids: &HashSet<String>) -> io::Result<()> {
        let live = self.entries.values().filter(|entry| !self.ended.contains_key(&entry.token));
        for entry in live.filter(|entry| native_ids.contains(&entry.native_id())) {
            let files = Files::of(&self.dir, &entry.token);
            match verb {
                Verb::Hold => drop(File::create(files.path("hold"))?),
                Verb::Release => spool::unless_gone(fs::remove_file(files.path("hold")))?,
                Verb::Cancel | Verb::Requeue => drop(File::create(files.path("cancel"))?),
            }
        }
        Ok(())
    }

    /// Starts what can start. Returns every job's row, and whether every entry could be read.
    pub fn turn(&mut self) -> io::Result<(Vec<Row>, bool)> {
        let names: HashSet<String> = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => HashSet::new(),
            listed => listed?
                .map(|file| Ok(file?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<_>>()?,
        };
        let mut complete = true;
        let mut known = std::mem::take(&mut self.entries);
        let mut jobs = Vec::new();
        for token in names.iter().filter_map(|name| Token::parse(name.strip_suffix(".job")?)) {
            let files = Files::of(&self.dir, &token);
            let has = |kind: &str| names.contains(&format!("{token}.{kind}"));
            let entry = known.remove(&token).map_or_else(|| files.read("job").map(Arc::new), Ok);
            match entry.and_then(|entry| Ok((self.progress(&entry, &files, has)?, entry))) {
                Ok((progress, entry)) => {
                    self.entries.insert(token, Arc::clone(&entry));
                    jobs.push((entry, progress));
                }
                Err(_) => complete = false,
            }
        }
        jobs.sort_by_key(|(entry, _)| (entry.submitted_at, entry.job));

        let running = jobs.iter().filter(|(_, progress)| matches!(progress, Progress::Running(_)));
        self.free = running.fold(self.machine, |free, (entry, _)| free.less(entry.size));
        let mut line_moves = true;
        let mut rows = Vec::with_capacity(jobs.len());
        for (entry, mut progress) in jobs {
            let mut reason = None;
            if matches!(progress, Progress::Waiting) {
                reason = Some(if !line_moves {
                    "waiting behind earlier jobs".to_owned()
                } else if !entry.size.fits_in(self.free) && self.free != self.machine {
                    "waiting for free CPUs or memory".to_owned()
                } else if let Err(error) = self.start(&entry) {
                    format!("its supervisor cannot be started: {error}")
                } else {
                    self.free = self.free.less(entry.size);
                    progress = Progress::Running(Timestamp::now());
                    String::new()
                });
                line_moves = matches!(progress, Progress::Running(_));
            }
            rows.push(row(&entry, progress, reason.filter(|reason| !reason.is_empty())));
        }
        self.forget_ended();
        Ok((rows, complete))
    }

    fn progress(
        &mut self,
        entry: &Entry,
        files: &Files,
        has: impl Fn(&str) -> bool,
    ) -> io::Result<Progress> {
        if let Some((record, _)) = self.ended.get(&entry.token) {
            return Ok(Progress::Ended(record.clone()));
        }
        // The lock is asked first: what a supervisor wrote is all there once it has let go.
        let supervised = has("lock") && try_lock(files)?.is_none_or(|lock| lock.unlock().is_err());
        let begun = has("lock") && files.path("run").try_exists()?;
        let started_at = begun.then(|| files.read::<Timestamp>("run")).transpose()?;
        if supervised {
            return Ok(Progress::Running(started_at.unwrap_or_else(Timestamp::now)));
        }
        let record = if (has("end") || has("lock")) && files.path("end").try_exists()? {
            files.read("end")?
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
            return Ok(if has("hold") { Progress::Held } else { Progress::Waiting });
        };
        self.ended.insert(entry.token.clone(), (record.clone(), Instant::now()));
        Ok(Progress::Ended(record))
    }

    /// The supervisor is born holding the lock, so there is no moment when nobody does.
    fn start(&self, entry: &Entry) -> io::Result<()> {
        let files = Files::of(&self.dir, &entry.token);
        let Some(lock) = try_lock(&files)? else { return Ok(()) };
        let agent = self.launcher.as_ref().map(|it| it.start(entry.owner.uid)).transpose()?;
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
        self.ended.retain(|token, (_, since)| {
            let files = Files::of(dir, token);
            let remove = |kind| spool::unless_gone(fs::remove_file(files.path(kind)));
            // The entry goes first: without its marks it would be a waiting job again.
            since.elapsed().as_secs() < LIST_ENDED_SECONDS.into()
                || ["job", "run", "end", "hold", "cancel", "lock"]
                    .into_iter()
                    .try_for_each(remove)
                    .is_err()
        });
    }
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

fn row(entry: &Entry, progress: Progress, reason: Option<String>) -> Row {
    let mut row = Row {
        native_id: entry.native_id(),
        token: Some(entry.token.clone()),
        owner: entry.owner.clone(),
        reason,
        submitted_at: entry.submitted_at,
        ..Row::default()
    };
    match progress {
        Progress::Waiting => {}
        Progress::Held => {
            row.state = NativeState::Held;
            row.reason = Some("held until it is released".to_owned());
        }
        Progress::Running(since) => {
            (row.state, row.started_at) = (NativeState::Running, Some(since))
        }
        Progress::Ended(record) => {
            row.state = NativeState::Ended(record.ending);
            (row.exit_code, row.reason) = (record.exit_code, record.detail);
            (row.started_at, row.ended_at) = (record.started_at, record.ended_at);
        }
    }
    row.placement = Placement {
        partition: Some(PARTITION.to_owned()),
        nodes: row.started_at.map(|_| entry.host.clone()),
        cpus: Some(entry.size.cpus),
        time_limit: entry.time_limit,
    };
    row
}
