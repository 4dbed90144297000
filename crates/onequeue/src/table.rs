//! Lays out a table to fit the terminal's width. Long text is truncated first, and then optional
//! columns are dropped.

use onequeue_model::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: usize = 2;

/// How a column behaves when the table is too wide.
#[derive(Clone, Copy)]
pub enum Fit {
    /// Always shown in full.
    Whole,
    /// Always shown in full, and aligned on the right.
    Number,
    /// Truncated as needed, to between this minimum and maximum width.
    Cut(usize, usize),
    /// Dropped if the other columns would not fit. The rightmost optional column is dropped first.
    Optional,
}

/// Returns each column's width, which is zero for a dropped column. `natural` has the width of each
/// column's longest cell.
fn column_widths(columns: &[(&str, Fit)], natural: &[usize], max_width: usize) -> Vec<usize> {
    let bounds = |((_, fit), natural): (&(&str, Fit), &usize)| match *fit {
        Fit::Cut(minimum, maximum) => (minimum.min(*natural), maximum.min(*natural)),
        _ => (*natural, *natural),
    };
    let (mut minimum, mut widths): (Vec<_>, Vec<_>) =
        columns.iter().zip(natural).map(bounds).unzip();
    let total = |widths: &[usize]| {
        widths
            .iter()
            .filter(|width| **width > 0)
            .map(|width| width + GAP)
            .sum::<usize>()
            .saturating_sub(GAP)
    };
    for (index, _) in
        columns.iter().enumerate().rev().filter(|(_, (_, fit))| matches!(fit, Fit::Optional))
    {
        if total(&minimum) > max_width {
            minimum[index] = 0;
            widths[index] = 0;
        }
    }
    while total(&widths) > max_width {
        let Some(widest) = (0..widths.len())
            .filter(|index| widths[*index] > minimum[*index])
            .max_by_key(|index| widths[*index] - minimum[*index])
        else {
            break;
        };
        widths[widest] -= 1;
    }
    widths
}

fn push_cell(line: &mut String, text: &str, width: usize) {
    let mut used = text.width();
    if used <= width {
        line.push_str(text);
    } else {
        used = 1;
        for character in text.chars() {
            match used + character.width().unwrap_or(0) {
                next if next <= width => used = next,
                _ => break,
            }
            line.push(character);
        }
        line.push('…');
    }
    line.extend(std::iter::repeat_n(' ', width.saturating_sub(used) + GAP));
}

pub fn render<const N: usize>(
    columns: [(&str, Fit); N],
    rows: impl Iterator<Item = [String; N]>,
    max_width: Option<usize>,
) -> String {
    let escape = |cell: String| match printable(&cell) {
        std::borrow::Cow::Owned(escaped) => escaped,
        _ => cell,
    };
    let header = columns.map(|(title, _)| title.to_owned());
    let rows: Vec<[String; N]> =
        [header].into_iter().chain(rows.map(|row| row.map(escape))).collect();
    let natural: [usize; N] =
        std::array::from_fn(|index| rows.iter().map(|row| row[index].width()).max().unwrap_or(0));
    let widths = column_widths(&columns, &natural, max_width.unwrap_or(usize::MAX));
    let mut text = String::new();
    for row in &rows {
        for ((cell, width), (_, fit)) in row.iter().zip(&widths).zip(columns) {
            match fit {
                _ if *width == 0 => {}
                Fit::Number => push_cell(&mut text, &format!("{cell:>width$}"), *width),
                _ => push_cell(&mut text, cell, *width),
            }
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render_at(max_width: Option<usize>) -> String {
        let columns = [("ID", Fit::Whole), ("USER", Fit::Optional), ("NAME", Fit::Cut(5, 40))];
        let rows = [["1", "ann", "日本語の名前"], ["22", "bob", "a\nb"]];
        render(columns, rows.into_iter().map(|row| row.map(String::from)), max_width)
    }

    #[test]
    fn text_is_truncated_before_a_column_is_dropped() {
        assert_eq!(render_at(None), "ID  USER  NAME\n1   ann   日本語の名前\n22  bob   a\\nb\n");
        assert_eq!(render_at(Some(16)), "ID  USER  NAME\n1   ann   日本…\n22  bob   a\\nb\n");
        assert_eq!(render_at(Some(12)), "ID  NAME\n1   日本語…\n22  a\\nb\n");
    }
}
