//! Writes the batch script that a scheduler gets: the attempt's settings, followed by
//! `wrapper.bash`.

use std::fmt::Write;

use onequeue_model::gate::EXIT_REFUSED;
use onequeue_model::{FileName, Job};

use crate::steps::Place;
use crate::{RunSpec, directory, job_directory, native_index, remote_workdir};

const BODY: &str = include_str!("wrapper.bash");

/// Returns the part of an attempt's log that its user should see after a run. The line that says
/// the gate stopped a second launch is left out, since it would suggest that the script never ran.
pub fn messages_for_user(messages: &str) -> String {
    let is_refusal = |line: &str| line.starts_with("onequeue: the start gate is not open");
    messages.split_inclusive('\n').filter(|line| !is_refusal(line)).collect()
}

/// The parts of the wrapper that differ between schedulers.
pub struct Node<'a> {
    /// A bash word that expands to the job's native id, for a job that is no task of a native
    /// array.
    pub native_id: &'static str,
    /// Bash words that expand to the id of a native array, and to the task's index.
    pub task: (&'static str, &'static str),
    /// Bash code that sets `_oq_restart` and defines two functions: `_oq_enter`, which runs once
    /// the gate is won, and `_oq_check_end`, which runs after the script.
    pub code: &'a [&'a str],
    pub place: Place<'a>,
}

/// Quotes any bytes as printable ASCII on one line, which no scheduler reads as a directive.
pub fn quote(bytes: &[u8]) -> String {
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

pub fn words<T: AsRef<[u8]>>(words: impl IntoIterator<Item = T>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

pub fn assignments(settings: &[(&str, String)]) -> String {
    settings.iter().map(|(name, value)| format!("_oq_{name}={value}\n")).collect()
}

/// The settings that differ between the tasks of a native array.
fn own_settings(run: &RunSpec<'_>, place: Place<'_>, job: &Job) -> String {
    let variables = run.variables(job, place).into_iter().map(|(name, v)| format!("{name}={v}"));
    let copy_out = job.copy_out.iter().filter(|_| run.needs_staging).map(|name| file(Some(name)));
    assignments(&[
        ("copy_out", format!("({})", copy_out.collect::<Vec<_>>().join(" "))),
        ("dir", quote(job_directory(job).as_os_str().as_encoded_bytes())),
        ("job", job.id.to_string()),
        ("earlier_restarts", job.restarts.to_string()),
        ("stdin", file(job.stdin.as_ref())),
        ("stdout", file(job.stdout.as_ref())),
        ("stderr", file(job.stderr.as_ref())),
        ("variables", format!("({})", words(variables))),
    ])
}

/// Returns the batch script. The attempt that wins the gate runs `mail_command`, unless it is
/// empty, with its native id appended to the last word.
pub fn script(run: &RunSpec<'_>, node: &Node<'_>, mail_command: &[String]) -> Vec<u8> {
    let RunSpec { job, request, .. } = run;
    // bash would export its own values of these two variables, so `env` sets them after bash.
    let shell_options = ["SHELLOPTS", "BASHOPTS"]
        .into_iter()
        .filter_map(|name| Some([name.as_bytes(), b"=", request.environment.get(name)?].concat()));
    let mut before: Vec<Vec<u8>> = shell_options.collect();
    if !before.is_empty() {
        before.insert(0, "/usr/bin/env".into());
    }
    before.splice(..0, node.place.prelude(run).into_iter().map(|word| word.0));
    before.extend(run.interpreter().map(|word| word.0));
    let after = words(request.arguments.iter().map(|word| &word.0));
    let open_mode = request.append.map_or("", |append| if append { "a" } else { "t" });

    let case = |task: &Job| {
        Some(format!("{})\n{};;\n", native_index(task)?, own_settings(run, node.place, task)))
    };
    let (native_id, own) = match run.tasks {
        [] => (node.native_id.to_owned(), own_settings(run, node.place, job)),
        _ => {
            let cases: String = run.tasks.iter().filter_map(case).collect();
            let (array, index) = node.task;
            let cases = format!("case {index} in\n{cases}*) exit {EXIT_REFUSED} ;;\nesac\n");
            (format!("{array}_{index}"), cases)
        }
    };
    // A job with staged files runs in the directory that holds them, even if its node has the
    // original working directory.
    let attempt =
        job.attempts.iter().find(|attempt| attempt.submission_id.as_ref() == Some(run.token));
    let has_files = job.copies_files() || job.app.is_some();
    let own_dir =
        attempt.and_then(|attempt| attempt.remote_workdir.as_deref()).filter(|_| has_files);
    let if_missing = (run.needs_staging && !has_files).then(|| remote_workdir(job));
    let shared = assignments(&[
        ("native_id", native_id),
        ("token", run.token.to_string()),
        ("workdir", quote(job.workdir.as_bytes())),
        ("remote_workdir", quote(own_dir.unwrap_or_default().as_bytes())),
        ("own_directory", quote(if_missing.unwrap_or_default().as_bytes())),
        ("stamps", run.token.stamps_name()),
        ("umask", request.umask.map(|mask| format!("{:o}", mask & 0o777)).unwrap_or_default()),
        ("append", u8::from(run.appends_output).to_string()),
        ("make_directories", u8::from(run.makes_output_directories).to_string()),
        ("open_mode", open_mode.to_owned()),
        ("mail", format!("({})", words(mail_command))),
        ("command", format!("({} \"$_oq_dir/{}\" {after})", words(before), directory::SCRIPT)),
    ]);
    let (first_line, body) = BODY.split_once('\n').unwrap_or_default();
    let code = node.code.concat();
    format!("{first_line}\n_oq_host=${{HOSTNAME%%.*}}\n{own}{shared}{code}{body}").into_bytes()
}

#[cfg(test)]
mod tests {
    #[test]
    fn refusal_of_a_second_launch_is_kept_from_the_users_output() {
        let refusal = super::BODY.split('"').find(|text| text.contains("is not open to")).unwrap();
        assert_eq!(
            super::messages_for_user(&format!("slurmstepd: error\n{refusal}\n")),
            "slurmstepd: error\n"
        );
    }
}
