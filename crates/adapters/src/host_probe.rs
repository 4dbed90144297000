//! Probes the host on which a scheduler's commands run, for the doctor.

use std::path::PathBuf;
use std::time::Duration;

use onequeue_doctor::evidence::{self, Host};
use onequeue_exec::{Command, Runner};

/// The time limit for a question that only tests whether a scheduler answers. A healthy controller
/// takes a few milliseconds.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// Prints the host's PATH, time and slurm.conf, and then each command that is missing. The commands
/// are not run, since a site's wrapper script may do anything.
const PROBE_SCRIPT: &str = r#"
printf '%s\0' "$PATH" "$(PATH=$PATH:/usr/bin:/bin date '+%s %z')"
conf=$SLURM_CONF
for usual in /etc/slurm/slurm.conf /etc/slurm-llnl/slurm.conf /run/slurm/conf/slurm.conf; do
    [ -z "$conf$SLURM_CONF_SERVER" ] && [ -r "$usual" ] && conf=$usual
done
printf '%s\0' "$conf"
for name; do
    found=$(command -v -- "$name") && [ -f "$found" ] && [ -x "$found" ] || printf '%s\0' "$name"
done"#;

/// `like` is a command with the variables that the `programs` would get.
pub(crate) async fn probe_host(runner: &Runner, like: Command, programs: Vec<PathBuf>) -> Host {
    let first = ["-c", PROBE_SCRIPT, "sh"].map(str::to_owned).into_iter();
    let arguments =
        first.chain(programs.iter().map(|program| program.display().to_string())).collect();
    let command = Command { program: "/bin/sh".into(), arguments, ..like };
    let asked = onequeue_clock::wall();
    let output = runner.run(&command).await.map(|output| output.stdout).unwrap_or_default();
    let output = String::from_utf8_lossy(&output);
    let mut fields = output.split_terminator('\0');
    let [search_path, clock, conf] = std::array::from_fn(|_| fields.next().unwrap_or_default());
    let clock = jiff::fmt::strtime::parse("%s %z", clock).ok();
    let told = clock.as_ref().and_then(|clock| clock.to_timestamp().ok());
    Host {
        name: None,
        search_path: search_path.to_owned(),
        ahead: told.map_or(0, |told| evidence::ahead(told, asked, onequeue_clock::wall())),
        zone: clock.and_then(|clock| clock.offset()),
        conf: Some(conf.to_owned()).filter(|conf| !conf.is_empty()),
        lacks: fields.map(str::to_owned).collect(),
    }
}
