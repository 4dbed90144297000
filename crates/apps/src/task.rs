//! The work on an app's files, which a process of the user's does for the daemon.

use std::io::{self, Read, Write};

use onequeue_model::{Bytes, Problem};
use serde::{Deserialize, Serialize};

use crate::{App, Folder, Order, Scene, World, catalogue, definition, folder, panels, prepare};

/// The hidden command that takes a task on stdin, and answers on stdout.
pub const WORK: &str = "__app-work";
const MAX_ICON_BYTES: u64 = 2 << 20;

/// Each is answered by a `Result` with a `Problem`, or else with what is said here.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// `Vec<App>`: all, or those of one folder's name.
    List(Option<String>),
    /// `Definition`
    Define(App),
    /// `Bytes`
    Icon(App),
    /// `Prepared`
    Prepare(Box<Order>),
    /// `Panels`
    Panels(Scene),
    /// Removes the directory of a launch that was refused.
    Discard(String),
}

fn icon(app: &App) -> Result<Bytes, Problem> {
    let file = app.icon.clone().unwrap_or_default();
    if let Folder::Own(_) = app.folder {
        return Ok(app.folder.text(&file)?.as_str().into());
    }
    let (path, mut bytes) = (app.folder.path(file), Vec::new());
    let read = folder::open(&path).and_then(|it| it.take(MAX_ICON_BYTES).read_to_end(&mut bytes));
    read.map(|_| Bytes(bytes)).map_err(|error| folder::unreadable(&path, error))
}

fn answer(result: Result<impl Serialize, Problem>) -> io::Result<()> {
    io::stdout().write_all(&serde_json::to_vec(&result)?)
}

/// Reads a [`World`] and a [`Task`].
pub fn work() -> io::Result<()> {
    let (world, task): (World, Task) = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let _ = std::env::set_current_dir(&world.home);
    match task {
        Task::List(only) => answer(Ok(catalogue::list(&world, only.as_deref()))),
        Task::Define(app) => answer(definition::read(&world, &app)),
        Task::Icon(app) => answer(icon(&app)),
        Task::Prepare(order) => answer(prepare::prepare(&world, &order)),
        Task::Panels(scene) => answer(Ok(panels::render(&world, &scene))),
        Task::Discard(directory) => answer(Ok(std::fs::remove_dir_all(directory).is_ok())),
    }?;
    io::stdout().flush()
}
