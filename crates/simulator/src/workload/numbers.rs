//! Numbers as spreadsheets save them, where a point or a comma marks a fraction or thousands.

use super::MAX_SECONDS;
use super::cells::Read;

/// The mark before a fraction, if it is known.
pub(super) type Decimal = Option<char>;

const MARKS: [char; 2] = ['.', ','];

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// Whether the marks part it into thousands.
fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.split(mark);
    whole.chars().all(|it| it == mark || it.is_ascii_digit())
        && groups.next().is_some_and(|it| (1..=3).contains(&it.len()) && !it.starts_with('0'))
        && groups.all(|it| it.len() == 3)
}

/// What the text alone shows.
fn shown(text: &str) -> Decimal {
    let last = text.chars().rfind(|it| MARKS.contains(it))?;
    match (is_grouped(text, last), text.matches(last).count()) {
        (true, 1) => None,
        (true, _) => Some(other(last)),
        (false, _) => Some(last),
    }
}

fn parse(text: &str, decimal: char) -> Option<f64> {
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let thousands = other(decimal);
    if fraction.contains(thousands) || (whole.contains(thousands) && !is_grouped(whole, thousands))
    {
        return None;
    }
    let plain = text.replace(|it: char| it == thousands || it.is_whitespace(), "");
    plain.replace(',', ".").parse().ok()
}

/// `decimal` is the column's, and counts only where the text can be read in two ways.
pub(super) fn number(text: &str, decimal: Decimal, expected: &'static str) -> Read<f64> {
    let decimal = shown(text).or(decimal).or((!text.contains(MARKS)).then_some('.')).ok_or(
        "that could be a fraction or thousands, and its column does not settle which; save the \
         numbers without separators",
    )?;
    parse(text, decimal).filter(|it| (0.0..=MAX_SECONDS as f64).contains(it)).ok_or(expected)
}

/// The marks that a column's numbers have been seen to put before a fraction.
#[derive(Clone, Copy, Default)]
pub(super) struct Habit {
    point: bool,
    comma: bool,
}

impl Habit {
    pub fn learn(&mut self, cell: &str) {
        // A size has a unit.
        let text = cell.trim_end_matches(char::is_alphabetic).trim_end();
        let decimal = shown(text).filter(|mark| parse(text, *mark).is_some());
        self.point |= decimal == Some('.');
        self.comma |= decimal == Some(',');
    }

    pub fn decimal(self) -> Decimal {
        (self.point != self.comma).then_some(if self.point { '.' } else { ',' })
    }
}
