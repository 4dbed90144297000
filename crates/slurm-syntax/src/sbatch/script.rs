//! A batch script: its text as it should run, and the `#SBATCH` lines at its head.

use onequeue_model::{Bytes, Problem};

use super::error::{ErrorKind, SbatchError};

/// Slurm's own default limit.
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
const MAX_WARNINGS: usize = 10;
const DIRECTIVE: &str = "#SBATCH";

pub(super) struct Script {
    pub text: Bytes,
    /// Each word of the directives, with its file and line.
    pub directives: Vec<(String, String)>,
    pub warnings: Vec<Problem>,
    name: String,
    /// The line of the saved file on which `text` begins.
    first_line: usize,
}

impl Script {
    /// Returns the place of the line with this index in `text`.
    pub fn place(&self, index: usize) -> String {
        format!("{}:{}", self.name, self.first_line + index)
    }
}

/// Returns the script for `--wrap`. A `:` line comes first, so that the command is not searched for
/// directives.
pub fn wrap(command: &[u8]) -> Vec<u8> {
    [b"#!/bin/sh\n:\n", command, b"\n"].concat()
}

pub(super) fn read(name: &str, saved: &[u8]) -> Result<Script, SbatchError> {
    if saved.len() > MAX_SCRIPT_BYTES {
        return Err(ErrorKind::ScriptTooLarge.at(name));
    }
    if saved.contains(&0) {
        return Err(ErrorKind::NulInScript.at(name));
    }
    let saved = saved.strip_prefix("\u{feff}".as_bytes()).unwrap_or(saved);
    let body = saved.trim_ascii_start();
    let lines_in = |bytes: &[u8]| bytes.split(|b| *b == b'\n').count();
    let first_line = 1 + lines_in(saved) - lines_in(body);
    let place = |index: usize| format!("{name}:{}", first_line + index);

    let mut lines: Vec<&[u8]> = body.split(|b| *b == b'\n').collect();
    // In a script with Unix line ends, a carriage return is data: a here-document's, or an archive's.
    if lines.first().is_some_and(|line| line.ends_with(b"\r")) {
        lines.iter_mut().for_each(|line| *line = line.strip_suffix(b"\r").unwrap_or(line));
    }
    match lines.first().map(|line| line.strip_prefix(b"#!").map(<[u8]>::trim_ascii)) {
        _ if body.is_empty() => return Err(ErrorKind::EmptyScript.at(name)),
        Some(Some(line)) if line.contains(&b'\r') => {
            return Err(ErrorKind::BareCarriageReturn.at(name));
        }
        Some(Some(line)) if !line.is_empty() => {}
        _ => return Err(ErrorKind::NoInterpreter.at(&place(0))),
    }

    let text = Bytes(lines.join(&b'\n'));
    let mut script = Script {
        text,
        directives: Vec::new(),
        warnings: Vec::new(),
        name: name.to_owned(),
        first_line,
    };
    let mut first_command = None;
    for (index, line) in lines.iter().enumerate() {
        let line = String::from_utf8_lossy(line);
        let trimmed = line.trim_start();
        let ignored = |why: String, hint| {
            Problem::new(format!("this {DIRECTIVE} line is ignored: {why}"), hint).at(place(index))
        };
        match (line.strip_prefix(DIRECTIVE), first_command) {
            (Some(words), None) => {
                let words = split(words).map_err(|kind| kind.at(&place(index)))?;
                script.directives.extend(words.into_iter().map(|word| (word, place(index))));
            }
            (Some(_), Some(command)) => script.warnings.push(ignored(
                format!("it comes after the first command, on line {}", first_line + command),
                "move it above that command",
            )),
            (None, None) if trimmed.starts_with(DIRECTIVE) => {
                let hint = "start it in the first column";
                script.warnings.push(ignored("it is indented".to_owned(), hint));
            }
            (None, None) if !trimmed.is_empty() && !trimmed.starts_with('#') => {
                first_command = Some(index);
            }
            (None, _) => {}
        }
        if script.warnings.len() >= MAX_WARNINGS && first_command.is_some() {
            break;
        }
    }
    script.warnings.truncate(MAX_WARNINGS);
    Ok(script)
}

/// Splits a directive into words. Unlike in a shell, a backslash works inside either kind of
/// quote, and a `#` starts a comment in the middle of a word too.
pub(super) fn split(line: &str) -> Result<Vec<String>, ErrorKind> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => word.get_or_insert_default().extend(chars.next()),
            (c, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            ('#', None) => break,
            (c, None) if c.is_whitespace() => words.extend(word.take()),
            (c, _) => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word.filter(|word| !word.is_empty() || !line.ends_with('\\')));
    quote.map_or(Ok(words), |open| Err(ErrorKind::OpenQuote(open)))
}
