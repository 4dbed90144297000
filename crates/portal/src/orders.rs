//! Orders to several jobs: what one would touch, and what came of it.

use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use onequeue_api::{Order, OrderResult, Verdict};
use onequeue_model::Problem;
use onequeue_model::control::JobAction;
use onequeue_server::audit::{Detail, order_detail};
use onequeue_server::extract::InForm;
use onequeue_server::reply::Refusal;

use super::frame::{Frame, Page, Visit, render};
use super::jobs::View;
use super::text;

const MOST_JOBS: usize = 10_000;
const MOST_ROWS: usize = 200;

type Fields = InForm<Vec<(String, String)>>;

struct Asked {
    verb: JobAction,
    ids: Vec<String>,
    /// The page that it came from.
    back: String,
    /// It is for the jobs on all pages of that list.
    is_for_all: bool,
}

fn refusal(message: impl std::fmt::Display, hint: &str) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, Problem::new(message, hint))
}

impl Asked {
    fn of(fields: &[(String, String)]) -> Result<Self, Refusal> {
        let all = |name| fields.iter().filter(move |it| it.0 == name).map(|it| it.1.as_str());
        let verb = serde_json::from_value(all("verb").next().into());
        let back = all("back")
            .next()
            .filter(|it| ["/jobs", "/apps", "/cards/"].iter().any(|page| it.starts_with(page)));
        Ok(Self {
            verb: verb.map_err(|_| refusal("no order is given", "go back, and choose one"))?,
            ids: all("id").flat_map(|ids| ids.split(',')).map(str::to_owned).collect(),
            back: back
                .filter(|it| it.parse::<axum::http::Uri>().is_ok())
                .unwrap_or("/jobs")
                .to_owned(),
            is_for_all: all("all").next().is_some(),
        })
    }

    /// The list of jobs that it came from, if it came from one.
    fn view(&self) -> Option<View> {
        serde_urlencoded::from_str(self.back.strip_prefix("/jobs?")?).ok()
    }
}

#[derive(Template)]
#[template(path = "order.html")]
struct OrderPage {
    frame: Frame,
    asked: Asked,
    results: Vec<OrderResult>,
    is_preview: bool,
}

impl OrderPage {
    fn planned(&self) -> impl Iterator<Item = &OrderResult> {
        self.results.iter().filter(|it| it.verdict == Verdict::Planned)
    }

    /// What the preview has shown, and nothing that has come since.
    fn planned_ids(&self) -> String {
        self.planned().map(|it| it.job.id.to_string()).collect::<Vec<_>>().join(",")
    }

    fn heading(&self) -> String {
        let (verb, count) = (text::sentence(self.asked.verb.to_string()), self.planned().count());
        let verb = verb.trim_end_matches('.');
        match count {
            _ if !self.is_preview => format!("{verb}: how it stands"),
            0 => format!("Nothing to {}", self.asked.verb),
            1 => format!("{verb} this job?"),
            _ => format!("{verb} {} jobs?", text::number(count)),
        }
    }

    fn effect(&self, result: &OrderResult) -> String {
        let job = &result.job;
        let waiting = job.tasks.iter().flatten().filter(|(state, _)| state.is_waiting());
        let waiting: u32 = waiting.map(|(_, count)| count).sum();
        let copies = job.copies.iter().filter(|it| it.state != "withdrawn");
        let copies =
            copies.filter_map(|it| Some(format!("{}:{}", it.cluster, it.native_id.as_ref()?)));
        let copies = copies.collect::<Vec<_>>().join(", ");
        match (&result.problem, result.verdict, self.asked.verb) {
            (Some(problem), ..) => text::sentence(&problem.message),
            (_, Verdict::Recorded, _) => "Recorded. It is carried out as soon as it can be.".into(),
            (_, Verdict::Planned, JobAction::Cancel) if job.tasks.is_some() => {
                format!("The array ends, with its {waiting} waiting tasks.")
            }
            (_, Verdict::Planned, JobAction::Cancel) if !job.state.is_waiting() => {
                format!("Its run will be ended: {copies}.")
            }
            (_, Verdict::Planned, JobAction::Cancel) if copies.is_empty() => {
                "It never starts.".into()
            }
            (_, Verdict::Planned, JobAction::Cancel) => format!("It leaves the queue: {copies}."),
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

async fn carry_out(visit: &Visit, asked: Asked, is_preview: bool) -> Page {
    if asked.ids.is_empty() {
        return Err(refusal("no job is chosen", "go back, and tick the jobs that it is for"));
    }
    // A job that was chosen from a list of waiting jobs, say, is spared if it has started since.
    let state = asked.view().map(|view| view.states()).transpose()?.flatten();
    let order = Order { jobs: asked.ids.clone(), state, dry_run: is_preview, ..Order::default() };
    let results =
        visit.service.broker.control.request_matching(&visit.caller, asked.verb, &order).await;
    let detail = Extension(Detail(order_detail(&order.jobs, &results)));
    let page = results.map_err(Refusal::from).map(|results| {
        match results.iter().all(|it| it.verdict == Verdict::Done) && !is_preview {
            true => Redirect::to(&asked.back).into_response(),
            false => render(&OrderPage { frame: visit.frame(), asked, results, is_preview }),
        }
    });
    Ok((detail, page).into_response())
}

/// The hold or release of one job loses nothing, and is given at once.
pub(super) async fn preview(visit: Visit, fields: Fields) -> Page {
    let mut asked = Asked::of(&fields?)?;
    if asked.is_for_all {
        let view = asked.view().ok_or_else(|| refusal("the list is not named", "go back"))?;
        let found = view.find(&visit, 0, MOST_JOBS).await?;
        if found.total > MOST_JOBS {
            let message = format!("an order is for at most {} jobs", text::number(MOST_JOBS));
            return Err(refusal(message, "narrow the list, or use 'onequeue cancel'"));
        }
        // An array would bring all its tasks, whether the list has them or not.
        let is_meant = |job: &&onequeue_api::Job| job.tasks.is_none() || !view.narrows_arrays();
        asked.ids = found.jobs.iter().filter(is_meant).map(|job| job.id.to_string()).collect();
    }
    let is_for_many = asked.is_for_all || asked.ids.len() > 1;
    let is_preview = is_for_many || matches!(asked.verb, JobAction::Cancel | JobAction::Requeue);
    carry_out(&visit, asked, is_preview).await
}

pub(super) async fn give(visit: Visit, fields: Fields) -> Page {
    carry_out(&visit, Asked::of(&fields?)?, false).await
}
