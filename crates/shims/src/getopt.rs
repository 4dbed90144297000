//! Parses the command line of every command but sbatch, as GNU `getopt_long` does.

use onequeue_slurm_syntax::getopt::{self, Spelling, Takes};

use crate::{Environment, Output};

/// The options of one command.
pub(crate) struct Grammar {
    pub command: &'static str,
    /// Entries such as `format|o=`, separated by spaces.
    ///
    /// An entry lists an option's names, with the main one first. A trailing `=` means a value, and
    /// `?` an optional value that must be joined to the option. A leading `!` marks an option that
    /// Slurm has and Onequeue does not support. The entry `!*?` stands for every other long option.
    pub options: &'static str,
    /// The variables that set options, as pairs such as `SQUEUE_SORT=sort`.
    pub variables: &'static str,
}

pub(crate) const ANY_OTHER: &str = "*";

/// One entry of [`Grammar::options`].
#[derive(Clone, Copy)]
struct KnownOption {
    names: &'static str,
    takes: Takes,
    is_unsupported: bool,
}

impl KnownOption {
    fn name(&self) -> &'static str {
        self.names.split('|').next().unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Arguments {
    /// Each option's main name and its value. Options from variables come first.
    pub options: Vec<(&'static str, Option<String>)>,
    pub operands: Vec<String>,
    /// How many of the options come from variables.
    inherited: usize,
    /// The first option that Onequeue does not support.
    pub unsupported: Option<&'static str>,
}

impl Arguments {
    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(given, _)| *given == name)
    }

    /// Returns the option's last value.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(given, _)| *given == name)?.1.as_deref()
    }

    /// Returns the items of the option's last value.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        self.value(name).map(items)
    }

    /// Returns the items of all the values of an option that accumulates. The command line replaces
    /// a variable.
    pub fn lists(&self, name: &str) -> Option<Vec<String>> {
        let of = |options: &[(&str, Option<String>)]| {
            let values = options
                .iter()
                .filter(|(given, _)| *given == name)
                .filter_map(|(_, value)| value.as_deref());
            values.map(items).reduce(|mut all, more| {
                all.extend(more);
                all
            })
        };
        of(&self.options[self.inherited..]).or_else(|| of(&self.options))
    }

    /// Returns whichever of these options came last, with its value.
    pub fn last_of(&self, names: &[&str]) -> Option<(&'static str, &str)> {
        let (name, value) = self.options.iter().rfind(|(given, _)| names.contains(given))?;
        Some((name, value.as_deref().unwrap_or_default()))
    }
}

pub(crate) fn items(list: &str) -> Vec<String> {
    let items = onequeue_slurm_syntax::hostlist::items(list.trim_matches(['"', '\'']));
    items.map(|item| item.trim().to_owned()).collect()
}

/// Returns the answer to `--help` or `--version`, which needs no daemon.
pub fn usage(command: &str, word: &str, options: &str) -> Output {
    if matches!(word, "version" | "--version" | "-V") {
        return Output::of("slurm 24.11.0-onequeue\n".to_owned());
    }
    let spelled =
        |name: &str| if name.len() == 1 { format!("-{name}") } else { format!("--{name}") };
    let line = |option: &str| {
        let names: Vec<_> = option.trim_end_matches(['=', '?']).split('|').map(spelled).collect();
        format!(
            "  {}{}\n",
            names.join(", "),
            if option.ends_with(['=', '?']) { "=VALUE" } else { "" }
        )
    };
    let lines: String =
        options.split_whitespace().filter(|option| !option.starts_with('!')).map(line).collect();
    Output::of(format!(
        "Usage: {command} [OPTION]...\nOnequeue's {command}, over all clusters. Its options mean what Slurm's do.\n{lines}"
    ))
}

impl Grammar {
    fn known(&self) -> impl Iterator<Item = KnownOption> + use<> {
        self.options.split_whitespace().chain(["help", "usage", "version|V"]).map(|entry| {
            KnownOption {
                names: entry.trim_matches(['!', '=', '?']),
                takes: match entry.chars().last() {
                    Some('=') => Takes::Value,
                    Some('?') => Takes::OptionalValue,
                    _ => Takes::Nothing,
                },
                is_unsupported: entry.starts_with('!'),
            }
        })
    }

    fn misuse(&self, what: String) -> Output {
        let command = self.command;
        Output::failure(format_args!("{command}: {what}"))
            .failing(format_args!("Try \"{command} --help\" for more information"))
    }

    fn long(&self, name: &str, word: &str) -> Result<KnownOption, Output> {
        let having = |fits: &dyn Fn(&str) -> bool| -> Vec<KnownOption> {
            self.known()
                .filter(|known| {
                    known.names.split('|').any(|spelling| spelling.len() > 1 && fits(spelling))
                })
                .collect()
        };
        let mut found = having(&|spelling| spelling == name);
        if found.is_empty() {
            found = having(&|spelling| spelling.starts_with(name));
        }
        if found.len() > 1 {
            let all: String = found.iter().map(|known| format!(" '--{}'", known.name())).collect();
            return Err(self.misuse(format!("option '{word}' is ambiguous; possibilities:{all}")));
        }
        // A later version of Slurm may have the option.
        let unknown =
            || Output { needs_real: true, ..self.misuse(format!("unrecognized option '{word}'")) };
        found.pop().or(self.known().find(|known| known.names == ANY_OTHER)).ok_or_else(unknown)
    }

    fn short(&self, letter: char) -> Result<KnownOption, Output> {
        let has_letter =
            |known: &KnownOption| known.names.split('|').any(|name| name.chars().eq([letter]));
        self.known()
            .find(has_letter)
            .ok_or_else(|| self.misuse(format!("invalid option -- '{letter}'")))
    }

    /// Words an error as glibc's `getopt_long` does.
    fn refusal(&self, error: getopt::Error<'_, KnownOption, Output>) -> Output {
        self.misuse(match error {
            getopt::Error::Unknown(output) => return output,
            getopt::Error::UnwantedValue(known) => {
                format!("option '--{}' doesn't allow an argument", known.name())
            }
            getopt::Error::MissingValue(known, Spelling::Long(_)) => {
                format!("option '--{}' requires an argument", known.name())
            }
            getopt::Error::MissingValue(_, Spelling::Short(letter)) => {
                format!("option requires an argument -- '{letter}'")
            }
        })
    }

    /// Parses a command line. With `permutes`, options may follow operands. If help is asked for,
    /// it is returned as the error.
    pub fn scan(
        &self,
        words: &[String],
        environment: &Environment,
        permutes: bool,
    ) -> Result<Arguments, Output> {
        let pairs = self.variables.split_whitespace().filter_map(|pair| pair.split_once('='));
        let set = pairs
            .filter_map(|(variable, name)| Some((name, Some(environment.get(variable)?.clone()))));
        let options: Vec<_> = set.collect();
        let mut arguments = Arguments { inherited: options.len(), options, ..Arguments::default() };
        let mut words = words.iter().map(String::as_str);
        let mut operands = Vec::new();
        while let Some(word) = words.next().filter(|word| *word != "--") {
            if !getopt::is_option(word) {
                operands.push(word);
                if permutes {
                    continue;
                }
                break;
            }
            let look_up = |spelling| {
                let known = match spelling {
                    Spelling::Long(name) => self.long(name, word)?,
                    Spelling::Short(letter) => self.short(letter)?,
                };
                Ok((known, known.takes))
            };
            let found = getopt::read_word(word, look_up, || words.next());
            for (known, value) in found.map_err(|error| self.refusal(error))? {
                if known.is_unsupported {
                    arguments.unsupported.get_or_insert(known.name());
                }
                arguments.options.push((known.name(), value.map(str::to_owned)));
            }
        }
        arguments.operands = operands.into_iter().chain(words).map(str::to_owned).collect();
        match arguments.last_of(&["help", "usage", "version"]) {
            Some((word, _)) => Err(usage(self.command, word, self.options)),
            None => Ok(arguments),
        }
    }

    /// Like [`Self::scan`], but also refuses an option that Onequeue does not support.
    pub fn read(&self, words: &[String], environment: &Environment) -> Result<Arguments, Output> {
        let arguments = self.scan(words, environment, true)?;
        match arguments.unsupported {
            Some(name) => Err(Output::unsupported(self.command, format_args!("--{name}"))),
            None => Ok(arguments),
        }
    }
}

/// Whether `word` is the keyword `full` or an abbreviation of at least `least` letters, ignoring
/// case.
pub(crate) fn abbreviates(word: &str, full: &str, least: usize) -> bool {
    word.len() >= least && full.starts_with(&word.to_lowercase())
}
