//! The tables of sacct and sacctmgr: aligned under dashes, or parted by a delimiter.

use crate::columns::{defuse, pad};
use crate::getopt::Arguments;
use crate::size::is_over_limit;

pub(crate) struct Table {
    /// Each title, with its width. A negative one is to the left.
    pub columns: Vec<(&'static str, i32)>,
    has_header: bool,
    /// The delimiter, and whether it also ends a line.
    parsable: Option<(String, bool)>,
}

/// `NAME` or `NAME%WIDTH`.
pub(crate) fn column(
    item: &str,
    named: impl Fn(&str) -> Option<(&'static str, i32)>,
) -> Option<(&'static str, i32)> {
    let (name, width) = item.split_once('%').unwrap_or((item, ""));
    let (name, usual) = named(name)?;
    Some((
        name,
        width.parse::<i32>().ok().filter(|it| *it != 0).map_or(usual, |it| it.clamp(-4096, 4096)),
    ))
}

impl Table {
    pub fn new(arguments: &Arguments, columns: Vec<(&'static str, i32)>) -> Self {
        let delimiter = arguments.value("delimiter").unwrap_or("|");
        let parsable = arguments.last_of(&["parsable", "parsable2"]);
        let parsable = parsable.map(|(name, _)| (delimiter.to_owned(), name == "parsable"));
        Self { columns, has_header: !arguments.has("noheader"), parsable }
    }

    pub fn defuse(&self, text: &mut String) {
        defuse(
            text,
            self.parsable.as_ref().map(|(delimiter, _)| delimiter.as_str()).as_slice(),
            false,
        );
    }

    /// `cell` gives a column's text, and what ends it if it has to be cut; or nothing to leave it whole.
    pub fn row(
        &self,
        out: &mut String,
        cell: impl Fn(&'static str, usize) -> (String, Option<&'static str>),
    ) {
        for (place, (name, width)) in self.columns.iter().enumerate() {
            if is_over_limit(out) {
                return;
            }
            let room = width.unsigned_abs() as usize;
            let (mut text, mark) = cell(name, room);
            if let Some((delimiter, ends)) = &self.parsable {
                out.extend([
                    text.as_str(),
                    if *ends || place + 1 < self.columns.len() { delimiter } else { "" },
                ]);
                continue;
            }
            if let Some(mark) = mark.filter(|_| text.len() > room) {
                text.truncate(text.floor_char_boundary(room - mark.len()));
                text += mark;
            }
            pad(out, &text, room, *width > 0);
            out.push(' ');
        }
        out.push('\n');
    }

    pub fn header(&self, out: &mut String) {
        if self.has_header {
            self.row(out, |name, _| (name.to_owned(), Some("")));
        }
        if self.has_header && self.parsable.is_none() {
            self.row(out, |_, room| ("-".repeat(room), None));
        }
    }
}
