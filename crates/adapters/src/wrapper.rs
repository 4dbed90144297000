//! Writes the batch script that a scheduler gets: one copy's settings, then `wrapper.bash`.

use std::fmt::Write;

use onequeue_model::{Bytes, FileName};

use crate::Launch;

const BODY: &str = include_str!("wrapper.bash");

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

pub(crate) fn script(launch: &Launch<'_>) -> Vec<u8> {
    let Launch { job, request, .. } = launch;
    // bash would hand on its own value of these two, so they go round it.
    let shell_options = ["SHELLOPTS", "BASHOPTS"].into_iter().filter_map(|name| {
        Some(Bytes([name.as_bytes(), b"=", request.environment.get(name)?].concat()))
    });
    let mut command: Vec<Bytes> = shell_options.collect();
    if !command.is_empty() {
        command.insert(0, "/usr/bin/env".into());
    }
    command.extend(launch.command());
    let words = |words: &[Bytes]| words.iter().map(|w| quote(w)).collect::<Vec<_>>().join(" ");
    let variables: Vec<Bytes> =
        launch.variables().iter().map(|(name, v)| format!("{name}={v}").as_str().into()).collect();
    let open_mode = request.append.map_or("", |append| if append { "a" } else { "t" });

    let settings = [
        ("host", "${HOSTNAME%%.*}".to_owned()),
        ("dir", quote(launch.dir.as_os_str().as_encoded_bytes())),
        ("token", launch.token.to_string()),
        ("earlier_restarts", job.restarts.to_string()),
        ("workdir", quote(job.workdir.as_bytes())),
        ("umask", request.umask.map(|mask| format!("{:o}", mask & 0o777)).unwrap_or_default()),
        ("stdin", file(job.stdin.as_ref())),
        ("stdout", file(job.stdout.as_ref())),
        ("stderr", file(job.stderr.as_ref())),
        ("append", u8::from(launch.appends_output()).to_string()),
        ("make_directories", u8::from(launch.scheduler.makes_output_directories).to_string()),
        ("open_mode", open_mode.to_owned()),
        ("variables", format!("({})", words(&variables))),
        ("command", format!("({})", words(&command))),
    ];
    let settings: String = settings.iter().map(|(name, v)| format!("_oq_{name}={v}\n")).collect();
    let (first_line, body) = BODY.split_once('\n').unwrap_or_default();
    format!("{first_line}\n{settings}{body}").into_bytes()
}

#[cfg(test)]
mod tests;
