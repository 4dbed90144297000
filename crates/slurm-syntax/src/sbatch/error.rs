//! What can be wrong with a script or its options.

use onequeue_model::Problem;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {kind}")]
pub struct SbatchError {
    pub place: String,
    pub kind: ErrorKind,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ErrorKind {
    #[error("the script is empty")]
    EmptyScript,
    #[error("the script is larger than the limit of {} MiB", super::MAX_SCRIPT_BYTES >> 20)]
    ScriptTooLarge,
    #[error("the script holds a NUL byte, so it is a program or was saved as UTF-16")]
    NulInScript,
    #[error("the script's lines end in a bare carriage return")]
    BareCarriageReturn,
    #[error("the script's first line does not name an interpreter")]
    NoInterpreter,
    #[error("the quote {0} is not closed")]
    OpenQuote(char),
    #[error("there is no option '{option}'")]
    UnknownOption { option: String, nearest: Option<&'static str> },
    #[error("'--{option}' could be any of --{}", candidates.join(", --"))]
    Ambiguous { option: String, candidates: Vec<&'static str> },
    #[error("--{0} needs a value")]
    MissingValue(String),
    #[error("--{0} takes no value")]
    UnwantedValue(String),
    #[error("'{0}' is not an option")]
    Stray(String),
    #[error("'{value}' is not a valid value for --{option}")]
    BadValue { option: String, value: String, expected: &'static str },
    #[error("--{option} is wrong: {why}")]
    Expression { option: &'static str, why: String, hint: String },
    #[error("--{0} and --{1} cannot be used together")]
    Conflict(String, String),
    #[error("{what} not supported by this version of Onequeue")]
    Unsupported { what: &'static str, hint: &'static str },
    #[error("--{0} works only on the command line")]
    CommandLineOnly(String),
}

impl ErrorKind {
    pub(super) fn at(self, place: &str) -> SbatchError {
        SbatchError { place: place.to_owned(), kind: self }
    }

    fn hint(&self) -> String {
        match self {
            Self::EmptyScript => "name a script, pipe one in, or use --wrap 'COMMAND'".into(),
            Self::ScriptTooLarge => "keep data in files of its own, which the script reads".into(),
            Self::NulInScript => "save it as UTF-8 text; to run a program, use --wrap".into(),
            Self::BareCarriageReturn => "save it with Unix line ends".into(),
            Self::NoInterpreter => "begin it with a line such as #!/bin/bash".into(),
            Self::OpenQuote(_) => "close it, or put a backslash before it".into(),
            Self::UnknownOption { nearest: Some(name), .. } => format!("did you mean --{name}?"),
            Self::UnknownOption { .. } => "see 'onequeue submit --help' for the options".into(),
            Self::Ambiguous { .. } => "write the option out in full".into(),
            Self::MissingValue(name) => format!("write --{name}=VALUE"),
            Self::UnwantedValue(name) => format!("write --{name} alone"),
            Self::Stray(word) if word.starts_with(['\u{2013}', '\u{2014}', '\u{2212}']) => {
                "it begins with a typographic dash; type the option again with hyphens".into()
            }
            Self::Stray(_) => {
                "write --NAME=VALUE with no spaces, and quote a value that has any".into()
            }
            Self::BadValue { expected, .. } => format!("give {expected}"),
            Self::Expression { hint, .. } => hint.clone(),
            Self::Conflict(..) => "remove one of them".into(),
            Self::Unsupported { hint, .. } => (*hint).into(),
            Self::CommandLineOnly(_) => "give it there, and not in the script".into(),
        }
    }
}

impl SbatchError {
    /// Whether the error is in the options, rather than in the script as a file.
    pub fn is_in_options(&self) -> bool {
        use ErrorKind::{
            BareCarriageReturn, EmptyScript, NoInterpreter, NulInScript, ScriptTooLarge,
        };
        !matches!(
            self.kind,
            EmptyScript | ScriptTooLarge | NulInScript | BareCarriageReturn | NoInterpreter
        )
    }
}

impl From<SbatchError> for Problem {
    fn from(error: SbatchError) -> Self {
        Self::new(&error.kind, error.kind.hint()).at(error.place)
    }
}
