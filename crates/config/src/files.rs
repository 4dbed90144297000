//! Reads the configuration's files, within limits.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use onequeue_model::Problem;
use onequeue_slurm_syntax::conf::Conf;

use crate::{Paths, Readers, Settings, local};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_CLUSTER_FILES: usize = 1000;

/// The text of every file at one moment. Equal sources give an equal configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sources {
    pub(crate) settings: Result<(Settings, Vec<Problem>), Problem>,
    /// The text of each cluster file, by path. The outer error means that the directory is
    /// unreadable.
    pub(crate) clusters: Result<BTreeMap<PathBuf, Result<String, Problem>>, Problem>,
    /// The `slurm.conf` of each local cluster that has one, by the path of the cluster's file.
    pub(crate) confs: BTreeMap<PathBuf, Result<Conf, Problem>>,
    /// Who may read each cluster file.
    pub(crate) readers: BTreeMap<PathBuf, Readers>,
    pub(crate) policy: Option<Result<String, Problem>>,
}

impl Sources {
    /// Reads all the files. If the settings are invalid, the `running` ones say where the cluster
    /// files are.
    pub fn read(paths: &Paths, running: Option<&Settings>) -> Self {
        let settings = read_settings(paths);
        let current = settings.as_ref().ok().map(|(settings, _)| settings).or(running);
        let clusters = match current.and_then(|settings| settings.clusters_dir.as_ref()) {
            Some(dir) => match dir.strip_prefix("~").ok().zip(std::env::home_dir()) {
                Some((rest, home)) => read_clusters(&home.join(rest)),
                None => read_clusters(&paths.config.join(dir)),
            },
            None if paths.clusters().symlink_metadata().is_err() => Ok(BTreeMap::new()),
            None => read_clusters(&paths.clusters()),
        };
        Self::of(paths, settings, clusters)
    }

    /// Reads the other files that belong to these settings and cluster files.
    pub(crate) fn of(
        paths: &Paths,
        settings: Result<(Settings, Vec<Problem>), Problem>,
        clusters: Result<BTreeMap<PathBuf, Result<String, Problem>>, Problem>,
    ) -> Self {
        let policy = paths.policy().symlink_metadata().ok().map(|_| read_text(&paths.policy()));
        let conf = |(path, text): (&PathBuf, &Result<String, Problem>)| {
            Some((path.clone(), local::read_conf(paths, text.as_ref().ok()?)?))
        };
        let confs = clusters.iter().flatten().filter_map(conf).collect();
        let files = clusters.iter().flat_map(BTreeMap::keys);
        let readers = files.map(|path| (path.clone(), Readers::of(path))).collect();
        Self { settings, clusters, confs, readers, policy }
    }
}

fn read_clusters(dir: &Path) -> Result<BTreeMap<PathBuf, Result<String, Problem>>, Problem> {
    let unreadable = |error: io::Error| {
        let message = format!("the directory of cluster files cannot be read: {error}");
        Problem::new(message, "create it, or correct 'clusters_dir'").at(dir.display())
    };
    let mut files = Vec::new();
    for entry in dir.read_dir().map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if !hidden && path.extension().is_some_and(|ext| ext == "yml" || ext == "yaml") {
            files.push(path);
        }
        if files.len() > MAX_CLUSTER_FILES {
            let message = format!("there are more than {MAX_CLUSTER_FILES} cluster files");
            return Err(Problem::new(message, "keep only cluster files there").at(dir.display()));
        }
    }
    Ok(files.into_iter().map(|path| (path.clone(), read_text(&path))).collect())
}

fn read_text(path: &Path) -> Result<String, Problem> {
    let problem = |message: String, hint| Problem::new(message, hint).at(path.display());
    let unreadable = |error: io::Error| {
        let hint = "make it a UTF-8 file that the daemon's user may read";
        problem(format!("it cannot be read: {error}"), hint)
    };
    // Opening a named pipe would wait for ever.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(unreadable(io::Error::other("not a regular file")));
    }
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(unreadable)?;
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let message = format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(problem(message, "check that it is the right file"));
    }
    // A byte-order mark can choose UTF-16, as Windows saves it.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(unreadable(io::Error::other("it is not UTF-8"))),
    }
}

pub(crate) fn settings_text(paths: &Paths) -> Result<String, Problem> {
    let file = paths.settings();
    if file.symlink_metadata().is_ok() { read_text(&file) } else { Ok(String::new()) }
}

/// Returns the settings, and warnings about them.
pub(crate) fn read_settings(paths: &Paths) -> Result<(Settings, Vec<Problem>), Problem> {
    Settings::parse(&paths.settings().display().to_string(), &settings_text(paths)?)
}
