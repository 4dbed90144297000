//! The fuzzer's entry to this adapter's parsers.

use std::hint::black_box as keep;

use onequeue_config::PbsKeys;
use onequeue_model::{NativeOption, Resources};

use super::{PHRASES, SYNTAX, json, layout, status, submit};

pub fn read(answer: &str) -> bool {
    crate::fuzz::qsub(&PHRASES, answer);
    keep(status::stated_end(answer));
    let section =
        |name| json::section(answer, name).map(|(_, members)| members).unwrap_or_default();
    keep(layout::of(&section("nodes"), &section("Queue"), None, &PbsKeys::default()));
    let Ok((_, jobs)) = status::parse(answer) else { return false };
    for job in jobs {
        keep((
            job.row(false),
            job.record(),
            job.moved_to(),
            super::usage::record(&job, &PbsKeys::default()),
            job.is(&crate::fuzz::accounting_query(&job.id)),
        ));
    }
    true
}

pub(crate) fn translate(asked: &Resources, options: &[NativeOption]) {
    keep((
        SYNTAX.check(options).ok(),
        submit::scheduling_options(asked, options, &PbsKeys::default()).ok(),
    ));
}
