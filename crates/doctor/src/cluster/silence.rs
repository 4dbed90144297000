//! Why a cluster does not answer. Slurm has the same last line for several causes, so these go by
//! the lines before it, by the ping, and by what the host has.

use onequeue_api::{Finding, Severity};
use onequeue_model::text::{last_words, suggestion};
use onequeue_slurm_syntax::replies::{health, messages};

use crate::Code;
use crate::evidence::{Case, Failure, Ping, Slurm};
use crate::finding::{Amend, some_of};

/// MUNGE's usual lifetime of a credential.
const TOLERATED_SKEW_SECONDS: i64 = 300;
/// These and the next are in lower case, and cover all the schedulers.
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

struct Silence<'a> {
    case: &'a Case,
    slurm: Option<&'a Slurm>,
    /// All that its commands said.
    said: String,
}

/// The first that applies is the cause.
const CAUSES: [fn(&Silence<'_>) -> Option<Finding>; 7] =
    [conf_missing, conf_invalid, munge_down, munge_refused, cluster_unknown, database, controller];

impl Silence<'_> {
    fn says(&self, phrases: &[&str]) -> bool {
        let said = self.said.to_lowercase();
        phrases.iter().any(|phrase| said.contains(phrase))
    }

    fn finding(&self, code: Code, message: String, hint: String) -> Finding {
        let mut lines: Vec<&str> = Vec::new();
        for line in
            self.said.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('*'))
        {
            lines.extend(Some(line).filter(|line| !lines.contains(line) && lines.len() < 100));
        }
        code.finding(&self.case.name, message, hint).showing(lines.into_iter().map(last_words))
    }

    /// A setting of the conf that its commands read.
    fn setting(&self, key: &str) -> Option<&str> {
        Some(&self.slurm?.client_conf()?.settings.get(key)?.value)
    }
}

pub(super) fn missing_commands(case: &Case) -> Vec<Finding> {
    if case.host.lacks.is_empty() {
        return Vec::new();
    }
    let message = format!("{} cannot be found on {}", case.host.lacks.join(", "), case.place());
    let hint = format!(
        "install the scheduler's commands there, or set 'job.bin' in {} to their directory",
        case.file()
    );
    let is_searched = case.host.lacks.iter().any(|name| !name.contains('/'));
    let path = is_searched.then(|| format!("the PATH is {}", case.host.search_path));
    vec![Code::COMMAND_MISSING.finding(&case.name, message, hint).showing(path)]
}

pub(super) fn cause(case: &Case) -> Vec<Finding> {
    let (why, is_first) = match &case.answer {
        Ok(_) => return Vec::new(),
        Err(Failure::Ssh { why, needs_login, hint }) => {
            let code = if *needs_login { Code::SSH_NEEDS_LOGIN } else { Code::SSH_FAILED };
            let usual = || format!("see whether 'ssh {}' works without a prompt", case.place());
            return vec![code.finding(&case.name, why, hint.clone().unwrap_or_else(usual))];
        }
        Err(Failure::Silent(why)) => (why, true),
        Err(Failure::Partial(why)) => (why, false),
    };
    let pinged = match case.slurm.as_ref().map(|slurm| &slurm.ping) {
        Some(Ping::Failed(said)) => said.as_str(),
        _ => "",
    };
    // The other command's words were joined into one line, and mostly repeat the ping's.
    let said = format!("{pinged}\n{}", why.replace("; ", "\n"));
    let silence = Silence { case, slurm: case.slurm.as_ref(), said };
    let is_unstarted = !case.host.lacks.is_empty() && silence.says(&["cannot be run"]);
    let causes = match (is_unstarted, is_first) {
        (true, _) => return Vec::from_iter(conf_missing(&silence)),
        (_, true) => &CAUSES[..],
        (_, false) => &[],
    };
    let unexplained = || {
        let hint = format!(
            "run that command on {} to see more, and check 'job.bin' and 'job.bin_overrides' in {}",
            case.place(),
            case.file()
        );
        Code::COMMAND_FAILED.finding(&case.name, format!("one of its commands fails: {why}"), hint)
    };
    vec![causes.iter().find_map(|cause| cause(&silence)).unwrap_or_else(unexplained)]
}

fn conf_missing(silence: &Silence<'_>) -> Option<Finding> {
    let (case, place) = (silence.case, silence.case.place());
    let set = format!("set 'job.conf' in {} to the cluster's slurm.conf on {place}", case.file());
    let (message, hint) = match &silence.slurm?.client_conf {
        // The ping has read its conf, whatever kept the checkup from doing so.
        _ if silence.says(&[" is down"]) => return None,
        Some(Err(problem)) => (problem.message.clone(), set),
        Some(Ok(conf)) => conf.unread.first().map(|it| (it.to_string(), it.hint.clone()))?,
        None if silence.says(&["configuration source", "resolve_ctls_from_dns_srv"]) => {
            (format!("its file names no conf, and {place} has no slurm.conf of its own"), set)
        }
        None => return None,
    };
    Some(Code::CONF_MISSING.finding(&case.name, message, hint))
}

fn conf_invalid(silence: &Silence<'_>) -> Option<Finding> {
    let file = silence.case.host.conf.as_deref().unwrap_or("slurm.conf");
    silence.says(&["unable to process configuration file"]).then(|| {
        let hint = format!(
            "correct the line that they name; 'onequeue doctor --slurm-conf {file}' may say more"
        );
        silence.finding(Code::CONF_INVALID, format!("Slurm's commands refuse {file}"), hint)
    })
}

fn munge_down(silence: &Silence<'_>) -> Option<Finding> {
    silence.says(&["munge encode failed"]).then(|| {
        let message = format!("its commands cannot reach munged on {}", silence.case.place());
        let hint =
            "run 'systemctl start munge' there, or correct the socket in the conf's AuthInfo";
        silence.finding(Code::MUNGE_DOWN, message, hint.to_owned())
    })
}

/// A client is told the same for a wrong key and for a wrong clock. Only the controller logs which.
fn munge_refused(silence: &Silence<'_>) -> Option<Finding> {
    let (place, ahead) = (silence.case.place(), silence.case.host.ahead);
    silence
        .says(&["authentication error", "authentication credential", "zero bytes"])
        .then_some(())?;
    let logged = silence.slurm.and_then(|slurm| health::munge_verdict(slurm.log.as_ref()?));
    let verdict = health::munge_verdict(&silence.said).or(logged);
    let is_untimely = |verdict: &str| verdict.contains("Expired") || verdict.contains("Rewound");
    let copy_key =
        format!("copy the controller's /etc/munge/munge.key to {place} and restart munged");
    let finding = if verdict.map_or(ahead.abs() > TOLERATED_SKEW_SECONDS, is_untimely) {
        let message = format!(
            "MUNGE refuses the credentials of {place}, whose clock is not the controller's"
        );
        let hint = "set both clocks by NTP; 'timedatectl' shows whether they are".to_owned();
        silence.finding(Code::CLOCK_SKEW, message, hint).rated(Severity::Error)
    } else if verdict.is_some() {
        let message = format!(
            "the controller refuses the credentials of {place}, which has another MUNGE key"
        );
        silence.finding(Code::MUNGE_REFUSED, message, copy_key)
    } else {
        let message = format!(
            "the controller is up and refuses {place}: their MUNGE keys differ, or their clocks by \
             over 5 min, or their versions of Slurm are too far apart"
        );
        let hint = format!(
            "run 'munge -n | ssh CONTROLLER unmunge': if it says Invalid, {copy_key}; if Expired or \
             Rewound, set the clocks by NTP"
        );
        silence.finding(Code::MUNGE_REFUSED, message, hint)
    };
    Some(finding.showing(logged.map(|verdict| format!("the controller's log: {verdict:.200}"))))
}

fn cluster_unknown(silence: &Silence<'_>) -> Option<Finding> {
    let slurm = silence.slurm.filter(|_| silence.says(&["known by database"]))?;
    let (name, file) = (slurm.cluster.as_ref()?, silence.case.file());
    let known = slurm.database.as_ref().and_then(|known| known.as_ref().ok());
    let guess = suggestion(name, known.into_iter().flatten().map(String::as_str));
    let hint = format!(
        "{guess}in {file}, replace 'cluster: {name}' by 'conf:' with that cluster's own slurm.conf; \
         or, if it is to share this database, run 'sacctmgr add cluster {name}' and restart its slurmctld"
    );
    let message =
        format!("the accounting database knows no cluster named {name}, so -M cannot find it");
    let finding = silence.finding(Code::CLUSTER_UNKNOWN, message, hint);
    Some(finding.showing(known.map(|known| format!("the database knows {}", some_of(known, ", ")))))
}

fn database(silence: &Silence<'_>) -> Option<Finding> {
    let slurm = silence.slurm?;
    let (name, file) = (slurm.cluster.as_ref()?, silence.case.file());
    let instead = format!(
        "in {file}, replace 'cluster: {name}' by 'conf:' with that cluster's own slurm.conf"
    );
    let is_frozen = matches!((&slurm.ping, &slurm.database), (Ping::Hung, Some(Err(why))) if why.contains(FROZEN[0]));
    if is_frozen || silence.says(&["there is a problem talking to the database"]) {
        let host = silence.setting("AccountingStorageHost").unwrap_or("its host");
        let message = format!("slurmdbd is not answering, and -M {name} needs it");
        let hint =
            format!("run 'systemctl restart slurmdbd' on {host}; or, to do without it, {instead}");
        return Some(silence.finding(Code::ACCOUNTING_DOWN, message, hint));
    }
    messages::lacked_database(&silence.said).then(|| {
        let conf = silence.case.host.conf.as_deref().unwrap_or("its conf");
        let message = format!("{conf} names no accounting database, and -M {name} needs one");
        silence.finding(Code::ACCOUNTING_UNSET, message, instead)
    })
}

fn controller(silence: &Silence<'_>) -> Option<Finding> {
    let own = silence.slurm.and_then(Slurm::own_conf);
    let host = own.and_then(|conf| conf.settings.0.iter().find(|it| it.is("SlurmctldHost")));
    let host = host.map_or("its host", |it| it.value.split('(').next().unwrap_or_default());
    let daemon = if silence.slurm.is_some() { "slurmctld" } else { "the scheduler's server" };
    // Slurm's other commands retry a closed port for so long that they seem to hang. A ping does not.
    let is_frozen = match silence.slurm.map(|slurm| &slurm.ping) {
        Some(Ping::Up) => return None,
        Some(Ping::Hung) => true,
        Some(Ping::Failed(_)) => silence.says(&["socket timed out"]),
        None => silence.says(&FROZEN),
    };
    if is_frozen {
        let message = "its controller gives no answer and no refusal: it is frozen or overloaded";
        let hint = format!(
            "on {host}, see whether {daemon} is stopped, swapping or stuck on a file system; restart it if so"
        );
        return Some(silence.finding(Code::CONTROLLER_FROZEN, message.to_owned(), hint));
    }
    (silence.says(&DOWN) || silence.says(&[" is down"])).then(|| {
        let is_known = silence.slurm.is_some_and(|slurm| slurm.cluster.is_some());
        let known = if is_known { "the accounting database knows it, but " } else { "" };
        let hint = format!(
            "start {daemon} on {host}; if it runs, check the address and port that {} uses, and any firewall",
            silence.case.place()
        );
        silence.finding(Code::CONTROLLER_DOWN, format!("{known}its controller is down or out of reach"), hint)
    })
}

/// A cluster that answers can do without its database, for a while.
pub(super) fn accounting(case: &Case) -> Vec<Finding> {
    let database = case.slurm.as_ref().and_then(|slurm| slurm.database.as_ref());
    let (Ok(_), Some(Err(why)), Some(controller)) = (&case.answer, database, case.controller())
    else {
        return Vec::new();
    };
    let message = "slurmdbd is not answering; jobs still run, but -M and sacct fail";
    let hint = format!(
        "run 'systemctl restart slurmdbd' on {}",
        controller.setting("AccountingStorageHost")
    );
    vec![
        Code::ACCOUNTING_DOWN
            .finding(&case.name, message, hint)
            .rated(Severity::Warning)
            .showing([why]),
    ]
}
