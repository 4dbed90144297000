//! The pages that list the installed apps, and show a card for each of the user's launches.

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
use onequeue_server::extract::TryPath;
use onequeue_server::reply::ApiError;

use super::{in_path, with_scripts};
use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};
use crate::text;

struct CardView {
    card: Card,
    /// Why the launch's job is waiting, or how it ended.
    why: Vec<String>,
    extras: Option<Arc<Extras>>,
}

/// Returns a panel's HTML, and a hash that changes when the HTML does.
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

impl CardView {
    async fn of(context: &RequestContext, card: Card) -> Self {
        let services = &context.service;
        let caller = &context.caller;
        let mut why = Vec::new();
        if matches!(card.launch.phase, Phase::Waiting | Phase::Ended) {
            let explained = services
                .broker
                .query
                .why(caller, &card.launch.id.to_string(), context.recency())
                .await;
            why = explained.map(|explanation| explanation.explanation).unwrap_or_default();
            why.truncate(if card.launch.phase == Phase::Ended { 1 } else { 6 });
        }
        // A panel that is not ready in time appears with the page's next refresh.
        Self { extras: services.apps.extras(caller, &card, !context.is_refresh).await, card, why }
    }

    /// Returns the CSS class and the label of the card's badge.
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
struct AppsPage {
    base: BaseContext,
    cards: Vec<CardView>,
    /// The apps by category, each with its icon's version.
    apps: BTreeMap<String, Vec<(App, Option<u64>)>>,
    problem: Option<Problem>,
}

pub(crate) async fn all(context: RequestContext) -> PageResult {
    let services = &context.service;
    let caller = &context.caller;
    let cards =
        services.apps.cards(caller).await?.into_iter().map(|card| CardView::of(&context, card));
    let listed = async {
        if context.is_refresh { Ok(Vec::new()) } else { services.apps.list(caller).await }
    };
    let (cards, listed) = tokio::join!(join_all(cards.collect::<Vec<_>>()), listed);
    let mut page = AppsPage { base: context.base(), cards, apps: BTreeMap::new(), problem: None };
    match listed {
        Ok(apps) => {
            for (app, icon_version) in apps {
                page.apps.entry(app.category.clone()).or_default().push((app, icon_version));
            }
        }
        Err(error) => page.problem = Some(error.problem),
    }
    Ok(with_scripts(&page))
}

#[derive(Template)]
#[template(path = "apps/one.html")]
struct CardPage {
    base: BaseContext,
    view: CardView,
}

pub(crate) async fn one(context: RequestContext, id: TryPath<u64>) -> PageResult {
    let card = context.service.apps.card(&context.caller, id?.0).await?;
    let view = CardView::of(&context, card).await;
    Ok(with_scripts(&CardPage { base: context.base(), view }))
}

pub(super) async fn dismiss(context: RequestContext, id: TryPath<u64>) -> PageResult {
    context.service.apps.dismiss(&context.caller, id?.0).await?;
    Ok(Redirect::to("/apps").into_response())
}

#[derive(Template)]
#[template(path = "apps/desktop.html")]
struct DesktopPage<'a> {
    base: BaseContext,
    card: &'a Card,
    socket: String,
    password: &'a str,
}

pub(super) async fn desktop(context: RequestContext, id: TryPath<u64>) -> PageResult {
    let card = context.service.apps.fresh_card(&context.caller, id?.0).await?;
    let key = |name| card.connection()?.get(name).filter(|_| card.is_desktop);
    let (Some(host), Some(port), Some(password)) = (key("host"), key("websocket"), key("password"))
    else {
        let message = format!("job {} has no desktop to connect to now", card.launch.id);
        return Err(ApiError(
            StatusCode::CONFLICT,
            Problem::new(message, "the job's card shows its state"),
        ));
    };
    let socket = format!("/rnode/{host}/{}/websockify", text::in_url(port));
    Ok(render(&DesktopPage { base: context.base(), card: &card, socket, password }))
}
