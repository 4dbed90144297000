//! Gives a restored ledger back the jobs that were submitted after its backup, from their records in
//! the spool.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use onequeue_model::dependency::Term;
use onequeue_model::lifecycle::SpoolView;
use onequeue_model::{Bytes, Job, JobId, Numbering, Request, restore};
use onequeue_slurm_syntax::sbatch::from_export_file;
use onequeue_spool::directory::{self, ENVIRONMENT, ID, RECORD, SCRIPT};

use super::Adoption;
use super::spool_record::SpoolRecord;
use super::spool_search::{Spools, already_adopted, if_readable};
use crate::clusters::SiteSnapshot;
use crate::jobs::spool_directory;

/// More than a record, a script or an environment can take.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A job or an array, as its directories have it.
struct Found {
    array: Option<Job>,
    /// The job, or the array's tasks.
    jobs: Vec<Job>,
    request: Option<Request>,
}

impl Found {
    fn all_mut(&mut self) -> impl Iterator<Item = &mut Job> {
        self.array.iter_mut().chain(&mut self.jobs)
    }
}

/// Completes a record's request from the files beside the record.
async fn with_files(spools: &Spools, dir: &Path, request: Request) -> io::Result<Option<Request>> {
    let script = spools.read(dir.join(SCRIPT), MAX_FILE_BYTES).await?;
    let environment = spools.read(dir.join(ENVIRONMENT), MAX_FILE_BYTES).await?;
    Ok(script.zip(environment).map(|(script, environment)| Request {
        script: Bytes(script),
        environment: from_export_file(&environment),
        ..request
    }))
}

/// Returns the native id that the job is known by, if it is known by one. A record of the first submit
/// leaves that open, and the link in the job's directory then tells.
async fn native_number(spools: &Spools, id: JobId, found: &Found) -> io::Result<Option<u64>> {
    match found.jobs.iter().map(|job| job.numbering).find(|numbering| *numbering != Numbering::Open)
    {
        Some(Numbering::Native(number)) => return Ok(Some(number)),
        Some(_) => return Ok(None),
        None => {}
    }
    let link = |job| Some((spool_directory(job)?.join(ID), id.to_string()));
    // Without a link, nobody was given an id. The new links then choose the ledger's.
    let links = spools.files.link_each(found.jobs.iter().filter_map(link).collect()).await;
    let linked = if_readable(links)?.unwrap_or_default();
    // The job's owner can change a link, so only the id that Slurm gave the job counts.
    let offered = found.jobs.iter().find_map(Job::offered_number);
    Ok(offered.filter(|number| linked.contains(&number.to_string())))
}

impl Adoption {
    /// Stores the user's jobs that have an id which a restore skipped, and returns their clusters.
    pub(super) async fn restore_jobs(
        &self,
        site: &SiteSnapshot,
        spools: &Spools,
    ) -> io::Result<BTreeSet<String>> {
        let restores = self.recent_restores(site);
        let mut directories = BTreeMap::<_, Vec<PathBuf>>::new();
        for spool in spools.directories.iter().filter(|_| !restores.is_empty()) {
            for name in spools.names_in(spool).await? {
                if let Some(id) = directory::id_in_name(&name)
                    && let Some(restore) =
                        restores.iter().find(|restore| restore.skipped_ids.contains(&id))
                {
                    let key = (JobId(id), restore.taken_at);
                    directories.entry(key).or_default().push(spool.join(name));
                }
            }
        }
        let mut clusters = BTreeSet::new();
        // In the order of their ids, a job comes after those that it depends on.
        for ((id, taken_at), directories) in directories {
            if self.jobs.ledger.job(id).await.map_err(io::Error::other)?.is_some() {
                continue;
            }
            let Some(mut found) = self.read_records(spools, id, &directories).await? else {
                continue;
            };
            if self.settle_dependency(spools, &mut found).await? {
                clusters.extend(found.jobs.iter().map(|job| job.submitted_to.clone()));
                let number = native_number(spools, id, &found).await?;
                let stored = self.store_found(site, (id, number), found, taken_at).await;
                stored.map_err(io::Error::other)?;
            }
        }
        Ok(clusters)
    }

    /// Returns `None` if no directory has a record that this ledger wrote there.
    async fn read_records(
        &self,
        spools: &Spools,
        id: JobId,
        directories: &[PathBuf],
    ) -> io::Result<Option<Found>> {
        let key = self.jobs.spool_key().await.map_err(io::Error::other)?;
        let mut found = Found { array: None, jobs: Vec::new(), request: None };
        let mut ids = BTreeSet::new();
        for dir in directories {
            let text = spools.read(dir.join(RECORD), MAX_FILE_BYTES).await?;
            let text = text.and_then(|bytes| String::from_utf8(bytes).ok());
            let record = text.filter(|text| key.has_signed(text));
            let Some(SpoolRecord { job, array, request, .. }) =
                record.as_deref().and_then(SpoolRecord::parse)
            else {
                continue;
            };
            let is_in_place = job.group() == id
                && job.owner.uid == spools.owner.uid
                && spool_directory(&job).as_ref() == Some(dir)
                && job.array_id() == array.as_ref().map(|array| array.id);
            if !is_in_place || !ids.insert(job.id) {
                continue;
            }
            if let Some(request) = request.filter(|_| found.request.is_none()) {
                found.request = with_files(spools, dir, request).await?;
            }
            found.array = found.array.or(array);
            found.jobs.push(job);
        }
        Ok((!found.jobs.is_empty()).then_some(found))
    }

    /// Drops a dependency on a job that the ledger lacks, if a start shows that the dependency was met.
    /// Returns false if nothing shows that. The job is then left to be adopted, which holds it.
    async fn settle_dependency(&self, spools: &Spools, found: &mut Found) -> io::Result<bool> {
        let dependencies = found.jobs.iter().filter_map(|job| job.dependency.as_ref());
        let is_per_task = dependencies.clone().any(|dependency| dependency.is_per_task());
        let mut parents = BTreeSet::new();
        for term in dependencies.flat_map(|dependency| &dependency.terms) {
            if let Term::On(_, parent) = term {
                parents.insert(parent.id);
            }
        }
        let lacks_parent = self.jobs.ledger.read(move |records| {
            let known: Result<Vec<_>, _> = parents.into_iter().map(|id| records.job(id)).collect();
            Ok(known?.iter().any(Option::is_none))
        });
        if !lacks_parent.await.map_err(io::Error::other)? {
            return Ok(true);
        }
        let place =
            |job: &Job| Some((spool_directory(job)?, job.active_attempt()?.submission_id.clone()?));
        let places: Vec<_> = found.jobs.iter().filter_map(place).collect();
        let views = spools.files.inspect(places.clone()).await;
        let has_started = places.iter().zip(&views).any(|((_, attempt), view)| {
            matches!(view, SpoolView::Read(spool) if spool.gate.last_claim_of(attempt).is_some())
        });
        let was_met = has_started && !is_per_task;
        if was_met {
            found.all_mut().for_each(|job| job.dependency = None);
        }
        Ok(was_met)
    }

    async fn store_found(
        &self,
        site: &SiteSnapshot,
        (id, number): (JobId, Option<u64>),
        mut found: Found,
        taken_at: Timestamp,
    ) -> Result<(), onequeue_ledger::LedgerError> {
        let first_id = site.config.settings.first_job_id.get().into();
        let Some(first) = found.jobs.first().cloned() else { return Ok(()) };
        let related = site.related_names(&first.submitted_to).to_vec();
        let _alone = self.lock.lock().await;
        let write = self.jobs.ledger.write(move |transaction| {
            let submit = (&first.owner, first.submitted_at);
            let native_id = first.native_id().unwrap_or_default();
            if transaction.job(id)?.is_some()
                || !already_adopted(&transaction.records, &related, native_id, submit)?.is_empty()
            {
                return Ok(());
            }
            let reserved = transaction.reserve_number(id, number, first_id)?;
            let numbering = reserved.map_or(Numbering::Own, Numbering::Native);
            found.all_mut().for_each(|job| job.numbering = numbering);
            let Found { array, jobs, request } = found;
            for (job, events) in restore::from_spool(array, jobs, taken_at, onequeue_clock::now()) {
                transaction.put(job, &events)?;
            }
            request.map_or(Ok(()), |request| transaction.put_request(id, &request))
        });
        write.await
    }
}
