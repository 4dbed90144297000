//! Translates the directives of other schedulers into sbatch's options.

mod grid_engine;
mod lsf;
mod pbs;

use onequeue_model::NativeOption;

use super::error::{ErrorKind, SbatchError};
use super::script;
use crate::getopt::{self, Spelling, Takes};

/// sbatch stops looking for these directives after this many lines that are no comments.
const MAX_OTHER_LINES: usize = 100;

/// Which directives count besides `#SBATCH`, and how they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// None of them.
    Plain,
    /// `#BSUB` or `#PBS`, as Slurm's sbatch reads them.
    Sbatch,
    /// Those, or else `#$`, in terms that any cluster understands.
    Portable,
    /// The job can only go to Grid Engine, which is given its requests for resources as they are.
    GridEngine,
    /// The same for PBS.
    Pbs,
}

/// The words of one directive, and its place.
type Line = (Vec<String>, String);

/// The options that a script's directives have given so far.
#[derive(Default)]
struct Translation {
    options: Vec<NativeOption>,
    place: String,
}

impl Translation {
    fn add(&mut self, name: &str, value: Option<String>) {
        self.options.push(NativeOption { name: name.to_owned(), value, place: self.place.clone() });
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.add(name, Some(value.to_string()));
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|option| option.name == name)?.value.as_deref()
    }

    /// Adds the words to an option, such as `--sge`, that passes them to their scheduler unchanged.
    fn keep(&mut self, option: &str, words: &[&str]) {
        let quoted = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''")));
        self.set(option, quoted.collect::<Vec<_>>().join(" "));
    }

    /// Translates the letters of qsub's `-m`.
    fn mail(&mut self, letters: &str) {
        let letters = letters.to_ascii_lowercase();
        let kinds = [('b', "BEGIN"), ('e', "END"), ('a', "FAIL")];
        let kinds = kinds.into_iter().filter(|(letter, _)| letters.contains(*letter));
        let kinds: Vec<&str> = kinds.map(|(_, kind)| kind).collect();
        let is_off = kinds.is_empty() || letters.contains('n');
        self.set("mail-type", if is_off { "NONE".to_owned() } else { kinds.join(",") });
    }

    /// Passes each one-letter option of the lines to `translate`. The letters in `switches` take no
    /// value, and `translate` returns false for a letter that it does not know.
    fn read_letters(
        &mut self,
        lines: &[Line],
        switches: &str,
        mut translate: impl FnMut(&mut Self, char, &str) -> bool,
    ) -> Result<(), SbatchError> {
        let unknown = |word: String| ErrorKind::UnknownOption { option: word, nearest: None };
        let look_up = |spelling| match spelling {
            Spelling::Short(letter) if switches.contains(letter) => Ok((letter, Takes::Nothing)),
            Spelling::Short(letter) => Ok((letter, Takes::Value)),
            Spelling::Long(name) => Err(unknown(format!("--{name}"))),
        };
        for (words, place) in lines {
            self.place.clone_from(place);
            let mut words = words.iter().map(String::as_str);
            while let Some(word) = words.next() {
                if !getopt::is_option(word) {
                    return Err(ErrorKind::Stray(word.to_owned()).at(place));
                }
                let found = getopt::read_word(word, look_up, || words.next());
                for (letter, value) in found.map_err(|_| unknown(word.to_owned()).at(place))? {
                    if !translate(self, letter, value.unwrap_or_default()) {
                        return Err(unknown(format!("-{letter}")).at(place));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Whether a line may be another scheduler's directive.
pub(super) fn is_directive(line: &[u8]) -> bool {
    ["#PBS", "#BSUB", "#$ -"].iter().any(|prefix| line.starts_with(prefix.as_bytes()))
}

fn lines(script: &script::Script, prefix: &str) -> Result<Vec<Line>, SbatchError> {
    let mut found = Vec::new();
    let mut others = 0;
    for (index, line) in script.text.split(|byte| *byte == b'\n').enumerate() {
        others += usize::from(!line.is_empty() && !line.starts_with(b"#"));
        if others > MAX_OTHER_LINES {
            break;
        }
        if let Some(rest) = line.strip_prefix(prefix.as_bytes()).filter(|_| is_directive(line)) {
            let place = script.place(index);
            let words = script::split(&String::from_utf8_lossy(rest));
            found.push((words.map_err(|kind| kind.at(&place))?, place));
        }
    }
    Ok(found)
}

/// Returns the options of the first kind of directive that the script has, or `None` if the reader
/// reads none of them.
pub(super) fn options(
    script: &script::Script,
    reader: Reader,
) -> Result<Option<Vec<NativeOption>>, SbatchError> {
    let mut translation = Translation::default();
    // A script that has #SBATCH lines too says the same in both ways, for different clusters.
    let reads_grid_engine =
        matches!(reader, Reader::Portable | Reader::GridEngine) && script.directives.is_empty();
    if reader == Reader::Plain {
        return Ok(None);
    } else if let lines @ [_, ..] = &lines(script, "#BSUB")?[..] {
        lsf::translate(&mut translation, lines)?;
    } else if let lines @ [_, ..] = &lines(script, "#PBS")?[..] {
        let is_native = reader == Reader::Pbs && script.directives.is_empty();
        pbs::translate(&mut translation, lines, is_native)?;
    } else if reads_grid_engine {
        let lines = lines(script, "#$")?;
        grid_engine::translate(&mut translation, &lines, reader == Reader::GridEngine)?;
    } else {
        return Ok(None);
    }
    Ok(Some(translation.options))
}
