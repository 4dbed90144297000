//! An app's form, with the names and ids that Open OnDemand gives its elements.

use askama::Template;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use onequeue_api::NewLaunch;
use onequeue_app_sessions::OpenApp;
use onequeue_apps::form::{ANY, CLUSTER, Field, FieldState, State, Values, Widget};
use onequeue_model::Problem;
use onequeue_server::audit::AuditDetail;
use onequeue_server::extract::{TryForm, TryPath, TryQuery};
use onequeue_server::reply::ApiError;
use onequeue_spool::random_id;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{in_path, with_scripts};
use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult};
use crate::{submitted, text};

const CONTEXT: &str = "batch_connect_session_context";

type Pairs = Vec<(String, String)>;

/// A field's state for the form's current values. The page's script receives it as JSON.
#[derive(Serialize)]
struct FieldView<'a> {
    #[serde(skip)]
    field: &'a Field,
    name: &'a str,
    value: &'a str,
    hidden: bool,
    required: bool,
    min: Option<f64>,
    max: Option<f64>,
    /// The label and the help are both HTML.
    label: String,
    help: String,
    offered: &'a [bool],
    chosen: Option<usize>,
}

impl FieldView<'_> {
    fn is_chosen(&self, index: &usize) -> bool {
        self.chosen == Some(*index)
    }
}

fn escaped(text: &str) -> String {
    askama::filters::escape(text, text::Escaper)
        .map(|escaped| escaped.to_string())
        .unwrap_or_default()
}

fn field_views<'a>(opened: &'a OpenApp, state: &'a State) -> Vec<FieldView<'a>> {
    let view = |(field, field_state): (&'a Field, &'a FieldState)| {
        let value = state.values.get(&field.name).map_or("", String::as_str);
        FieldView {
            field,
            name: &field.name,
            value,
            hidden: field_state.is_hidden,
            required: field.is_required && !field_state.is_hidden,
            min: field_state.min,
            max: field_state.max,
            label: field_state.label.clone().unwrap_or_else(|| escaped(&field.label)),
            help: field_state
                .help
                .as_deref()
                .map_or_else(|| text::app_markdown(&field.help), escaped),
            offered: &field_state.offered,
            chosen: field_state.chosen(field, value),
        }
    };
    opened
        .form
        .fields
        .iter()
        .zip(&state.field_states)
        .filter(|(field, _)| !field.is_fixed)
        .map(view)
        .collect()
}

/// Returns a sentence on where the launch could go, or nothing if the user has chosen a cluster.
fn cluster_note(state: &State) -> String {
    match &state.clusters[..] {
        _ if state.values.get(CLUSTER).is_none_or(|cluster| cluster != ANY) => String::new(),
        [] => "No cluster has all of these choices.".to_owned(),
        [only] => format!("Only {only} has these choices."),
        all => format!("It goes to whichever can start it: {}.", all.join(", ")),
    }
}

#[derive(Template)]
#[template(path = "apps/form.html")]
struct FormPage<'a> {
    base: BaseContext,
    opened: &'a OpenApp,
    fields: Vec<FieldView<'a>>,
    cluster_note: String,
    /// The idempotency key, so that a form that is sent twice launches once.
    key: String,
    problem: Option<Problem>,
}

fn page(
    context: &RequestContext,
    opened: &OpenApp,
    state: &State,
    problem: Option<Problem>,
) -> Response {
    let base = context.base();
    let key = random_id().to_string();
    with_scripts(&FormPage {
        base,
        opened,
        fields: field_views(opened, state),
        cluster_note: cluster_note(state),
        key,
        problem,
    })
}

/// Returns the values of the form's own fields. If a name appears twice the last value wins, as a
/// checkbox requires. Fields that a script has added are ignored.
fn values(opened: &OpenApp, pairs: &Pairs) -> Values {
    let own_field = |(name, value): &(String, String)| {
        let name = name.strip_prefix(CONTEXT)?.strip_prefix('[')?.strip_suffix(']')?;
        opened
            .form
            .field(name)
            .filter(|field| !field.is_fixed)
            .map(|_| (name.to_owned(), value.clone()))
    };
    pairs.iter().filter_map(own_field).collect()
}

fn parameter<'a>(pairs: &'a Pairs, name: &str) -> Option<&'a str> {
    pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

#[derive(Deserialize)]
pub(super) struct FormQuery {
    /// The launch whose values the form starts with.
    again: Option<u64>,
}

pub(super) async fn form(
    context: RequestContext,
    name: TryPath<String>,
    query: TryQuery<FormQuery>,
) -> PageResult {
    let services = &context.service;
    let caller = &context.caller;
    let opened = services.apps.open_app(caller, &name?).await?;
    let given = match query?.again {
        Some(id) => services.apps.card(caller, id).await?.values,
        None => opened.form.remembered(&services.apps.last_values(caller, &opened.app.name).await?),
    };
    Ok(page(&context, &opened, &opened.form.opened(&given), None))
}

/// Returns the form's state as JSON, after the field named `changed` has changed from the value
/// `was`.
pub(super) async fn apply_rules(
    context: RequestContext,
    name: TryPath<String>,
    pairs: TryQuery<Pairs>,
) -> PageResult {
    let opened = context.service.apps.open_app(&context.caller, &name?).await?;
    let pairs = pairs?.0;
    let given = values(&opened, &pairs);
    let state = match parameter(&pairs, "changed").zip(parameter(&pairs, "was")) {
        Some((name, was)) => opened.form.changed(&given, name, was),
        None => opened.form.as_sent(&given),
    };
    Ok(Json(
        json!({ "fields": field_views(&opened, &state), "cluster_note": cluster_note(&state) }),
    )
    .into_response())
}

pub(super) async fn launch(
    context: RequestContext,
    name: TryPath<String>,
    pairs: TryForm<Pairs>,
) -> PageResult {
    let services = &context.service;
    let caller = &context.caller;
    let opened = services.apps.open_app(caller, &name?).await?;
    let pairs = pairs?.0;
    let new = NewLaunch {
        app: opened.app.name.clone(),
        values: values(&opened, &pairs),
        search_path: None,
    };
    // The key includes a digest, because a form that is edited after the Back button is a different
    // launch.
    let digest = Sha256::digest(json!([new.app, new.values]).to_string());
    let key = parameter(&pairs, "key").map(|key| format!("portal-{key:.64}-{digest:x}"));
    Ok(match services.apps.launch(caller, &new, key).await {
        Ok(launch) => {
            let detail = Extension(AuditDetail(json!({ "job": launch.id, "app": launch.app })));
            let page =
                submitted::page(&context, launch.id, launch.card, launch.warnings, launch.messages);
            (detail, page).into_response()
        }
        Err(error) => {
            let ApiError(status, problem) = error.into();
            (status, page(&context, &opened, &opened.form.as_sent(&new.values), Some(problem)))
                .into_response()
        }
    })
}
