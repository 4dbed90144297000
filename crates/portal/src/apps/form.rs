//! An app's form, with the names and ids that Open OnDemand gives its elements.

use askama::Template;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use onequeue_api::NewLaunch;
use onequeue_app_sessions::OpenApp;
use onequeue_apps::form::{ANY, CLUSTER, Field, FieldState, State, Values, Widget};
use onequeue_model::Problem;
use onequeue_server::audit::Detail;
use onequeue_server::extract::{InForm, InPath, InQuery};
use onequeue_server::reply::Refusal;
use onequeue_spool::random_id;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{in_path, with_scripts};
use crate::frame::{Frame, Page, Visit};
use crate::{submitted, text};

const CONTEXT: &str = "batch_connect_session_context";

type Pairs = Vec<(String, String)>;

/// A field as it stands with the form's values. The page's script gets it as JSON.
#[derive(Serialize)]
struct Shown<'a> {
    #[serde(skip)]
    field: &'a Field,
    name: &'a str,
    value: &'a str,
    hidden: bool,
    required: bool,
    min: Option<f64>,
    max: Option<f64>,
    /// HTML, both.
    label: String,
    help: String,
    offered: &'a [bool],
    chosen: Option<usize>,
}

impl Shown<'_> {
    fn is_chosen(&self, place: &usize) -> bool {
        self.chosen == Some(*place)
    }
}

fn escaped(text: &str) -> String {
    askama::filters::escape(text, text::Escaper).map(|it| it.to_string()).unwrap_or_default()
}

fn shown<'a>(opened: &'a OpenApp, state: &'a State) -> Vec<Shown<'a>> {
    let each = |(field, look): (&'a Field, &'a FieldState)| {
        let value = state.values.get(&field.name).map_or("", String::as_str);
        Shown {
            field,
            name: &field.name,
            value,
            hidden: look.is_hidden,
            required: field.is_required && !look.is_hidden,
            min: look.min,
            max: look.max,
            label: look.label.clone().unwrap_or_else(|| escaped(&field.label)),
            help: look.help.as_deref().map_or_else(|| text::app_markdown(&field.help), escaped),
            offered: &look.offered,
            chosen: look.chosen(field, value),
        }
    };
    opened
        .form
        .fields
        .iter()
        .zip(&state.field_states)
        .filter(|(field, _)| !field.is_fixed)
        .map(each)
        .collect()
}

/// Where the launch could go, while that is left open.
fn prospect(state: &State) -> String {
    match &state.clusters[..] {
        _ if state.values.get(CLUSTER).is_none_or(|it| it != ANY) => String::new(),
        [] => "No cluster has all of these choices.".to_owned(),
        [only] => format!("Only {only} has these choices."),
        all => format!("It goes to whichever can start it: {}.", all.join(", ")),
    }
}

#[derive(Template)]
#[template(path = "apps/form.html")]
struct FormPage<'a> {
    frame: Frame,
    opened: &'a OpenApp,
    fields: Vec<Shown<'a>>,
    prospect: String,
    /// A form that is sent twice launches once.
    key: String,
    problem: Option<Problem>,
}

fn page(visit: &Visit, opened: &OpenApp, state: &State, problem: Option<Problem>) -> Response {
    let (frame, key) = (visit.frame(), random_id().to_string());
    with_scripts(&FormPage {
        frame,
        opened,
        fields: shown(opened, state),
        prospect: prospect(state),
        key,
        problem,
    })
}

/// Of two with one name the last counts, as a checkbox needs. A name that a script has added does not.
fn values(opened: &OpenApp, pairs: &Pairs) -> Values {
    let own = |(name, value): &(String, String)| {
        let name = name.strip_prefix(CONTEXT)?.strip_prefix('[')?.strip_suffix(']')?;
        opened.form.field(name).filter(|it| !it.is_fixed).map(|_| (name.to_owned(), value.clone()))
    };
    pairs.iter().filter_map(own).collect()
}

fn named<'a>(pairs: &'a Pairs, name: &str) -> Option<&'a str> {
    pairs.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
}

#[derive(Deserialize)]
pub(super) struct Asked {
    /// The launch whose values it is to have.
    again: Option<u64>,
}

pub(super) async fn form(visit: Visit, name: InPath<String>, asked: InQuery<Asked>) -> Page {
    let (services, caller) = (&visit.service, &visit.caller);
    let opened = services.apps.open_app(caller, &name?).await?;
    let given = match asked?.again {
        Some(id) => services.apps.card(caller, id).await?.values,
        None => opened.form.remembered(&services.apps.last_values(caller, &opened.app.name).await?),
    };
    Ok(page(&visit, &opened, &opened.form.opened(&given), None))
}

/// The form after the field `changed` has been changed from `was`.
pub(super) async fn follow(visit: Visit, name: InPath<String>, pairs: InQuery<Pairs>) -> Page {
    let (opened, pairs) = (visit.service.apps.open_app(&visit.caller, &name?).await?, pairs?.0);
    let given = values(&opened, &pairs);
    let state = match named(&pairs, "changed").zip(named(&pairs, "was")) {
        Some((name, was)) => opened.form.changed(&given, name, was),
        None => opened.form.as_sent(&given),
    };
    Ok(Json(json!({ "fields": shown(&opened, &state), "prospect": prospect(&state) }))
        .into_response())
}

pub(super) async fn launch(visit: Visit, name: InPath<String>, pairs: InForm<Pairs>) -> Page {
    let (services, caller) = (&visit.service, &visit.caller);
    let (opened, pairs) = (services.apps.open_app(caller, &name?).await?, pairs?.0);
    let new = NewLaunch {
        app: opened.app.name.clone(),
        values: values(&opened, &pairs),
        search_path: None,
    };
    // A form that is changed after the Back button is another launch.
    let digest = Sha256::digest(json!([new.app, new.values]).to_string());
    let key = named(&pairs, "key").map(|key| format!("portal-{key:.64}-{digest:x}"));
    Ok(match services.apps.launch(caller, &new, key).await {
        Ok(launch) => {
            let detail = Extension(Detail(json!({ "job": launch.id, "app": launch.app })));
            let page =
                submitted::page(&visit, launch.id, launch.card, launch.warnings, launch.messages);
            (detail, page).into_response()
        }
        Err(error) => {
            let Refusal(status, problem) = error.into();
            (status, page(&visit, &opened, &opened.form.as_sent(&new.values), Some(problem)))
                .into_response()
        }
    })
}
