//! Splits a `slurm.conf` into statements, removing comments and joining continued lines.

use onequeue_model::Problem;

use super::Setting;

/// The most settings on one line: several times what a real line has.
const MAX_SETTINGS: usize = 200;

pub(super) struct Statement<'a> {
    file: &'a str,
    pub text: String,
    /// For each joined line, its offset in `text` and its number in the file.
    lines: Vec<(usize, usize)>,
}

/// A backslash keeps a `#` from beginning a comment.
fn without_comment(line: &str) -> String {
    let is_comment = |(offset, _): &(usize, &str)| {
        !line.get(..*offset).is_some_and(|before| before.ends_with('\\'))
    };
    let end = line.match_indices('#').find(is_comment).map_or(line.len(), |(offset, _)| offset);
    line.get(..end).unwrap_or(line).trim_end().replace("\\#", "#")
}

pub(super) fn statements<'a>(file: &'a str, text: &str) -> Vec<Statement<'a>> {
    let mut statements = Vec::<Statement<'a>>::new();
    let mut continues = false;
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let line = without_comment(line);
        if !continues {
            statements.push(Statement { file, text: String::new(), lines: Vec::new() });
        }
        continues = line.ends_with('\\');
        if let Some(statement) = statements.last_mut() {
            statement.lines.push((statement.text.len(), number));
            statement.text += line.strip_suffix('\\').unwrap_or(&line);
        }
    }
    statements.retain(|statement| !statement.text.trim().is_empty());
    statements
}

impl Statement<'_> {
    /// Returns the `FILE:LINE` at which `rest`, a suffix of the text, begins.
    pub fn place(&self, rest: &str) -> String {
        let offset = self.text.len() - rest.len();
        let line = self.lines.partition_point(|(start, _)| *start <= offset).saturating_sub(1);
        format!("{}:{}", self.file, self.lines.get(line).map_or(0, |(_, number)| *number))
    }

    pub fn settings(&self) -> Result<Vec<Setting>, Problem> {
        let mut settings = Vec::new();
        let mut rest = self.text.trim_start();
        while !rest.is_empty() {
            let place = self.place(rest);
            if settings.len() == MAX_SETTINGS {
                let message =
                    format!("the line has more settings than the limit of {MAX_SETTINGS}");
                return Err(Problem::new(message, "check that this is a slurm.conf").at(place));
            }
            let is_in_key =
                |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '[' | ']');
            let (key, after) = rest.split_at(rest.find(|c| !is_in_key(c)).unwrap_or(rest.len()));
            // Slurm treats `+=`, `-=`, `*=` and `/=` as `=`.
            let after = after.trim_start();
            let after = after.strip_prefix(['+', '-', '*', '/']).unwrap_or(after);
            let Some(after) = after.strip_prefix('=').filter(|_| !key.is_empty()) else {
                let word = rest.split_whitespace().next().unwrap_or(rest);
                let hint = "write KEY=VALUE, with quotes around a value that has spaces, and none inside a list";
                return Err(Problem::new(format!("'{word:.60}' is not a setting"), hint).at(place));
            };
            let unclosed = || {
                Problem::new(format!("the quote in {key:.60} is not closed"), "close it").at(&place)
            };
            let after = after.trim_start();
            let (value, after) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').ok_or_else(unclosed)?,
                None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
            };
            settings.push(Setting { key: key.to_owned(), value: value.to_owned(), place });
            rest = after.trim_start();
        }
        Ok(settings)
    }
}
