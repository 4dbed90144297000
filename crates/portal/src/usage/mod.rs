//! The Usage page: a report with plots, the largest wasters, and the user's shares and quotas.

pub(crate) mod figures;
pub(crate) mod job;
mod over_time;
pub(crate) mod plot;

use askama::Template;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use jiff::tz::TimeZone;
use onequeue_api::{Problem, Quota, Report, ReportQuery, ReportRow, Standing};
use onequeue_model::text::size;
use onequeue_server::extract::TryQuery;
use onequeue_server::reply::ApiError;
use onequeue_usage::Waster;

use self::figures::Meter;
use self::plot::Plot;
use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};

const GROUPINGS: [&str; 6] = ["cluster", "user", "account", "partition", "month", "day"];
/// The CSV file has the rest.
const MAX_ROWS: usize = 200;

struct Figures {
    report: Report,
    plots: Vec<Plot>,
    wasters: Vec<Waster>,
}

#[derive(Template)]
#[template(path = "usage/overview.html")]
struct UsagePage {
    base: BaseContext,
    query: ReportQuery,
    figures: Result<Figures, Problem>,
    standing: Standing,
}

impl UsagePage {
    fn csv_url(&self) -> String {
        format!("/usage/csv?{}", serde_urlencoded::to_string(&self.query).unwrap_or_default())
    }
}

fn name_of(report: &Report, row: &ReportRow) -> String {
    let name = |column| row.key.get(column).and_then(Option::as_deref).unwrap_or("(none)");
    report.by.iter().map(name).collect::<Vec<_>>().join(" ")
}

fn outcomes_of(row: &ReportRow) -> String {
    let counted = row.outcomes.iter().filter(|(_, count)| **count > 0).map(|(state, count)| {
        format!("{} {}", crate::text::number(count), crate::text::state(state).to_lowercase())
    });
    counted.collect::<Vec<_>>().join(", ")
}

fn meters_of(quota: &Quota) -> [Meter; 2] {
    [
        Meter::new("Space", quota.bytes, quota.byte_limit, size),
        Meter::new("Files", quota.files, quota.file_limit, crate::text::number),
    ]
}

/// A form sends its empty fields too.
fn without_blanks(mut query: ReportQuery) -> ReportQuery {
    let ReportQuery { by, since, until, user, account, cluster, partition } = &mut query;
    for field in [by, since, until, user, account, cluster, partition] {
        *field = field.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
    }
    query.by.get_or_insert(GROUPINGS[0].to_owned());
    query
}

async fn figures(context: &RequestContext, query: &ReportQuery) -> Result<Figures, ApiError> {
    let (usage, caller) = (&context.service.usage, &context.caller);
    let report = usage.report(caller, query).await?;
    let by_time = ReportQuery { by: Some(over_time::unit_for(&report).into()), ..query.clone() };
    let plots = over_time::plots(&usage.report(caller, &by_time).await?, &TimeZone::system());
    Ok(Figures { report, plots, wasters: usage.wasters(caller, query).await? })
}

pub(crate) async fn page(context: RequestContext, query: TryQuery<ReportQuery>) -> PageResult {
    let query = without_blanks(query?.0);
    let (figures, standing) =
        tokio::join!(figures(&context, &query), context.service.usage.standing(&context.caller));
    let status = figures.as_ref().err().map(|ApiError(status, _)| *status).unwrap_or_default();
    let figures = figures.map_err(|ApiError(_, problem)| problem.into());
    let page = UsagePage { base: context.base(), query, figures, standing };
    Ok((status, render(&page)).into_response())
}

pub(crate) async fn csv(context: RequestContext, query: TryQuery<ReportQuery>) -> PageResult {
    let report = context.service.usage.report(&context.caller, &without_blanks(query?.0)).await?;
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8"),
        (CONTENT_DISPOSITION, "attachment; filename=\"usage.csv\""),
    ];
    Ok((headers, report.to_csv()).into_response())
}
