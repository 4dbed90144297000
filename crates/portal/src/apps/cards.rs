//! Cards: a user's launches, beside the apps that there are.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use futures_util::future::join_all;
use jiff::Timestamp;
use onequeue_api::{App, Phase};
use onequeue_app_sessions::{Card, Extras};
use onequeue_apps::Panel;
use onequeue_model::{Problem, State};
use onequeue_server::extract::InPath;
use onequeue_server::reply::Refusal;

use super::{in_path, with_scripts};
use crate::frame::{Frame, Page, Visit, render};
use crate::text;

struct Shown {
    card: Card,
    /// Why it waits, or how it ended.
    why: Vec<String>,
    extras: Option<Arc<Extras>>,
}

/// An app's own HTML, with a mark that changes when it does.
fn html(panel: &Panel) -> Result<(String, u64), &Problem> {
    let html = match panel {
        Panel::Html(html) => html.clone(),
        Panel::Markdown(markdown) => text::app_markdown(markdown),
        Panel::Failed(problem) => return Err(problem),
    };
    let mut hasher = DefaultHasher::new();
    html.hash(&mut hasher);
    Ok((html, hasher.finish()))
}

impl Shown {
    async fn of(visit: &Visit, card: Card) -> Self {
        let (services, caller) = (&visit.service, &visit.caller);
        let mut why = Vec::new();
        if matches!(card.launch.phase, Phase::Waiting | Phase::Ended) {
            let told = services
                .broker
                .query
                .why(caller, &card.launch.id.to_string(), visit.recency())
                .await;
            why = told.map(|it| it.explanation).unwrap_or_default();
            why.truncate(if card.launch.phase == Phase::Ended { 1 } else { 6 });
        }
        // Panels that are late come with the page's next refresh.
        Self { extras: services.apps.extras(caller, &card, !visit.is_refresh).await, card, why }
    }

    /// The kind of its badge, and the word on it.
    fn badge(&self) -> (&'static str, &'static str) {
        match (self.card.launch.phase, self.card.launch.job.state) {
            (Phase::Ready, _) => ("ready", "Ready"),
            (Phase::Starting, _) => ("running", "Starting"),
            (_, State::Pending) => ("pending", "Waiting"),
            (_, state) => (state.as_str(), text::state(state)),
        }
    }

    fn time_left(&self) -> Option<String> {
        Some(text::span(Timestamp::now().duration_until(self.card.ends_at?).as_secs()))
    }
}

#[derive(Template)]
#[template(path = "apps/all.html")]
struct All {
    frame: Frame,
    cards: Vec<Shown>,
    /// By category, each with its icon's version.
    apps: BTreeMap<String, Vec<(App, Option<u64>)>>,
    problem: Option<Problem>,
}

pub(crate) async fn all(visit: Visit) -> Page {
    let (services, caller) = (&visit.service, &visit.caller);
    let cards = services.apps.cards(caller).await?.into_iter().map(|card| Shown::of(&visit, card));
    let listed =
        async { if visit.is_refresh { Ok(Vec::new()) } else { services.apps.list(caller).await } };
    let (cards, listed) = tokio::join!(join_all(cards.collect::<Vec<_>>()), listed);
    let mut page = All { frame: visit.frame(), cards, apps: BTreeMap::new(), problem: None };
    for app in listed.map_err(|it| page.problem = Some(it.problem)).unwrap_or_default() {
        page.apps.entry(app.0.category.clone()).or_default().push(app);
    }
    Ok(with_scripts(&page))
}

#[derive(Template)]
#[template(path = "apps/one.html")]
struct One {
    frame: Frame,
    shown: Shown,
}

pub(crate) async fn one(visit: Visit, id: InPath<u64>) -> Page {
    let card = visit.service.apps.card(&visit.caller, id?.0).await?;
    let shown = Shown::of(&visit, card).await;
    Ok(with_scripts(&One { frame: visit.frame(), shown }))
}

pub(super) async fn dismiss(visit: Visit, id: InPath<u64>) -> Page {
    visit.service.apps.dismiss(&visit.caller, id?.0).await?;
    Ok(Redirect::to("/apps").into_response())
}

#[derive(Template)]
#[template(path = "apps/desktop.html")]
struct Desktop<'a> {
    frame: Frame,
    card: &'a Card,
    socket: String,
    password: &'a str,
}

pub(super) async fn desktop(visit: Visit, id: InPath<u64>) -> Page {
    let card = visit.service.apps.fresh_card(&visit.caller, id?.0).await?;
    let key = |name| card.connection()?.get(name).filter(|_| card.is_desktop);
    let (Some(host), Some(port), Some(password)) = (key("host"), key("websocket"), key("password"))
    else {
        let message = format!("job {} has no desktop to connect to now", card.launch.id);
        return Err(Refusal(
            StatusCode::CONFLICT,
            Problem::new(message, "its card says how it stands"),
        ));
    };
    let socket = format!("/rnode/{host}/{}/websockify", text::in_url(port));
    Ok(render(&Desktop { frame: visit.frame(), card: &card, socket, password }))
}
