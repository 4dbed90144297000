//! GNU `getopt_long`, for every command but sbatch.

use crate::{Environment, Output};

/// A command's options, parted by spaces. Each is its names, parted by `|`, with the one that it goes
/// by first. After them, `=` is a value and `?` one that must be joined. Before them, `!` is an
/// option that only Slurm has.
pub(crate) struct Grammar {
    pub command: &'static str,
    pub options: &'static str,
    /// Pairs such as `SQUEUE_SORT=sort`.
    pub variables: &'static str,
}

struct Known {
    names: &'static str,
    value: Option<char>,
    is_lacking: bool,
}

impl Known {
    fn name(&self) -> &'static str {
        self.names.split('|').next().unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Arguments {
    /// Those of variables come first.
    pub options: Vec<(&'static str, Option<String>)>,
    pub operands: Vec<String>,
    /// How many of the options are from variables.
    inherited: usize,
    /// The first option that only Slurm has.
    pub lacking: Option<&'static str>,
}

impl Arguments {
    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(own, _)| *own == name)
    }

    /// The last one.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(own, _)| *own == name)?.1.as_deref()
    }

    /// The items of its last value.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        self.value(name).map(items)
    }

    /// The items of all its values, for an option that adds up.
    pub fn lists(&self, name: &str) -> Option<Vec<String>> {
        let of = |options: &[(&str, Option<String>)]| {
            let values =
                options.iter().filter(|(own, _)| *own == name).filter_map(|(_, it)| it.as_deref());
            values.map(items).reduce(|mut all, more| {
                all.extend(more);
                all
            })
        };
        of(&self.options[self.inherited..]).or_else(|| of(&self.options))
    }

    /// Whichever of these came last.
    pub fn last_of(&self, names: &[&str]) -> Option<(&'static str, &str)> {
        let (name, value) = self.options.iter().rfind(|(own, _)| names.contains(own))?;
        Some((name, value.as_deref().unwrap_or_default()))
    }
}

pub(crate) fn items(list: &str) -> Vec<String> {
    let items = onequeue_slurm_syntax::hostlist::items(list.trim_matches(['"', '\'']));
    items.map(|it| it.trim().to_owned()).collect()
}

/// The answer to `--help` or `--version`, which needs no daemon.
pub fn usage(command: &str, word: &str, options: &str) -> Output {
    if matches!(word, "version" | "--version" | "-V") {
        return Output::of("slurm 24.11.0-onequeue\n".to_owned());
    }
    let spelled = |it: &str| if it.len() == 1 { format!("-{it}") } else { format!("--{it}") };
    let line = |option: &str| {
        let names: Vec<_> = option.trim_end_matches(['=', '?']).split('|').map(spelled).collect();
        format!(
            "  {}{}\n",
            names.join(", "),
            if option.ends_with(['=', '?']) { "=VALUE" } else { "" }
        )
    };
    let lines: String =
        options.split_whitespace().filter(|it| !it.starts_with('!')).map(line).collect();
    Output::of(format!(
        "Usage: {command} [OPTION]...\nOnequeue's {command}, over all clusters. Its options mean what Slurm's do.\n{lines}"
    ))
}

impl Grammar {
    fn known(&self) -> impl Iterator<Item = Known> + use<> {
        self.options.split_whitespace().chain(["help", "usage", "version|V"]).map(|entry| Known {
            names: entry.trim_matches(['!', '=', '?']),
            value: entry.chars().last().filter(|it| matches!(it, '=' | '?')),
            is_lacking: entry.starts_with('!'),
        })
    }

    fn misuse(&self, what: String) -> Output {
        let command = self.command;
        Output::failure(format_args!("{command}: {what}"))
            .failing(format_args!("Try \"{command} --help\" for more information"))
    }

    fn long(&self, name: &str, word: &str) -> Result<Known, Output> {
        let having = |fits: &dyn Fn(&str) -> bool| -> Vec<Known> {
            self.known()
                .filter(|it| it.names.split('|').any(|own| own.len() > 1 && fits(own)))
                .collect()
        };
        let mut found = having(&|own| own == name);
        if found.is_empty() {
            found = having(&|own| own.starts_with(name));
        }
        if found.len() > 1 {
            let all: String = found.iter().map(|it| format!(" '--{}'", it.name())).collect();
            return Err(self.misuse(format!("option '{word}' is ambiguous; possibilities:{all}")));
        }
        found.pop().ok_or_else(|| self.misuse(format!("unrecognized option '{word}'")))
    }

    /// With `permutes`, options may follow operands. Fails with the help, if that is asked for.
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
        let mut take = |known: Known, value: Option<&str>| {
            arguments.lacking = arguments.lacking.or(known.is_lacking.then(|| known.name()));
            arguments.options.push((known.name(), value.map(str::to_owned)));
        };
        let (mut words, mut operands) = (words.iter().map(String::as_str), Vec::new());
        while let Some(word) = words.next().filter(|word| *word != "--") {
            if let Some(long) = word.strip_prefix("--") {
                let (name, joined) =
                    long.split_once('=').map_or((long, None), |(name, it)| (name, Some(it)));
                let known = self.long(name, word)?;
                let fault = |what| self.misuse(format!("option '--{}' {what}", known.name()));
                let value = match (known.value, joined) {
                    (None, Some(_)) => return Err(fault("doesn't allow an argument")),
                    (Some('='), None) => {
                        Some(words.next().ok_or_else(|| fault("requires an argument"))?)
                    }
                    (_, joined) => joined,
                };
                take(known, value);
            } else if let Some(mut letters) =
                word.strip_prefix('-').filter(|it| !it.is_empty()).map(str::chars)
            {
                while let Some(letter) = letters.next() {
                    let fault = |what| self.misuse(format!("{what} -- '{letter}'"));
                    let known = self
                        .known()
                        .find(|it| it.names.split('|').any(|own| own.chars().eq([letter])));
                    let known = known.ok_or_else(|| fault("invalid option"))?;
                    let value = match known
                        .value
                        .map(|kind| (kind, std::mem::replace(&mut letters, "".chars()).as_str()))
                    {
                        Some(('=', "")) => {
                            Some(words.next().ok_or_else(|| fault("option requires an argument"))?)
                        }
                        None | Some((_, "")) => None,
                        Some((_, joined)) => Some(joined),
                    };
                    take(known, value);
                }
            } else {
                operands.push(word);
                if !permutes {
                    break;
                }
            }
        }
        arguments.operands = operands.into_iter().chain(words).map(str::to_owned).collect();
        match arguments.last_of(&["help", "usage", "version"]) {
            Some((word, _)) => Err(usage(self.command, word, self.options)),
            None => Ok(arguments),
        }
    }

    /// Also refuses an option that only Slurm has.
    pub fn read(&self, words: &[String], environment: &Environment) -> Result<Arguments, Output> {
        let arguments = self.scan(words, environment, true)?;
        match arguments.lacking {
            Some(name) => Err(Output::lacking(self.command, format_args!("--{name}"))),
            None => Ok(arguments),
        }
    }
}

/// Whether the word is the keyword `full`, or at least `least` of its first letters, in any case.
pub(crate) fn abbreviates(word: &str, full: &str, least: usize) -> bool {
    word.len() >= least && full.starts_with(&word.to_lowercase())
}
