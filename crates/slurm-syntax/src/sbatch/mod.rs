//! sbatch's options, from `#SBATCH` lines, `SBATCH_*` variables and the command line.

mod attributes;
mod dependency;
mod environment;
mod error;
mod foreign;
mod options;
mod parse;
mod resources;
mod script;
mod table;

use std::collections::BTreeMap;

pub use attributes::attributes;
pub use environment::{as_variable, exported, from_export_file};
pub use error::SbatchError;
pub use foreign::Reader;
use onequeue_model::{Bytes, NativeOption, Problem};
pub use options::{Options, fix_times, merge};
pub use parse::{COMMAND_LINE, Extra, Parsed, is_site_option, parse_words};
pub use script::{MAX_SCRIPT_BYTES, wrap};
pub use table::{is_known, is_option_variable};

/// A parsed batch script with all its options.
#[derive(Debug)]
pub struct Batch {
    /// The script as it is to be run.
    pub script: Bytes,
    /// The options that take effect, merged from all sources.
    pub given: Vec<NativeOption>,
    /// The meaning of `given`.
    pub options: Options,
    pub warnings: Vec<Problem>,
    /// The script has lines for another scheduler, and its options do not say to ignore them.
    pub has_foreign_directives: bool,
}

/// Reads a job as sbatch does: the command line overrides the environment, which overrides the
/// script. `words` are the command line's options, without the script's name and arguments.
pub fn read(
    script_name: &str,
    script: &[u8],
    environment: &BTreeMap<String, Bytes>,
    words: &[String],
) -> Result<Batch, SbatchError> {
    read_as(Reader::Plain, script_name, script, environment, words)
}

/// Like [`read`], but also reads another scheduler's directives, which override `#SBATCH` lines.
pub fn read_as(
    reader: Reader,
    script_name: &str,
    script: &[u8],
    environment: &BTreeMap<String, Bytes>,
    words: &[String],
) -> Result<Batch, SbatchError> {
    let mut script = script::read(script_name, script)?;
    let from_script = parse::parse_all(&script.directives)?;
    let placed: Vec<_> = words.iter().map(|word| (word.as_str(), COMMAND_LINE)).collect();
    let from_command_line = parse::parse_all(&placed)?;
    let foreign = foreign::options(&script, reader)?;
    let first_foreign = script.text.split(|byte| *byte == b'\n').position(foreign::is_directive);
    if let (Some(index), None, Reader::Portable | Reader::GridEngine) =
        (first_foreign, &foreign, reader)
    {
        let message = "#$ lines are ignored in a script that has #SBATCH lines";
        let hint = "write them as #SBATCH lines, with --sge for what has no equal";
        script.warnings.push(Problem::new(message, hint).at(script.place(index)));
    }
    let from_environment = environment::options(environment);
    let sources = [from_script, foreign.unwrap_or_default(), from_environment, from_command_line];
    let given = options::merge(sources)?;
    let options = Options::of(&given)?;
    let has_foreign_directives = first_foreign.is_some() && !options.ignore_foreign;
    let script::Script { text: script, warnings, .. } = script;
    Ok(Batch { script, given, options, warnings, has_foreign_directives })
}

/// Returns the options of each component that a script's `#SBATCH` lines describe. Only a
/// heterogeneous job has several.
pub fn components(script_name: &str, script: &[u8]) -> Result<Vec<Vec<String>>, SbatchError> {
    let directives = script::read(script_name, script)?.directives;
    let parts = directives.split(|(word, _)| parse::SEPARATORS.contains(&word.as_str()));
    let words = |part| Ok(parse::parse_all(part)?.iter().map(NativeOption::word).collect());
    parts.map(words).collect()
}

/// Reads options from a configuration file, treating each of `lines` as a `#SBATCH` line.
pub fn read_lines(lines: &[String], place: &str) -> Result<Vec<NativeOption>, SbatchError> {
    let mut words = Vec::new();
    for line in lines {
        let line = script::split(line).map_err(|kind| kind.at(place))?;
        words.extend(line.into_iter().map(|word| (word, place.to_owned())));
    }
    options::merge([parse::parse_all(&words)?])
}
