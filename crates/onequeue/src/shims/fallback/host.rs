//! Reads this host's files in the daemon's place: the configuration, the summary and the user's spools.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
use onequeue_auth::LocalUser;
use onequeue_broker::adoption::spool_record::SpoolRecord;
use onequeue_broker::clusters::spool_of;
use onequeue_config::{ClusterFile, Config, Paths, Sources, Summary};
use onequeue_model::Problem;
use onequeue_model::adopt::DirectSubmit;
use onequeue_model::lifecycle::SpoolView;
use onequeue_root_launcher::user::ordinary_user;
use onequeue_shims::Id;
use onequeue_spool::{Login, directory, random_id};

use super::Refusal;
use super::identify::JobDirectory;
use super::site::Site;
use crate::client::Client;
use crate::shims::environment;

pub fn read_site() -> Result<Site, Refusal> {
    let unusable = |problem: Problem| Refusal::UnusableConfiguration(problem.to_string());
    let paths = Paths::from_environment(false).map_err(unusable)?;
    if Client::unchecked(paths.clone()).map_err(unusable)?.is_remote() {
        return Err(Refusal::RemoteClient);
    }
    // In a directory that is closed to the user, the settings and the policy would seem to be absent.
    if let Err(error) = paths.policy().symlink_metadata()
        && error.kind() != ErrorKind::NotFound
    {
        return Err(unusable(Problem::new(error, "").at(paths.config.display())));
    }
    let is_site = paths.is_site();
    let config = Config::load(&Sources::read(&paths, None), None, is_site).map_err(unusable)?;
    let mut user = LocalUser::this_process();
    if is_site {
        let service_user = paths.service_user().map_err(unusable)?;
        match ordinary_user(user.owner.uid, Uid::from_raw(0)) {
            Ok(account) if Some(&account.name) == service_user.as_ref() => {
                user.why_not_ordinary = Some(format!("{} is the daemon's own user", account.name));
            }
            // A site's daemon finds a spool by the account's home, whatever HOME says.
            Ok(account) => user.home = account.dir.display().to_string(),
            Err(why) => user.why_not_ordinary = Some(why),
        }
    }
    let summary = Summary::read(&paths.summary()).ok().filter(|_| config.settings.ledger.is_none());
    Ok(Site { paths, is_site, config, summary, user, environment: environment() })
}

fn spool(site: &Site, file: &ClusterFile) -> PathBuf {
    let account =
        Login { owner: site.user.owner.clone(), home: site.user.home.clone(), search_path: None };
    spool_of(file, &site.paths, site.is_site, &account)
}

/// Returns the user's spools on this host.
fn spools(site: &Site) -> BTreeSet<PathBuf> {
    let files = site.config.clusters.values().filter_map(|cluster| cluster.file.as_ref().ok());
    files.filter(|file| file.submit_host.is_none()).map(|file| spool(site, file)).collect()
}

fn names_in(dir: &Path) -> Result<Vec<String>, Refusal> {
    match directory::names_in(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        names => {
            names.map_err(|error| Refusal::UnreadableSpool(format!("{}: {error}", dir.display())))
        }
    }
}

/// Fills in what the directory's gate says. A gate that cannot be read stays empty, and identifies no job.
fn read_gate(job: &mut JobDirectory) {
    // The gate is the same whichever attempt is asked about.
    if let SpoolView::Read(contents) = directory::view(&directory::look(&job.path, &random_id())) {
        job.gate = contents.gate;
        job.is_cancelled = contents.cancelled.is_some();
    }
}

/// Returns the user's job directories that any of the ids may mean.
pub fn job_directories(site: &Site, ids: &[Id]) -> Result<Vec<JobDirectory>, Refusal> {
    let mut found = Vec::new();
    for spool in spools(site).iter().filter(|_| !ids.is_empty()) {
        for name in names_in(spool)? {
            let Some(id) = directory::id_in_name(&name) else { continue };
            let path = spool.join(name);
            let link = path.join(directory::ID).read_link().ok();
            let linked_number = link.and_then(|number| number.to_str()?.parse().ok());
            let mut job = JobDirectory { path, id, linked_number, ..JobDirectory::default() };
            let is_meant = |job: &JobDirectory| ids.iter().any(|id| job.has_number(id.number));
            // Without the link, only the record has the job's number.
            if linked_number.is_none() || is_meant(&job) {
                let text = fs::read_to_string(job.path.join(directory::RECORD));
                job.record = text.ok().and_then(|text| SpoolRecord::parse(&text));
            }
            if is_meant(&job) {
                read_gate(&mut job);
                found.push(job);
            }
        }
    }
    Ok(found)
}

/// Counts the jobs and tasks in the user's notes.
pub fn noted_jobs(site: &Site) -> Result<usize, Refusal> {
    let Some(summary) = &site.summary else { return Ok(0) };
    let mut count = 0;
    for spool in spools(site) {
        let dir = Summary::notes_directory(&spool, &summary.ledger);
        for name in names_in(&dir)? {
            let text = fs::read(dir.join(name)).unwrap_or_default();
            let note = serde_json::from_slice::<DirectSubmit>(&text);
            count += note.map_or(0, |note| note.indices.len().max(1));
        }
    }
    Ok(count)
}

/// A file that is to become the note of a job. It is made before the submit, so that a spool that is
/// full or read-only stops the submit.
pub struct DraftNote(tempfile::NamedTempFile);

impl DraftNote {
    /// `note` has all that is known before the submit.
    pub fn new(site: &Site, file: &ClusterFile, note: &DirectSubmit) -> Result<Self, Refusal> {
        let dir = Summary::notes_directory(&spool(site, file), &site.summary()?.ledger);
        let make = || {
            directory::make_private_dir(&dir)?;
            let draft = Self(tempfile::NamedTempFile::new_in(&dir)?);
            draft.write(note).map(|()| draft)
        };
        make().map_err(|error| Refusal::CannotNote(format!("{}: {error}", dir.display())))
    }

    /// Writes in place, which needs no more room the second time.
    fn write(&self, note: &DirectSubmit) -> io::Result<()> {
        let text = serde_json::to_vec(note)?;
        let file = self.0.as_file();
        file.write_all_at(&text, 0)?;
        file.set_len(text.len() as u64).and_then(|()| file.sync_data())
    }

    pub fn finish(self, note: &DirectSubmit) -> io::Result<()> {
        self.write(note)?;
        let path = self.0.path().with_file_name(note.number.to_string());
        self.0.persist(&path)?;
        path.parent().map_or(Ok(()), directory::sync_dir)
    }
}
