//! Numbers as spreadsheets save them, where a point or a comma marks a fraction or thousands.

use super::MAX_SECONDS;
use super::cells::Parsed;

/// The mark before a fraction, if it is known.
pub(super) type Decimal = Option<char>;

const MARKS: [char; 2] = ['.', ','];

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// Whether `mark` divides the digits into groups of thousands.
fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.split(mark);
    whole.chars().all(|character| character == mark || character.is_ascii_digit())
        && groups
            .next()
            .is_some_and(|group| (1..=3).contains(&group.len()) && !group.starts_with('0'))
        && groups.all(|group| group.len() == 3)
}

/// Returns the decimal mark, if the text alone shows which it is.
fn evident_mark(text: &str) -> Decimal {
    let last = text.chars().rfind(|character| MARKS.contains(character))?;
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
    let plain =
        text.replace(|character: char| character == thousands || character.is_whitespace(), "");
    plain.replace(',', ".").parse().ok()
}

/// Parses a number. `decimal` is the column's decimal mark, which is used only if the text is
/// ambiguous.
pub(super) fn number(text: &str, decimal: Decimal, expected: &'static str) -> Parsed<f64> {
    let decimal = evident_mark(text).or(decimal).or((!text.contains(MARKS)).then_some('.')).ok_or(
        "that could be a fraction or thousands, and its column does not settle which; save the \
         numbers without separators",
    )?;
    parse(text, decimal).filter(|value| (0.0..=MAX_SECONDS as f64).contains(value)).ok_or(expected)
}

/// The decimal marks that have been seen in a column's numbers.
#[derive(Clone, Copy, Default)]
pub(super) struct DecimalMarks {
    point: bool,
    comma: bool,
}

impl DecimalMarks {
    pub fn observe(&mut self, cell: &str) {
        // A size such as `1.5G` ends in a unit.
        let text = cell.trim_end_matches(char::is_alphabetic).trim_end();
        let decimal = evident_mark(text).filter(|mark| parse(text, *mark).is_some());
        self.point |= decimal == Some('.');
        self.comma |= decimal == Some(',');
    }

    pub fn decimal(self) -> Decimal {
        (self.point != self.comma).then_some(if self.point { '.' } else { ',' })
    }
}
