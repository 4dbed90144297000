//! Clocks that have drifted apart, before MUNGE refuses them.

use onequeue_api::Finding;

use crate::Code;
use crate::evidence::ClusterEvidence;

const NOTICEABLE_SECONDS: i64 = 30;

pub(super) fn skew(cluster: &ClusterEvidence) -> Vec<Finding> {
    let controller = cluster.controller().map(|controller| ("its controller", controller.ahead));
    let host = cluster.host.name.as_deref().map(|name| (name, cluster.host.ahead));
    let clocks = controller.into_iter().chain(host).filter(|(_, by)| by.abs() > NOTICEABLE_SECONDS);
    let finding = |(whose, by): (&str, i64)| {
        let way = if by > 0 { "ahead of" } else { "behind" };
        let message = format!(
            "the clock of {whose} is {} s {way} the daemon's; jobs' times are off by that, and MUNGE \
             refuses hosts that are 5 min apart",
            by.abs()
        );
        let hint = "set both clocks by NTP; 'timedatectl' shows whether they are";
        Code::CLOCK_SKEW.finding(&cluster.name, message, hint)
    };
    clocks.map(finding).collect()
}
