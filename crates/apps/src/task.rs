//! Work on an app's files, which the daemon hands to a process that runs as the user.

use std::io::{self, Read, Write};

use onequeue_model::{Bytes, Problem};
use serde::{Deserialize, Serialize};

use crate::{
    App, AppContext, Folder, PanelInput, RenderRequest, definition, folder, panels, prepare,
    registry,
};

/// The hidden subcommand that reads a task from stdin, and answers on stdout.
pub const WORK: &str = "__app-work";
const MAX_ICON_BYTES: u64 = 2 << 20;

/// A task's answer is a `Result` of the type named here, with a `Problem` as its error.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// Lists all apps, or those of one folder name, as a `Vec<App>`.
    List(Option<String>),
    /// Renders the form files, as a `Definition`.
    Define(App),
    /// Reads the icon, as `Bytes`.
    Icon(App),
    /// Renders a launch, as a `Prepared`.
    Prepare(Box<RenderRequest>),
    /// Renders a card's panels, as `Panels`.
    Panels(PanelInput),
    /// Removes the directory of a launch that was refused.
    Discard(String),
}

fn icon(app: &App) -> Result<Bytes, Problem> {
    let file = app.icon.clone().unwrap_or_default();
    if let Folder::Own(_) = app.folder {
        return Ok(app.folder.text(&file)?.as_str().into());
    }
    let path = app.folder.path(file);
    let mut bytes = Vec::new();
    let read =
        folder::open(&path).and_then(|opened| opened.take(MAX_ICON_BYTES).read_to_end(&mut bytes));
    read.map(|_| Bytes(bytes)).map_err(|error| folder::unreadable(&path, error))
}

fn answer(result: Result<impl Serialize, Problem>) -> io::Result<()> {
    io::stdout().write_all(&serde_json::to_vec(&result)?)
}

/// The child process's main function. Reads an [`AppContext`] and a [`Task`] from stdin, and does the
/// task.
pub fn work() -> io::Result<()> {
    let (context, task): (AppContext, Task) =
        serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let _ = std::env::set_current_dir(&context.home);
    match task {
        Task::List(only) => answer(Ok(registry::list(&context, only.as_deref()))),
        Task::Define(app) => answer(definition::read(&context, &app)),
        Task::Icon(app) => answer(icon(&app)),
        Task::Prepare(request) => answer(prepare::prepare(&context, &request)),
        Task::Panels(input) => answer(Ok(panels::render(&context, &input))),
        Task::Discard(directory) => answer(Ok(std::fs::remove_dir_all(directory).is_ok())),
    }?;
    io::stdout().flush()
}
