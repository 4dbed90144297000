//! The codes, and how a finding is put together.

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

    /// About the problem's place, or if it has none about `subject`.
    pub fn of(self, subject: &str, problem: &Problem) -> Finding {
        let subject = problem.place.as_deref().unwrap_or(subject);
        self.finding(subject, &problem.message, &problem.hint).showing(&problem.details)
    }

    pub(crate) fn is(self, finding: &Finding) -> bool {
        finding.code == self.0
    }
}

pub(crate) trait Amend {
    fn showing(self, evidence: impl IntoIterator<Item = impl Display>) -> Self;
    fn rated(self, severity: Severity) -> Self;
}

impl Amend for Finding {
    fn showing(mut self, evidence: impl IntoIterator<Item = impl Display>) -> Self {
        let mut lines = evidence.into_iter();
        self.evidence.extend(lines.by_ref().take(MAX_EVIDENCE).map(|line| line.to_string()));
        self.evidence
            .extend(Some(lines.count()).filter(|n| *n > 0).map(|n| format!("and {n} more")));
        self
    }

    fn rated(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

/// The gravest first, and otherwise as they came.
pub fn in_order(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// The first findings. The last of them says how many `others` there are.
pub(crate) fn at_most(
    most: usize,
    all: impl ExactSizeIterator<Item = Finding>,
    others: &str,
) -> Vec<Finding> {
    let more = all.len().saturating_sub(most);
    let mut findings: Vec<Finding> = all.take(most).collect();
    if let Some(last) = findings.last_mut().filter(|_| more > 0) {
        last.evidence.push(format!("{more} more {others} are left out"));
    }
    findings
}

/// The first few, and how many more there are.
pub(crate) fn some_of(all: impl IntoIterator<Item = impl Display>, parted_by: &str) -> String {
    let mut all = all.into_iter();
    let first: Vec<String> = all.by_ref().take(MAX_NAMES).map(|it| it.to_string()).collect();
    match all.count() {
        0 => first.join(parted_by),
        more => format!("{} and {more} more", first.join(parted_by)),
    }
}

/// Nodes, as Slurm lists them.
pub(crate) fn hosts<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.into_iter().collect();
    names.sort_by_key(|name| hostlist::order(name));
    some_of(hostlist::items(&hostlist::compress(names)), ",")
}
