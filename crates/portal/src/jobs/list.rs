//! The list of jobs.

use askama::Template;
use axum::http::StatusCode;
use onequeue_broker::query::JobPage;
use onequeue_model::job_search::{Kind, MAX_SKIP, Search, Sort};
use onequeue_model::{JobId, Problem, State};
use onequeue_server::extract::TryQuery;
use onequeue_server::reply::ApiError;
use serde::{Deserialize, Serialize};

use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};
use crate::text;

const ROWS: usize = 50;
/// Counting all matches would read every one of them.
const COUNTED_AHEAD: usize = 39 * ROWS;
const LAST_PAGE: usize = MAX_SKIP / ROWS;
/// The value of `user` that selects all users. No user can have this name.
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

/// The list's filters, sort order and page, as its URL's query holds them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ListQuery {
    #[serde(skip_serializing_if = "is_default")]
    q: String,
    #[serde(skip_serializing_if = "is_default")]
    state: String,
    #[serde(skip_serializing_if = "is_default")]
    cluster: String,
    /// Empty for the viewer's own jobs.
    #[serde(skip_serializing_if = "is_default")]
    user: String,
    array: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    sort: Sort,
    #[serde(skip_serializing_if = "is_default")]
    ascending: bool,
    /// The page number, counted from 1.
    page: Option<usize>,
}

impl ListQuery {
    fn url(&self) -> String {
        format!("/jobs?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }

    fn is_filtered(&self) -> bool {
        !(self.q.is_empty() && self.state.is_empty() && self.cluster.is_empty())
            || self.array.is_some()
    }

    /// Whether the list has only the viewer's own jobs.
    pub fn is_own(&self) -> bool {
        self.user.is_empty() && self.array.is_none()
    }

    /// True if the list can include an array without including all of that array's unfinished
    /// tasks.
    pub fn narrows_arrays(&self) -> bool {
        !self.cluster.is_empty() || !matches!(self.state.as_str(), "" | "unfinished")
    }

    /// Returns the states that the list is limited to, as a control request's `state` filter.
    pub fn states(&self) -> Result<Option<String>, ApiError> {
        let kind = self.kind()?;
        let states: Vec<&str> =
            State::ALL.into_iter().filter(|state| kind.admits(*state)).map(State::as_str).collect();
        Ok((states.len() < State::ALL.len()).then(|| states.join(",")))
    }

    fn kind(&self) -> Result<Kind, ApiError> {
        let named = KINDS.iter().find(|(name, ..)| *name == self.state).map(|(.., kind)| Ok(*kind));
        named.unwrap_or_else(|| self.state.parse().map(Kind::In)).map_err(|error| {
            ApiError(StatusCode::BAD_REQUEST, Problem::new(error, "choose one on the page of jobs"))
        })
    }

    /// Returns up to `take` of the matching jobs, after skipping `skip`. The view's own page number
    /// is ignored.
    pub async fn find(
        &self,
        context: &RequestContext,
        skip: usize,
        take: usize,
    ) -> Result<JobPage, ApiError> {
        let search = Search {
            uid: self.is_own().then(|| context.caller.owner().uid),
            user: Some(self.user.clone()).filter(|user| !user.is_empty() && user != EVERYBODY),
            kind: self.kind()?,
            text: self.q.clone(),
            array: self.array.map(JobId),
            sort: self.sort,
            ascending: self.ascending,
            skip,
            take,
            count_ahead: COUNTED_AHEAD,
            ..Search::default()
        };
        let clusters = Some(self.cluster.as_str()).filter(|list| !list.is_empty());
        Ok(context.service.broker.query.search(&context.caller, search, clusters).await?)
    }
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct JobsPage {
    base: BaseContext,
    query: ListQuery,
    found: JobPage,
    page: usize,
    pages: usize,
    /// The choices of the state filter, each with its label.
    states: Vec<(&'static str, &'static str)>,
    clusters: Vec<String>,
    sees_others: bool,
}

impl JobsPage {
    fn page_url(&self, page: usize) -> String {
        ListQuery { page: Some(page), ..self.query.clone() }.url()
    }

    /// Returns the URL that sorts by a column. For the current column, the URL reverses the order.
    fn sort_url(&self, sort: Sort) -> String {
        let is_text = !matches!(sort, Sort::Id | Sort::Started | Sort::Ended);
        let ascending = if sort == self.query.sort { !self.query.ascending } else { is_text };
        ListQuery { sort, ascending, page: None, ..self.query.clone() }.url()
    }

    fn total(&self) -> String {
        let more = if self.found.has_more { "more than " } else { "" };
        format!("{more}{}", text::number(self.found.total))
    }

    fn rows(&self) -> String {
        let before = (self.page - 1) * ROWS;
        format!("{}–{}", text::number(before + 1), text::number(before + self.found.jobs.len()))
    }
}

pub(crate) async fn list(context: RequestContext, query: TryQuery<ListQuery>) -> PageResult {
    let query = query?.0;
    let find_page =
        async |page: usize| query.find(&context, (page - 1).saturating_mul(ROWS), ROWS).await;
    let mut page = query.page.unwrap_or(1).clamp(1, LAST_PAGE);
    let mut found = find_page(page).await?;
    let pages = found.total.div_ceil(ROWS).clamp(1, LAST_PAGE);
    if page > pages {
        (page, found) = (pages, find_page(pages).await?);
    }
    let states = State::ALL.map(|state| (state.as_str(), text::state(state)));
    Ok(render(&JobsPage {
        base: context.base(),
        states: KINDS.map(|(name, label, _)| (name, label)).into_iter().chain(states).collect(),
        clusters: context.service.broker.query.places(),
        sees_others: context.caller.sees_others(),
        query,
        found,
        page,
        pages,
    }))
}
