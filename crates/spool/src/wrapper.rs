//! Writes the batch script that a scheduler gets: its copies' settings, then `wrapper.bash`.

use std::fmt::Write;
use std::path::Path;

use onequeue_model::gate::EXIT_REFUSED;
use onequeue_model::{FileName, Job};

use crate::steps::Place;
use crate::{Description, Launch, launch, native_index, spool};

const BODY: &str = include_str!("wrapper.bash");

/// What is worth telling a user of the log of a copy that has run. That the gate has stopped a second
/// launch would read as if the script had not run at all.
pub fn for_the_user(messages: &str) -> String {
    let is_refusal = |line: &str| line.starts_with("onequeue: the start gate is not open");
    messages.split_inclusive('\n').filter(|line| !is_refusal(line)).collect()
}

/// How a run on one kind of scheduler learns what it is.
pub(crate) struct Node<'a> {
    /// A word of bash that gives the job's native id, unless it is a task of a native array.
    pub native_id: &'static str,
    /// Words that give the id of a native array, and the task's index in it.
    pub task: (&'static str, &'static str),
    /// Pieces of bash that set `_oq_restart`, and define `_oq_enter` for the winner of the gate and
    /// `_oq_check_end` for the end of its run.
    pub code: &'a [&'a str],
    pub place: Place<'a>,
}

/// A run on Slurm. `code` is from [`slurm_code`].
pub(crate) fn slurm<'a>(code: &'a [&'a str], bin: Option<&'a Path>) -> Node<'a> {
    Node {
        native_id: "$SLURM_JOB_ID",
        task: ("${SLURM_ARRAY_JOB_ID}", "$SLURM_ARRAY_TASK_ID"),
        code,
        place: Place::Slurm(bin),
    }
}

/// The code of a run on Slurm, whose commands are in `bin` or else on the PATH.
pub(crate) fn slurm_code(bin: Option<&Path>, scheduler: &Description) -> String {
    // A requeue in a federation shows first at the job's origin.
    let scope = if scheduler.federation.is_some() { "--sibling" } else { "--local" };
    let settings = assignments(&[
        ("slurm_bin", quote(bin.map_or(&[], |bin| bin.as_os_str().as_encoded_bytes()))),
        ("scope", scope.to_owned()),
        ("requeue_codes", quote(scheduler.requeue_codes.as_bytes())),
    ]);
    settings + include_str!("slurm/node.bash")
}

/// Quotes any bytes as printable ASCII on one line, which no scheduler reads as a directive.
fn quote(bytes: &[u8]) -> String {
    let mut quoted = "$'".to_owned();
    for &byte in bytes {
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'\'' | b'\\') {
            quoted.push(byte.into());
        } else {
            let _ = write!(quoted, "\\x{byte:02x}");
        }
    }
    quoted + "'"
}

fn file(name: Option<&FileName>) -> String {
    let pieces: Vec<String> = name.iter().flat_map(|n| &n.0).map(|p| quote(p.as_bytes())).collect();
    pieces.join("\"$_oq_host\"")
}

pub(crate) fn words<T: AsRef<[u8]>>(words: impl IntoIterator<Item = T>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

fn assignments(settings: &[(&str, String)]) -> String {
    settings.iter().map(|(name, value)| format!("_oq_{name}={value}\n")).collect()
}

/// The settings that differ between the tasks of a native array.
fn own_settings(launch: &Launch<'_>, place: Place<'_>, job: &Job) -> String {
    let variables = launch.variables(job, place).into_iter().map(|(name, v)| format!("{name}={v}"));
    let copy_out =
        job.copy_out.iter().filter(|_| launch.needs_staging).map(|name| file(Some(name)));
    assignments(&[
        ("copy_out", format!("({})", copy_out.collect::<Vec<_>>().join(" "))),
        ("dir", quote(launch::directory(job).as_os_str().as_encoded_bytes())),
        ("job", job.id.to_string()),
        ("earlier_restarts", job.restarts.to_string()),
        ("stdin", file(job.stdin.as_ref())),
        ("stdout", file(job.stdout.as_ref())),
        ("stderr", file(job.stderr.as_ref())),
        ("variables", format!("({})", words(variables))),
    ])
}

/// The winner runs `mail_command`, if there is one, with its native id added to the last word.
pub(crate) fn script(launch: &Launch<'_>, node: &Node<'_>, mail_command: &[String]) -> Vec<u8> {
    let Launch { job, request, .. } = launch;
    // bash would hand on its own value of these two, so they go round it.
    let shell_options = ["SHELLOPTS", "BASHOPTS"]
        .into_iter()
        .filter_map(|name| Some([name.as_bytes(), b"=", request.environment.get(name)?].concat()));
    let mut before: Vec<Vec<u8>> = shell_options.collect();
    if !before.is_empty() {
        before.insert(0, "/usr/bin/env".into());
    }
    before.splice(..0, node.place.prelude(request).into_iter().map(|word| word.0));
    before.extend(launch.interpreter().map(|word| word.0));
    let after = words(request.arguments.iter().map(|word| &word.0));
    let open_mode = request.append.map_or("", |append| if append { "a" } else { "t" });

    let case = |task: &Job| {
        Some(format!("{})\n{};;\n", native_index(task)?, own_settings(launch, node.place, task)))
    };
    let (native_id, own) = match launch.tasks {
        [] => (node.native_id.to_owned(), own_settings(launch, node.place, job)),
        _ => {
            let cases: String = launch.tasks.iter().filter_map(case).collect();
            let (array, index) = node.task;
            let cases = format!("case {index} in\n{cases}*) exit {EXIT_REFUSED} ;;\nesac\n");
            (format!("{array}_{index}"), cases)
        }
    };
    // A job that comes with files runs where they were put, whatever its node has.
    let copy = job.attempts.iter().find(|copy| copy.token.as_ref() == Some(launch.token));
    let has_files = job.copies_files() || job.app.is_some();
    let own_dir = copy.and_then(|copy| copy.remote_workdir.as_deref()).filter(|_| has_files);
    let if_missing = (launch.needs_staging && !has_files).then(|| launch::own_directory(job));
    let shared = assignments(&[
        ("native_id", native_id),
        ("token", launch.token.to_string()),
        ("workdir", quote(job.workdir.as_bytes())),
        ("stand_in", quote(own_dir.unwrap_or_default().as_bytes())),
        ("own_directory", quote(if_missing.unwrap_or_default().as_bytes())),
        ("stamps", launch.token.stamps_name()),
        ("umask", request.umask.map(|mask| format!("{:o}", mask & 0o777)).unwrap_or_default()),
        ("append", u8::from(launch.appends_output()).to_string()),
        ("make_directories", u8::from(launch.makes_output_directories()).to_string()),
        ("open_mode", open_mode.to_owned()),
        ("mail", format!("({})", words(mail_command))),
        ("command", format!("({} \"$_oq_dir/{}\" {after})", words(before), spool::SCRIPT)),
    ]);
    let (first_line, body) = BODY.split_once('\n').unwrap_or_default();
    let code = node.code.concat();
    format!("{first_line}\n_oq_host=${{HOSTNAME%%.*}}\n{own}{shared}{code}{body}").into_bytes()
}

#[cfg(test)]
mod tests;
