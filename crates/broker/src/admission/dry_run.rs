//! Estimates where and when a job would start, without submitting it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_api::{self as api, Submission};
use onequeue_model::routing::{Routing, Shape, Start, fit};
use onequeue_model::{ErrorKind, Job, Problem, RequestError};
use onequeue_slurm_syntax::hostlist;

use super::Admission;
use super::build_job::SubmitNotes;
use super::submit::parse_submission;
use crate::access::Caller;
use crate::clusters::{Recency, SiteSnapshot};

/// When a job would start on each of its clusters.
pub struct Estimates {
    pub each: Vec<Estimate>,
    pub ruled_out: Vec<api::RuledOut>,
    pub warnings: Vec<Problem>,
    /// The submit policy's messages for the user.
    pub messages: Vec<String>,
}

pub struct Estimate {
    pub cluster: String,
    pub start: Start,
    /// Routing would send the job to this cluster.
    pub is_chosen: bool,
}

impl Admission {
    async fn draft_for_dry_run(
        self: &Arc<Self>,
        caller: &Caller,
        submission: &Submission,
        recency: Recency,
    ) -> Result<(Arc<SiteSnapshot>, Job, SubmitNotes), RequestError> {
        let batch = parse_submission(caller, submission, None)?;
        self.clusters.reload().await;
        let mut notes = SubmitNotes { warnings: batch.warnings.clone(), ..SubmitNotes::default() };
        let site = self.clusters.snapshot();
        let draft = self.draft(&site, caller, submission, batch, recency, &mut notes).await;
        let job = draft.map_err(|error| notes.added_to(error))?.job;
        Ok((site, job, notes))
    }

    pub(super) fn estimates_for(
        &self,
        site: &SiteSnapshot,
        routing: &Routing,
        now: Timestamp,
    ) -> Vec<Estimate> {
        self.clusters.with_snapshots(site, |snapshots| {
            let all = || {
                let named = routing.candidates.iter();
                named.filter_map(|name| Some((name, snapshots.get(name.as_str())?)))
            };
            let outage_or_drain = |name: &String| {
                let ahead =
                    || snapshots.get(name.as_str())?.drain_ahead(routing.resources_on(name), now);
                site.clusters.get(name)?.outage_or_drain().or_else(ahead)
            };
            let open = all().filter(|(name, _)| outage_or_drain(name).is_none());
            let starts: Vec<_> = open
                .map(|(name, snapshot)| (name, snapshot.start(&routing.resources, now)))
                .collect();
            let chosen = routing.route.pick(&starts, |(_, start)| start).map(|(name, _)| *name);
            let closed = all().filter_map(|(name, _)| {
                Some((name, Start::Blocked(outage_or_drain(name)?.to_string())))
            });
            let to_estimate = |(name, start): (&String, Start)| Estimate {
                cluster: name.clone(),
                start,
                is_chosen: chosen == Some(name),
            };
            starts.into_iter().chain(closed).map(to_estimate).collect()
        })
    }

    /// Estimates the start on each candidate, from the cached loads. Fails for any job that a
    /// submit would refuse before it reaches a scheduler.
    pub async fn estimates(
        self: &Arc<Self>,
        caller: &Caller,
        submission: &Submission,
    ) -> Result<Estimates, RequestError> {
        let (site, Job { mut routing, hold, dependency, .. }, SubmitNotes { warnings, messages }) =
            self.draft_for_dry_run(caller, submission, Recency::LastKnown).await?;
        // A Slurm federation starts the job on whichever member can, so each member gets an
        // estimate.
        let members =
            |name: &String| routing.members.get(name).cloned().unwrap_or(vec![name.clone()]);
        routing.candidates = routing.candidates.iter().flat_map(members).collect();
        self.clusters.await_first_loads(&site, &routing.candidates).await;
        let ruled_out = routing.ruled_out.iter();
        let ruled_out = ruled_out.map(|ruled_out| api::RuledOut {
            cluster: ruled_out.cluster.clone(),
            reason: ruled_out.in_full(),
        });
        let mut each = self.estimates_for(&site, &routing, onequeue_clock::wall());
        let held = hold.then_some("would be held until you release it");
        if let Some(why) = held.or(dependency.map(|_| "would first wait for its dependency")) {
            let open =
                each.iter_mut().filter(|estimate| !matches!(estimate.start, Start::Blocked(_)));
            open.for_each(|estimate| {
                (estimate.start, estimate.is_chosen) = (Start::Blocked(why.to_owned()), false)
            });
        }
        Ok(Estimates { each, ruled_out: ruled_out.collect(), warnings, messages })
    }

    /// Answers `--test-only`: estimates the start on the cluster that routing would choose, from
    /// fresh loads.
    pub async fn dry_run(
        self: &Arc<Self>,
        caller: &Caller,
        submission: &Submission,
    ) -> Result<api::StartEstimate, RequestError> {
        let (site, Job { routing, .. }, _) =
            self.draft_for_dry_run(caller, submission, Recency::Fresh).await?;
        self.clusters.await_loads(&site, &routing.candidates).await;
        let now = onequeue_clock::wall();
        let chosen = self
            .estimates_for(&site, &routing, now)
            .into_iter()
            .find(|estimate| estimate.is_chosen);
        let chosen = chosen.and_then(|Estimate { cluster, start, .. }| {
            let asked =
                site.clusters.get(&cluster)?.spec.file.name_map.resources(&routing.resources);
            Some((start, cluster, asked))
        });
        let closed = || {
            ErrorKind::Unavailable.because(
                "none of the job's clusters takes jobs for now",
                "a submit would wait; 'onequeue clusters' says why",
            )
        };
        let (start, cluster, asked) = chosen.ok_or_else(closed)?;
        let layout = self.clusters.loads.layout(&cluster).unwrap_or_default();
        let shape = Shape::of(&asked);
        let partition = fit::partitions(&asked, &layout)
            .ok()
            .and_then(|places| layout.partitions.get(*places.first()?));
        let nodes = partition.and_then(|partition| {
            let room = |is_free: bool| {
                layout.nodes_of(partition).map(move |(at, node)| {
                    (at, node, if is_free { &node.free } else { &node.size })
                })
            };
            let mut places = shape.place(room(true)).or_else(|| shape.place(room(false)))?;
            places.sort_unstable();
            Some(hostlist::compress(places.iter().map(|(at, _)| layout.nodes[*at].name.as_str())))
        });
        Ok(api::StartEstimate {
            cluster,
            partition: partition.map(|partition| partition.name.clone()),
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
