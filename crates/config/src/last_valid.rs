//! The last valid version of each configuration file, for a daemon that shares a ledger.
//!
//! Such a daemon loads its configuration again when it takes over, and starts again by itself when it
//! loses the database. A broken edit must no more stop it then than while it runs.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use onequeue_model::Problem;
use serde::{Deserialize, Serialize};

use crate::files::settings_text;
use crate::{Config, Paths, Settings, Sources};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Texts {
    settings: String,
    clusters: BTreeMap<PathBuf, String>,
}

fn file(paths: &Paths) -> PathBuf {
    paths.state.join("last-valid-configuration.json")
}

fn saved(paths: &Paths) -> Option<Texts> {
    serde_json::from_slice(&std::fs::read(file(paths)).ok()?).ok()
}

/// Reads the configuration. A broken file counts as a broken edit of its saved version, if there is one.
pub fn load(paths: &Paths, is_site: bool) -> Result<(Sources, Config), Problem> {
    let before = saved(paths).and_then(|Texts { settings, clusters }| {
        let clusters = clusters.into_iter().map(|(path, text)| (path, Ok(text))).collect();
        Config::load(
            &Sources::of(paths, Settings::parse("", &settings), Ok(clusters)),
            None,
            is_site,
        )
        .ok()
    });
    let sources = Sources::read(paths, before.as_ref().map(|config| &config.settings));
    Config::load(&sources, before.as_ref(), is_site).map(|config| (sources, config))
}

/// Saves each file that is valid now.
pub fn save(paths: &Paths, is_site: bool) -> io::Result<()> {
    let Ok((sources, config)) = load(paths, is_site) else { return Ok(()) };
    let before = saved(paths);
    let mut texts = before.clone().unwrap_or_default();
    match settings_text(paths).ok().filter(|text| Settings::parse("", text).is_ok()) {
        Some(text) => texts.settings = text,
        None if before.is_none() => return Ok(()),
        None => {}
    }
    if let Ok(files) = sources.clusters {
        let text_of = |path: PathBuf| {
            let cluster = config.clusters.get(path.file_stem()?.to_str()?)?;
            cluster.file.is_ok().then(|| (path, cluster.text.clone()))
        };
        texts.clusters = files.into_keys().filter_map(text_of).collect();
    }
    if before.as_ref() == Some(&texts) {
        return Ok(());
    }
    let draft = file(paths).with_added_extension("new");
    std::fs::write(&draft, serde_json::to_vec(&texts)?)?;
    std::fs::rename(draft, file(paths))
}

/// A daemon that was told to stop starts next from the files as they are.
pub fn forget(paths: &Paths) {
    let _ = std::fs::remove_file(file(paths));
}
