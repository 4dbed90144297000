//! The page that lists the available shells, and the page with a terminal.

mod socket;

use askama::Template;
use axum::Router;
use axum::routing::get;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::shell::{Allocation, Destination, Target};
use onequeue_server::extract::TryQuery;
use serde::Deserialize;

use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};
use crate::{Service, text};

/// The most jobs that the list shows. Each job's own page also links to its shell.
const MAX_JOBS: usize = 50;

pub(super) fn routes() -> Router<Service> {
    Router::new().route("/shell", get(page)).route("/shell/socket", get(socket::connect))
}

#[derive(Deserialize)]
struct ShellQuery {
    cluster: Option<String>,
    job: Option<String>,
    node: Option<String>,
    login: Option<String>,
}

impl ShellQuery {
    fn target(self) -> Option<Target> {
        let job = self.job.map(|id| Target::Job { id, node: self.node });
        job.or(self.login.map(Target::Login)).or(self.cluster.map(Target::Cluster))
    }
}

#[derive(Template)]
#[template(path = "shell/choose.html")]
struct ChooserPage {
    base: BaseContext,
    hosts: Vec<AccessHosts>,
    this_host: String,
    jobs: Vec<Allocation>,
}

#[derive(Template)]
#[template(path = "shell/terminal.html")]
struct TerminalPage {
    base: BaseContext,
    destination: Destination,
    job: Option<String>,
    is_login: bool,
}

async fn page(context: RequestContext, query: TryQuery<ShellQuery>) -> PageResult {
    let services = &context.service;
    let caller = &context.caller;
    let base = context.base();
    caller.must_be_ordinary_user()?;
    let Some(target) = query?.0.target() else {
        let hosts = services.hosts.shell_clusters_for(caller);
        let jobs = services.hosts.allocations(caller);
        let this_host = onequeue_exec::host_name();
        return Ok(render(&ChooserPage { base, hosts, this_host, jobs }));
    };
    let destination = services.hosts.shell_destination(caller, &target).await?;
    let is_login = matches!(target, Target::Login(_));
    let job = if let Target::Job { id, .. } = target { Some(id) } else { None };
    Ok(render(&TerminalPage { base, destination, job, is_login }))
}
