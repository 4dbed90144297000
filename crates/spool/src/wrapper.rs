//! Writes the batch script that a scheduler gets: the attempt's settings, followed by
//! `wrapper.bash`.

use std::fmt::Write;

use onequeue_model::gate::EXIT_REFUSED;
use onequeue_model::{FileName, Job, Numbering, Piece};

use crate::steps::Place;
use crate::{RunSpec, directory, inherited, job_directory, native_index, remote_workdir};

const BODY: &str = include_str!("wrapper.bash");
const MEASURE: &str = include_str!("measure.bash");
pub const ENVIRONMENT: &str = include_str!("environment.bash");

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
    /// the gate is won and sets the job's variables, and `_oq_check_end`, which runs after the script.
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

/// Returns a bash word that expands to the file's path, once the job's ids are known.
fn file(name: Option<&FileName>) -> String {
    let id = |variable: &str, width: usize| match width {
        0 => format!("\"$_oq_{variable}\""),
        _ => format!("\"$(printf %0{width}d \"$_oq_{variable}\")\""),
    };
    let word = |piece: &Piece| match *piece {
        Piece::Text(ref text) => quote(text.as_bytes()),
        Piece::Host => "\"$_oq_host\"".to_owned(),
        Piece::Id(width) => id("run_id", width),
        Piece::ArrayId(width) => id("id", width),
    };
    name.iter().flat_map(|name| name.pieces()).map(word).collect()
}

pub fn words<T: AsRef<[u8]>>(words: impl IntoIterator<Item = T>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

pub fn assignments(settings: &[(&str, String)]) -> String {
    settings.iter().map(|(name, value)| format!("_oq_{name}={value}\n")).collect()
}

/// The settings that differ between the tasks of a native array.
fn own_settings(run: &RunSpec<'_>, job: &Job) -> String {
    let variables = run.own_variables(job).into_iter().map(|(name, v)| format!("{name}={v}"));
    let copy_out = job.copy_out.iter().filter(|_| run.needs_staging).map(|name| file(Some(name)));
    let known = assignments(&[
        ("dir", quote(job_directory(job).as_os_str().as_encoded_bytes())),
        ("task", job.array_id().map(|_| job.id.to_string()).unwrap_or_default()),
        ("earlier_restarts", job.restarts.to_string()),
        ("own_variables", format!("({})", words(variables))),
    ]);
    let files = assignments(&[
        ("copy_out", format!("({})", copy_out.collect::<Vec<_>>().join(" "))),
        ("stdin", file(job.stdin.as_ref())),
        ("stdout", file(job.stdout.as_ref())),
        ("stderr", file(job.stderr.as_ref())),
    ]);
    format!("{known}_oq_name_files() {{\n{files}}}\n")
}

/// Returns the lines at the head of the user's script that ask Slurm for burst buffers.
fn burst_buffer_lines(script: &[u8]) -> Vec<u8> {
    let is_head = |line: &&[u8]| line.starts_with(b"#") || line.trim_ascii().is_empty();
    let head = script.split(|byte| *byte == b'\n').take_while(is_head);
    let wanted = head.filter(|line| line.starts_with(b"#DW") || line.starts_with(b"#BB"));
    wanted.flat_map(|line| [line, b"\n"].concat()).collect()
}

/// Returns the batch script. The attempt that wins the gate runs `mail_command`, unless it is
/// empty, with its native id appended to the last word.
pub fn script(run: &RunSpec<'_>, node: &Node<'_>, mail_command: &[String]) -> Vec<u8> {
    let RunSpec { job, request, .. } = run;
    let prelude = words(node.place.prelude(run).into_iter().map(|word| word.0));
    // Slurm does these itself.
    let (limits, as_group) = match node.place {
        Place::Slurm(_) => Default::default(),
        Place::Elsewhere => (inherited::ulimit_words(request), inherited::as_group(request)),
    };
    let interpreter = words(run.interpreter().map(|word| word.0));
    let variables = run.shared_variables().into_iter().map(|(name, v)| format!("{name}={v}"));
    let after = words(request.arguments.iter().map(|word| &word.0));
    let open_mode = request.append.map_or("", |append| if append { "a" } else { "t" });

    let case =
        |task: &Job| Some(format!("{})\n{};;\n", native_index(task)?, own_settings(run, task)));
    let (native_id, own) = match run.tasks {
        [] => (node.native_id.to_owned(), own_settings(run, job)),
        _ => {
            let cases: String = run.tasks.iter().filter_map(case).collect();
            let (array, index) = node.task;
            let cases = format!("case {index} in\n{cases}*) exit {EXIT_REFUSED} ;;\nesac\n");
            (format!("{array}_{index}"), cases)
        }
    };
    // A job with staged files runs in the directory that holds them, even if its node has the
    // original working directory.
    let attempt = run.attempt();
    let has_files = job.copies_files() || job.app.is_some();
    let own_dir =
        attempt.and_then(|attempt| attempt.remote_workdir.as_deref()).filter(|_| has_files);
    let if_missing = (run.needs_staging && !has_files).then(|| remote_workdir(job));
    let shared = assignments(&[
        ("native_id", native_id),
        ("id", job.group_number().to_string()),
        ("id_is_open", u8::from(job.numbering == Numbering::Open).to_string()),
        ("first_dir", quote(job_directory(job).as_os_str().as_encoded_bytes())),
        ("task_id", node.place.task_id(run).to_owned()),
        ("variables", format!("({})", words(variables))),
        ("prelude", format!("({prelude})")),
        ("limits", format!("({})", words(limits))),
        ("as_group", format!("({})", words(as_group.into_iter().map(|word| word.0)))),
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
        ("command", format!("({interpreter} \"$_oq_dir/{}\" {after})", directory::SCRIPT)),
    ]);
    let (first_line, body) = BODY.split_once('\n').unwrap_or_default();
    let code = node.code.concat();
    let rest =
        format!("_oq_host=${{HOSTNAME%%.*}}\n{own}{shared}{ENVIRONMENT}{MEASURE}{code}{body}");
    [first_line.as_bytes(), b"\n", &burst_buffer_lines(&request.script), rest.as_bytes()].concat()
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
