//! sbatch's options, from `#SBATCH` lines, `SBATCH_*` variables and the command line.

mod dependency;
mod environment;
mod error;
mod getopt;
mod particulars;
mod resources;
mod script;
mod settle;
mod table;

use std::collections::BTreeMap;

pub use environment::{exported, from_export_file};
pub use error::SbatchError;
pub use getopt::{COMMAND_LINE, Extra, Parsed, parse_words};
use onequeue_model::{Bytes, NativeOption, Problem};
pub use particulars::particulars;
pub use script::{MAX_SCRIPT_BYTES, wrap};
pub use settle::{Options, merge};
pub use table::is_known;

/// A script and all its options, read.
#[derive(Debug)]
pub struct Batch {
    /// As it is to be run.
    pub script: Bytes,
    /// The options that count, of all sources, and what they come to.
    pub given: Vec<NativeOption>,
    pub options: Options,
    pub warnings: Vec<Problem>,
}

/// Reads a job as sbatch does: the command line wins over the environment, and that over the
/// script. `words` are the command line's options, without the script's name and arguments.
pub fn read(
    script_name: &str,
    script: &[u8],
    environment: &BTreeMap<String, Bytes>,
    words: &[String],
) -> Result<Batch, SbatchError> {
    let script = script::read(script_name, script)?;
    let from_script = getopt::parse_all(&script.directives)?;
    let placed: Vec<_> = words.iter().map(|word| (word.as_str(), COMMAND_LINE)).collect();
    let from_command_line = getopt::parse_all(&placed)?;
    let sources = [from_script, environment::options(environment), from_command_line];
    let given = settle::merge(sources)?;
    let options = Options::of(&given)?;
    let mut warnings = script.warnings;
    if !options.ignore_foreign {
        warnings.extend(script.foreign);
    }
    Ok(Batch { script: script.text, given, options, warnings })
}

/// Reads options that a configuration's file has at `place`, each text as a `#SBATCH` line.
pub fn read_lines(lines: &[String], place: &str) -> Result<Vec<NativeOption>, SbatchError> {
    let mut words = Vec::new();
    for line in lines {
        let line = script::split(line).map_err(|fault| fault.at(place))?;
        words.extend(line.into_iter().map(|word| (word, place.to_owned())));
    }
    settle::merge([getopt::parse_all(&words)?])
}
