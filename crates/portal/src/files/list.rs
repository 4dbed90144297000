//! A directory's page.

use std::os::unix::ffi::OsStrExt;

use askama::Template;
use axum::response::Response;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Directory, Entry, Facts, Kind};
use onequeue_model::Problem;
use serde::{Deserialize, Serialize};

use super::location::{Location, display_name};
use super::{FileRequest, Options, mode, size};
use crate::page::{BaseContext, render};
use crate::text;

const PER_PAGE: usize = 200;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sort {
    #[default]
    Name,
    Size,
    Modified,
}

/// A rejected name for a new file or folder, which is shown again with the reason.
pub(super) struct Refused<'a> {
    pub name: &'a str,
    pub problem: &'a Problem,
}

struct Row {
    location: Location,
    facts: Facts,
    link: Option<String>,
}

#[derive(Template)]
#[template(path = "files/list.html")]
struct ListPage<'a> {
    base: BaseContext,
    location: &'a Location,
    hosts: Vec<AccessHosts>,
    options: &'a Options,
    refused: Option<Refused<'a>>,
    rows: Vec<Row>,
    is_writable: bool,
    is_cut: bool,
    /// The number of entries on all pages together.
    count: usize,
    /// The number of dot files that are left out.
    dot_files: usize,
    page: usize,
    pages: usize,
}

impl ListPage<'_> {
    fn url(&self, sort: Sort, reverse: bool, hidden: bool, page: usize) -> String {
        let query = serde_urlencoded::to_string([("sort", sort)]).unwrap_or_default();
        let base_url = self.location.url("");
        let q = text::in_url(&self.options.q);
        format!("{base_url}&{query}&reverse={reverse}&hidden={hidden}&page={page}&q={q}")
    }

    fn page_url(&self, page: usize) -> String {
        self.url(self.options.sort, self.options.reverse, self.options.hidden, page)
    }

    fn dot_files_url(&self) -> String {
        self.url(self.options.sort, self.options.reverse, !self.options.hidden, 1)
    }

    fn sort_url(&self, sort: Sort) -> String {
        self.url(sort, sort == self.options.sort && !self.options.reverse, self.options.hidden, 1)
    }

    /// Returns the value of `aria-sort`.
    fn order(&self) -> &'static str {
        let ascends = (self.options.sort == Sort::Name) != self.options.reverse;
        if ascends { "ascending" } else { "descending" }
    }
}

/// Sorts the entries, with folders first. Sizes and times sort largest or newest first.
fn sort_entries(entries: &mut [Entry], sort: Sort, reverse: bool) {
    entries.sort_by_cached_key(|entry| {
        let rank = match sort {
            Sort::Size if entry.facts.kind == Kind::File => i128::from(entry.facts.size),
            Sort::Modified => entry.facts.modified.as_second().into(),
            _ => 0,
        };
        (-rank, entry.name.to_ascii_lowercase(), entry.name.clone())
    });
    if reverse {
        entries.reverse();
    }
    entries.sort_by_key(|entry| entry.facts.kind != Kind::Directory);
}

pub(super) fn page(
    request: &FileRequest,
    Directory { mut entries, is_writable, is_cut }: Directory,
    options: &Options,
    refused: Option<Refused<'_>>,
) -> Response {
    let location = &request.location;
    let total = entries.len();
    if !options.hidden && options.q.is_empty() {
        entries.retain(|entry| !entry.name.as_bytes().starts_with(b"."));
    }
    sort_entries(&mut entries, options.sort, options.reverse);
    let count = entries.len();
    let pages = entries.len().div_ceil(PER_PAGE).max(1);
    let page = options.page.clamp(1, pages);
    let row = |Entry { name, facts, link }| Row {
        location: location.at(location.path.join(name)),
        facts,
        link: link.map(display_name),
    };
    render(&ListPage {
        base: request.context.base(),
        location,
        hosts: request.hosts(),
        options,
        refused,
        rows: entries.into_iter().skip((page - 1) * PER_PAGE).take(PER_PAGE).map(row).collect(),
        is_writable,
        is_cut,
        count,
        dot_files: total - count,
        page,
        pages,
    })
}
