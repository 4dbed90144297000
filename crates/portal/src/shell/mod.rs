//! The choice of a shell, and the page with its terminal.

mod socket;

use askama::Template;
use axum::Router;
use axum::routing::get;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::shell::{Allocation, Destination, Target};
use onequeue_server::extract::InQuery;
use serde::Deserialize;

use super::frame::{Frame, Page, Visit, render};
use super::text;
use crate::Service;

/// The chooser lists no more. Each job's own page leads to its shell.
const MAX_JOBS: usize = 50;

pub(super) fn routes() -> Router<Service> {
    Router::new().route("/shell", get(page)).route("/shell/socket", get(socket::connect))
}

#[derive(Deserialize)]
struct Asked {
    cluster: Option<String>,
    job: Option<String>,
    node: Option<String>,
    login: Option<String>,
}

impl Asked {
    fn target(self) -> Option<Target> {
        let job = self.job.map(|id| Target::Job { id, node: self.node });
        job.or(self.login.map(Target::Login)).or(self.cluster.map(Target::Cluster))
    }
}

#[derive(Template)]
#[template(path = "shell/choose.html")]
struct Chooser {
    frame: Frame,
    doors: Vec<AccessHosts>,
    this_host: String,
    jobs: Vec<Allocation>,
}

#[derive(Template)]
#[template(path = "shell/terminal.html")]
struct Terminal {
    frame: Frame,
    to: Destination,
    job: Option<String>,
    is_login: bool,
}

async fn page(visit: Visit, asked: InQuery<Asked>) -> Page {
    let (services, caller, frame) = (&visit.service, &visit.caller, visit.frame());
    caller.must_be_ordinary_user()?;
    let Some(target) = asked?.0.target() else {
        let (doors, jobs) =
            (services.hosts.shell_clusters_for(caller), services.hosts.allocations(caller));
        let this_host = onequeue_exec::host_name();
        return Ok(render(&Chooser { frame, doors, this_host, jobs }));
    };
    let to = services.hosts.shell_destination(caller, &target).await?;
    let is_login = matches!(target, Target::Login(_));
    let job = if let Target::Job { id, .. } = target { Some(id) } else { None };
    Ok(render(&Terminal { frame, to, job, is_login }))
}
