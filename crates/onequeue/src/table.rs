//! Lays rows out to fit a width: long text is cut first, then the least needed columns go.

use onequeue_model::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: usize = 2;

#[derive(Clone, Copy)]
pub enum Fit {
    Whole,
    /// Cut as needed, to between these widths.
    Cut(usize, usize),
    /// Left out if the rest would not fit. The rightmost goes first.
    Optional,
}

/// Zero is the width of a column that is left out.
fn fit(columns: &[(&str, Fit)], natural: &[usize], room: usize) -> Vec<usize> {
    let bounds = |((_, fit), natural): (&(&str, Fit), &usize)| match *fit {
        Fit::Cut(least, most) => (least.min(*natural), most.min(*natural)),
        _ => (*natural, *natural),
    };
    let (mut least, mut widths): (Vec<_>, Vec<_>) = columns.iter().zip(natural).map(bounds).unzip();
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
        if total(&least) > room {
            (least[index], widths[index]) = (0, 0);
        }
    }
    while total(&widths) > room {
        let Some(widest) = (0..widths.len())
            .filter(|i| widths[*i] > least[*i])
            .max_by_key(|i| widths[*i] - least[*i])
        else {
            break;
        };
        widths[widest] -= 1;
    }
    widths
}

fn put_cell(line: &mut String, text: &str, width: usize) {
    let mut used = text.width();
    if used <= width {
        line.push_str(text);
    } else {
        used = 1;
        for c in text.chars() {
            match used + c.width().unwrap_or(0) {
                next if next <= width => used = next,
                _ => break,
            }
            line.push(c);
        }
        line.push('…');
    }
    line.extend(std::iter::repeat_n(' ', width.saturating_sub(used) + GAP));
}

pub fn render<const N: usize>(
    columns: [(&str, Fit); N],
    rows: impl Iterator<Item = [String; N]>,
    room: Option<usize>,
) -> String {
    let safe = |cell: String| match printable(&cell) {
        std::borrow::Cow::Owned(spelled_out) => spelled_out,
        _ => cell,
    };
    let header = columns.map(|(title, _)| title.to_owned());
    let rows: Vec<[String; N]> =
        [header].into_iter().chain(rows.map(|row| row.map(safe))).collect();
    let natural: [usize; N] =
        std::array::from_fn(|index| rows.iter().map(|row| row[index].width()).max().unwrap_or(0));
    let widths = fit(&columns, &natural, room.unwrap_or(usize::MAX));
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths).filter(|(_, width)| **width > 0) {
            put_cell(&mut text, cell, *width);
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(room: Option<usize>) -> String {
        let columns = [("ID", Fit::Whole), ("USER", Fit::Optional), ("NAME", Fit::Cut(5, 40))];
        let rows = [["1", "ann", "日本語の名前"], ["22", "bob", "a\nb"]];
        render(columns, rows.into_iter().map(|row| row.map(String::from)), room)
    }

    #[test]
    fn text_is_cut_before_a_column_goes() {
        assert_eq!(at(None), "ID  USER  NAME\n1   ann   日本語の名前\n22  bob   a\\nb\n");
        assert_eq!(at(Some(16)), "ID  USER  NAME\n1   ann   日本…\n22  bob   a\\nb\n");
        assert_eq!(at(Some(12)), "ID  NAME\n1   日本語…\n22  a\\nb\n");
    }
}
