//! Cancel, hold, release and requeue: the preview of a control request, and its results.

use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use onequeue_api::{ControlRequest, ControlResult, Verdict};
use onequeue_model::Problem;
use onequeue_model::control::JobAction;
use onequeue_server::audit::{AuditDetail, control_detail};
use onequeue_server::extract::TryForm;
use onequeue_server::reply::ApiError;

use crate::context::RequestContext;
use crate::jobs::list::ListQuery;
use crate::page::{BaseContext, PageResult, render};
use crate::text;

const MAX_JOBS: usize = 10_000;
const MAX_ROWS: usize = 200;

type Fields = TryForm<Vec<(String, String)>>;

struct ControlForm {
    verb: JobAction,
    ids: Vec<String>,
    /// The page that the form was sent from.
    back: String,
    /// True if the request is for the jobs on all pages of that list.
    is_for_all: bool,
}

fn bad_request(message: impl std::fmt::Display, hint: &str) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, Problem::new(message, hint))
}

impl ControlForm {
    fn parse(fields: &[(String, String)]) -> Result<Self, ApiError> {
        let values = |name| {
            fields.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
        };
        let verb = serde_json::from_value(values("verb").next().into());
        let back = values("back")
            .next()
            .filter(|url| ["/jobs", "/apps", "/cards/"].iter().any(|page| url.starts_with(page)));
        Ok(Self {
            verb: verb
                .map_err(|_| bad_request("no action is chosen", "go back, and choose one"))?,
            ids: values("id").flat_map(|ids| ids.split(',')).map(str::to_owned).collect(),
            back: back
                .filter(|url| url.parse::<axum::http::Uri>().is_ok())
                .unwrap_or("/jobs")
                .to_owned(),
            is_for_all: values("all").next().is_some(),
        })
    }

    /// Returns the query of the job list that the form was sent from, if it came from that list.
    fn list_query(&self) -> Option<ListQuery> {
        serde_urlencoded::from_str(self.back.strip_prefix("/jobs?")?).ok()
    }
}

#[derive(Template)]
#[template(path = "control.html")]
struct ControlPage {
    base: BaseContext,
    form: ControlForm,
    results: Vec<ControlResult>,
    is_preview: bool,
}

impl ControlPage {
    fn planned(&self) -> impl Iterator<Item = &ControlResult> {
        self.results.iter().filter(|result| result.verdict == Verdict::Planned)
    }

    /// Returns the ids of the previewed jobs, so that confirming affects no job that has appeared
    /// since.
    fn planned_ids(&self) -> String {
        self.planned().map(|result| result.job.id.to_string()).collect::<Vec<_>>().join(",")
    }

    fn heading(&self) -> String {
        let verb = text::sentence(self.form.verb.to_string());
        let count = self.planned().count();
        let verb = verb.trim_end_matches('.');
        match count {
            _ if !self.is_preview => format!("{verb}: results"),
            0 => format!("Nothing to {}", self.form.verb),
            1 => format!("{verb} this job?"),
            _ => format!("{verb} {} jobs?", text::number(count)),
        }
    }

    fn effect(&self, result: &ControlResult) -> String {
        let job = &result.job;
        let waiting = job.tasks.iter().flatten().filter(|(state, _)| state.is_waiting());
        let waiting: u32 = waiting.map(|(_, count)| count).sum();
        let attempts = job
            .copies
            .iter()
            .filter(|attempt| attempt.state != "withdrawn")
            .filter_map(|attempt| {
                Some(format!("{}:{}", attempt.cluster, attempt.native_id.as_ref()?))
            })
            .collect::<Vec<_>>()
            .join(", ");
        match (&result.problem, result.verdict, self.form.verb) {
            (Some(problem), ..) => text::sentence(&problem.message),
            (_, Verdict::Recorded, _) => {
                "Recorded. It will be carried out as soon as possible.".into()
            }
            (_, Verdict::Planned, JobAction::Cancel) if job.tasks.is_some() => {
                format!("The array ends, with its {waiting} waiting tasks.")
            }
            (_, Verdict::Planned, JobAction::Cancel) if !job.state.is_waiting() => {
                format!("Its run will be ended: {attempts}.")
            }
            (_, Verdict::Planned, JobAction::Cancel) if attempts.is_empty() => {
                "It never starts.".into()
            }
            (_, Verdict::Planned, JobAction::Cancel) => format!("It leaves the queue: {attempts}."),
            (_, Verdict::Planned, JobAction::Hold) => {
                "It will not start until it is released.".into()
            }
            (_, Verdict::Planned, JobAction::Release) => "It may start.".into(),
            (_, Verdict::Planned, _) if job.state.is_final() => "It runs again.".into(),
            (_, Verdict::Planned, _) => "Its run will be ended, and it will start over.".into(),
            _ => "Done.".into(),
        }
    }
}

async fn carry_out(context: &RequestContext, form: ControlForm, is_preview: bool) -> PageResult {
    if form.ids.is_empty() {
        return Err(bad_request("no job is chosen", "go back, and tick at least one job"));
    }
    // Keep the list's state filter. For example, a job that was chosen from the waiting jobs is
    // left alone if it has started since.
    let state = form.list_query().map(|list_query| list_query.states()).transpose()?.flatten();
    let request = ControlRequest {
        jobs: form.ids.clone(),
        state,
        dry_run: is_preview,
        ..ControlRequest::default()
    };
    let results =
        context.service.broker.control.request_matching(&context.caller, form.verb, &request).await;
    let detail = Extension(AuditDetail(control_detail(&request.jobs, &results)));
    let page = results.map_err(ApiError::from).map(|results| {
        match results.iter().all(|result| result.verdict == Verdict::Done) && !is_preview {
            true => Redirect::to(&form.back).into_response(),
            false => render(&ControlPage { base: context.base(), form, results, is_preview }),
        }
    });
    Ok((detail, page).into_response())
}

/// Shows what a request would do. A hold or release of a single job is easy to undo, so it is
/// carried out at once.
pub(crate) async fn preview(context: RequestContext, fields: Fields) -> PageResult {
    let mut form = ControlForm::parse(&fields?)?;
    if form.is_for_all {
        let list_query =
            form.list_query().ok_or_else(|| bad_request("the list is not named", "go back"))?;
        let found = list_query.find(&context, 0, MAX_JOBS).await?;
        if found.total > MAX_JOBS {
            let message =
                format!("one action can apply to at most {} jobs", text::number(MAX_JOBS));
            return Err(bad_request(message, "narrow the list, or use 'onequeue cancel'"));
        }
        // An array's id would select all of its tasks, including those that the list's filters
        // exclude.
        let is_selected =
            |job: &&onequeue_api::Job| job.tasks.is_none() || !list_query.narrows_arrays();
        form.ids = found.jobs.iter().filter(is_selected).map(|job| job.id.to_string()).collect();
    }
    let is_for_many = form.is_for_all || form.ids.len() > 1;
    let is_preview = is_for_many || matches!(form.verb, JobAction::Cancel | JobAction::Requeue);
    carry_out(&context, form, is_preview).await
}

pub(crate) async fn confirm(context: RequestContext, fields: Fields) -> PageResult {
    carry_out(&context, ControlForm::parse(&fields?)?, false).await
}
