//! Nodes whose CPUs or memory are not declared.

use onequeue_api::Finding;
use onequeue_slurm_syntax::conf::{Conf, Entity};

use super::{File, preemption};
use crate::Code;
use crate::finding::{FindingExt, join_first_few};

const COUNTS: [&str; 6] =
    ["CPUs", "Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore"];

/// Reports the nodes that have none of `keys`. `describe` makes the message and hint from their
/// names. An unread include may hold a `DEFAULT` for them, which the finding mentions.
fn report_undeclared(
    conf: &Conf,
    keys: &[&str],
    code: Code,
    describe: impl Fn(String) -> (String, &'static str),
) -> Vec<Finding> {
    let lacks = |line: &&Entity| keys.iter().all(|key| line.settings.get(key).is_none());
    let heads: Vec<_> = conf.nodes.iter().filter(lacks).map(|line| &line.head).collect();
    let Some(first) = heads.first() else { return Vec::new() };
    let (message, hint) =
        describe(join_first_few(heads.iter().map(|head| format!("{:.100}", head.value)), ","));
    let evidence = heads.iter().map(|head| format!("{}: NodeName={:.100}", head.place, head.value));
    let doubt = conf.unread.first().map(|_| "an unread Include may give them a DEFAULT");
    vec![code.finding(&first.place, message, hint).with_evidence(evidence).with_evidence(doubt)]
}

pub(super) fn cpus_undeclared(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    let effect = match (conf.settings.has("FastSchedule", "0"), preemption::is_on(conf)) {
        (false, _) => "so Slurm counts one CPU on each",
        (true, true) => {
            "and with preemption on, FastSchedule=0 no longer goes by the hardware: each is cut to \
             one CPU when it next reports"
        }
        (true, false) => {
            "so each will be cut to one CPU once preemption is on, or on a Slurm without FastSchedule"
        }
    };
    report_undeclared(conf, &COUNTS, Code::NODE_CPUS_UNDECLARED, |nodes| {
        let hint = "add the CPUs=, Sockets=, CoresPerSocket= and ThreadsPerCore= that 'slurmd -C' \
                    prints on each node, then restart slurmctld and slurmd";
        (format!("no CPUs or topology are declared for {nodes}, {effect}"), hint)
    })
}

pub(super) fn memory_undeclared(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    let consumed =
        conf.settings.get("SelectTypeParameters").map(|setting| setting.value.to_lowercase());
    if !consumed.is_some_and(|parameters| parameters.contains("memory"))
        || conf.settings.has("FastSchedule", "0")
    {
        return Vec::new();
    }
    report_undeclared(conf, &["RealMemory"], Code::NODE_MEMORY_UNDECLARED, |nodes| {
        let hint = "add a little less than the RealMemory= that 'slurmd -C' prints on each node";
        (
            format!(
                "memory is scheduled and none is declared for {nodes}, so Slurm counts 1 MB on each"
            ),
            hint,
        )
    })
}
