//! Cuts a table into cells: a spreadsheet's export, or sacct's output with or without `-P`.

use std::collections::HashMap;

use super::columns::Columns;
use super::{Fault, Work};

type Take<'a> = &'a mut dyn FnMut(u64, &[&str]) -> Result<(), Fault>;

/// sacct without `-P`, where the dashes under the header give the columns.
fn aligned(text: &str, dashes: &str, take: Take<'_>) -> Result<(), Fault> {
    for (number, mut rest) in (1..).zip(text.lines()).filter(|(_, line)| *line != dashes) {
        let cell = |dashes: &str| {
            let cell;
            (cell, rest) = rest.split_at(rest.floor_char_boundary(dashes.len() + 1));
            cell.trim()
        };
        take(number, &dashes.split_whitespace().map(cell).collect::<Vec<_>>())?;
    }
    Ok(())
}

fn delimited(text: &str, header: &str, take: Take<'_>) -> Result<(), Fault> {
    let delimiter = ['|', '\t', ';', ','].into_iter().max_by_key(|it| header.matches(*it).count());
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter.unwrap_or(',') as u8)
        .quoting(delimiter != Some('|'))
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // The reader's own count of lines is behind after a blank line or a CRLF.
    let (mut record, mut line, mut counted) = (csv::StringRecord::new(), 1, 0);
    while reader
        .read_record(&mut record)
        .map_err(|it| Fault(line, it.to_string(), "save it as CSV"))?
    {
        let rest = &text.as_bytes()[counted..];
        let from = record.position().map_or(0, |it| it.byte() as usize - counted);
        let before =
            from + rest[from..].iter().take_while(|it| matches!(it, b'\r' | b'\n')).count();
        line += rest[..before].iter().filter(|it| **it == b'\n').count() as u64;
        counted += before;
        take(line, &record.iter().map(|cell| cell.trim().trim_matches('"')).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// A comment, or the line by which a spreadsheet names its separator.
fn is_aside(line: &str) -> bool {
    line.starts_with('#') || line.trim_start_matches('"').starts_with("sep=")
}

pub(super) fn read(
    text: &str,
    take: &mut impl FnMut(Option<Work>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if text.starts_with("PK\u{3}\u{4}") || text.contains('\0') {
        return Err(Fault(
            1,
            "it is not text".to_owned(),
            "save a spreadsheet as CSV, and unpack a compressed file",
        ));
    }
    // A title or a note may stand above the header.
    let is_header = |line: &str| {
        let lower = line.to_lowercase();
        ["submit", "partition", "cpus"].iter().all(|name| lower.contains(name)) && !is_aside(line)
    };
    let first = || text.lines().position(|line| !line.trim().is_empty() && !is_aside(line));
    let titles = text.lines().take(20).position(is_header).or_else(first).unwrap_or(0);
    let (mut columns, mut lines_of_ids) = (None::<Columns>, HashMap::new());
    let mut row = |line: u64, cells: &[&str]| {
        if cells.iter().all(|cell| cell.is_empty()) || line <= titles as u64 {
            return Ok(());
        }
        let Some(columns) = &columns else {
            return Columns::new(line, cells).map(|it| columns = Some(it));
        };
        if columns.is_step(cells) || (cells.len() == 1 && is_aside(cells[0])) {
            return Ok(());
        }
        let work = columns.work(line, cells)?;
        // sacct can list a job once for each of its runs.
        if let Some(Work { id, .. }) = work.as_ref().filter(|_| !columns.is_sacct)
            && let Some(first) = lines_of_ids.insert(id.clone(), line)
        {
            return Err(Fault(
                line,
                format!("the id '{id:.40}' is also on line {first}"),
                "give each job its own",
            ));
        }
        take(work)
    };
    match text.lines().nth(titles + 1) {
        Some(dashes) if dashes.contains('-') && dashes.trim_matches(['-', ' ']).is_empty() => {
            aligned(text, dashes, &mut row)
        }
        _ => delimited(text, text.lines().nth(titles).unwrap_or_default(), &mut row),
    }
}
