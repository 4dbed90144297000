//! The doctor's codes, and helpers that build findings.

use std::fmt::Display;

use onequeue_api::Finding;
use onequeue_api::Severity::{self, Error, Note, Warning};
use onequeue_model::Problem;
use onequeue_slurm_syntax::hostlist;

const MAX_EVIDENCE: usize = 10;
const MAX_NAMES: usize = 10;

/// A kind of finding, with its usual severity. The names are public, and listed in `docs/admins/doctor.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(&'static str, Severity);

impl Code {
    pub const DAEMON_FAULT: Self = Self("daemon-fault", Error);
    pub const LEDGER_RESTORED: Self = Self("ledger-restored", Warning);
    pub const LEADER: Self = Self("leader", Note);
    pub const STANDBY_SILENT: Self = Self("standby-silent", Warning);
    pub const COMMITS_AT_RISK: Self = Self("commits-at-risk", Warning);
    pub const CONFIG_INVALID: Self = Self("config-invalid", Error);
    pub const CONFIG_DOUBTFUL: Self = Self("config-doubtful", Warning);
    pub const NOT_EXAMINED: Self = Self("not-examined", Note);

    pub(crate) const SSH_NEEDS_LOGIN: Self = Self("ssh-needs-login", Error);
    pub(crate) const SSH_FAILED: Self = Self("ssh-failed", Error);
    pub(crate) const COMMAND_MISSING: Self = Self("command-missing", Error);
    pub const CONF_MISSING: Self = Self("conf-missing", Error);
    pub(crate) const MUNGE_DOWN: Self = Self("munge-down", Error);
    pub(crate) const MUNGE_REFUSED: Self = Self("munge-refused", Error);
    pub(crate) const CLOCK_SKEW: Self = Self("clock-skew", Warning);
    pub(crate) const CLUSTER_UNKNOWN: Self = Self("cluster-unknown", Error);
    pub(crate) const ACCOUNTING_UNSET: Self = Self("accounting-unset", Error);
    pub(crate) const ACCOUNTING_DOWN: Self = Self("accounting-down", Error);
    pub(crate) const CONTROLLER_DOWN: Self = Self("controller-down", Error);
    pub(crate) const CONTROLLER_FROZEN: Self = Self("controller-frozen", Error);
    pub(crate) const COMMAND_FAILED: Self = Self("command-failed", Error);

    pub(crate) const CLUSTER_MISMATCH: Self = Self("cluster-mismatch", Error);
    pub(crate) const CLUSTER_DRAINED: Self = Self("cluster-drained", Note);
    pub(crate) const CAPACITY_DROPPED: Self = Self("capacity-dropped", Warning);
    pub(crate) const NODE_CONFIG_DIFFERS: Self = Self("node-config-differs", Warning);
    pub(crate) const CONF_DIFFERS: Self = Self("conf-differs", Warning);
    pub(crate) const JOB_IDS_OVERLAP: Self = Self("job-ids-overlap", Warning);
    pub(crate) const JOB_NEVER_STARTS: Self = Self("job-never-starts", Warning);

    pub(crate) const CONF_INVALID: Self = Self("conf-invalid", Error);
    pub(crate) const CONF_INCOMPLETE: Self = Self("conf-incomplete", Warning);
    pub(crate) const KEY_MISSPELT: Self = Self("key-misspelt", Warning);
    pub(crate) const NODE_CPUS_UNDECLARED: Self = Self("node-cpus-undeclared", Warning);
    pub(crate) const NODE_MEMORY_UNDECLARED: Self = Self("node-memory-undeclared", Warning);
    pub(crate) const PREEMPTION_IDLE: Self = Self("preemption-idle", Warning);
    pub(crate) const TIER_NOT_IN_PRIORITY: Self = Self("tier-not-in-priority", Warning);

    pub(crate) const TEST_JOB_PASSED: Self = Self("test-job-passed", Note);
    pub(crate) const TEST_JOB_WAITING: Self = Self("test-job-waiting", Warning);
    pub(crate) const TEST_JOB_FAILED: Self = Self("test-job-failed", Error);

    pub fn finding(
        self,
        subject: impl Display,
        message: impl Display,
        hint: impl Display,
    ) -> Finding {
        Finding {
            code: self.0.to_owned(),
            severity: self.1,
            subject: subject.to_string(),
            message: message.to_string(),
            evidence: Vec::new(),
            hint: hint.to_string(),
        }
    }

    /// Makes a finding from a problem. Its subject is the problem's place, or `subject` if there is
    /// none.
    pub fn of(self, subject: &str, problem: &Problem) -> Finding {
        let subject = problem.place.as_deref().unwrap_or(subject);
        self.finding(subject, &problem.message, &problem.hint).with_evidence(&problem.details)
    }

    pub(crate) fn is(self, finding: &Finding) -> bool {
        finding.code == self.0
    }
}

pub(crate) trait FindingExt {
    fn with_evidence(self, evidence: impl IntoIterator<Item = impl Display>) -> Self;
    fn with_severity(self, severity: Severity) -> Self;
}

impl FindingExt for Finding {
    fn with_evidence(mut self, evidence: impl IntoIterator<Item = impl Display>) -> Self {
        let mut lines = evidence.into_iter();
        self.evidence.extend(lines.by_ref().take(MAX_EVIDENCE).map(|line| line.to_string()));
        let more = lines.count();
        if more > 0 {
            self.evidence.push(format!("and {more} more"));
        }
        self
    }

    fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

/// Sorts findings with the most severe first, and otherwise keeps their order.
pub fn in_order(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// Keeps the first `limit` findings. The last one kept says how many `others` were left out.
pub(crate) fn at_most(
    limit: usize,
    all: impl ExactSizeIterator<Item = Finding>,
    others: &str,
) -> Vec<Finding> {
    let more = all.len().saturating_sub(limit);
    let mut findings: Vec<Finding> = all.take(limit).collect();
    if more > 0
        && let Some(last) = findings.last_mut()
    {
        last.evidence.push(format!("{more} more {others} are left out"));
    }
    findings
}

/// Joins the first few items, and says how many more there are.
pub(crate) fn join_first_few(
    items: impl IntoIterator<Item = impl Display>,
    separator: &str,
) -> String {
    let mut items = items.into_iter();
    let first: Vec<String> = items.by_ref().take(MAX_NAMES).map(|item| item.to_string()).collect();
    match items.count() {
        0 => first.join(separator),
        more => format!("{} and {more} more", first.join(separator)),
    }
}

/// Formats node names as a Slurm host list, shortened if it is long.
pub(crate) fn hosts<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.into_iter().collect();
    names.sort_by_key(|name| hostlist::sort_key(name));
    join_first_few(hostlist::items(&hostlist::compress(names)), ",")
}
