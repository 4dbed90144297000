//! Where a job would go, without submitting it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_api::{self as api, Submission};
use onequeue_model::route::{Route, Shape, Start, fit};
use onequeue_slurm_syntax::hostlist;

use crate::draft::Remarks;
use crate::{Broker, BrokerError, Caller, ErrorKind, submit};

impl Broker {
    /// Fails as a submit would before it reaches a scheduler.
    pub async fn try_out(
        self: &Arc<Self>,
        caller: &Caller,
        submission: &Submission,
    ) -> Result<api::Forecast, BrokerError> {
        let batch = submit::read(caller, submission, None)?;
        self.reload().await;
        let (site, mut remarks) = (self.site(), Remarks::default());
        let draft = self.draft(&site, caller, submission, batch, &mut remarks).await;
        let routing = draft.map_err(|error| remarks.added_to(error))?.job.routing;
        self.await_loads(&site, &routing.candidates).await;
        let now = Timestamp::now();
        let chosen = self.with_outlooks(&site, |outlooks| {
            let open = routing
                .candidates
                .iter()
                .filter_map(|name| Some((name, outlooks.get(name.as_str())?)));
            let open = open.filter(|(_, outlook)| outlook.closure.is_none());
            let starts: Vec<_> = open
                .map(|(name, it)| {
                    (
                        it.start(&routing.resources, now),
                        name,
                        it.dialect.resources(&routing.resources),
                    )
                })
                .collect();
            match routing.route {
                Route::FirstFit => {
                    starts.iter().find(|it| matches!(it.0, Start::Now { .. })).or(starts.last())
                }
                Route::Earliest | Route::Race => starts.iter().min_by_key(|it| &it.0),
            }
            .cloned()
        });
        let closed = || {
            ErrorKind::Unavailable.because(
                "none of the job's clusters takes jobs for now",
                "a submit would wait; 'onequeue clusters' says why",
            )
        };
        let (start, cluster, asked) = chosen.ok_or_else(closed)?;
        let (layout, shape) =
            (self.forecasts.layout(cluster).unwrap_or_default(), Shape::of(&asked));
        let partition = fit::partitions(&asked, &layout)
            .ok()
            .and_then(|places| layout.partitions.get(*places.first()?));
        let nodes = partition.and_then(|partition| {
            let room = |is_free: bool| {
                layout
                    .nodes_of(partition)
                    .map(move |(at, it)| (at, it, if is_free { &it.free } else { &it.size }))
            };
            let mut places = shape.place(room(true)).or_else(|| shape.place(room(false)))?;
            places.sort_unstable();
            Some(hostlist::compress(places.iter().map(|(at, _)| layout.nodes[*at].name.as_str())))
        });
        Ok(api::Forecast {
            cluster: cluster.clone(),
            partition: partition.map(|it| it.name.clone()),
            nodes,
            cpus: shape.cpus(),
            start: match start {
                Start::Now { .. } => Some(now),
                Start::Later { seconds } => {
                    now.checked_add(SignedDuration::from_secs(seconds)).ok()
                }
                Start::Unknown | Start::Blocked(_) => None,
            },
        })
    }
}
