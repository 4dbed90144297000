//! Splits a table into cells: a spreadsheet's export, or sacct's output with or without `-P`.

use std::collections::HashMap;

use super::columns::Columns;
use super::{LineError, TraceJob};

type RowHandler<'a> = &'a mut dyn FnMut(u64, &[&str]) -> Result<(), LineError>;

/// Reads sacct's output without `-P`, in which the dashes under the header give the columns'
/// widths.
fn aligned(text: &str, dashes: &str, take: RowHandler<'_>) -> Result<(), LineError> {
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

/// Returns the offset of a quote that is never closed. Such a cell would swallow the following
/// lines, up to the end of the file or to the quote that opens another cell.
fn open_quote(record: &[u8], delimiter: u8) -> Option<usize> {
    let find = |byte: u8, from: usize| {
        Some(from + record.get(from..)?.iter().position(|other| *other == byte)?)
    };
    let mut cell = 0;
    loop {
        let mut end = cell;
        if record.get(cell) == Some(&b'"') {
            // Two quotes stand for one, which is as if the cell were closed and opened again.
            while record.get(end) == Some(&b'"') {
                let Some(closing) = find(b'"', end + 1) else { return Some(cell) };
                end = closing + 1;
            }
            let rest = &record[end..find(delimiter, end).unwrap_or(record.len())];
            if record[cell..end].contains(&b'\n') && !rest.trim_ascii().is_empty() {
                return Some(cell);
            }
        }
        cell = find(delimiter, end)? + 1;
    }
}

fn line_ends(text: &[u8]) -> u64 {
    text.iter().filter(|byte| **byte == b'\n').count() as u64
}

fn delimited(text: &str, header: &str, take: RowHandler<'_>) -> Result<(), LineError> {
    let delimiter = ['|', '\t', ';', ',']
        .into_iter()
        .max_by_key(|candidate| header.matches(*candidate).count());
    let delimiter = delimiter.unwrap_or(',') as u8;
    let has_quotes = delimiter != b'|' && text.contains('"');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .quoting(has_quotes)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // The CSV reader's own line count falls behind after a blank line or a CRLF.
    let mut record = csv::StringRecord::new();
    let mut line = 1;
    let mut counted = 0;
    while reader
        .read_record(&mut record)
        .map_err(|error| LineError::new(line, error.to_string(), "save it as CSV"))?
    {
        let rest = &text.as_bytes()[counted..];
        let from = record.position().map_or(0, |position| position.byte() as usize - counted);
        let before =
            from + rest[from..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        line += line_ends(&rest[..before]);
        counted += before;
        let raw =
            text.as_bytes().get(counted..reader.position().byte() as usize).unwrap_or_default();
        if has_quotes && let Some(offset) = open_quote(raw, delimiter) {
            let why = "it opens a double quote that is not closed".to_owned();
            let hint = "close the quote at the end of its value, or remove it";
            return Err(LineError::new(line + line_ends(&raw[..offset]), why, hint));
        }
        take(line, &record.iter().map(|cell| cell.trim().trim_matches('"')).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// Whether the line is a comment, or the `sep=` line by which a spreadsheet names its separator.
fn is_comment(line: &str) -> bool {
    line.starts_with('#') || line.trim_start_matches('"').starts_with("sep=")
}

pub(super) fn read(
    text: &str,
    take: &mut impl FnMut(Option<TraceJob>) -> Result<(), LineError>,
) -> Result<(), LineError> {
    if text.starts_with("PK\u{3}\u{4}") || text.contains('\0') {
        return Err(LineError::new(
            1,
            "it is not text".to_owned(),
            "save a spreadsheet as CSV, and unpack a compressed file",
        ));
    }
    // A title or a note may stand above the header.
    let is_header = |line: &str| {
        let lower = line.to_lowercase();
        ["submit", "partition", "cpus"].iter().all(|name| lower.contains(name)) && !is_comment(line)
    };
    let first = || text.lines().position(|line| !line.trim().is_empty() && !is_comment(line));
    let titles = text.lines().take(20).position(is_header).or_else(first).unwrap_or(0);
    let each_row = |take: RowHandler<'_>| {
        let mut row = |line: u64, cells: &[&str]| {
            let is_blank = cells.iter().all(|cell| cell.is_empty());
            if is_blank || line <= titles as u64 { Ok(()) } else { take(line, cells) }
        };
        match text.lines().nth(titles + 1) {
            Some(dashes) if dashes.contains('-') && dashes.trim_matches(['-', ' ']).is_empty() => {
                aligned(text, dashes, &mut row)
            }
            _ => delimited(text, text.lines().nth(titles).unwrap_or_default(), &mut row),
        }
    };
    let mut header = None::<(u64, Columns)>;
    each_row(&mut |line, cells| {
        match &mut header {
            Some((_, columns)) => columns.observe(cells),
            None => header = Some((line, Columns::new(line, cells)?)),
        }
        Ok(())
    })?;
    let Some((header, mut columns)) = header else { return Ok(()) };
    let mut lines_of_ids = HashMap::new();
    each_row(&mut |line, cells| {
        if line <= header || columns.is_step(cells) || (cells.len() == 1 && is_comment(cells[0])) {
            return Ok(());
        }
        let job = columns.parse_job(line, cells)?;
        // sacct can list a job once for each of its runs.
        if !columns.is_sacct
            && let Some(TraceJob { id, .. }) = &job
            && let Some(first) = lines_of_ids.insert(id.clone(), line)
        {
            return Err(LineError::new(
                line,
                format!("the id '{id:.40}' is also on line {first}"),
                "give each job its own",
            ));
        }
        take(job)
    })
}
