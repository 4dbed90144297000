//! An app's form files, rendered and merged.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use onequeue_model::Problem;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalogue::{FORMS, manifest};
use crate::folder::is_erb;
use crate::ruby::{Renderer, Scope};
use crate::settings::{self, Modules, in_field_name};
use crate::value::{given, items, merge, text};
use crate::{App, World};

pub(crate) const MODULES: &str = "auto_modules_";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    pub(crate) keys: Value,
    /// The form's file, and its text, in which a problem's line is looked for.
    pub(crate) place: String,
    pub(crate) source: String,
    /// The site's settings, if the form has a field that needs them.
    pub(crate) site: Value,
    pub(crate) modules: Modules,
    /// Its submit files, in rising precedence.
    pub submit: Vec<PathBuf>,
    pub view: Option<PathBuf>,
    /// Its view leads to `/rnode`, so the app does not know the prefix of its address.
    pub is_at_root: bool,
    /// `form.js`, and a sub-app's.
    pub scripts: Vec<String>,
    /// The words of the templates' ERB, and of the submit files that have any.
    pub(crate) in_scripts: BTreeSet<String>,
    pub(crate) in_yaml: BTreeSet<String>,
}

impl Definition {
    /// In order, as they are written.
    pub(crate) fn fields(&self) -> Vec<String> {
        items(&self.keys["form"]).iter().flat_map(items).filter_map(given).collect()
    }

    /// Whether its form offers accounts, partitions or QOS, which only the schedulers know.
    pub fn needs_schedulers(&self) -> bool {
        let auto = ["auto_accounts", "auto_queues", "auto_qos"];
        self.fields().iter().any(|name| auto.contains(&name.to_lowercase().as_str()))
    }

    pub fn title(&self, app: &App) -> String {
        given(&self.keys["title"]).filter(|_| app.sub.is_none()).unwrap_or(app.title.clone())
    }

    /// Markdown, to stand above the form.
    pub fn introduction(&self, app: &App) -> String {
        let description = given(&self.keys["description"]).unwrap_or(app.description.clone());
        format!("{description}\n\n{}", text(&self.keys["form_header"]))
    }

    pub fn allows_shell(&self) -> bool {
        self.keys["ssh_allow"] != false
    }

    /// The form's file, and the first line that names this.
    pub(crate) fn place_of(&self, name: &str) -> String {
        let has = |line: &str| words(line).any(|word| word.eq_ignore_ascii_case(name));
        let line = self.source.lines().position(|line| !line.trim().starts_with('#') && has(line));
        line.map_or(self.place.clone(), |index| format!("{}:{}", self.place, index + 1))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// Whether ERB that has these words can get at the field, by its name or among all.
pub(crate) fn may_paste(words: &BTreeSet<String>, field: &str) -> bool {
    const WAYS: [&str; 7] =
        ["binding", "eval", "public_send", "send", "to_h", "to_json", "user_context"];
    words.contains(field) || WAYS.iter().any(|it| words.contains(*it))
}

fn words_of_erb(text: &str) -> Vec<String> {
    // `context[name]` can be any field.
    let code = text.split("<%").skip(1).filter_map(|it| it.split("%>").next());
    let code = code.collect::<Vec<_>>().join(" ").replace("context[", "to_h ");
    words(&code).map(str::to_lowercase).collect()
}

pub(crate) fn read(world: &World, app: &App) -> Result<Definition, Problem> {
    let (folder, mut renderer) = (&app.folder, Renderer::new(world, &app.folder));
    manifest(folder)?;
    let form = folder.first(&FORMS).unwrap_or("form.yml".into());
    let mut keys = renderer.map(&form, &Scope::Form)?;
    let named = |keys: &Value, key: &str, dir: &Path| given(&keys[key]).map(|it| dir.join(it));
    let usual = || folder.first(&["submit.yml.erb", "submit.yml"]);
    let mut submit = Vec::from_iter(named(&keys, "submit", "".as_ref()).or_else(usual));
    let mut view = named(&keys, "view", "".as_ref()).or_else(|| folder.first(&["view.html.erb"]));
    let mut scripts = Vec::from_iter(folder.first(&["form.js"]));
    if let Some((file, dir)) = app.sub.as_ref().and_then(|it| Some((it, it.parent()?))) {
        let over = renderer.map(file, &Scope::Form)?;
        submit.extend(named(&over, "submit", dir));
        view = named(&over, "view", dir).or(view);
        let script = dir.join(format!("{}.js", app.name.rsplit('/').next().unwrap_or_default()));
        scripts.extend(Some(script).filter(|it| it.exists()));
        merge(&mut keys, over);
    }

    let with_erb = submit.iter().filter(|it| is_erb(it));
    let sources = with_erb.map(|it| folder.text(it)).collect::<Result<Vec<_>, _>>()?.concat();
    let templates = folder.template()?.into_iter().filter(|it| is_erb(&it.source));
    let templates = templates.filter_map(|it| folder.text(&it.source).ok());
    let mut definition = Definition {
        keys,
        place: folder.path(&form).display().to_string(),
        source: folder.text(&form)?,
        is_at_root: view.iter().any(|it| folder.text(it).is_ok_and(|it| it.contains("/rnode/"))),
        view,
        scripts: scripts.iter().map(|it| folder.text(it)).collect::<Result<_, _>>()?,
        in_scripts: templates.flat_map(|it| words_of_erb(&it)).collect(),
        in_yaml: words(&sources).map(str::to_lowercase).collect(),
        submit,
        ..Definition::default()
    };
    let fields: Vec<_> = definition.fields().iter().map(|it| in_field_name(it)).collect();
    if fields
        .iter()
        .any(|it| ["global_", MODULES, "auto_groups"].iter().any(|kind| it.starts_with(kind)))
    {
        let all = settings::read(&mut renderer)?;
        let modules: Vec<_> =
            fields.iter().filter_map(|it| Some(it.strip_prefix(MODULES)?.to_owned())).collect();
        if let Some(dir) = given(&all["module_file_dir"]).filter(|_| !modules.is_empty()) {
            let clusters = world.clusters.iter().map(|it| it.id.as_str());
            definition.modules = settings::modules(dir.as_ref(), clusters, &modules)?;
        }
        let kept = ["global_bc_form_items", "auto_groups_filter"];
        definition.site = kept.into_iter().map(|key| (key, all[key].clone())).collect();
    }
    Ok(definition)
}
