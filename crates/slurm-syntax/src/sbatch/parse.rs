//! Parses sbatch's options. They end at the first word that is not an option.

use onequeue_model::NativeOption;

use super::error::{ErrorKind, SbatchError};
use super::table;
use crate::getopt::{self, Spelling, Takes};

/// The `place` of an option that was given on the command line.
pub const COMMAND_LINE: &str = "command line";

/// The words that separate the components of a heterogeneous job.
pub(super) const SEPARATORS: [&str; 3] = [":", "hetjob", "packjob"];

/// An option that a command adds to sbatch's. It must be written in full, so that it makes none
/// of sbatch's abbreviations ambiguous.
#[derive(Clone, Copy, Debug)]
pub struct Extra {
    pub name: &'static str,
    pub takes_value: bool,
}

/// Onequeue's own options for a job, which are accepted wherever sbatch's are.
const ONEQUEUE_OPTIONS: [Extra; 7] = [
    Extra { name: "job-ids", takes_value: true },
    Extra { name: "copy-in", takes_value: true },
    Extra { name: "copy-out", takes_value: true },
    Extra { name: "sge", takes_value: true },
    Extra { name: "pbs", takes_value: true },
    Extra { name: "route", takes_value: true },
    Extra { name: "no-local-files", takes_value: false },
];

#[derive(Debug, PartialEq, Eq)]
pub struct Parsed {
    pub options: Vec<NativeOption>,
    /// How many words the options took up, including a closing `--`.
    pub used: usize,
}

/// Reads the options at the start of a command line.
pub fn parse_words(words: &[String], extras: &[Extra]) -> Result<Parsed, SbatchError> {
    let placed: Vec<_> = words.iter().map(|word| (word.as_str(), COMMAND_LINE)).collect();
    parse(&placed, extras, false)
}

/// Parses words that must all be options. Each word is paired with its place.
pub(super) fn parse_all<S: AsRef<str>>(words: &[(S, S)]) -> Result<Vec<NativeOption>, SbatchError> {
    let words: Vec<_> = words.iter().map(|(word, place)| (word.as_ref(), place.as_ref())).collect();
    let parsed = parse(&words, &[], true)?;
    match words.get(parsed.used) {
        Some((word, place)) if SEPARATORS.contains(word) => {
            let hint = "submit it with the drop-in sbatch, which passes it to one Slurm cluster";
            Err(ErrorKind::Unsupported { what: "heterogeneous jobs are", hint }.at(place))
        }
        Some((word, place)) => Err(ErrorKind::Stray((*word).to_owned()).at(place)),
        None => Ok(parsed.options),
    }
}

/// Whether the option is neither sbatch's nor Onequeue's, so that only a cluster knows its form.
pub fn is_site_option(name: &str, extras: &[Extra]) -> bool {
    !table::is_known(name) && extras.iter().chain(&ONEQUEUE_OPTIONS).all(|extra| extra.name != name)
}

/// With `has_no_operands`, a word that follows a site's option and is no option must be its value.
fn parse(
    words: &[(&str, &str)],
    extras: &[Extra],
    has_no_operands: bool,
) -> Result<Parsed, SbatchError> {
    let mut options = Vec::new();
    let mut rest = words.iter().peekable();
    while let Some(&(word, place)) = rest.next_if(|(word, _)| getopt::is_option(word)) {
        if word == "--" {
            break;
        }
        let has_value = rest.peek().is_some_and(|(next, next_place)| {
            has_no_operands
                && *next_place == place
                && !getopt::is_option(next)
                && !SEPARATORS.contains(next)
        });
        let look_up = |spelling| match spelling {
            Spelling::Long(name) => look_up_long(name, extras).map(|(name, takes)| {
                (name, if has_value && is_site_option(name, extras) { Takes::Value } else { takes })
            }),
            Spelling::Short(letter) => table::short(letter).ok_or_else(|| {
                ErrorKind::UnknownOption { option: format!("-{letter}"), nearest: None }
            }),
        };
        // A value is never taken from the next line, where it would swallow an option.
        let next_word = || rest.next_if(|(_, next)| *next == place).map(|(value, _)| *value);
        let found = getopt::read_word(word, look_up, next_word).map_err(|error| match error {
            getopt::Error::Unknown(kind) => kind.at(place),
            getopt::Error::MissingValue(name, _) => ErrorKind::MissingValue(name.into()).at(place),
            getopt::Error::UnwantedValue(name) => ErrorKind::UnwantedValue(name.into()).at(place),
        })?;
        options.extend(found.into_iter().map(|(name, value)| NativeOption {
            name: name.to_owned(),
            value: value.map(str::to_owned),
            place: place.to_owned(),
        }));
    }
    Ok(Parsed { options, used: words.len() - rest.len() })
}

/// Returns the full name of a long option, which may be abbreviated.
fn look_up_long<'a>(name: &'a str, extras: &[Extra]) -> Result<(&'a str, Takes), ErrorKind> {
    if let Some(extra) = extras.iter().chain(&ONEQUEUE_OPTIONS).find(|extra| extra.name == name) {
        return Ok((name, if extra.takes_value { Takes::Value } else { Takes::Nothing }));
    }
    if let Some(exact) = table::long(name) {
        return Ok(exact);
    }
    let plausible = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let matches: Vec<_> =
        table::options().filter(|(known, _)| plausible && known.starts_with(name)).collect();
    match (&matches[..], table::nearest(name)) {
        (&[only], _) => Ok(only),
        // This may be a site's own option or a newer Slurm's, so the cluster decides.
        ([], None) if plausible => Ok((name, Takes::OptionalValue)),
        ([], nearest) => Err(ErrorKind::UnknownOption { option: format!("--{name}"), nearest }),
        (several, _) => Err(ErrorKind::Ambiguous {
            option: name.to_owned(),
            candidates: several.iter().map(|(name, _)| *name).collect(),
        }),
    }
}
