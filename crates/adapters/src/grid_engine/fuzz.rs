//! The fuzzer's entry to this adapter's parsers.

use std::collections::HashSet;
use std::hint::black_box as keep;

use jiff::Timestamp;
use onequeue_config::GridEngineKeys;
use onequeue_model::{NativeOption, Resources};

use super::cell::{self, Cell};
use super::{PHRASES, SYNTAX, details, qacct, qstat, queues, resources};

pub fn read(answer: &str) -> bool {
    crate::fuzz::qsub(&PHRASES, answer);
    let resources = cell::resources(answer);
    let shortcuts = cell::shortcuts(answer);
    let cell = Cell { resources, shortcuts, ..Cell::default() };
    keep(cell::accounting_lag(answer));
    keep(queues::parse(answer, &cell, &GridEngineKeys::default(), &HashSet::new()).ok());
    let details = details::parse(answer).unwrap_or_default();
    for (number, job) in &details {
        keep(job.output_files(number, Some(1), "name", "owner"));
    }
    keep(super::usage::records(answer, &cell, &GridEngineKeys::default()));
    let runs = qacct::parse(answer);
    for (native_id, runs) in &runs {
        keep(qacct::last_record(runs, &crate::fuzz::accounting_query(native_id)));
    }
    let listed = |entries| keep(qstat::listing(entries, &details, None, Timestamp::UNIX_EPOCH));
    qstat::parse(answer).map(listed).is_ok() || !runs.is_empty() || !details.is_empty()
}

pub(crate) fn translate(asked: &Resources, options: &[NativeOption]) {
    let environments = [("smp", "$pe_slots"), ("mpi", "$round_robin"), ("pairs", "2")];
    let environments = environments.map(|(name, rule)| (name.into(), rule.into())).into();
    let cell = Cell { environments, ..Cell::default() };
    keep((SYNTAX.check(options).ok(), SYNTAX.native_words(options).ok()));
    keep(resources::arguments(asked, &cell, &GridEngineKeys::default()).ok());
}
