//! The tables of sacct and sacctmgr: aligned under a line of dashes, or separated by a delimiter.

use crate::columns::{pad, sanitize};
use crate::getopt::Arguments;
use crate::size::is_over_limit;

pub(crate) struct Table {
    /// Each column's title and width. A negative width means left-justified.
    pub columns: Vec<(&'static str, i32)>,
    pub has_header: bool,
    /// For parsable output, the delimiter and whether it also ends each line.
    parsable: Option<(String, bool)>,
}

/// Parses `NAME` or `NAME%WIDTH`. `named` gives a column's full name and default width.
pub(crate) fn column(
    item: &str,
    named: impl Fn(&str) -> Option<(&'static str, i32)>,
) -> Option<(&'static str, i32)> {
    let (name, width) = item.split_once('%').unwrap_or((item, ""));
    let (name, default) = named(name)?;
    Some((
        name,
        width
            .parse::<i32>()
            .ok()
            .filter(|width| *width != 0)
            .map_or(default, |width| width.clamp(-4096, 4096)),
    ))
}

impl Table {
    pub fn new(arguments: &Arguments, columns: Vec<(&'static str, i32)>) -> Self {
        let delimiter = arguments.value("delimiter").unwrap_or("|");
        let parsable = arguments.last_of(&["parsable", "parsable2"]);
        let parsable = parsable.map(|(name, _)| (delimiter.to_owned(), name == "parsable"));
        Self { columns, has_header: !arguments.has("noheader"), parsable }
    }

    pub fn sanitize(&self, text: &mut String) {
        sanitize(
            text,
            self.parsable.as_ref().map(|(delimiter, _)| delimiter.as_str()).as_slice(),
            false,
        );
    }

    /// Writes a row. `cell` returns a column's text, and the mark that ends the text if it is
    /// truncated. With no mark the text is never truncated.
    pub fn row(
        &self,
        out: &mut String,
        cell: impl Fn(&'static str, usize) -> (String, Option<&'static str>),
    ) {
        for (index, (name, width)) in self.columns.iter().enumerate() {
            if is_over_limit(out) {
                return;
            }
            let size = width.unsigned_abs() as usize;
            let (mut text, mark) = cell(name, size);
            if let Some((delimiter, ends)) = &self.parsable {
                out.extend([
                    text.as_str(),
                    if *ends || index + 1 < self.columns.len() { delimiter } else { "" },
                ]);
                continue;
            }
            if text.len() > size
                && let Some(mark) = mark
            {
                text.truncate(text.floor_char_boundary(size - mark.len()));
                text += mark;
            }
            pad(out, &text, size, *width > 0);
            out.push(' ');
        }
        out.push('\n');
    }

    pub fn header(&self, out: &mut String) {
        if self.has_header {
            self.row(out, |name, _| (name.to_owned(), Some("")));
        }
        if self.has_header && self.parsable.is_none() {
            self.row(out, |_, size| ("-".repeat(size), None));
        }
    }
}
