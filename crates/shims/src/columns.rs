//! The output formats of squeue, sinfo and sprio: `-o` with its letters, and `-O` with its names.

use onequeue_model::text::is_control;

use crate::size::is_over_limit;

/// Slurm's default column width for `-O`.
const LONG_WIDTH: usize = 20;
const MAX_WIDTH: usize = 4096;
const MAX_COLUMNS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The value is truncated to the column's width.
    Plain,
    /// The value is never truncated, since a part of it would read as another id, time or list.
    Untruncated,
    /// A user wrote the value, so it may contain anything and is sanitized.
    Text,
}

/// Something that a column can show. `F` is the command's way to get the value.
pub(crate) struct Field<F> {
    /// The letter for `-o`, or a space if the field has none.
    pub letter: char,
    /// The name for `-O`.
    pub name: &'static str,
    pub title: &'static str,
    pub kind: Kind,
    pub value: F,
}

/// Makes a field, so that a command's table of fields can have one on each line.
pub(crate) const fn field<F>(
    letter: char,
    name: &'static str,
    title: &'static str,
    kind: Kind,
    value: F,
) -> Field<F> {
    Field { letter, name, title, kind, value }
}

pub(crate) struct Column<F: 'static> {
    pub field: &'static Field<F>,
    pub width: usize,
    right: bool,
    suffix: String,
}

pub(crate) struct Format<F: 'static> {
    prefix: String,
    pub columns: Vec<Column<F>>,
    /// The letters and names in the format that are not fields.
    pub unknown: Vec<String>,
}

/// Replaces control characters and these separators in a user's text, so that the text cannot forge
/// a row or a field.
pub(crate) fn sanitize(text: &mut String, separators: &[&str], keeps_spaces: bool) {
    let is_separator = |character: char| {
        let is_kept = character.is_alphanumeric() || (keeps_spaces && character == ' ');
        !is_kept && separators.iter().any(|separator| separator.contains(character))
    };
    let replacement = if is_separator('_') { "?" } else { "_" };
    if text.contains(|character| is_control(character) || is_separator(character)) {
        *text =
            text.replace(|character| is_control(character) || is_separator(character), replacement);
    }
    for word in separators
        .iter()
        .filter(|separator| !separator.is_empty() && separator.chars().all(char::is_alphanumeric))
    {
        *text = text.replace(word, replacement);
    }
}

/// Parses `[.][WIDTH]`. Returns the width, whether the value is right-justified, and the rest of
/// the text.
fn parse_width(text: &str) -> (Option<usize>, bool, &str) {
    let digits = text.strip_prefix('.').unwrap_or(text);
    let rest = digits.trim_start_matches(|character: char| character.is_ascii_digit());
    let width = Some(&digits[..digits.len() - rest.len()]).filter(|width| !width.is_empty());
    (
        width.map(|width| width.parse().unwrap_or(MAX_WIDTH).min(MAX_WIDTH)),
        text.starts_with('.'),
        rest,
    )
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

    /// Parses the format of `-o`.
    pub fn short(text: &str, fields: &'static [Field<F>]) -> Self {
        let mut format = Self { prefix: String::new(), columns: Vec::new(), unknown: Vec::new() };
        let mut rest = text;
        while format.columns.len() < MAX_COLUMNS
            && let Some((before, after)) = rest.split_once('%')
        {
            format.literal().push_str(before);
            let (width, right, spec) = parse_width(after);
            let mut chars = spec.chars();
            let letter = chars.next();
            match fields.iter().find(|field| Some(field.letter) == letter && field.letter != ' ') {
                Some(field) => format.columns.push(Column {
                    field,
                    width: width.unwrap_or(0),
                    right,
                    suffix: String::new(),
                }),
                // As in Slurm, a percent sign at the end of the format is dropped.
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

    /// Parses the format of `-O`.
    pub fn long(text: &str, fields: &'static [Field<F>]) -> Self {
        let mut format = Self { prefix: String::new(), columns: Vec::new(), unknown: Vec::new() };
        for item in text.split(',').filter(|item| !item.is_empty()).take(MAX_COLUMNS) {
            let (name, spec) = item
                .split_once(':')
                .map_or((item, None), |(name, spec)| (name, Some(parse_width(spec))));
            let (width, right, suffix) = spec.unwrap_or((Some(LONG_WIDTH), false, ""));
            match fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)) {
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
        self.columns.iter().any(|column| names.contains(&column.field.name))
    }

    pub fn header(&self, out: &mut String) {
        self.write(out, true, |column, cell| cell.push_str(column.field.title));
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
        for (index, column) in self.columns.iter().enumerate() {
            let Column { field: Field { name, kind, .. }, width, right, suffix } = column;
            cell.clear();
            fill(column, &mut cell);
            let is_text = *kind == Kind::Text && !is_header && cell != "(null)" && cell != "N/A";
            if is_text
                && !cell.bytes().all(|byte| {
                    byte.is_ascii_alphanumeric()
                        && suffix.len() < 2
                        && !suffix.contains(byte as char)
                })
            {
                let separators: Vec<&str> = self
                    .columns
                    .iter()
                    .map(|other| &*other.suffix)
                    .chain([&*self.prefix])
                    .collect();
                sanitize(&mut cell, &separators, *width > 0 || index + 1 == self.columns.len());
            }
            let is_word =
                || *name != "NodeList" && (is_header || cell.starts_with(char::is_alphabetic));
            if *width > 0 && cell.len() > *width && (*kind != Kind::Untruncated || is_word()) {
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

/// Parses a sort order such as `P,t,-p` into each letter and whether it descends.
pub(crate) fn sort_keys(text: &str) -> Vec<(char, bool)> {
    let mut keys = Vec::new();
    let mut descends = false;
    for letter in text.chars().filter(|letter| !matches!(letter, ',' | '+')).take(100) {
        if letter != '-' {
            keys.push((letter, descends));
        }
        descends = letter == '-';
    }
    keys
}
