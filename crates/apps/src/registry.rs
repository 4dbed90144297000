//! Finds the apps that a user can read, without rendering any ERB.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use heck::ToTitleCase;
use onequeue_config::read_yaml;
use onequeue_model::Problem;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::value::{all_given, given, merge};
use crate::{AppContext, Folder, bundled, folder};

pub(crate) const FORMS: [&str; 2] = ["form.yml.erb", "form.yml"];
pub(crate) const MANIFEST: &str = "manifest.yml";
const MENU_KEYS: [&str; 5] = ["title", "description", "category", "cluster", "ssh_allow"];
const MAX_APPS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct App {
    /// The folder's name. A sub-app adds a slash and the name of its file.
    pub name: String,
    pub folder: Folder,
    /// The file that defines this sub-app, if it is one.
    pub sub: Option<PathBuf>,
    pub title: String,
    /// The description, in Markdown.
    pub description: String,
    pub category: String,
    /// The clusters that the form names, as far as is known without rendering it.
    pub clusters: Vec<String>,
    pub icon: Option<PathBuf>,
    /// The app's address, with keys of `connection.yml` in braces.
    pub connect: Option<String>,
    /// A hash that changes when one of the app's files does.
    pub stamp: u64,
}

/// Reads the top-level keys that a menu needs. A key is left out if it is repeated or contains ERB.
fn menu_keys(text: &str) -> Value {
    let begins_key = |line: &str| !line.is_empty() && !line.starts_with([' ', '\t', '-', '#', '<']);
    let lines: Vec<&str> = text.lines().collect();
    let blocks: Vec<_> =
        lines.chunk_by(|_, next| !begins_key(next)).map(|block| block.join("\n")).collect();
    let read = |key: &str| {
        let mut matching = blocks.iter().filter(|block| block.split(':').next() == Some(key));
        let block =
            matching.next().filter(|text| matching.next().is_none() && !text.contains("<%"))?;
        Some((key.to_owned(), read_yaml("", block).ok()?.get(key)?.clone()))
    };
    Value::Object(MENU_KEYS.into_iter().filter_map(read).collect())
}

fn children(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_APPS);
    let mut paths: Vec<_> = paths.map(|entry| entry.path()).collect();
    paths.retain(|path| !file_name(path).starts_with('.'));
    paths.sort();
    paths
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn stamp(dirs: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for file in dirs.iter().flat_map(|dir| children(dir)) {
        let facts = file
            .metadata()
            .ok()
            .map(|metadata| (metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        (file, facts).hash(&mut hasher);
    }
    hasher.finish()
}

pub(crate) fn manifest(folder: &Folder) -> Result<Value, Problem> {
    let Some(file) = folder.first(&[MANIFEST]) else { return Ok(Value::Null) };
    read_yaml(&folder.path(&file).display().to_string(), &folder.text(&file)?)
}

fn is_denied(path: &Path) -> bool {
    folder::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

/// Returns the app in a folder, or its sub-apps. Returns none if there is no form that the user may
/// read.
pub(crate) fn in_folder(context: &AppContext, name: &str, folder: &Folder) -> Vec<App> {
    let Some(form) = folder.first(&FORMS).filter(|form| !is_denied(&folder.path(form))) else {
        return Vec::new();
    };
    // A broken manifest is reported when the app is opened.
    let manifest = manifest(folder).unwrap_or_default();
    let keys_of = |file: &Path| menu_keys(&folder.text(file).unwrap_or_default());
    let mut dirs = Vec::new();
    if let Folder::Disk(dir) = folder {
        let site_dir =
            context.settings.ondemand.as_ref().map(|ondemand| ondemand.join("apps").join(name));
        dirs = vec![
            dir.clone(),
            site_dir.filter(|sub_apps| sub_apps.is_dir()).unwrap_or(dir.join("local")),
        ];
    }
    let stamp = stamp(&dirs);
    let parent_keys = keys_of(&form);
    let title =
        given(&parent_keys["title"]).or(given(&manifest["name"])).unwrap_or(name.to_title_case());
    let app = |name: String, title: String, sub: Option<PathBuf>, keys: &Value| {
        let either = |key| given(&keys[key]).or(given(&manifest[key])).unwrap_or_default();
        App {
            name,
            folder: folder.clone(),
            sub,
            title,
            description: either("description"),
            category: either("category"),
            clusters: all_given(&keys["cluster"]),
            icon: folder.first(&["icon.svg", "icon.png"]),
            connect: given(&manifest["connect"]),
            stamp,
        }
    };
    let named = |file: PathBuf| {
        let whole = file_name(&file);
        let (stem, ending) = whole.split_once('.')?;
        ["yml", "yml.erb"].contains(&ending).then(|| (stem.to_owned(), file))
    };
    let mut subs: Vec<_> =
        dirs.iter().skip(1).flat_map(|dir| children(dir)).filter_map(named).collect();
    if subs.is_empty() {
        return vec![app(name.to_owned(), title.clone(), None, &parent_keys)];
    }
    subs.retain(|(_, file)| !is_denied(file));
    let sub_app = |(stem, file): (String, PathBuf)| {
        let sub_keys = keys_of(&file);
        let mut keys = parent_keys.clone();
        let title =
            given(&sub_keys["title"]).unwrap_or(format!("{title}: {}", stem.to_title_case()));
        // A sub-app with ERB may name a cluster that only rendering would show.
        if folder::is_erb(&file) {
            keys["cluster"] = Value::Null;
        }
        merge(&mut keys, sub_keys);
        app(format!("{name}/{stem}"), title, Some(file), &keys)
    };
    subs.into_iter().map(sub_app).collect()
}

/// Lists all apps, or `only` those of one folder name. Of two folders with the same name, the first
/// wins.
pub(crate) fn list(context: &AppContext, only: Option<&str>) -> Vec<App> {
    let on_disk = context.settings.dirs.iter().flat_map(|dir| children(dir));
    let on_disk = on_disk.map(|dir| (file_name(&dir), Folder::Disk(dir)));
    let bundled: &[&str] = if context.settings.own { &bundled::APPS } else { &[] };
    let bundled = bundled.iter().map(|&name| (name.to_owned(), Folder::Own(name.to_owned())));
    let mut apps: Vec<App> = Vec::new();
    for (name, folder) in on_disk.chain(bundled) {
        let is_new = apps.iter().all(|app| app.name.split('/').next() != Some(&name));
        if is_new && only.is_none_or(|only| only == name) {
            apps.extend(in_folder(context, &name, &folder));
        }
    }
    apps.sort_by(|a, b| a.name.cmp(&b.name));
    apps
}

impl App {
    /// Returns Open OnDemand's token for the app.
    pub fn token(&self) -> String {
        format!("sys/{}", self.name)
    }

    pub fn is_offered(&self, context: &AppContext) -> bool {
        self.clusters.is_empty()
            || self.clusters.iter().any(|name| !context.matching(name).is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn menu_takes_only_the_keys_that_rendering_cannot_change() {
        let form = "<%- x = 1 -%>\n---\ncluster:\n- a\n  # old\n- b\ntitle: <%= x %>\n\
                    description: |\n  One\n\n  two\ncategory: A\ncategory: B\nform: []\n";
        assert_eq!(
            super::menu_keys(form),
            json!({"cluster": ["a", "b"], "description": "One\n\ntwo\n"})
        );
    }
}
