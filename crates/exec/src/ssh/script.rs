//! The scripts that are sent to a remote bash, and the marks that separate their answers from
//! banners.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use onequeue_model::{Owner, SubmissionId};
use onequeue_spool::Login;

use crate::process::SWITCH_GROUP;
use crate::{Command, Output};

/// The remote command, which every login shell parses alike. The script comes on stdin, where `ps`
/// cannot show it.
pub(crate) const SHELL: &str = r#"exec bash --norc -p -c 'eval "$(cat)"'"#;
/// The remote command for a stream. The script ends in a NUL byte, and the rest of stdin goes to
/// the stream's command.
pub(crate) const STREAM_SHELL: &str = r#"exec bash --norc -p -c 'IFS= read -rd "" s && eval "$s"'"#;
pub(crate) const WHO_AM_I: &str = r#"printf '%s\0' "$EUID" "$(id -un)" "$HOME" "$PATH""#;
/// `timeout`'s exit code when it has killed the command.
pub(crate) const KILLED: i32 = 137;

fn words<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> io::Result<String> {
    let words: Vec<T> = words.into_iter().collect();
    shlex::try_join(words.iter().map(T::as_ref)).map_err(io::Error::other)
}

/// Wraps a script so that its stdout and its status come between marks. The braces make a truncated
/// script a syntax error, so none of it runs.
pub(crate) fn framed(body: &str, mark: &SubmissionId) -> Vec<u8> {
    let script = format!(
        "{{\n_body() {{\n{body}\n}}\n_mark={mark}\nprintf '\\n%s\\n' $_mark\n\
         {{ _said=$(_body 2>&1 >&3 3>&-); }} 3>&1\n\
         printf '\\n%s\\n%d %s\\n%s\\n' $_mark $? \"$_said\" $_mark\n}}"
    );
    script.into_bytes()
}

/// Extracts the script's own output. Returns `None` unless all of it has arrived.
pub(crate) fn unframe(stdout: &[u8], mark: &SubmissionId) -> Option<Output> {
    let mark = format!("\n{mark}\n");
    let mut marks = memchr::memmem::find_iter(stdout, &mark);
    let first = marks.next()?;
    let second = marks.next()?;
    let third = marks.next()?;
    let status = String::from_utf8_lossy(stdout.get(second + mark.len()..third)?);
    let (code, stderr) = status.split_once(' ')?;
    let stdout = stdout.get(first + mark.len()..second)?.to_vec();
    Some(Output { code: Some(code.parse().ok()?), stdout, stderr: stderr.to_owned() })
}

pub(crate) fn parse_login(answer: &[u8]) -> Option<Login> {
    match str::from_utf8(answer).ok()?.split_terminator('\0').collect::<Vec<_>>()[..] {
        [uid, name, home, path] if home.starts_with('/') => Some(Login {
            owner: Owner { uid: uid.parse().ok()?, name: name.to_owned() },
            home: home.to_owned(),
            search_path: Some(path.to_owned()),
        }),
        _ => None,
    }
}

/// Returns bash that unexports every variable that the command does not inherit.
fn forget_variables(command: &Command) -> io::Result<String> {
    let inherited = words([format!(" {} ", command.inherited.join(" "))])?;
    Ok(format!(
        r#"for _name in $(compgen -e); do [[ {inherited} == *" $_name "* ]] || export -n "$_name"; done"#
    ))
}

/// Returns bash that sets the command's variables and `_program`, or exits with `_mark` and the
/// cause on stderr.
fn prepare(command: &Command) -> io::Result<String> {
    let own = words(command.environment.iter().map(|(name, value)| format!("{name}={value}")))?;
    let conf = words(command.conf.iter().map(|conf| conf.display().to_string()))?;
    let program = words([command.program.to_string_lossy()])?;
    Ok(format!(
        r#"_stop() {{ echo "$_mark$1" >&2; exit 1; }}
for _pair in {own}; do export -- "$_pair"; done
for _conf in {conf}; do [[ -r $_conf ]] || _stop "its conf $_conf cannot be read"; done
_program=$(cd / && type -P -- {program}) || _stop "there is no such command""#
    ))
}

/// Returns a script that runs the command. If the command cannot be started, stderr has the mark
/// and then the cause.
pub(crate) fn command(command: &Command, deadline: Duration) -> io::Result<String> {
    let forget = forget_variables(command)?;
    let prepare = prepare(command)?;
    let arguments = words(&command.arguments)?;
    let stdin = BASE64_STANDARD.encode(&command.stdin);
    let seconds = deadline.as_secs();
    let (check, line) = match &command.group {
        None => (String::new(), format!("\"$_program\" {arguments}")),
        Some(group) => {
            let group = words([group])?;
            let check = format!(
                r#"[[ " $(id -Gn) " == *" "{group}" "* ]] || _stop "you are not in the group "{group}" there""#
            );
            (
                check,
                format!(
                    "{SWITCH_GROUP} {group} -c \"exec $(printf %q \"$_program\") \"{}",
                    words([arguments])?
                ),
            )
        }
    };
    Ok(format!(
        r#"{forget}
{prepare}
{check}
cd / && printf %s '{stdin}' | command -p base64 -d 2>/dev/null |
    command -p timeout -s KILL {seconds} {line}"#
    ))
}

/// Returns a script for [`STREAM_SHELL`]. The command's output begins after a line that holds the
/// mark.
pub(crate) fn stream(command: &Command, mark: &SubmissionId) -> io::Result<String> {
    let forget = forget_variables(command)?;
    let prepare = prepare(command)?;
    let arguments = words(&command.arguments)?;
    Ok(format!(
        "_mark={mark}\n{forget}\n{prepare}\nprintf '\\n%s\\n' $_mark\n\
         cd / && exec \"$_program\" {arguments}\0"
    ))
}

/// Returns the remote command line for a command whose stdin is a terminal.
pub(crate) fn on_terminal(command: &Command) -> io::Result<String> {
    let name = words([format!("{}: ", command.program.display())])?;
    let prepare = prepare(command)?;
    let arguments = words(&command.arguments)?;
    Ok(on_command_line(&format!("_mark={name}\n{prepare}\nexec \"$_program\" {arguments}")))
}

/// Encodes a bash script as a command line that every login shell parses alike. `ps` can show it.
pub(crate) fn on_command_line(script: &str) -> String {
    let script = BASE64_STANDARD.encode(script);
    format!(r#"exec bash --norc -p -c 'eval "$(echo {script} | command -p base64 -d)"'"#)
}

/// Turns the output of a function of `file_op.bash` into the operation's result.
pub(crate) fn file_op_result(Output { code, stdout, stderr }: Output) -> io::Result<Vec<u8>> {
    match stderr.trim_end().rsplit([':', '\n']).next().unwrap_or_default().trim() {
        _ if code == Some(0) => Ok(stdout),
        cause @ "No such file or directory" => Err(io::Error::new(io::ErrorKind::NotFound, cause)),
        "" => Err(io::Error::other("it cannot be read")),
        cause => Err(io::Error::other(cause)),
    }
}

#[cfg(test)]
mod tests;
