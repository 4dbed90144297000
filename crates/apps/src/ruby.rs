//! Renders a task's files. All their ERB runs in one process of the system's `ruby`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use onequeue_config::read_yaml;
use onequeue_model::Problem;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::folder::{MAX_TEXT_BYTES, is_erb};
use crate::{AppContext, Folder};

const PROGRAM: [&str; 3] = [
    include_str!("../ruby/support.rb"),
    include_str!("../ruby/ondemand.rb"),
    include_str!("../ruby/render.rb"),
];
/// Ruby enforces the time limit itself, so that it can name the line. This extra time is for code
/// that defeats Ruby's limit.
const GRACE: Duration = Duration::from_secs(3);

/// The names that a file has in scope.
pub(crate) enum Scope {
    Form,
    /// Each key is a bare name, and any other name is nil.
    Lenient(Value),
    Template {
        context: Value,
        session: Value,
    },
    /// A session's members are bare names.
    Session(Value),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Rendered(Value),
    Failed { message: String, line: Option<u32>, hint: String },
}

enum Content {
    /// The source of a file that has no ERB.
    Plain(String),
    Rendered(Value),
}

struct Ruby {
    child: Child,
    replies: Receiver<Vec<u8>>,
}

impl Ruby {
    fn start() -> io::Result<Self> {
        let mut command = Command::new("ruby");
        command.args(["-E", "UTF-8", "-W0", "-e", &PROGRAM.join("\n")]).process_group(0);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (sender, replies) = mpsc::sync_channel(0);
        let mut output =
            child.stdout.take().map(BufReader::new).ok_or(io::ErrorKind::BrokenPipe)?;
        std::thread::spawn(move || {
            let mut next = || {
                let mut line = Vec::new();
                // The limit leaves room for any JSON escaping of the largest text.
                (&mut output).take(8 * MAX_TEXT_BYTES).read_until(b'\n', &mut line).ok()?;
                sender.send(Some(line).filter(|line| !line.is_empty())?).ok()
            };
            while next().is_some() {}
        });
        Ok(Self { child, replies })
    }

    fn ask(&mut self, request: &Value, seconds: u32) -> Result<Reply, String> {
        let ended = || "ruby ended before it had rendered this".to_owned();
        writeln!(self.child.stdin.as_mut().ok_or_else(ended)?, "{request}").map_err(|_| ended())?;
        match self.replies.recv_timeout(Duration::from_secs(seconds.into()) + GRACE) {
            Ok(line) => serde_json::from_slice(&line).map_err(|_| ended()),
            Err(RecvTimeoutError::Timeout) => Err(format!("it did not finish in {seconds} s")),
            Err(RecvTimeoutError::Disconnected) => Err(ended()),
        }
    }
}

impl Drop for Ruby {
    fn drop(&mut self) {
        let _ = i32::try_from(self.child.id()).map(|id| killpg(Pid::from_raw(id), Signal::SIGKILL));
        let _ = self.child.wait();
    }
}

pub(crate) struct Renderer<'a> {
    pub context: &'a AppContext,
    folder: &'a Folder,
    /// The process is started for the first file that has ERB.
    ruby: Option<Ruby>,
}

impl<'a> Renderer<'a> {
    pub fn new(context: &'a AppContext, folder: &'a Folder) -> Self {
        Self { context, folder, ruby: None }
    }

    fn ask(&mut self, path: &Path, mut request: Value) -> Result<Value, Problem> {
        let seconds = self.context.settings.render_seconds.get();
        let mut ruby = match self.ruby.take() {
            Some(ruby) => ruby,
            None => self.start(path)?,
        };
        let limits = json!({"file": path.to_string_lossy(), "seconds": seconds, "max_bytes": MAX_TEXT_BYTES});
        crate::value::merge(&mut request, limits);
        let answer = ruby.ask(&request, seconds).map_err(|why| {
            Problem::new(why, "look for a loop, a command that waits, or an exit")
                .at(path.display())
        })?;
        self.ruby = Some(ruby);
        match answer {
            Reply::Rendered(value) => Ok(value),
            Reply::Failed { message, line, hint } => {
                let line = line.map(|line| format!(":{line}")).unwrap_or_default();
                Err(Problem::new(message, hint).at(format!("{}{line}", path.display())))
            }
        }
    }

    fn start(&self, path: &Path) -> Result<Ruby, Problem> {
        let ruby = Ruby::start().map_err(|error| {
            let message = format!("it has ERB, and ruby cannot be run: {error}");
            Problem::new(message, "install Ruby on the host of Onequeue's daemon")
                .at(path.display())
        })?;
        let mut fresh = Renderer { ruby: Some(ruby), ..Renderer::new(self.context, self.folder) };
        fresh.ask(path, json!({"kind": "context", "context": self.context}))?;
        for file in &self.context.settings.initializers {
            fresh.ask(file, json!({"kind": "load"}))?;
        }
        fresh.ruby.ok_or_else(|| Problem::new("ruby has ended", "try again"))
    }

    fn render(&mut self, file: &Path, scope: &Scope, yaml: bool) -> Result<Content, Problem> {
        let source = self.folder.text(file)?;
        if !is_erb(file) || !source.contains("<%") {
            return Ok(Content::Plain(source));
        }
        let (kind, names) = match scope {
            Scope::Form => ("form", Value::Null),
            Scope::Lenient(names) => ("lenient", names.clone()),
            Scope::Template { context, session } => {
                ("template", json!({"context": context, "session": session}))
            }
            Scope::Session(session) => ("session", session.clone()),
        };
        let request = json!({"kind": kind, "names": names, "source": source, "yaml": yaml});
        self.ask(&self.folder.path(file), request).map(Content::Rendered)
    }

    pub fn text(&mut self, file: &Path, scope: &Scope) -> Result<String, Problem> {
        Ok(match self.render(file, scope, false)? {
            Content::Plain(text) => text,
            Content::Rendered(value) => crate::value::text(&value),
        })
    }

    /// Renders a YAML file that must be a map. An empty file gives an empty map.
    pub fn map(&mut self, file: &Path, scope: &Scope) -> Result<Value, Problem> {
        let place = self.folder.path(file).display().to_string();
        let value = match self.render(file, scope, true)? {
            Content::Plain(text) => read_yaml(&place, &text)?,
            Content::Rendered(value) => value,
        };
        match value {
            Value::Null | Value::Bool(false) => Ok(json!({})),
            map @ Value::Object(_) => Ok(map),
            _ => Err(Problem::new("it is not a map", "write each entry as 'key: value'").at(place)),
        }
    }
}
