//! The grammar of GNU `getopt_long`, as sbatch uses it: bundles, joined values, abbreviations, and
//! an end at the first word that is no option.

use onequeue_model::NativeOption;

use super::error::{Fault, SbatchError};
use super::table::{self, Takes};

pub const COMMAND_LINE: &str = "command line";

/// An option that a command adds to sbatch's. It must be written in full, so that it makes none
/// of sbatch's abbreviations ambiguous.
#[derive(Clone, Copy, Debug)]
pub struct Extra {
    pub name: &'static str,
    pub takes_value: bool,
}

/// Onequeue's own options for a job, which may stand wherever sbatch's do.
const OWN: [Extra; 7] = [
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
    /// How many words the options took, with a closing `--`.
    pub used: usize,
}

/// Reads the options at the start of a command line.
pub fn parse_words(words: &[String], extras: &[Extra]) -> Result<Parsed, SbatchError> {
    let placed: Vec<_> = words.iter().map(|word| (word.as_str(), COMMAND_LINE)).collect();
    parse(&placed, extras)
}

/// Reads words, each with its place, that must all be options.
pub(super) fn parse_all<S: AsRef<str>>(words: &[(S, S)]) -> Result<Vec<NativeOption>, SbatchError> {
    let words: Vec<_> = words.iter().map(|(word, place)| (word.as_ref(), place.as_ref())).collect();
    let parsed = parse(&words, &[])?;
    match words.get(parsed.used) {
        Some((word, place)) if [":", "hetjob", "packjob"].contains(word) => {
            let hint = "submit it with Slurm's sbatch; Onequeue will adopt and follow it";
            Err(Fault::Unsupported { what: "heterogeneous jobs are", hint }.at(place))
        }
        Some((word, place)) => Err(Fault::Stray((*word).to_owned()).at(place)),
        None => Ok(parsed.options),
    }
}

fn parse(words: &[(&str, &str)], extras: &[Extra]) -> Result<Parsed, SbatchError> {
    let mut options = Vec::new();
    let mut rest = words.iter().peekable();
    while let Some(&(word, place)) = rest.next_if(|(word, _)| word.starts_with('-') && *word != "-")
    {
        let found = match word.strip_prefix("--") {
            Some("") => break,
            Some(long) => read_long(long, extras).map(|found| vec![found]),
            None => read_bundle(word.get(1..).unwrap_or_default()),
        };
        for (name, takes, joined) in found.map_err(|fault| fault.at(place))? {
            let value = match (takes, joined) {
                (Takes::Nothing, Some(_)) => {
                    return Err(Fault::UnwantedValue(name.into()).at(place));
                }
                // A value is never taken from the next line, where it would swallow an option.
                (Takes::Value, None) => match rest.next_if(|(_, next)| *next == place) {
                    Some((value, _)) => Some(*value),
                    None => return Err(Fault::MissingValue(name.into()).at(place)),
                },
                (_, joined) => joined,
            };
            let value = value.map(str::to_owned);
            options.push(NativeOption { name: name.to_owned(), value, place: place.to_owned() });
        }
    }
    Ok(Parsed { options, used: words.len() - rest.len() })
}

type Found<'a> = (&'a str, Takes, Option<&'a str>);

fn read_long<'a>(word: &'a str, extras: &[Extra]) -> Result<Found<'a>, Fault> {
    let (name, value) = word.split_once('=').map_or((word, None), |(n, v)| (n, Some(v)));
    if let Some(extra) = extras.iter().chain(&OWN).find(|extra| extra.name == name) {
        return Ok((name, if extra.takes_value { Takes::Value } else { Takes::Nothing }, value));
    }
    if let Some((name, takes)) = table::long(name) {
        return Ok((name, takes, value));
    }
    let plausible = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let matches: Vec<_> =
        table::options().filter(|(known, _)| plausible && known.starts_with(name)).collect();
    match (&matches[..], table::nearest(name)) {
        (&[(name, takes)], _) => Ok((name, takes, value)),
        // It may be a site's own option or a newer Slurm's: the cluster has the last word.
        ([], None) if plausible => Ok((name, Takes::OptionalValue, value)),
        ([], nearest) => Err(Fault::UnknownOption { option: format!("--{name}"), nearest }),
        (several, _) => Err(Fault::Ambiguous {
            option: name.to_owned(),
            candidates: several.iter().map(|(name, _)| *name).collect(),
        }),
    }
}

fn read_bundle(letters: &str) -> Result<Vec<Found<'_>>, Fault> {
    let mut found = Vec::new();
    let mut rest = letters.chars();
    while let Some(letter) = rest.next() {
        let unknown = || Fault::UnknownOption { option: format!("-{letter}"), nearest: None };
        let (name, takes) = table::short(letter).ok_or_else(unknown)?;
        if takes != Takes::Nothing {
            found.push((name, takes, Some(rest.as_str()).filter(|value| !value.is_empty())));
            break;
        }
        found.push((name, takes, None));
    }
    Ok(found)
}
