//! Renders the panels that an app itself puts on a launch's card.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onequeue_model::Problem;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ruby::{Renderer, Scope};
use crate::{AppContext, Folder};

/// What an app's panels are rendered from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PanelInput {
    pub folder: Folder,
    pub view: Option<PathBuf>,
    /// The members of Open OnDemand's session object.
    pub session: Value,
    /// The keys of `connection.yml`, once the app is ready.
    pub connection: Option<BTreeMap<String, String>>,
    pub has_ended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Panel {
    Html(String),
    /// Markdown, which may contain HTML.
    Markdown(String),
    Failed(Problem),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Panels {
    pub view: Option<Panel>,
    /// The `info` panel, and after the job's end the `completed` panel.
    pub notes: Vec<Panel>,
}

/// Gives a value the type that YAML would, except that a password of digits stays text.
fn typed((name, value): (&String, &String)) -> (String, Value) {
    let number = value
        .parse::<u32>()
        .ok()
        .filter(|number| number.to_string() == *value && !name.contains("password"));
    let value = match (value.as_str(), number) {
        ("", _) => Value::Null,
        ("true" | "false", _) => (value == "true").into(),
        (_, Some(number)) => number.into(),
        (text, None) => text.into(),
    };
    (name.clone(), value)
}

pub(crate) fn render(context: &AppContext, input: &PanelInput) -> Panels {
    let mut renderer = Renderer::new(context, &input.folder);
    let mut panel = |file: &Path, scope: &Scope| match renderer.text(file, scope) {
        // Markdown would show indented HTML as a code block.
        Ok(text)
            if text.trim_start().starts_with('<') && !file.to_string_lossy().contains(".md") =>
        {
            Panel::Html(text)
        }
        Ok(text) => Panel::Markdown(text),
        Err(problem) => Panel::Failed(problem),
    };
    let mut session = input.session.clone();
    let connect: Option<Value> =
        input.connection.as_ref().map(|keys| keys.iter().map(typed).collect());
    crate::value::merge(&mut session, json!({"connect": connect}));
    let view = input.view.as_ref().zip(connect).map(|(file, mut names)| {
        names["session"] = session.clone();
        panel(file, &Scope::Lenient(names))
    });
    let info = input.folder.first(&["info.md.erb", "info.html.erb"]);
    let completed = ["completed.md.erb", "completed.html.erb"];
    let end = if input.has_ended { input.folder.first(&completed) } else { None };
    let scope = Scope::Session(session);
    Panels { view, notes: info.iter().chain(&end).map(|file| panel(file, &scope)).collect() }
}
