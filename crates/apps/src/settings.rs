//! The site's settings that forms use: its shared fields, and its lists of modules.

use std::collections::BTreeMap;
use std::path::Path;

use onequeue_config::read_saved_text;
use onequeue_model::Problem;
use serde_json::{Value, json};

use crate::folder;
use crate::ruby::{Renderer, Scope};
use crate::value::{entries, given, is_truthy, merge, without_nulls};

const MAX_MODULE_FILE_BYTES: u64 = 256 << 20;

/// Maps a module's name, as spelled in a field's name, to its real name and to the clusters that
/// have each version.
pub(crate) type Modules = BTreeMap<String, (String, BTreeMap<String, Vec<String>>)>;

/// Reads the settings in Open OnDemand's `ondemand.d`, and merges Onequeue's over them.
pub(crate) fn read(renderer: &mut Renderer<'_>) -> Result<Value, Problem> {
    let overrides = &renderer.context.settings;
    let mut merged = json!({});
    let dir = overrides.ondemand.iter().filter_map(|dir| dir.join("ondemand.d").read_dir().ok());
    let mut files: Vec<_> = dir.flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    for file in files {
        let name = file.to_string_lossy();
        let is_yaml =
            [".yml", ".yaml"].iter().any(|ending| name.trim_end_matches(".erb").ends_with(ending));
        // An unreadable file is skipped, since sites use permissions to hide settings from some
        // users.
        if is_yaml && folder::open(&file).is_ok() {
            merge(&mut merged, renderer.map(&file, &Scope::Form)?);
        }
    }
    let overrides = json!({
        "global_bc_form_items": overrides.global_bc_form_items,
        "module_file_dir": overrides.module_file_dir,
        "auto_groups_filter": overrides.auto_groups_filter,
    });
    merge(&mut merged, without_nulls(entries(&overrides)));
    Ok(merged)
}

pub(crate) fn in_field_name(module: &str) -> String {
    module.to_lowercase().replace(['-', '/'], "_")
}

/// Reads the versions of the `wanted` modules from Lmod's spider cache of each cluster that has
/// one.
pub(crate) fn modules<'a>(
    dir: &Path,
    clusters: impl Iterator<Item = &'a str>,
    wanted: &[String],
) -> Result<Modules, Problem> {
    let mut found = Modules::new();
    for cluster in clusters {
        let path = dir.join(format!("{cluster}.json"));
        let Ok(file) = folder::open(&path) else { continue };
        let text = read_saved_text(file, MAX_MODULE_FILE_BYTES);
        let cache = text.and_then(|text| Ok(serde_json::from_str::<Value>(&text)?));
        let cache = cache.map_err(|error| folder::unreadable(&path, error))?;
        for (name, files) in
            entries(&cache).filter(|(name, _)| wanted.contains(&in_field_name(name)))
        {
            let shown =
                entries(files).map(|(_, file)| file).filter(|file| !is_truthy(&file["hidden"]));
            let module =
                found.entry(in_field_name(name)).or_insert((name.clone(), BTreeMap::new()));
            for version in shown.filter_map(|file| given(&file["Version"])) {
                module.1.entry(version).or_default().push(cluster.to_owned());
            }
        }
    }
    Ok(found)
}
