//! Adopts the jobs that the drop-in `sbatch` submitted while the daemon was down, from the notes that
//! it left in the spool. A listing would miss those that have left the queue.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use onequeue_config::Summary;
use onequeue_model::adopt::{self, DirectSubmit};
use onequeue_model::{Owner, tasks};

use super::Adoption;
use super::spool_search::{Spools, already_adopted, if_readable};
use crate::clusters::SiteSnapshot;

const MAX_NOTE_BYTES: u64 = 32 << 10;

/// Whether `sbatch` could have written the note. Its owner can write any, and must not get to reserve
/// numbers that the cluster is nowhere near.
fn is_plausible(note: &DirectSubmit, next_job_id: Option<u64>) -> bool {
    next_job_id.is_some_and(|next| next.abs_diff(note.number) <= Summary::IDS_AHEAD.into())
        && note.indices.len() <= tasks::LISTED
        && note.indices.is_sorted_by(|earlier, later| earlier < later)
}

impl Adoption {
    /// Adopts the jobs of the user's notes, removes the notes, and returns the jobs' clusters.
    pub(super) async fn adopt_direct_submits(
        &self,
        spools: &Spools,
    ) -> io::Result<BTreeSet<String>> {
        let mut clusters = BTreeSet::new();
        // A ledger that cannot store its key has given no command a name for the notes' directory.
        let Ok(key) = self.jobs.spool_key().await else { return Ok(clusters) };
        let mut room = self.clusters.with_settings(|settings| settings.max_jobs_per_user as usize);
        for spool in &spools.directories {
            let dir = Summary::notes_directory(spool, &key.ledger_name());
            let mut names = spools.names_in(&dir).await?;
            names.retain(|name| name.parse::<u64>().is_ok());
            names.sort_by_key(|name| name.parse::<u64>().ok());
            for file in names.iter().map(|name| dir.join(name)) {
                if room == 0 && self.users.is_multi_user {
                    break;
                }
                let Some(text) = spools.read(file.clone(), MAX_NOTE_BYTES).await? else { continue };
                if let Ok(note) = serde_json::from_slice::<DirectSubmit>(&text) {
                    room = room.saturating_sub(note.indices.len().max(1));
                    let site = self.clusters.snapshot();
                    if !self.adopt_noted(&site, &spools.owner, &note).await? {
                        continue;
                    }
                    clusters.insert(note.cluster);
                }
                if_readable(spools.files.remove_files(vec![file]).await)?;
            }
        }
        Ok(clusters)
    }

    /// Stores the note's jobs that no listing has shown yet. Returns false if the note has to stay,
    /// since its cluster is not known or not open to the user at present.
    async fn adopt_noted(
        &self,
        site: &SiteSnapshot,
        owner: &Owner,
        note: &DirectSubmit,
    ) -> io::Result<bool> {
        let Some(managed) = site.clusters.get(&note.cluster) else { return Ok(false) };
        let Some(scheduler) = &managed.spec.description else { return Ok(false) };
        let user = self.users.with_uid(owner.uid).await;
        if user.is_none_or(|user| site.objection(&user, &note.cluster).is_some()) {
            return Ok(false);
        }
        if managed.cluster.access.host.is_some() || !is_plausible(note, scheduler.next_job_id) {
            return Ok(true);
        }
        let _alone = self.lock.lock().await;
        let known = self.jobs.ledger.read({
            let related = managed.spec.related.clone();
            let native_id = note.number.to_string();
            let owner = owner.clone();
            let began_at = note.began_at;
            move |records| already_adopted(records, &related, &native_id, (&owner, began_at))
        });
        let known: Vec<_> =
            known.await.map_err(io::Error::other)?.into_iter().map(Arc::new).collect();
        let known_ids: HashSet<_> = known.iter().map(|job| job.native_id()).collect();
        let mut found = adopt::from_note(note, &scheduler.name, owner, onequeue_clock::now());
        found.retain(|(job, _)| !known_ids.contains(&job.native_id()));
        if !found.is_empty() && self.store_beside(site, found, &known).await.is_none() {
            return Err(io::Error::other("the ledger cannot store its jobs"));
        }
        Ok(true)
    }
}
