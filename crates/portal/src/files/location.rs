//! A path on a cluster, as URLs carry it and as pages show it. The path need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use onequeue_model::Problem;
use onequeue_model::text::printable;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
const MAX_NAME_BYTES: usize = 255;

/// Returns a query parameter as bytes. The usual parsers would convert it to UTF-8.
pub(super) fn parameter(query: &str, name: &str) -> Option<Vec<u8>> {
    let value = query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode(value.replace('+', " ").as_bytes()).collect())
}

/// Returns the path in a query. Links and typed paths use `path`. Hidden form fields use `at`,
/// which is encoded twice because a form would mangle some names.
pub(super) fn asked_path(query: &str) -> PathBuf {
    let at = parameter(query, "at").map(|at| percent_decode(&at).collect());
    OsString::from_vec(at.or_else(|| parameter(query, "path")).unwrap_or_default()).into()
}

/// Resolves a path as `cd` would from the home directory. This is not a security check: the user's
/// own permissions limit access.
pub(super) fn resolve(home: &Path, requested: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    for part in home.join(requested.strip_prefix("~").unwrap_or(requested)).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    path
}

/// Formats a name on one line, with control codes and invalid bytes escaped.
pub(super) fn display_name(name: impl AsRef<OsStr>) -> String {
    let chunks = name.as_ref().as_bytes().utf8_chunks();
    chunks
        .map(|chunk| format!("{}{}", printable(chunk.valid()), chunk.invalid().escape_ascii()))
        .collect()
}

#[derive(Clone, Debug)]
pub(super) struct Location {
    /// `None` for the daemon's own host.
    pub cluster: Option<String>,
    pub path: PathBuf,
}

impl Location {
    pub fn at(&self, path: impl Into<PathBuf>) -> Self {
        Self { cluster: self.cluster.clone(), path: path.into() }
    }

    pub fn parent(&self) -> Self {
        self.at(self.path.parent().unwrap_or(&self.path))
    }

    /// Returns this directory's entry with the name that a user typed, if that name is valid.
    pub fn child(&self, name: &str) -> Result<Self, Problem> {
        let (message, hint) = match name {
            "" | "." | ".." => ("that is not a valid name for a file or a folder", "type a name"),
            _ if name.contains(['/', '\0']) => ("a name cannot hold a slash", "leave it out"),
            _ if name.len() > MAX_NAME_BYTES => ("a name has at most 255 bytes", "shorten it"),
            _ => return Ok(self.at(self.path.join(name))),
        };
        Err(Problem::new(message, hint))
    }

    pub fn name(&self) -> String {
        display_name(self.path.file_name().unwrap_or(self.path.as_os_str()))
    }

    pub fn display(&self) -> String {
        display_name(&self.path)
    }

    pub fn encoded(&self) -> String {
        percent_encode(self.path.as_os_str().as_bytes(), IN_QUERY).to_string()
    }

    /// Returns the URL of a page about this path. `page` is the part after `/files`.
    pub fn url(&self, page: &str) -> String {
        let cluster = self.cluster.as_ref().map(|name| percent_encode(name.as_bytes(), IN_QUERY));
        let cluster = cluster.map(|name| format!("&cluster={name}")).unwrap_or_default();
        format!("/files{page}?path={}{cluster}", self.encoded())
    }

    /// Returns the path's ancestors, starting from the root.
    pub fn ancestors(&self) -> Vec<Self> {
        let mut ancestors: Vec<_> =
            self.path.ancestors().skip(1).map(|ancestor| self.at(ancestor)).collect();
        ancestors.reverse();
        ancestors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_comes_back_from_its_address_and_is_shown_on_one_line() {
        let path = PathBuf::from(OsStr::from_bytes(b"/a b+c/%41&\n\xff\xc3\xa9"));
        let location = Location { cluster: Some("x&y".into()), path };
        let url = location.url("");
        let query = url.strip_prefix("/files?").unwrap();
        assert_eq!(asked_path(query), location.path);
        assert_eq!(parameter(query, "cluster").unwrap(), b"x&y");
        assert_eq!(location.name(), r"%41&\n\xffé");
    }

    #[test]
    fn path_is_taken_as_from_home_and_a_name_stays_in_its_folder() {
        let resolved = ["", "~/a/", "a/../../b", "/../c/."]
            .map(|path| resolve("/h/u".as_ref(), path.as_ref()));
        assert_eq!(resolved, ["/h/u", "/h/u/a", "/h/b", "/c"].map(PathBuf::from));
        let location = Location { cluster: None, path: "/h".into() };
        assert!(["", "..", "../x", "/etc/x"].iter().all(|name| location.child(name).is_err()));
    }

    proptest::proptest! {
        #![proptest_config(crate::fixed_seed())]

        #[test]
        fn any_query_names_a_whole_path_that_is_shown_on_one_line(
            query in "(path=|at=|&|/|\\.\\.|~|%[0-9a-f]{0,2}|%25|\\PC){0,12}",
        ) {
            let path = resolve(Path::new("/home/a"), &asked_path(&query));
            assert!(path.is_absolute() && path.components().all(|part| part != Component::ParentDir));
            assert!(!display_name(&path).contains(['\n', '\r', '\x1b']));
        }
    }
}
