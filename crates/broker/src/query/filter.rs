//! The filters of a listing or of a control request.

use std::collections::BTreeMap;

use jiff::{Timestamp, ZonedDateTime};
use onequeue_api::JobFilter;
use onequeue_model::control::exclusion::{self, Overlap};
use onequeue_model::routing::NameMap;
use onequeue_model::scope;
use onequeue_model::text::suggestion;
use onequeue_model::{Attribute, ErrorKind, Job, RequestError, State};
use onequeue_slurm_syntax::time_spec;

use super::Query;
use crate::clusters::{SiteSnapshot, items};

pub struct Filter {
    pub clusters: Option<Vec<String>>,
    users: Option<Vec<String>>,
    /// This includes the whole list as it was typed, since a job's name can contain commas.
    names: Option<Vec<String>>,
    partitions: Option<Vec<String>>,
    accounts: Option<Vec<String>>,
    /// The job must have been unfinished at some time between these.
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    pub states: Option<Vec<State>>,
    /// Each cluster's name map and default partition. Empty unless the filter names partitions.
    name_maps: BTreeMap<String, (NameMap, Option<String>)>,
}

fn any<T>(list: &Option<Vec<T>>, matches: impl Fn(&T) -> bool) -> bool {
    list.as_ref().is_none_or(|list| list.iter().any(matches))
}

impl Filter {
    /// Returns the job's partitions, by the user's names and by those of each cluster that has or
    /// may get the job.
    fn partitions_of(&self, job: &Job) -> impl Iterator<Item = String> {
        let asked = &job.routing.resources;
        let is_listed = job.live_attempts().any(|attempt| attempt.native_state.is_some());
        let candidates =
            job.routing.candidates.iter().filter(move |_| !is_listed && !job.state.is_final());
        let theirs = candidates.filter_map(|name| {
            let (name_map, default) = self.name_maps.get(name)?;
            name_map.resources(asked).partition.or(default.clone())
        });
        let own = job.asked_partitions().into_iter().map(str::to_owned);
        job.placement.partition.iter().cloned().chain(own).chain(theirs)
    }

    /// Whether a job in this state passes every filter except that of clusters.
    pub fn passes(&self, job: &Job, state: State) -> bool {
        any(&self.users, |user| *user == job.owner.name || user.parse() == Ok(job.owner.uid))
            && any(&self.names, |name| *name == job.name)
            && any(&self.partitions, |name| {
                !name.is_empty()
                    && self
                        .partitions_of(job)
                        .any(|list| list.split(',').any(|partition| partition == *name))
            })
            && any(&self.accounts, |name| {
                job.listed.get(Attribute::Account).or(job.asked.get(Attribute::Account))
                    == Some(name)
            })
            && self.since.is_none_or(|since| job.ended_at.is_none_or(|end| end >= since))
            && self.until.is_none_or(|until| job.submitted_at < until)
            && any(&self.states, |wanted| *wanted == state)
    }

    /// Whether a control request with this filter selects the job.
    pub fn chooses(&self, job: &Job) -> bool {
        let has_share =
            |clusters: &Vec<String>| exclusion::overlap(job, clusters) != Overlap::Nothing;
        // For an array, the state that counts is that of the tasks which have no record yet.
        self.passes(job, job.own_state()) && self.clusters.as_ref().is_none_or(has_share)
    }

    pub fn has_cluster(&self, name: &str) -> bool {
        any(&self.clusters, |cluster| cluster == name)
    }

    pub fn lists(&self, job: &Job) -> bool {
        self.passes(job, job.state) && scope::is_listed_under(job, |name| self.has_cluster(name))
    }
}

fn state(name: &str) -> Result<State, RequestError> {
    name.parse().map_err(|_| {
        let names = State::ALL.map(State::as_str);
        let hint = format!("{}the states are {}", suggestion(name, names), names.join(", "));
        ErrorKind::Invalid.because(format!("'{name}' is not a state"), hint)
    })
}

/// Parses a time that a user has given. One without a zone is in that of `now`.
pub fn moment(text: &str, now: &ZonedDateTime) -> Result<Timestamp, RequestError> {
    time_spec::moment(text, now).ok_or_else(|| {
        ErrorKind::Invalid.because(format!("'{text:.40}' is not a time"), time_spec::MOMENT_HINT)
    })
}

impl Query {
    pub fn filter(&self, site: &SiteSnapshot, asked: &JobFilter) -> Result<Filter, RequestError> {
        let states =
            items(asked.state.as_deref()).map(|names| names.into_iter().map(state).collect());
        let name_maps =
            site.clusters.iter().filter(|_| asked.partition.is_some()).map(|(name, managed)| {
                let layout = self.clusters.loads.layout(name).unwrap_or_default();
                let default = layout
                    .partitions
                    .iter()
                    .find(|partition| partition.is_default)
                    .map(|partition| partition.name.clone());
                (name.clone(), (managed.spec.file.name_map.clone(), default))
            });
        let owned = |list: Vec<&str>| list.into_iter().map(str::to_owned).collect();
        let now = || time_spec::in_zone(onequeue_clock::wall(), None);
        let time =
            |text: &Option<String>| text.as_deref().map(|text| moment(text, &now())).transpose();
        Ok(Filter {
            name_maps: name_maps.collect(),
            clusters: self.clusters.named(site, asked.cluster.as_deref())?,
            users: items(asked.user.as_deref()).map(owned),
            names: asked
                .name
                .as_deref()
                .map(|name| name.split(',').chain([name]).collect())
                .map(owned),
            partitions: items(asked.partition.as_deref()).map(owned),
            accounts: items(asked.account.as_deref()).map(owned),
            since: time(&asked.since)?,
            until: time(&asked.until)?,
            states: states.transpose()?,
        })
    }
}
