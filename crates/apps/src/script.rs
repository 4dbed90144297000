//! Builds the scripts that run an app, from its `batch_connect` keys.

use onequeue_model::Problem;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::form::Values;
use crate::value::{given, items, quote, text, whole};

/// The job's batch script, which is the same for all its attempts.
pub const JOB_SCRIPT: &str = include_str!("../bash/job.bash");
pub const DIRECTORY_VARIABLE: &str = "ONEQUEUE_APP_DIRECTORY";
pub const CLUSTER_VARIABLE: &str = "ONEQUEUE_APP_CLUSTER";
/// Carries the `PATH` of the user who launched the app, which a login shell would lose.
pub const PATH_VARIABLE: &str = "ONEQUEUE_APP_PATH";
pub(crate) const OUTPUT: &str = "output.log";
pub(crate) const START: &str = ".start.sh";
pub(crate) const CONTENT: &str = "job_script_content.sh";

const WEBSOCKIFY: &str = "${WEBSOCKIFY_CMD:-$(type -P /opt/websockify/run || echo websockify)}";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Template {
    #[default]
    Basic,
    Vnc,
}

impl Template {
    pub(crate) fn of(keys: &Value) -> Result<(Self, &'static str), Problem> {
        match given(&keys["template"]).as_deref() {
            None | Some("basic") => Ok((Self::Basic, "basic")),
            Some("vnc") => Ok((Self::Vnc, "vnc")),
            Some(other) => {
                let hint = "use 'basic' or 'vnc'; a 'script_wrapper' can run either in a container";
                Err(Problem::new(format!("there is no template '{other:.60}'"), hint))
            }
        }
    }
}

fn vnc_arguments(keys: &Value) -> String {
    let flags = [
        ("name", "-name"),
        ("geometry", "-geometry"),
        ("dpi", "-dpi"),
        ("fonts", "-fp"),
        ("idle", "-idletimeout"),
    ];
    let each = flags
        .iter()
        .filter_map(|(key, flag)| Some(format!("{flag} {}", quote(&given(&keys[key])?))));
    given(&keys["vnc_args"])
        .unwrap_or(each.chain(given(&keys["extra_args"])).collect::<Vec<_>>().join(" "))
}

fn settings(keys: &Value, directory: &str, template: Template) -> String {
    let number = |key, default| given(&keys[key]).map_or(default, |text| whole(&text));
    let mut published: Vec<_> = items(&keys["conn_params"]).iter().map(text).collect();
    published.extend(["host", "port", "password"].map(str::to_owned));
    let mut lines = vec![
        format!("_directory={}", quote(directory)),
        "cd \"$_directory\" || exit".to_owned(),
        format!("export ONEQUEUE_MIN_PORT={}", number("min_port", 2000)),
        format!("export ONEQUEUE_MAX_PORT={}", number("max_port", 65535)),
        format!("export ONEQUEUE_PASSWORD_SIZE={}", number("password_size", 8)),
    ];
    if template == Template::Vnc {
        published.extend(["display", "websocket", "spassword"].map(str::to_owned));
        let file = |key, default| {
            quote(
                &std::path::Path::new(directory)
                    .join(given(&keys[key]).unwrap_or(default))
                    .to_string_lossy(),
            )
        };
        lines.extend([
            format!("_vnc_log={}", file("vnc_log", "vnc.log".into())),
            format!("_vnc_passwd={}", file("vnc_passwd", "vnc.passwd".into())),
            format!("_heartbeat={}", number("websockify_heartbeat_seconds", 30)),
            format!("_websockify_timeout={}", number("websockify_timeout_seconds", 10)),
            include_str!("../bash/vnc.bash").to_owned(),
        ]);
    }
    let published: Vec<_> =
        published.iter().map(|name| quote(name.trim_start_matches(':'))).collect();
    lines.push(format!("_published=({})", published.join(" ")));
    lines.join("\n")
}

fn body(keys: &Value, directory: &str, template: Template) -> String {
    let is_vnc = template == Template::Vnc;
    let part = |name: &str| {
        let or = |default: String| given(&keys[name]).unwrap_or(default);
        let sourced =
            |file| format!("[[ ! -e $_directory/{file} ]] || source \"$_directory/{file}\"");
        Some(match name {
            "settings" => settings(keys, directory, template),
            "bash_helpers" => or(include_str!("../bash/helpers.bash").to_owned()),
            "set_host" => or("host=$(hostname)".to_owned()),
            "before_script" => or(sourced("before.sh")),
            "after_script" => or(sourced("after.sh")),
            "clean_script" => or(sourced("clean.sh")),
            "run_script" => {
                let limit =
                    given(&keys["timeout"]).map(|timeout| format!("timeout {} ", quote(&timeout)));
                let run = or(format!("{}\"$_directory/script.sh\"", limit.unwrap_or_default()));
                format!(
                    "{}{} &",
                    if is_vnc { "export DISPLAY=:$display\n" } else { "" },
                    run.trim_end()
                )
            }
            "begin_desktop" | "open_desktop" | "end_desktop" if !is_vnc => String::new(),
            "begin_desktop" => {
                format!("{}\n_begin_desktop {}", text(&keys["vnc_clean"]), vnc_arguments(keys))
            }
            "open_desktop" => {
                format!(
                    "_open_desktop {}",
                    given(&keys["websockify_cmd"]).unwrap_or(WEBSOCKIFY.to_owned())
                )
            }
            "end_desktop" => "_end_desktop".to_owned(),
            _ => return None,
        })
    };
    let lines = include_str!("../bash/body.bash").lines().skip(1);
    let filled =
        |line: &str| line.trim().strip_prefix(": ").and_then(part).unwrap_or(line.to_owned());
    lines.map(filled).collect::<Vec<_>>().join("\n")
}

/// Returns the script that runs the app. `keys` are the app's, merged over the cluster's for the
/// same template.
pub(crate) fn content(
    keys: &Value,
    shell: &str,
    directory: &str,
    template: Template,
) -> Result<String, Problem> {
    let wrapper = given(&keys["script_wrapper"]).unwrap_or("%s".to_owned());
    let pieces: Vec<&str> = wrapper.split("%%").collect();
    if pieces.iter().all(|piece| !piece.contains("%s")) {
        return Err(Problem::new("script_wrapper has no %s", "put %s where the app is to run"));
    }
    let body = body(keys, directory, template);
    let wrapped =
        pieces.iter().map(|piece| piece.replace("%s", &body)).collect::<Vec<_>>().join("%");
    Ok(format!("#!{shell}\n{}\n{wrapped}\n{}\n", text(&keys["header"]), text(&keys["footer"])))
}

/// Returns the script that the batch script sources once the cluster's files are in place.
pub(crate) fn start(
    values: &Values,
    environment: &[(String, String)],
    shell: &str,
    workdir: Option<&str>,
) -> String {
    let variable = |name: &str| {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("ONEQUEUE_FORM_{name}")
    };
    let form = values.iter().map(|(name, value)| (variable(name), value));
    let all = form.chain(environment.iter().map(|(name, value)| (name.clone(), value)));
    let exports: String =
        all.map(|(name, value)| format!("export {name}={}\n", quote(value))).collect();
    let enter = workdir.map(|dir| format!("cd -- {} || exit\n", quote(dir))).unwrap_or_default();
    let shell: Vec<_> = shell.split_whitespace().map(quote).collect();
    format!("{exports}{enter}exec {} \"${DIRECTORY_VARIABLE}/{CONTENT}\"\n", shell.join(" "))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::process::Command;

    #[test]
    fn find_port_passes_over_a_port_that_an_outgoing_connection_holds() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        let port = client.local_addr().unwrap().port();
        let helpers = include_str!("../bash/helpers.bash");
        let script = format!("{helpers}\nsource_helpers; find_port 127.0.0.1 {port} {port}");
        let output = Command::new("bash").args(["-c", &script]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(stderr, format!("No port from {port} to {port} is free.\n"));
    }
}
