//! The formats of squeue, sinfo and sprio: `-o` with its letters, and `-O` with its names.

use onequeue_model::text::is_control;

use crate::size::is_over_limit;

/// Slurm's default for `-O`.
const LONG_WIDTH: usize = 20;
const MAX_WIDTH: usize = 4096;
const MAX_COLUMNS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Cut to its width.
    Plain,
    /// Never cut, since a part of it would be another id, time or list.
    Whole,
    /// A user wrote it, so it may hold anything.
    Text,
}

/// Its letter or a space, its name, its title, its kind, and how it is had.
pub(crate) struct Field<F>(pub char, pub &'static str, pub &'static str, pub Kind, pub F);

pub(crate) struct Column<F: 'static> {
    pub field: &'static Field<F>,
    pub width: usize,
    right: bool,
    suffix: String,
}

pub(crate) struct Format<F: 'static> {
    prefix: String,
    pub columns: Vec<Column<F>>,
    /// The letters and names that it has and that are no field.
    pub unknown: Vec<String>,
}

/// Makes a user's text harmless beside these separators.
pub(crate) fn defuse(text: &mut String, separators: &[&str], keeps_spaces: bool) {
    let parts = |it: char| {
        let is_kept = it.is_alphanumeric() || (keeps_spaces && it == ' ');
        !is_kept && separators.iter().any(|own| own.contains(it))
    };
    let remote_workdir = if parts('_') { "?" } else { "_" };
    if text.contains(|it| is_control(it) || parts(it)) {
        *text = text.replace(|it| is_control(it) || parts(it), remote_workdir);
    }
    for word in
        separators.iter().filter(|it| !it.is_empty() && it.chars().all(char::is_alphanumeric))
    {
        *text = text.replace(word, remote_workdir);
    }
}

/// A width, whether the value is to the right, and what follows.
fn layout(text: &str) -> (Option<usize>, bool, &str) {
    let digits = text.strip_prefix('.').unwrap_or(text);
    let rest = digits.trim_start_matches(|it: char| it.is_ascii_digit());
    let width = Some(&digits[..digits.len() - rest.len()]).filter(|it| !it.is_empty());
    (width.map(|it| it.parse().unwrap_or(MAX_WIDTH).min(MAX_WIDTH)), text.starts_with('.'), rest)
}

pub(crate) fn pad(out: &mut String, text: &str, width: usize, right: bool) {
    let spaces = std::iter::repeat_n(' ', width.saturating_sub(text.len()));
    if right {
        out.extend(spaces);
        out.push_str(text);
    } else {
        out.push_str(text);
        out.extend(spaces);
    }
}

impl<F> Format<F> {
    fn literal(&mut self) -> &mut String {
        self.columns.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix)
    }

    pub fn short(text: &str, fields: &'static [Field<F>]) -> Self {
        let mut format = Self { prefix: String::new(), columns: Vec::new(), unknown: Vec::new() };
        let mut rest = text;
        while let Some((before, after)) =
            rest.split_once('%').filter(|_| format.columns.len() < MAX_COLUMNS)
        {
            format.literal().push_str(before);
            let (width, right, spec) = layout(after);
            let mut chars = spec.chars();
            let letter = chars.next();
            match fields.iter().find(|field| Some(field.0) == letter && field.0 != ' ') {
                Some(field) => format.columns.push(Column {
                    field,
                    width: width.unwrap_or(0),
                    right,
                    suffix: String::new(),
                }),
                // As in Slurm, a percent sign that nothing follows is dropped.
                None if after.is_empty() || after == "%" => {}
                None if after.starts_with('%') => format.literal().push('%'),
                None => {
                    format.unknown.extend(letter.map(String::from));
                    *format.literal() +=
                        &format!("%{}", &after[..after.len() - chars.as_str().len()]);
                }
            }
            rest = chars.as_str();
        }
        format.literal().push_str(rest);
        format
    }

    pub fn long(text: &str, fields: &'static [Field<F>]) -> Self {
        let mut format = Self { prefix: String::new(), columns: Vec::new(), unknown: Vec::new() };
        for item in text.split(',').filter(|item| !item.is_empty()).take(MAX_COLUMNS) {
            let (name, spec) =
                item.split_once(':').map_or((item, None), |(name, it)| (name, Some(layout(it))));
            let (width, right, suffix) = spec.unwrap_or((Some(LONG_WIDTH), false, ""));
            match fields.iter().find(|field| field.1.eq_ignore_ascii_case(name)) {
                Some(field) => format.columns.push(Column {
                    field,
                    width: width.unwrap_or(0),
                    right,
                    suffix: suffix.to_owned(),
                }),
                None => format.unknown.push(name.to_owned()),
            }
        }
        format
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.columns.iter().any(|column| names.contains(&column.field.1))
    }

    pub fn header(&self, out: &mut String) {
        self.write(out, true, |column, cell| cell.push_str(column.field.2));
    }

    pub fn row(&self, out: &mut String, fill: impl FnMut(&Column<F>, &mut String)) {
        self.write(out, false, fill);
    }

    fn write(
        &self,
        out: &mut String,
        is_header: bool,
        mut fill: impl FnMut(&Column<F>, &mut String),
    ) {
        if is_over_limit(out) {
            return;
        }
        let mut cell = String::with_capacity(64);
        out.push_str(&self.prefix);
        for (place, column) in self.columns.iter().enumerate() {
            let Column { field: Field(_, name, _, kind, _), width, right, suffix } = column;
            cell.clear();
            fill(column, &mut cell);
            let is_text = *kind == Kind::Text && !is_header && cell != "(null)" && cell != "N/A";
            if is_text
                && !cell.bytes().all(|it| {
                    it.is_ascii_alphanumeric() && suffix.len() < 2 && !suffix.contains(it as char)
                })
            {
                let separators: Vec<&str> =
                    self.columns.iter().map(|it| &*it.suffix).chain([&*self.prefix]).collect();
                defuse(&mut cell, &separators, *width > 0 || place + 1 == self.columns.len());
            }
            let is_word =
                || *name != "NodeList" && (is_header || cell.starts_with(char::is_alphabetic));
            if *width > 0 && cell.len() > *width && (*kind != Kind::Whole || is_word()) {
                cell.truncate(cell.floor_char_boundary(*width));
            }
            pad(out, &cell, *width, *right);
            out.push_str(suffix);
            if is_over_limit(out) {
                return;
            }
        }
        out.push('\n');
    }
}

/// A sort order such as `P,t,-p`: each letter, and whether it descends.
pub(crate) fn sort_keys(text: &str) -> Vec<(char, bool)> {
    let (mut keys, mut descends) = (Vec::new(), false);
    for letter in text.chars().filter(|it| !matches!(it, ',' | '+')).take(100) {
        keys.extend((letter != '-').then_some((letter, descends)));
        descends = letter == '-';
    }
    keys
}
