//! The word-level grammar of GNU `getopt_long`, which all of Slurm's commands share: bundled
//! letters, and values that are joined to an option or follow it.
//!
//! Each command supplies its own table of options, and words its own errors.

/// Whether an option takes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// A value counts only when it is joined to the option, as in `--nice=5`.
    OptionalValue,
}

/// How an option was written, without its dashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling<'a> {
    Long(&'a str),
    Short(char),
}

/// Why a word could not be read. `O` is the command's type for an option.
#[derive(Debug, PartialEq, Eq)]
pub enum Error<'a, O, E> {
    /// The command's look-up failed with this error.
    Unknown(E),
    MissingValue(O, Spelling<'a>),
    UnwantedValue(O),
}

/// Whether a word holds options or is `--`, rather than being an operand.
pub fn is_option(word: &str) -> bool {
    word.starts_with('-') && word != "-"
}

/// An option and its value.
pub type Found<'a, O> = (O, Option<&'a str>);

/// Reads one long option, or one bundle of short options.
///
/// `next_word` is called only if the last option needs a value that is not joined to it.
pub fn read_word<'a, O, E>(
    word: &'a str,
    look_up: impl Fn(Spelling<'a>) -> Result<(O, Takes), E>,
    next_word: impl FnOnce() -> Option<&'a str>,
) -> Result<Vec<Found<'a, O>>, Error<'a, O, E>> {
    let with_value = |option, spelling, takes, joined| match (takes, joined) {
        (Takes::Nothing, Some(_)) => Err(Error::UnwantedValue(option)),
        (Takes::Value, None) => match next_word() {
            Some(value) => Ok((option, Some(value))),
            None => Err(Error::MissingValue(option, spelling)),
        },
        _ => Ok((option, joined)),
    };
    if let Some(long) = word.strip_prefix("--") {
        let (name, joined) = match long.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (long, None),
        };
        let (option, takes) = look_up(Spelling::Long(name)).map_err(Error::Unknown)?;
        return Ok(vec![with_value(option, Spelling::Long(name), takes, joined)?]);
    }
    let mut found = Vec::new();
    let mut letters = word.strip_prefix('-').unwrap_or(word).chars();
    while let Some(letter) = letters.next() {
        let (option, takes) = look_up(Spelling::Short(letter)).map_err(Error::Unknown)?;
        if takes != Takes::Nothing {
            let joined = Some(letters.as_str()).filter(|rest| !rest.is_empty());
            found.push(with_value(option, Spelling::Short(letter), takes, joined)?);
            break;
        }
        found.push((option, None));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<'a>(
        word: &'a str,
        next: Option<&'a str>,
    ) -> Result<Vec<Found<'a, char>>, Error<'a, char, Spelling<'a>>> {
        let look_up = |spelling| match spelling {
            Spelling::Short('H') | Spelling::Long("hold") => Ok(('H', Takes::Nothing)),
            Spelling::Short('c') | Spelling::Long("cpus") => Ok(('c', Takes::Value)),
            Spelling::Short('k') | Spelling::Long("no-kill") => Ok(('k', Takes::OptionalValue)),
            other => Err(other),
        };
        read_word(word, look_up, || next)
    }

    #[test]
    fn required_value_is_joined_or_else_the_next_word() {
        assert_eq!(read("-HcH", Some("x")), Ok(vec![('H', None), ('c', Some("H"))]));
        assert_eq!(read("-Hc", Some("-H")), Ok(vec![('H', None), ('c', Some("-H"))]));
        assert_eq!(read("--cpus=a=b", Some("x")), Ok(vec![('c', Some("a=b"))]));
        assert_eq!(read("--cpus=", Some("x")), Ok(vec![('c', Some(""))]));
    }

    #[test]
    fn optional_value_is_never_the_next_word() {
        assert_eq!(read("-k", Some("off")), Ok(vec![('k', None)]));
        assert_eq!(read("--no-kill", Some("off")), Ok(vec![('k', None)]));
        assert_eq!(read("-koff", None), Ok(vec![('k', Some("off"))]));
    }

    #[test]
    fn error_names_the_option_as_it_was_written() {
        assert_eq!(read("-Hc", None), Err(Error::MissingValue('c', Spelling::Short('c'))));
        assert_eq!(read("--cpus", None), Err(Error::MissingValue('c', Spelling::Long("cpus"))));
        assert_eq!(read("--hold=1", None), Err(Error::UnwantedValue('H')));
        assert_eq!(read("-Hé", None), Err(Error::Unknown(Spelling::Short('é'))));
    }
}
