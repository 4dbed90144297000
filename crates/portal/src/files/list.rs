//! A directory's page.

use std::os::unix::ffi::OsStrExt;

use askama::Template;
use axum::response::Response;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Directory, Entry, Facts, Kind};
use onequeue_model::Problem;
use serde::{Deserialize, Serialize};

use super::place::{Place, shown};
use super::{Errand, Options, mode, size};
use crate::frame::{Frame, render};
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

/// A new name that was refused, to be shown again with the cause.
pub(super) struct Refused<'a> {
    pub name: &'a str,
    pub problem: &'a Problem,
}

struct Row {
    place: Place,
    facts: Facts,
    link: Option<String>,
}

#[derive(Template)]
#[template(path = "files/list.html")]
struct List<'a> {
    frame: Frame,
    place: &'a Place,
    doors: Vec<AccessHosts>,
    options: &'a Options,
    refused: Option<Refused<'a>>,
    rows: Vec<Row>,
    is_writable: bool,
    is_cut: bool,
    /// Of all pages, and of the dot files that are left out.
    count: usize,
    dot_files: usize,
    page: usize,
    pages: usize,
}

impl List<'_> {
    fn url(&self, sort: Sort, reverse: bool, hidden: bool, page: usize) -> String {
        let query = serde_urlencoded::to_string([("sort", sort)]).unwrap_or_default();
        let (here, q) = (self.place.url(""), text::in_url(&self.options.q));
        format!("{here}&{query}&reverse={reverse}&hidden={hidden}&page={page}&q={q}")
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

    /// For `aria-sort`.
    fn order(&self) -> &'static str {
        let ascends = (self.options.sort == Sort::Name) != self.options.reverse;
        if ascends { "ascending" } else { "descending" }
    }
}

/// Folders come first, and among the rest the largest or the newest.
fn arrange(entries: &mut [Entry], sort: Sort, reverse: bool) {
    entries.sort_by_cached_key(|it| {
        let rank = match sort {
            Sort::Size if it.facts.kind == Kind::File => i128::from(it.facts.size),
            Sort::Modified => it.facts.modified.as_second().into(),
            _ => 0,
        };
        (-rank, it.name.to_ascii_lowercase(), it.name.clone())
    });
    if reverse {
        entries.reverse();
    }
    entries.sort_by_key(|it| it.facts.kind != Kind::Directory);
}

pub(super) fn page(
    errand: &Errand,
    Directory { mut entries, is_writable, is_cut }: Directory,
    options: &Options,
    refused: Option<Refused<'_>>,
) -> Response {
    let (place, all) = (&errand.place, entries.len());
    if !options.hidden && options.q.is_empty() {
        entries.retain(|it| !it.name.as_bytes().starts_with(b"."));
    }
    arrange(&mut entries, options.sort, options.reverse);
    let (count, pages) = (entries.len(), entries.len().div_ceil(PER_PAGE).max(1));
    let page = options.page.clamp(1, pages);
    let row = |Entry { name, facts, link }| Row {
        place: place.at(place.path.join(name)),
        facts,
        link: link.map(shown),
    };
    render(&List {
        frame: errand.visit.frame(),
        place,
        doors: errand.doors(),
        options,
        refused,
        rows: entries.into_iter().skip((page - 1) * PER_PAGE).take(PER_PAGE).map(row).collect(),
        is_writable,
        is_cut,
        count,
        dot_files: all - count,
        page,
        pages,
    })
}
