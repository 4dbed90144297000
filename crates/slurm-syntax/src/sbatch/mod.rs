//! sbatch's options, from `#SBATCH` lines, `SBATCH_*` variables and the command line.

mod attributes;
mod dependency;
mod environment;
mod error;
mod options;
mod parse;
mod resources;
mod script;
mod table;

use std::collections::BTreeMap;

pub use attributes::attributes;
pub use environment::{exported, from_export_file};
pub use error::SbatchError;
use onequeue_model::{Bytes, NativeOption, Problem};
pub use options::{Options, merge};
pub use parse::{COMMAND_LINE, Extra, Parsed, parse_words};
pub use script::{MAX_SCRIPT_BYTES, wrap};
pub use table::is_known;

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
}

/// Reads a job as sbatch does: the command line overrides the environment, which overrides the
/// script. `words` are the command line's options, without the script's name and arguments.
pub fn read(
    script_name: &str,
    script: &[u8],
    environment: &BTreeMap<String, Bytes>,
    words: &[String],
) -> Result<Batch, SbatchError> {
    let script = script::read(script_name, script)?;
    let from_script = parse::parse_all(&script.directives)?;
    let placed: Vec<_> = words.iter().map(|word| (word.as_str(), COMMAND_LINE)).collect();
    let from_command_line = parse::parse_all(&placed)?;
    let sources = [from_script, environment::options(environment), from_command_line];
    let given = options::merge(sources)?;
    let options = Options::of(&given)?;
    let mut warnings = script.warnings;
    if !options.ignore_foreign {
        warnings.extend(script.foreign);
    }
    Ok(Batch { script: script.text, given, options, warnings })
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
