//! Clocks that have drifted apart, before MUNGE refuses them.

use onequeue_api::Finding;

use crate::Code;
use crate::evidence::Case;

const NOTICEABLE_SECONDS: i64 = 30;

pub(super) fn skew(case: &Case) -> Vec<Finding> {
    let controller = case.controller().map(|controller| ("its controller", controller.ahead));
    let host = case.host.name.as_deref().map(|name| (name, case.host.ahead));
    let clocks = controller.into_iter().chain(host).filter(|(_, by)| by.abs() > NOTICEABLE_SECONDS);
    let finding = |(whose, by): (&str, i64)| {
        let way = if by > 0 { "ahead of" } else { "behind" };
        let message = format!(
            "the clock of {whose} is {} s {way} the daemon's; jobs' times are off by that, and MUNGE \
             refuses hosts that are 5 min apart",
            by.abs()
        );
        let hint = "set both clocks by NTP; 'timedatectl' shows whether they are";
        Code::CLOCK_SKEW.finding(&case.name, message, hint)
    };
    clocks.map(finding).collect()
}
