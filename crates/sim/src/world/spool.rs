//! The jobs' directories, each with its start gate, receipts and logs.

use std::collections::BTreeMap;

use onequeue_model::gate::{Entry, Gate};
use onequeue_model::{Receipt, SubmissionId};

use super::{ScriptId, World};
use crate::time::{Millis, SECOND};
use crate::totals::Counter;

/// How long NFS keeps a directory's attributes, by default.
const LONGEST_CACHING: Millis = 60 * SECOND;

#[derive(Clone, Debug, Default)]
pub(super) struct Files {
    pub gate: Gate,
    /// By the place in the gate of the claim that each belongs to.
    pub receipts: BTreeMap<usize, Receipt>,
    /// What each attempt's log has gained since its latest run began.
    pub logs: BTreeMap<SubmissionId, String>,
}

#[derive(Default)]
struct Directory {
    files: Files,
    /// What the daemon's host sees in place of `files`, and until when.
    cached: Option<(Files, Millis)>,
    /// Known once a scheduler has been given the directory.
    script: Option<ScriptId>,
}

#[derive(Default)]
pub(super) struct Spool {
    directories: BTreeMap<String, Directory>,
    pub full_until: Millis,
    /// Until this time, the daemon's host is slow to see what the nodes write.
    pub stale_until: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpoolError {
    #[error("No such file or directory")]
    Missing,
    #[error("No space left on device")]
    Full,
}

/// What the daemon reads in a directory about one attempt.
pub struct Look {
    pub gate: Gate,
    pub receipt: Option<Receipt>,
    pub log: String,
}

impl World {
    pub(super) fn needs_room(&mut self) -> Result<(), SpoolError> {
        if self.now < self.spool.full_until {
            self.count(Counter::FullSpool);
            return Err(SpoolError::Full);
        }
        Ok(())
    }

    /// Makes a job's directory unless it exists. Returns its gate.
    pub fn stage(&mut self, path: &str) -> Result<Gate, SpoolError> {
        self.needs_room()?;
        let directory = self.spool.directories.entry(path.to_owned()).or_default();
        // A host's own change to a directory refreshes its cache.
        directory.cached = None;
        Ok(directory.files.gate.clone())
    }

    /// Adds the daemon's entry to a gate. Returns false if another entry has that place.
    pub fn append(&mut self, path: &str, index: usize, entry: Entry) -> Result<bool, SpoolError> {
        let directory = self.spool.directories.get_mut(path).ok_or(SpoolError::Missing)?;
        if index < directory.files.gate.0.len() {
            directory.cached = None;
            return Ok(false);
        }
        self.needs_room()?;
        let directory = self.spool.directories.get_mut(path).ok_or(SpoolError::Missing)?;
        directory.cached = None;
        let is_closing = !matches!(entry, Entry::Open(_));
        let verb = if is_closing { "closes" } else { "opens" };
        // After a purge the place can be beyond the gate's end, where no reader gets to it.
        if index == directory.files.gate.0.len() {
            directory.files.gate.0.push(entry);
        }
        if let Some(script) = directory.script {
            if is_closing {
                self.histories[script].closed_at.get_or_insert(self.now);
            }
            self.note(script, format!("the daemon {verb} the gate at {index}"));
        }
        Ok(true)
    }

    /// Returns `None` if the directory is missing.
    pub fn look(&mut self, path: &str, submission_id: &SubmissionId) -> Option<Look> {
        let directory = self.spool.directories.get(path)?;
        let files = match &directory.cached {
            Some((cached, until)) if self.now < *until => {
                self.totals.count(Counter::StaleReads);
                if let Some(script) = directory.script {
                    self.histories[script].read_stale_at = Some(self.now);
                }
                cached
            }
            _ => &directory.files,
        };
        let claim = files.gate.last_claim_of(submission_id);
        Some(Look {
            gate: files.gate.clone(),
            receipt: claim.and_then(|(index, _)| files.receipts.get(&index)).cloned(),
            log: files.logs.get(submission_id).cloned().unwrap_or_default(),
        })
    }

    pub fn remove_directory(&mut self, path: &str) {
        if let Some(script) = self.spool.directories.remove(path).and_then(|gone| gone.script) {
            self.histories[script].was_cleaned_up = true;
            self.note(script, "the daemon removes its directory".to_owned());
        }
    }

    /// Records whose directory this is, for the trace and the checker.
    pub fn label_directory(&mut self, path: &str, script: ScriptId) {
        match self.spool.directories.get_mut(path) {
            Some(directory) => directory.script = Some(script),
            None => self.histories[script].purged_at = Some(self.now),
        }
    }

    pub fn directories(&self) -> usize {
        self.spool.directories.len()
    }

    pub(super) fn files(&self, path: &str) -> Option<&Files> {
        self.spool.directories.get(path).map(|directory| &directory.files)
    }

    /// A node's access for writing.
    pub(super) fn files_mut(&mut self, path: &str) -> Option<&mut Files> {
        let directory = self.spool.directories.get_mut(path)?;
        directory.cached.take_if(|(_, until)| *until <= self.now);
        if self.now < self.spool.stale_until && directory.cached.is_none() {
            let until = self.now + self.rng.i64(SECOND..LONGEST_CACHING);
            directory.cached = Some((directory.files.clone(), until));
        }
        Some(&mut directory.files)
    }

    /// A site's cleaner deletes each directory with this probability.
    pub(super) fn purge_spool(&mut self, probability: f64) {
        let paths: Vec<String> = self.spool.directories.keys().cloned().collect();
        for path in paths {
            if self.chance(probability)
                && let Some(gone) = self.spool.directories.remove(&path)
            {
                self.count(Counter::PurgedDirectories);
                if let Some(script) = gone.script {
                    self.histories[script].purged_at = Some(self.now);
                    self.note(script, "its directory is purged".to_owned());
                }
            }
        }
    }
}
