//! The checks of running clusters.

mod capacity;
mod clock;
mod identity;
mod ids;
mod jobs;
mod nodes;
mod settings;
mod silence;

use onequeue_api::{Finding, Severity};

use crate::Code;
use crate::evidence::{Case, Identity};
use crate::finding::Amend;

const CHECKS: [fn(&Case) -> Vec<Finding>; 14] = [
    silence::missing_commands,
    silence::cause,
    silence::accounting,
    clock::skew,
    drained,
    capacity::dropped,
    nodes::smaller_than_declared,
    nodes::with_another_conf,
    settings::conf_differs,
    settings::of_file,
    settings::of_local_file,
    settings::tier_not_in_priority,
    jobs::never_start,
    ids::overlap,
];

/// `others` are the configured clusters that were not asked, as they last answered.
pub fn check(cases: &[Case], others: &[(String, Identity)]) -> Vec<Finding> {
    let is_silent = |name: &String| cases.iter().any(|it| it.name == *name && it.answer.is_err());
    let mut findings = identity::mismatches(cases, others);
    for case in cases {
        let found = CHECKS.iter().flat_map(|check| check(case));
        match &case.via {
            None => findings.extend(found),
            // It would only repeat what is wrong with the file that reaches it.
            Some(via) if is_silent(via) && case.answer.is_err() => {}
            // The other members of its federation take the jobs.
            Some(_) => findings.extend(found.map(|finding| {
                let severity = finding.severity.max(Severity::Warning);
                finding.rated(severity)
            })),
        }
    }
    findings
}

fn drained(case: &Case) -> Vec<Finding> {
    let finding = |why| {
        let hint = format!("run 'onequeue clusters resume {}'", case.name);
        Code::CLUSTER_DRAINED.finding(&case.name, format!("it gets no new jobs: {why}"), hint)
    };
    case.closed.iter().map(finding).collect()
}
