//! The first page: what needs attention, the user's jobs, and the clusters.

use askama::Template;
use jiff::{SignedDuration, Timestamp};
use onequeue_api::{Cluster, Problem};
use onequeue_broker::query::JobPage;
use onequeue_model::State;
use onequeue_model::job_index::{Kind, Search, Sort};

use super::frame::{Frame, Page, Visit, render};

const ROWS: usize = 8;
const ALERTS: usize = 3;

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    frame: Frame,
    problems: Vec<Problem>,
    /// Each with the state by which the list of jobs has all of them.
    alerts: Vec<(&'static str, JobPage)>,
    running: usize,
    waiting: usize,
    unfinished: JobPage,
    finished: JobPage,
    clusters: Vec<Cluster>,
}

pub(super) async fn home(visit: Visit) -> Page {
    let (services, caller) = (&visit.service, &visit.caller);
    let own =
        |kind, take| Search { uid: Some(caller.owner().uid), kind, take, ..Search::default() };
    let folded = |kind, take| Search { without_tasks: true, ..own(kind, take) };
    let find = async |search| services.broker.query.search(caller, search, None).await;
    let ended_since = Timestamp::now().checked_sub(SignedDuration::from_hours(24)).ok();
    let unsuccessful =
        Search { ended_since, sort: Sort::Ended, ..folded(Kind::Unsuccessful, ALERTS) };
    let mut alerts = vec![
        ("stale", find(own(Kind::Stale, ALERTS)).await?),
        ("unsuccessful", find(unsuccessful).await?),
        ("held", find(folded(Kind::In(State::Held), ALERTS)).await?),
    ];
    alerts.retain(|(_, page)| page.total > 0);
    let problems = match caller.is_admin {
        true => services.broker.maintenance.status().await.problems,
        false => {
            services.broker.maintenance.known_trouble().await.into_iter().map(Into::into).collect()
        }
    };
    Ok(render(&Home {
        frame: visit.frame(),
        problems,
        alerts,
        running: find(folded(Kind::In(State::Running), 0)).await?.total,
        waiting: find(folded(Kind::Waiting, 0)).await?.total,
        unfinished: find(folded(Kind::Unfinished, ROWS)).await?,
        finished: find(Search { sort: Sort::Ended, ..folded(Kind::Finished, ROWS) }).await?,
        clusters: super::clusters::listed(&visit).await,
    }))
}
