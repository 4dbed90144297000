//! Says which of the hosts that share a state directory owns it.
//!
//! File locks do not reach between hosts on every file system, but a rename is atomic on all of them.
//! So the state is the *name* of the only file in a directory, and it changes by renaming that file:
//! of two hosts that start from the same name, one fails. No name but `free` comes twice. A rename
//! needs no room on the disk, and NFS checks a directory each time that it is opened.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// A listing that meets a rename can show both names or neither.
const TRIES: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Free,
    Held {
        host: String,
        mark: u64,
    },
    /// Another host wants to reach the owner, and takes over unless it gets an answer.
    Asked {
        host: String,
        mark: u64,
    },
}

pub(super) fn file_name_for(host: &str) -> String {
    utf8_percent_encode(host, NON_ALPHANUMERIC).to_string()
}

impl State {
    pub fn held_by(host: &str) -> Self {
        Self::Held { host: host.to_owned(), mark: fastrand::u64(..) }
    }

    pub fn asking(host: &str) -> Self {
        Self::Asked { host: host.to_owned(), mark: fastrand::u64(..) }
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Free => None,
            Self::Held { host, .. } | Self::Asked { host, .. } => Some(host),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Free => "free".to_owned(),
            Self::Held { host, mark } => format!("held.{}.{mark}", file_name_for(host)),
            Self::Asked { host, mark } => format!("asked.{}.{mark}", file_name_for(host)),
        }
    }

    fn parse(name: &str) -> Option<Self> {
        let [kind, host, mark] = name.split('.').collect::<Vec<_>>()[..] else {
            return (name == "free").then_some(Self::Free);
        };
        let (host, mark) =
            (percent_decode_str(host).decode_utf8_lossy().into_owned(), mark.parse().ok()?);
        match kind {
            "held" => Some(Self::Held { host, mark }),
            "asked" => Some(Self::Asked { host, mark }),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Token(PathBuf);

impl Token {
    pub fn in_directory(state: &Path) -> Self {
        Self(state.join("owner"))
    }

    /// Makes the token, unless it exists.
    pub(super) fn create(&self, host: &str) -> io::Result<()> {
        if self.0.try_exists()? {
            return Ok(());
        }
        let draft = self.0.with_added_extension(file_name_for(host));
        DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
        File::create(draft.join(State::Free.name()))?;
        // This fails if another host was quicker, since its directory is not empty.
        fs::rename(&draft, &self.0).or_else(|_| fs::remove_dir_all(draft))
    }

    /// A token that is yet to be made is free.
    pub fn read(&self) -> io::Result<State> {
        for _ in 0..TRIES {
            let names = match fs::read_dir(&self.0) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(State::Free),
                names => names?.collect::<io::Result<Vec<_>>>()?,
            };
            let states: Vec<_> =
                names.iter().filter_map(|file| State::parse(file.file_name().to_str()?)).collect();
            if let Ok([state]) = <[State; 1]>::try_from(states) {
                return Ok(state);
            }
        }
        Err(io::Error::other(format!(
            "{} must hold one file; if no daemon runs, remove it",
            self.0.display()
        )))
    }

    /// Changes the state unless it is no longer `from`. Returns whether it did.
    pub fn change(&self, from: &State, to: &State) -> io::Result<bool> {
        match fs::rename(self.0.join(from.name()), self.0.join(to.name())) {
            // NFS also reports this for a rename that it had to send twice.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self.read()? == *to),
            renamed => renamed.map(|()| true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_of_the_changes_from_a_state_succeeds() {
        let dir = tempfile::tempdir().unwrap();
        let token = Token::in_directory(dir.path());
        token.create("a").unwrap();
        let hosts = ["login-1.example.org", "../b", ""].map(State::held_by);
        let won = hosts.each_ref().map(|held| token.change(&State::Free, held).unwrap());
        token.create("b").unwrap();
        assert_eq!((won, token.read().unwrap()), ([true, false, false], hosts[0].clone()));
    }
}
