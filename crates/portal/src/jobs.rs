//! The list of jobs.

use askama::Template;
use axum::http::StatusCode;
use onequeue_broker::query::JobPage;
use onequeue_model::job_index::{Kind, Search, Sort};
use onequeue_model::{JobId, Problem, State};
use onequeue_server::extract::InQuery;
use onequeue_server::reply::Refusal;
use serde::{Deserialize, Serialize};

use super::frame::{Frame, Page, Visit, render};
use super::text;

const ROWS: usize = 50;
/// Stands for all users. No account can have this name.
const EVERYBODY: &str = "*";
const KINDS: [(&str, &str, Kind); 6] = [
    ("", "Any state", Kind::Any),
    ("unfinished", "Unfinished", Kind::Unfinished),
    ("waiting", "Waiting", Kind::Waiting),
    ("finished", "Finished", Kind::Finished),
    ("unsuccessful", "Unsuccessful", Kind::Unsuccessful),
    ("stale", "Stale", Kind::Stale),
];

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The list's address.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct View {
    #[serde(skip_serializing_if = "is_default")]
    q: String,
    #[serde(skip_serializing_if = "is_default")]
    state: String,
    #[serde(skip_serializing_if = "is_default")]
    cluster: String,
    /// Empty for the viewer.
    #[serde(skip_serializing_if = "is_default")]
    user: String,
    array: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    sort: Sort,
    #[serde(skip_serializing_if = "is_default")]
    ascending: bool,
    /// From 1.
    page: Option<usize>,
}

impl View {
    fn url(&self) -> String {
        format!("/jobs?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }

    fn is_filtered(&self) -> bool {
        !(self.q.is_empty() && self.state.is_empty() && self.cluster.is_empty())
            || self.array.is_some()
    }

    /// Whether it can have an array, and yet not all of that array's unfinished tasks.
    pub fn narrows_arrays(&self) -> bool {
        !self.cluster.is_empty() || !matches!(self.state.as_str(), "" | "unfinished")
    }

    /// The states that the list is limited to, as an order's filter takes them.
    pub fn states(&self) -> Result<Option<String>, Refusal> {
        let kind = self.kind()?;
        let states: Vec<&str> =
            State::ALL.into_iter().filter(|state| kind.admits(*state)).map(State::as_str).collect();
        Ok((states.len() < State::ALL.len()).then(|| states.join(",")))
    }

    fn kind(&self) -> Result<Kind, Refusal> {
        let named = KINDS.iter().find(|(name, ..)| *name == self.state).map(|(.., kind)| Ok(*kind));
        named.unwrap_or_else(|| self.state.parse().map(Kind::In)).map_err(|error| {
            Refusal(StatusCode::BAD_REQUEST, Problem::new(error, "choose one on the page of jobs"))
        })
    }

    /// So many of the jobs that it shows on all its pages.
    pub async fn find(&self, visit: &Visit, skip: usize, take: usize) -> Result<JobPage, Refusal> {
        let search = Search {
            uid: (self.user.is_empty() && self.array.is_none()).then(|| visit.caller.owner().uid),
            user: Some(self.user.clone()).filter(|user| !user.is_empty() && user != EVERYBODY),
            kind: self.kind()?,
            text: self.q.clone(),
            array: self.array.map(JobId),
            sort: self.sort,
            ascending: self.ascending,
            skip,
            take,
            ..Search::default()
        };
        let clusters = Some(self.cluster.as_str()).filter(|list| !list.is_empty());
        Ok(visit.service.broker.query.search(&visit.caller, search, clusters).await?)
    }
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct Jobs {
    frame: Frame,
    view: View,
    found: JobPage,
    page: usize,
    pages: usize,
    /// Each with its label.
    states: Vec<(&'static str, &'static str)>,
    clusters: Vec<String>,
    sees_others: bool,
}

impl Jobs {
    fn at_page(&self, page: usize) -> String {
        View { page: Some(page), ..self.view.clone() }.url()
    }

    /// A second click turns the order round.
    fn sorted_by(&self, sort: Sort) -> String {
        let is_text = !matches!(sort, Sort::Id | Sort::Started | Sort::Ended);
        let ascending = if sort == self.view.sort { !self.view.ascending } else { is_text };
        View { sort, ascending, page: None, ..self.view.clone() }.url()
    }

    fn rows(&self) -> String {
        let before = (self.page - 1) * ROWS;
        format!("{}–{}", text::number(before + 1), text::number(before + self.found.jobs.len()))
    }
}

pub(super) async fn list(visit: Visit, view: InQuery<View>) -> Page {
    let view = view?.0;
    let at = async |page: usize| view.find(&visit, (page - 1).saturating_mul(ROWS), ROWS).await;
    let mut page = view.page.unwrap_or(1).max(1);
    let mut found = at(page).await?;
    let pages = found.total.div_ceil(ROWS).max(1);
    if page > pages {
        (page, found) = (pages, at(pages).await?);
    }
    let states = State::ALL.map(|state| (state.as_str(), text::state(state)));
    Ok(render(&Jobs {
        frame: visit.frame(),
        states: KINDS.map(|(name, label, _)| (name, label)).into_iter().chain(states).collect(),
        clusters: visit.service.broker.query.places(),
        sees_others: visit.caller.sees_others(),
        view,
        found,
        page,
        pages,
    }))
}
