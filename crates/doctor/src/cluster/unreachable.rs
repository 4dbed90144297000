//! Finds out why a cluster is not answering.
//!
//! Slurm prints the same last line for several causes. So these checks go by the earlier lines, by
//! `scontrol ping`, and by what is installed on the host.

use onequeue_api::{Finding, Severity};
use onequeue_model::text::{last_words, suggestion};
use onequeue_slurm_syntax::replies::{health, messages};

use crate::Code;
use crate::evidence::{ClusterEvidence, Failure, Ping, Slurm};
use crate::finding::{FindingExt, join_first_few};

/// MUNGE's usual lifetime of a credential.
const TOLERATED_SKEW_SECONDS: i64 = 300;
/// The phrases here and in [`DOWN`] are in lower case, and cover all the schedulers.
const FROZEN: [&str; 3] = ["gave no answer in", "socket timed out", "failed receiving gdi"];
const DOWN: [&str; 7] = [
    "unable to contact",
    "can't be reached now",
    "connection refused",
    "cannot connect to server",
    "unable to send message to qmaster",
    "unable to resolve",
    "no route to host",
];

struct Outage<'a> {
    cluster: &'a ClusterEvidence,
    slurm: Option<&'a Slurm>,
    /// Everything that the cluster's commands printed.
    output: String,
}

/// The first of these that applies is the cause.
const CAUSES: [fn(&Outage<'_>) -> Option<Finding>; 7] =
    [conf_missing, conf_invalid, munge_down, munge_refused, cluster_unknown, database, controller];

impl Outage<'_> {
    fn mentions(&self, phrases: &[&str]) -> bool {
        let output = self.output.to_lowercase();
        phrases.iter().any(|phrase| output.contains(phrase))
    }

    fn finding(&self, code: Code, message: String, hint: String) -> Finding {
        let mut lines: Vec<&str> = Vec::new();
        for line in self
            .output
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('*'))
        {
            if !lines.contains(&line) && lines.len() < 100 {
                lines.push(line);
            }
        }
        code.finding(&self.cluster.name, message, hint)
            .with_evidence(lines.into_iter().map(last_words))
    }

    /// Returns a setting from the `slurm.conf` that the cluster's commands read.
    fn setting(&self, key: &str) -> Option<&str> {
        Some(&self.slurm?.client_conf()?.settings.get(key)?.value)
    }
}

pub(super) fn missing_commands(cluster: &ClusterEvidence) -> Vec<Finding> {
    if cluster.host.lacks.is_empty() {
        return Vec::new();
    }
    let message =
        format!("{} cannot be found on {}", cluster.host.lacks.join(", "), cluster.host_name());
    let hint = format!(
        "install the scheduler's commands there, or set 'job.bin' in {} to their directory",
        cluster.file()
    );
    let is_searched = cluster.host.lacks.iter().any(|name| !name.contains('/'));
    let path = is_searched.then(|| format!("the PATH is {}", cluster.host.search_path));
    vec![Code::COMMAND_MISSING.finding(&cluster.name, message, hint).with_evidence(path)]
}

pub(super) fn cause(cluster: &ClusterEvidence) -> Vec<Finding> {
    let (why, is_first) = match &cluster.answer {
        Ok(_) => return Vec::new(),
        Err(Failure::Ssh { why, needs_login, hint }) => {
            let code = if *needs_login { Code::SSH_NEEDS_LOGIN } else { Code::SSH_FAILED };
            let usual =
                || format!("see whether 'ssh {}' works without a prompt", cluster.host_name());
            return vec![code.finding(&cluster.name, why, hint.clone().unwrap_or_else(usual))];
        }
        Err(Failure::Unreachable(why)) => (why, true),
        Err(Failure::Partial(why)) => (why, false),
    };
    let pinged = match cluster.slurm.as_ref().map(|slurm| &slurm.ping) {
        Some(Ping::Failed(output)) => output.as_str(),
        _ => "",
    };
    // The failed command's lines were joined into one, and mostly repeat the ping's.
    let output = format!("{pinged}\n{}", why.replace("; ", "\n"));
    let outage = Outage { cluster, slurm: cluster.slurm.as_ref(), output };
    let is_unstarted = !cluster.host.lacks.is_empty() && outage.mentions(&["cannot be run"]);
    let causes = match (is_unstarted, is_first) {
        (true, _) => return Vec::from_iter(conf_missing(&outage)),
        (_, true) => &CAUSES[..],
        (_, false) => &[],
    };
    let unexplained = || {
        let hint = format!(
            "run that command on {} to see more, and check 'job.bin' and 'job.bin_overrides' in {}",
            cluster.host_name(),
            cluster.file()
        );
        Code::COMMAND_FAILED.finding(
            &cluster.name,
            format!("one of its commands fails: {why}"),
            hint,
        )
    };
    vec![causes.iter().find_map(|cause| cause(&outage)).unwrap_or_else(unexplained)]
}

fn conf_missing(outage: &Outage<'_>) -> Option<Finding> {
    let cluster = outage.cluster;
    let place = outage.cluster.host_name();
    let set =
        format!("set 'job.conf' in {} to the cluster's slurm.conf on {place}", cluster.file());
    let (message, hint) = match &outage.slurm?.client_conf {
        // The ping was able to read the conf, even if the doctor was not.
        _ if outage.mentions(&[" is down"]) => return None,
        Some(Err(problem)) => (problem.message.clone(), set),
        Some(Ok(conf)) => {
            conf.unread.first().map(|problem| (problem.to_string(), problem.hint.clone()))?
        }
        None if outage.mentions(&["configuration source", "resolve_ctls_from_dns_srv"]) => {
            (format!("its file names no conf, and {place} has no slurm.conf of its own"), set)
        }
        None => return None,
    };
    Some(Code::CONF_MISSING.finding(&cluster.name, message, hint))
}

fn conf_invalid(outage: &Outage<'_>) -> Option<Finding> {
    let file = outage.cluster.host.conf.as_deref().unwrap_or("slurm.conf");
    outage.mentions(&["unable to process configuration file"]).then(|| {
        let hint = format!(
            "correct the line that they name; 'onequeue doctor --slurm-conf {file}' may say more"
        );
        outage.finding(Code::CONF_INVALID, format!("Slurm's commands refuse {file}"), hint)
    })
}

fn munge_down(outage: &Outage<'_>) -> Option<Finding> {
    outage.mentions(&["munge encode failed"]).then(|| {
        let message = format!("its commands cannot reach munged on {}", outage.cluster.host_name());
        let hint =
            "run 'systemctl start munge' there, or correct the socket in the conf's AuthInfo";
        outage.finding(Code::MUNGE_DOWN, message, hint.to_owned())
    })
}

/// A client gets the same error for a wrong key and for a wrong clock. Only the controller's log
/// tells them apart.
fn munge_refused(outage: &Outage<'_>) -> Option<Finding> {
    let place = outage.cluster.host_name();
    let ahead = outage.cluster.host.ahead;
    if !outage.mentions(&["authentication error", "authentication credential", "zero bytes"]) {
        return None;
    }
    let logged = outage.slurm.and_then(|slurm| health::munge_error(slurm.log.as_ref()?));
    let verdict = health::munge_error(&outage.output).or(logged);
    let is_untimely = |verdict: &str| verdict.contains("Expired") || verdict.contains("Rewound");
    let copy_key =
        format!("copy the controller's /etc/munge/munge.key to {place} and restart munged");
    let finding = if verdict.map_or(ahead.abs() > TOLERATED_SKEW_SECONDS, is_untimely) {
        let message = format!(
            "MUNGE refuses the credentials of {place}, whose clock is not the controller's"
        );
        let hint = "set both clocks by NTP; 'timedatectl' shows whether they are".to_owned();
        outage.finding(Code::CLOCK_SKEW, message, hint).with_severity(Severity::Error)
    } else if verdict.is_some() {
        let message = format!(
            "the controller refuses the credentials of {place}, which has another MUNGE key"
        );
        outage.finding(Code::MUNGE_REFUSED, message, copy_key)
    } else {
        let message = format!(
            "the controller is up and refuses {place}: their MUNGE keys differ, or their clocks by \
             over 5 min, or their versions of Slurm are too far apart"
        );
        let hint = format!(
            "run 'munge -n | ssh CONTROLLER unmunge': if it says Invalid, {copy_key}; if Expired or \
             Rewound, set the clocks by NTP"
        );
        outage.finding(Code::MUNGE_REFUSED, message, hint)
    };
    Some(
        finding
            .with_evidence(logged.map(|verdict| format!("the controller's log: {verdict:.200}"))),
    )
}

fn cluster_unknown(outage: &Outage<'_>) -> Option<Finding> {
    if !outage.mentions(&["known by database"]) {
        return None;
    }
    let slurm = outage.slurm?;
    let name = slurm.cluster.as_ref()?;
    let file = outage.cluster.file();
    let known = slurm.database.as_ref().and_then(|known| known.as_ref().ok());
    let guess = suggestion(name, known.into_iter().flatten().map(String::as_str));
    let hint = format!(
        "{guess}in {file}, replace 'cluster: {name}' by 'conf:' with that cluster's own slurm.conf; \
         or, if it is to share this database, run 'sacctmgr add cluster {name}' and restart its slurmctld"
    );
    let message =
        format!("the accounting database knows no cluster named {name}, so -M cannot find it");
    let finding = outage.finding(Code::CLUSTER_UNKNOWN, message, hint);
    Some(finding.with_evidence(
        known.map(|known| format!("the database knows {}", join_first_few(known, ", "))),
    ))
}

fn database(outage: &Outage<'_>) -> Option<Finding> {
    let slurm = outage.slurm?;
    let name = slurm.cluster.as_ref()?;
    let file = outage.cluster.file();
    let instead = format!(
        "in {file}, replace 'cluster: {name}' by 'conf:' with that cluster's own slurm.conf"
    );
    let is_frozen = matches!((&slurm.ping, &slurm.database), (Ping::Hung, Some(Err(why))) if why.contains(FROZEN[0]));
    if is_frozen || outage.mentions(&["there is a problem talking to the database"]) {
        let host = outage.setting("AccountingStorageHost").unwrap_or("its host");
        let message = format!("slurmdbd is not answering, and -M {name} needs it");
        let hint =
            format!("run 'systemctl restart slurmdbd' on {host}; or, to do without it, {instead}");
        return Some(outage.finding(Code::ACCOUNTING_DOWN, message, hint));
    }
    messages::lacked_database(&outage.output).then(|| {
        let conf = outage.cluster.host.conf.as_deref().unwrap_or("its conf");
        let message = format!("{conf} names no accounting database, and -M {name} needs one");
        outage.finding(Code::ACCOUNTING_UNSET, message, instead)
    })
}

fn controller(outage: &Outage<'_>) -> Option<Finding> {
    let conf = outage.slurm.and_then(Slurm::own_conf);
    let host =
        conf.and_then(|conf| conf.settings.0.iter().find(|setting| setting.is("SlurmctldHost")));
    let host =
        host.map_or("its host", |setting| setting.value.split('(').next().unwrap_or_default());
    let daemon = if outage.slurm.is_some() { "slurmctld" } else { "the scheduler's server" };
    // Slurm's other commands retry a closed port for so long that they seem to hang. A ping does not.
    let is_frozen = match outage.slurm.map(|slurm| &slurm.ping) {
        Some(Ping::Up) => return None,
        Some(Ping::Hung) => true,
        Some(Ping::Failed(_)) => outage.mentions(&["socket timed out"]),
        None => outage.mentions(&FROZEN),
    };
    if is_frozen {
        let message = "its controller gives no answer and no refusal: it is frozen or overloaded";
        let hint = format!(
            "on {host}, see whether {daemon} is stopped, swapping or stuck on a file system; restart it if so"
        );
        return Some(outage.finding(Code::CONTROLLER_FROZEN, message.to_owned(), hint));
    }
    (outage.mentions(&DOWN) || outage.mentions(&[" is down"])).then(|| {
        let is_known = outage.slurm.is_some_and(|slurm| slurm.cluster.is_some());
        let known = if is_known { "the accounting database knows it, but " } else { "" };
        let hint = format!(
            "start {daemon} on {host}; if it runs, check the address and port that {} uses, and any firewall",
            outage.cluster.host_name()
        );
        outage.finding(Code::CONTROLLER_DOWN, format!("{known}its controller is down or out of reach"), hint)
    })
}

/// Warns of a cluster that answers while its accounting database is down. Slurm can work that way
/// for a while.
pub(super) fn accounting(cluster: &ClusterEvidence) -> Vec<Finding> {
    let database = cluster.slurm.as_ref().and_then(|slurm| slurm.database.as_ref());
    let Some(Err(why)) = database else { return Vec::new() };
    let Some(controller) = cluster.controller() else { return Vec::new() };
    if cluster.answer.is_err() {
        return Vec::new();
    }
    let message = "slurmdbd is not answering; jobs still run, but -M and sacct fail";
    let hint = format!(
        "run 'systemctl restart slurmdbd' on {}",
        controller.setting("AccountingStorageHost")
    );
    vec![
        Code::ACCOUNTING_DOWN
            .finding(&cluster.name, message, hint)
            .with_severity(Severity::Warning)
            .with_evidence([why]),
    ]
}
