//! The apps that a user can read. None is rendered for this.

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
use crate::{Folder, World, folder, own};

pub(crate) const FORMS: [&str; 2] = ["form.yml.erb", "form.yml"];
pub(crate) const MANIFEST: &str = "manifest.yml";
const MENU_KEYS: [&str; 5] = ["title", "description", "category", "cluster", "ssh_allow"];
const MAX_APPS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct App {
    /// Its folder's, and for a sub-app a slash and that of its file.
    pub name: String,
    pub folder: Folder,
    /// A sub-app's file.
    pub sub: Option<PathBuf>,
    pub title: String,
    /// Markdown.
    pub description: String,
    pub category: String,
    /// What its form names, as far as that shows without rendering.
    pub clusters: Vec<String>,
    pub icon: Option<PathBuf>,
    /// Its address, with names of `connection.yml` in braces.
    pub connect: Option<String>,
    /// Changes when one of its files does.
    pub stamp: u64,
}

/// The top-level keys that a menu needs, of those that are written once and without ERB.
fn menu_keys(text: &str) -> Value {
    let begins_key = |line: &str| !line.is_empty() && !line.starts_with([' ', '\t', '-', '#', '<']);
    let lines: Vec<&str> = text.lines().collect();
    let blocks: Vec<_> =
        lines.chunk_by(|_, next| !begins_key(next)).map(|it| it.join("\n")).collect();
    let read = |key: &str| {
        let mut own = blocks.iter().filter(|it| it.split(':').next() == Some(key));
        let block = own.next().filter(|it| own.next().is_none() && !it.contains("<%"))?;
        Some((key.to_owned(), read_yaml("", block).ok()?.get(key)?.clone()))
    };
    Value::Object(MENU_KEYS.into_iter().filter_map(read).collect())
}

fn children(dir: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_APPS);
    let mut all: Vec<_> = all.map(|it| it.path()).collect();
    all.retain(|it| !file_name(it).starts_with('.'));
    all.sort();
    all
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn stamp(dirs: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for file in dirs.iter().flat_map(|dir| children(dir)) {
        let facts = file.metadata().ok().map(|it| (it.len(), it.ctime(), it.ctime_nsec()));
        (file, facts).hash(&mut hasher);
    }
    hasher.finish()
}

pub(crate) fn manifest(folder: &Folder) -> Result<Value, Problem> {
    let Some(file) = folder.first(&[MANIFEST]) else { return Ok(Value::Null) };
    read_yaml(&folder.path(&file).display().to_string(), &folder.text(&file)?)
}

fn is_denied(path: &Path) -> bool {
    folder::open(path).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
}

/// The app in a folder, or its sub-apps. Nothing if it has no form that the user may read.
pub(crate) fn in_folder(world: &World, name: &str, folder: &Folder) -> Vec<App> {
    let Some(form) = folder.first(&FORMS).filter(|it| !is_denied(&folder.path(it))) else {
        return Vec::new();
    };
    // A broken manifest is reported when the app is opened.
    let manifest = manifest(folder).unwrap_or_default();
    let keys_of = |file: &Path| menu_keys(&folder.text(file).unwrap_or_default());
    let mut dirs = Vec::new();
    if let Folder::Disk(dir) = folder {
        let sites = world.settings.ondemand.as_ref().map(|it| it.join("apps").join(name));
        dirs = vec![dir.clone(), sites.filter(|it| it.is_dir()).unwrap_or(dir.join("local"))];
    }
    let (stamp, parents) = (stamp(&dirs), keys_of(&form));
    let title =
        given(&parents["title"]).or(given(&manifest["name"])).unwrap_or(name.to_title_case());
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
        let (own, ending) = whole.split_once('.')?;
        ["yml", "yml.erb"].contains(&ending).then(|| (own.to_owned(), file))
    };
    let mut subs: Vec<_> =
        dirs.iter().skip(1).flat_map(|it| children(it)).filter_map(named).collect();
    if subs.is_empty() {
        return vec![app(name.to_owned(), title.clone(), None, &parents)];
    }
    subs.retain(|(_, file)| !is_denied(file));
    let sub_app = |(own, file): (String, PathBuf)| {
        let (its, mut keys) = (keys_of(&file), parents.clone());
        let title = given(&its["title"]).unwrap_or(format!("{title}: {}", own.to_title_case()));
        // Its cluster may be one that only rendering shows.
        if folder::is_erb(&file) {
            keys["cluster"] = Value::Null;
        }
        merge(&mut keys, its);
        app(format!("{name}/{own}"), title, Some(file), &keys)
    };
    subs.into_iter().map(sub_app).collect()
}

/// Of two folders with one name, the first counts.
pub(crate) fn list(world: &World, only: Option<&str>) -> Vec<App> {
    let on_disk = world.settings.dirs.iter().flat_map(|dir| children(dir));
    let on_disk = on_disk.map(|dir| (file_name(&dir), Folder::Disk(dir)));
    let own = own::APPS.into_iter().filter(|_| world.settings.own);
    let mut apps: Vec<App> = Vec::new();
    for (name, folder) in on_disk.chain(own.map(|it| (it.to_owned(), Folder::Own(it.to_owned())))) {
        let is_new = apps.iter().all(|it| it.name.split('/').next() != Some(&name));
        if is_new && only.is_none_or(|only| only == name) {
            apps.extend(in_folder(world, &name, &folder));
        }
    }
    apps.sort_by(|a, b| a.name.cmp(&b.name));
    apps
}

impl App {
    /// What Open OnDemand calls it.
    pub fn token(&self) -> String {
        format!("sys/{}", self.name)
    }

    pub fn is_offered(&self, world: &World) -> bool {
        self.clusters.is_empty() || self.clusters.iter().any(|it| !world.matching(it).is_empty())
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
