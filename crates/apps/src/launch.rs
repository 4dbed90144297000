//! The stored record of a launch, and the values that its card shows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use onequeue_model::{Attribute, Job, State, TimeLimit};
use onequeue_slurm_syntax::hostlist;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connection::{Connection, Node};
use crate::form::{Form, Values};
use crate::{App, Definition, Folder, PanelInput, RenderRequest, Staged, Template};

/// The ledger stores this as JSON, so a field must keep its name and a new one needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub uuid: String,
    pub title: String,
    pub folder: Folder,
    pub view: Option<PathBuf>,
    /// The app's own address, with keys of `connection.yml` in braces.
    pub connect: Option<String>,
    pub is_at_root: bool,
    pub allows_shell: bool,
    /// The form's values, without its passwords.
    pub values: Values,
    /// The labels and names of the fields that the card shows.
    pub displayed: Vec<(String, String)>,
    /// The launch's directory and values on each cluster.
    pub places: BTreeMap<String, Place>,
    /// The cluster and node list of the allocation whose addresses are in `nodes`.
    pub allocation: Option<(String, String)>,
    pub nodes: Vec<Node>,
    /// Whether the user has dismissed the card.
    pub is_dismissed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub directory: String,
    pub template: Template,
    /// The form's values after that cluster's rules have been applied.
    pub values: Values,
}

fn seconds(time: Option<Timestamp>) -> Option<i64> {
    time.map(Timestamp::as_second)
}

impl Launch {
    pub fn new(
        request: &RenderRequest,
        definition: &Definition,
        form: &Form,
        given: &Values,
        staged: &[Staged],
    ) -> Self {
        let App { folder, connect, .. } = request.app.clone();
        let public = |mut values: Values| {
            values.retain(|name, _| form.field(name).is_some_and(|field| !field.is_secret()));
            values
        };
        let shown = form.fields.iter().filter(|field| field.is_displayed);
        let place = |staged: &Staged| Place {
            directory: staged.directory.clone(),
            template: staged.template,
            values: public(staged.values.clone()),
        };
        Self {
            uuid: request.id.clone(),
            title: request.title.clone(),
            folder,
            view: definition.view.clone(),
            // Any other address would lead away from the portal.
            connect: connect
                .filter(|address| address.starts_with("/node/") || address.starts_with("/rnode/")),
            is_at_root: definition.is_at_root,
            allows_shell: definition.allows_shell(),
            displayed: shown.map(|field| (field.label.clone(), field.name.clone())).collect(),
            values: public(form.opened(given).values),
            places: staged.iter().map(|staged| (staged.cluster.clone(), place(staged))).collect(),
            allocation: None,
            nodes: Vec::new(),
            is_dismissed: false,
        }
    }

    fn active_place(&self, job: &Job) -> Option<&Place> {
        let ran = job.attempts.iter().rfind(|attempt| attempt.claim().is_some());
        self.places.get(&job.active_attempt().or(ran)?.submitted_to)
    }

    /// Returns the launch's files for the cluster that has the job, or else for any cluster.
    pub fn place(&self, job: &Job) -> Option<&Place> {
        self.active_place(job).or(self.places.values().next())
    }

    fn values_of(&self, job: &Job) -> &Values {
        self.active_place(job).map_or(&self.values, |place| &place.values)
    }

    /// Returns the labels and values for the card.
    pub fn shown(&self, job: &Job) -> Vec<(String, String)> {
        let each = self.displayed.iter();
        each.filter_map(|(label, name)| {
            Some((label.clone(), self.values_of(job).get(name)?.clone()))
        })
        .collect()
    }

    pub fn is_desktop(&self, job: &Job) -> bool {
        self.place(job).is_some_and(|place| place.template == Template::Vnc)
    }

    /// Returns the app's path on the portal.
    pub fn address(&self, job: &Job, connection: &Connection) -> String {
        match &self.connect {
            Some(address) => connection.fill(address),
            None if self.is_desktop(job) => format!("/cards/{}/desktop", job.id),
            None if self.is_at_root => connection.fill("/rnode/{host}/{port}/"),
            None => connection.fill("/node/{host}/{port}/"),
        }
    }

    pub fn panel_input(&self, job: &Job, connection: Option<&Connection>) -> PanelInput {
        let status = match job.state {
            State::Pending => "queued",
            State::Running if connection.is_none() => "starting",
            State::Held | State::Suspended | State::Running => job.state.as_str(),
            State::Ending => "undetermined",
            _ => "completed",
        };
        let token = format!("sys/{}", job.app.as_deref().unwrap_or_default());
        let limit = match job.placement.time_limit {
            Some(TimeLimit::Minutes(minutes)) => Some(60 * u64::from(minutes)),
            _ => None,
        };
        let nodes = hostlist::expand(job.placement.nodes.as_deref().unwrap_or_default());
        let asked = job.routing.resources_on(&job.submitted_to);
        let gpus = asked.gres.iter().chain(&asked.gpus).filter(|gres| gres.name == "gpu");
        let session = json!({
            "id": self.uuid, "job_id": job.id.to_string(), "cluster_id": job.submitted_to, "token": token,
            "title": self.title, "created_at": job.submitted_at.as_second(),
            "completed_at": seconds(job.ended_at), "status": status, "user_context": self.values_of(job),
            "staged_root": self.place(job).map_or("", |place| &place.directory),
            "app": {"title": self.title, "token": token, "root": self.folder.path("")},
            "info": {
                "allocated_nodes": nodes.unwrap_or_default(), "procs": job.placement.cpus,
                "gpus": gpus.map(|gres| gres.count).max().unwrap_or(0),
                "queue_name": job.placement.partition, "wallclock_limit": limit,
                "accounting_id": job.asked.get(Attribute::Account),
                "dispatch_time": seconds(job.started_at), "ended_at": seconds(job.ended_at),
            },
        });
        PanelInput {
            folder: self.folder.clone(),
            view: self.view.clone(),
            session,
            connection: connection.map(|connection| connection.keys.clone()),
            has_ended: job.state.is_final(),
        }
    }
}
