//! What forms take from the site: its shared fields, and its lists of modules.

use std::collections::BTreeMap;
use std::path::Path;

use onequeue_config::read_saved_text;
use onequeue_model::Problem;
use serde_json::{Value, json};

use crate::folder;
use crate::ruby::{Renderer, Scope};
use crate::value::{entries, given, is_truthy, merge, without_nulls};

const MAX_MODULE_FILE_BYTES: u64 = 256 << 20;

/// By a module's name as a field has it: the module's own name, and each version's clusters.
pub(crate) type Modules = BTreeMap<String, (String, BTreeMap<String, Vec<String>>)>;

/// Those of Open OnDemand's `ondemand.d`, with Onequeue's over them.
pub(crate) fn read(renderer: &mut Renderer<'_>) -> Result<Value, Problem> {
    let (own, mut all) = (&renderer.world.settings, json!({}));
    let dir = own.ondemand.iter().filter_map(|it| it.join("ondemand.d").read_dir().ok());
    let mut files: Vec<_> = dir.flatten().flatten().map(|it| it.path()).collect();
    files.sort();
    for file in files {
        let name = file.to_string_lossy();
        let is_yaml =
            [".yml", ".yaml"].iter().any(|it| name.trim_end_matches(".erb").ends_with(it));
        // Their modes keep some from some users.
        if is_yaml && folder::open(&file).is_ok() {
            merge(&mut all, renderer.map(&file, &Scope::Form)?);
        }
    }
    let own = json!({
        "global_bc_form_items": own.global_bc_form_items,
        "module_file_dir": own.module_file_dir,
        "auto_groups_filter": own.auto_groups_filter,
    });
    merge(&mut all, without_nulls(entries(&own)));
    Ok(all)
}

pub(crate) fn in_field_name(module: &str) -> String {
    module.to_lowercase().replace(['-', '/'], "_")
}

/// From Lmod's spider cache of each cluster that has one.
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
        let all = text.and_then(|it| Ok(serde_json::from_str::<Value>(&it)?));
        let all = all.map_err(|error| folder::unreadable(&path, error))?;
        for (name, files) in entries(&all).filter(|(it, _)| wanted.contains(&in_field_name(it))) {
            let shown = entries(files).map(|(_, it)| it).filter(|it| !is_truthy(&it["hidden"]));
            let own = found.entry(in_field_name(name)).or_insert((name.clone(), BTreeMap::new()));
            for version in shown.filter_map(|it| given(&it["Version"])) {
                own.1.entry(version).or_default().push(cluster.to_owned());
            }
        }
    }
    Ok(found)
}
