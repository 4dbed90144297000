//! Clocks that have drifted apart, before MUNGE refuses them.

use onequeue_api::Finding;

use crate::Code;
use crate::evidence::ClusterEvidence;

const NOTICEABLE_SECONDS: i64 = 30;

pub(super) fn skew(cluster: &ClusterEvidence) -> Vec<Finding> {
    let controller = cluster.controller().map(|controller| ("its controller", controller.ahead));
    let host = cluster.host.name.as_deref().map(|name| (name, cluster.host.ahead));
    let clocks =
        controller.into_iter().chain(host).filter(|(_, ahead)| ahead.abs() > NOTICEABLE_SECONDS);
    let finding = |(owner, ahead): (&str, i64)| {
        let direction = if ahead > 0 { "ahead of" } else { "behind" };
        let message = format!(
            "the clock of {owner} is {} s {direction} the daemon's; jobs' times are off by that, and MUNGE \
             refuses hosts that are 5 min apart",
            ahead.abs()
        );
        let hint = "set both clocks by NTP; 'timedatectl' shows whether they are";
        Code::CLOCK_SKEW.finding(&cluster.name, message, hint)
    };
    clocks.map(finding).collect()
}
