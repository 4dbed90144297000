//! A path on a cluster, as addresses carry it and as pages show it. It need not be text.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use onequeue_model::Problem;
use onequeue_model::text::printable;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
const MAX_NAME_BYTES: usize = 255;

/// A query's value as its bytes, which the usual parsers would turn into text.
pub(super) fn parameter(query: &str, name: &str) -> Option<Vec<u8>> {
    let value = query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode(value.replace('+', " ").as_bytes()).collect())
}

/// `path` is typed or linked. A form's field would mangle some names, so `at` is encoded once more.
pub(super) fn asked_path(query: &str) -> PathBuf {
    let at = parameter(query, "at").map(|at| percent_decode(&at).collect());
    OsString::from_vec(at.or_else(|| parameter(query, "path")).unwrap_or_default()).into()
}

/// As `cd` would take it at home. This confines nothing: the user's own permissions do.
pub(super) fn resolve(home: &Path, asked: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    for part in home.join(asked.strip_prefix("~").unwrap_or(asked)).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    path
}

/// On one line, with whatever is not plain text spelled out.
pub(super) fn shown(name: impl AsRef<OsStr>) -> String {
    let chunks = name.as_ref().as_bytes().utf8_chunks();
    chunks.map(|it| format!("{}{}", printable(it.valid()), it.invalid().escape_ascii())).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Place {
    /// Absent for this host.
    pub cluster: Option<String>,
    pub path: PathBuf,
}

impl Place {
    pub fn at(&self, path: impl Into<PathBuf>) -> Self {
        Self { cluster: self.cluster.clone(), path: path.into() }
    }

    pub fn parent(&self) -> Self {
        self.at(self.path.parent().unwrap_or(&self.path))
    }

    /// The entry of this directory that a user has named.
    pub fn child(&self, name: &str) -> Result<Self, Problem> {
        let (message, hint) = match name {
            "" | "." | ".." => ("that is no name for a file or a folder", "type a name"),
            _ if name.contains(['/', '\0']) => ("a name cannot hold a slash", "leave it out"),
            _ if name.len() > MAX_NAME_BYTES => ("a name has at most 255 bytes", "shorten it"),
            _ => return Ok(self.at(self.path.join(name))),
        };
        Err(Problem::new(message, hint))
    }

    pub fn name(&self) -> String {
        shown(self.path.file_name().unwrap_or(self.path.as_os_str()))
    }

    pub fn whole(&self) -> String {
        shown(&self.path)
    }

    pub fn encoded(&self) -> String {
        percent_encode(self.path.as_os_str().as_bytes(), IN_QUERY).to_string()
    }

    /// `page` is what follows `/files`.
    pub fn url(&self, page: &str) -> String {
        let cluster = self.cluster.as_ref().map(|it| percent_encode(it.as_bytes(), IN_QUERY));
        let cluster = cluster.map(|it| format!("&cluster={it}")).unwrap_or_default();
        format!("/files{page}?path={}{cluster}", self.encoded())
    }

    /// The directories that lead to it, from the root.
    pub fn trail(&self) -> Vec<Self> {
        let mut trail: Vec<_> = self.path.ancestors().skip(1).map(|it| self.at(it)).collect();
        trail.reverse();
        trail
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_comes_back_from_its_address_and_is_shown_on_one_line() {
        let path = PathBuf::from(OsStr::from_bytes(b"/a b+c/%41&\n\xff\xc3\xa9"));
        let place = Place { cluster: Some("x&y".into()), path };
        let url = place.url("");
        let query = url.strip_prefix("/files?").unwrap();
        assert_eq!(asked_path(query), place.path);
        assert_eq!(parameter(query, "cluster").unwrap(), b"x&y");
        assert_eq!(place.name(), r"%41&\n\xffé");
    }

    #[test]
    fn path_is_taken_as_from_home_and_a_name_stays_in_its_folder() {
        let resolved =
            ["", "~/a/", "a/../../b", "/../c/."].map(|it| resolve("/h/u".as_ref(), it.as_ref()));
        assert_eq!(resolved, ["/h/u", "/h/u/a", "/h/b", "/c"].map(PathBuf::from));
        let place = Place { cluster: None, path: "/h".into() };
        assert!(["", "..", "../x", "/etc/x"].iter().all(|name| place.child(name).is_err()));
    }

    proptest::proptest! {
        #![proptest_config(crate::fixed_seed())]

        #[test]
        fn any_query_names_a_whole_path_that_is_shown_on_one_line(
            query in "(path=|at=|&|/|\\.\\.|~|%[0-9a-f]{0,2}|%25|\\PC){0,12}",
        ) {
            let path = resolve(Path::new("/home/a"), &asked_path(&query));
            assert!(path.is_absolute() && path.components().all(|it| it != Component::ParentDir));
            assert!(!shown(&path).contains(['\n', '\r', '\x1b']));
        }
    }
}
