//! An app's form files, rendered and merged.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use onequeue_model::Problem;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::folder::is_erb;
use crate::registry::{FORMS, manifest};
use crate::ruby::{Renderer, Scope};
use crate::settings::{self, Modules, in_field_name};
use crate::value::{given, items, merge, text};
use crate::{App, AppContext};

pub(crate) const MODULES: &str = "auto_modules_";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    pub(crate) keys: Value,
    /// The path of the form's file, for error messages.
    pub(crate) place: String,
    /// The text of that file, which is searched for an error's line.
    pub(crate) source: String,
    /// The site's shared settings, if the form has a field that needs them.
    pub(crate) site: Value,
    pub(crate) modules: Modules,
    /// The submit files, in order of rising precedence.
    pub submit: Vec<PathBuf>,
    pub view: Option<PathBuf>,
    /// Whether the view links to `/rnode`, which means that the app does not know its address's
    /// prefix.
    pub is_at_root: bool,
    /// The text of `form.js`, and of a sub-app's script.
    pub scripts: Vec<String>,
    /// The words in the ERB of the template files.
    pub(crate) in_scripts: BTreeSet<String>,
    /// The words in the submit files that have ERB.
    pub(crate) in_yaml: BTreeSet<String>,
}

impl Definition {
    /// Returns the fields' names, in order and as they are written.
    pub(crate) fn fields(&self) -> Vec<String> {
        items(&self.keys["form"]).iter().flat_map(items).filter_map(given).collect()
    }

    /// Whether the form offers accounts, partitions or QOS, which only the schedulers know.
    pub fn needs_schedulers(&self) -> bool {
        let auto = ["auto_accounts", "auto_queues", "auto_qos"];
        self.fields().iter().any(|name| auto.contains(&name.to_lowercase().as_str()))
    }

    pub fn title(&self, app: &App) -> String {
        match given(&self.keys["title"]) {
            Some(title) if app.sub.is_none() => title,
            _ => app.title.clone(),
        }
    }

    /// Returns the Markdown to show above the form.
    pub fn introduction(&self, app: &App) -> String {
        let description = given(&self.keys["description"]).unwrap_or(app.description.clone());
        format!("{description}\n\n{}", text(&self.keys["form_header"]))
    }

    pub fn allows_shell(&self) -> bool {
        self.keys["ssh_allow"] != false
    }

    /// Returns the form's file, with the first line that mentions `name`.
    pub(crate) fn place_of(&self, name: &str) -> String {
        let has = |line: &str| words(line).any(|word| word.eq_ignore_ascii_case(name));
        let line = self.source.lines().position(|line| !line.trim().starts_with('#') && has(line));
        line.map_or(self.place.clone(), |index| format!("{}:{}", self.place, index + 1))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// Whether ERB that contains these words can read the field, either by its name or along with all
/// fields.
pub(crate) fn may_paste(words: &BTreeSet<String>, field: &str) -> bool {
    const READS_ALL_FIELDS: [&str; 7] =
        ["binding", "eval", "public_send", "send", "to_h", "to_json", "user_context"];
    words.contains(field) || READS_ALL_FIELDS.iter().any(|word| words.contains(*word))
}

fn words_of_erb(text: &str) -> Vec<String> {
    // `context[name]` can be any field.
    let code = text.split("<%").skip(1).filter_map(|tag| tag.split("%>").next());
    let code = code.collect::<Vec<_>>().join(" ").replace("context[", "to_h ");
    words(&code).map(str::to_lowercase).collect()
}

pub(crate) fn read(context: &AppContext, app: &App) -> Result<Definition, Problem> {
    let folder = &app.folder;
    let mut renderer = Renderer::new(context, &app.folder);
    manifest(folder)?;
    let form = folder.first(&FORMS).unwrap_or("form.yml".into());
    let mut keys = renderer.map(&form, &Scope::Form)?;
    let named = |keys: &Value, key: &str, dir: &Path| given(&keys[key]).map(|file| dir.join(file));
    let usual = || folder.first(&["submit.yml.erb", "submit.yml"]);
    let mut submit = Vec::from_iter(named(&keys, "submit", "".as_ref()).or_else(usual));
    let mut view = named(&keys, "view", "".as_ref()).or_else(|| folder.first(&["view.html.erb"]));
    let mut scripts = Vec::from_iter(folder.first(&["form.js"]));
    if let Some((file, dir)) = app.sub.as_ref().and_then(|file| Some((file, file.parent()?))) {
        let over = renderer.map(file, &Scope::Form)?;
        submit.extend(named(&over, "submit", dir));
        view = named(&over, "view", dir).or(view);
        let script = dir.join(format!("{}.js", app.name.rsplit('/').next().unwrap_or_default()));
        scripts.extend(Some(script).filter(|script| script.exists()));
        merge(&mut keys, over);
    }

    let with_erb = submit.iter().filter(|file| is_erb(file));
    let sources = with_erb.map(|file| folder.text(file)).collect::<Result<Vec<_>, _>>()?.concat();
    let templates = folder.template()?.into_iter().filter(|file| is_erb(&file.source));
    let templates = templates.filter_map(|file| folder.text(&file.source).ok());
    let mut definition = Definition {
        keys,
        place: folder.path(&form).display().to_string(),
        source: folder.text(&form)?,
        is_at_root: view
            .iter()
            .any(|file| folder.text(file).is_ok_and(|text| text.contains("/rnode/"))),
        view,
        scripts: scripts.iter().map(|file| folder.text(file)).collect::<Result<_, _>>()?,
        in_scripts: templates.flat_map(|source| words_of_erb(&source)).collect(),
        in_yaml: words(&sources).map(str::to_lowercase).collect(),
        submit,
        ..Definition::default()
    };
    let fields: Vec<_> = definition.fields().iter().map(|name| in_field_name(name)).collect();
    if fields
        .iter()
        .any(|field| ["global_", MODULES, "auto_groups"].iter().any(|kind| field.starts_with(kind)))
    {
        let site = settings::read(&mut renderer)?;
        let modules: Vec<_> = fields
            .iter()
            .filter_map(|field| Some(field.strip_prefix(MODULES)?.to_owned()))
            .collect();
        if !modules.is_empty()
            && let Some(dir) = given(&site["module_file_dir"])
        {
            let clusters = context.clusters.iter().map(|cluster| cluster.id.as_str());
            definition.modules = settings::modules(dir.as_ref(), clusters, &modules)?;
        }
        let kept = ["global_bc_form_items", "auto_groups_filter"];
        definition.site = kept.into_iter().map(|key| (key, site[key].clone())).collect();
    }
    Ok(definition)
}
