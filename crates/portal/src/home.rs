//! The home page: what needs attention, the user's jobs, and the clusters.

use askama::Template;
use jiff::Timestamp;
use onequeue_api::{Cluster, Problem};
use onequeue_broker::query::JobPage;
use onequeue_model::State;
use onequeue_model::job_search::{Kind, Search, Sort};

use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};

const ROWS: usize = 8;
const ALERTS: usize = 3;

#[derive(Template)]
#[template(path = "home.html")]
struct HomePage {
    base: BaseContext,
    problems: Vec<Problem>,
    /// A sentence for each quota or balance that is near its limit.
    warnings: Vec<String>,
    /// The jobs that need attention, each group with the `state` filter that lists all of its jobs.
    alerts: Vec<(&'static str, JobPage)>,
    running: usize,
    waiting: usize,
    unfinished: JobPage,
    finished: JobPage,
    clusters: Vec<Cluster>,
}

pub(super) async fn home(context: RequestContext) -> PageResult {
    let services = &context.service;
    let caller = &context.caller;
    let own = |kind, take| Search {
        uid: Some(caller.owner().uid),
        kind,
        take,
        count_ahead: usize::MAX,
        ..Search::default()
    };
    let own_without_tasks = |kind, take| Search { without_tasks: true, ..own(kind, take) };
    let find = async |search| services.broker.query.search(caller, search, None).await;
    // Whole minutes keep the search the same from one refresh to the next.
    let ended_since =
        Timestamp::from_second(Timestamp::now().as_second() / 60 * 60 - 24 * 3600).ok();
    let unsuccessful =
        Search { ended_since, sort: Sort::Ended, ..own_without_tasks(Kind::Unsuccessful, ALERTS) };
    let mut alerts = vec![
        ("stale", find(own(Kind::Stale, ALERTS)).await?),
        ("unsuccessful", find(unsuccessful).await?),
        ("held", find(own_without_tasks(Kind::In(State::Held), ALERTS)).await?),
    ];
    alerts.retain(|(_, page)| page.total > 0);
    let problems = match caller.is_admin {
        true => services.broker.maintenance.status().await.problems,
        false => {
            services.broker.maintenance.known_problem().await.into_iter().map(Into::into).collect()
        }
    };
    Ok(render(&HomePage {
        base: context.base(),
        problems,
        warnings: services.usage.allowances(caller, context.recency()).await.warnings,
        alerts,
        running: find(own_without_tasks(Kind::In(State::Running), 0)).await?.total,
        waiting: find(own_without_tasks(Kind::Waiting, 0)).await?.total,
        unfinished: find(own_without_tasks(Kind::Unfinished, ROWS)).await?,
        finished: find(Search {
            sort: Sort::Ended,
            count_ahead: 0,
            ..own_without_tasks(Kind::Finished, ROWS)
        })
        .await?,
        clusters: crate::clusters::listed(&context).await,
    }))
}
