//! Divides a job's variables between sbatch and the wrapper.
//!
//! A job inherits sbatch's own environment, to which sbatch and its plugins add what the node needs.
//! So most variables are given to sbatch, where other users cannot read them. Those that would steer
//! sbatch, or a site's script in front of it, are withheld, and the wrapper sets them on the node.

use onequeue_model::{Export, Request};
use onequeue_slurm_syntax::sbatch;
use onequeue_spool::wrapper::{assignments, quote, words};

/// The beginnings of names that the dynamic loader, the C library or an interpreter acts on.
const STEERING_PREFIXES: &str = "\
    _ BASH GCONV_ GEM_ GLIBC_ KRB5 LC_ LD_ LUA_ MALLOC_ NODE_ ONEQUEUE_ OPENSSL_ PERL PYTHON RUBY TCL \
    SLURM_CONF SLURM_DEBUG SLURM_EXIT_ SLURM_RLIMIT_ SLURM_SACK_";
const STEERING_NAMES: &str = "\
    CDPATH ENV EUID EXECIGNORE FUNCNEST GROUPS HOSTALIASES IFS LANG LANGUAGE LINENO LOCALDOMAIN \
    LOCPATH NLSPATH POSIXLY_CORRECT PPID PS4 RANDOM RES_OPTIONS SBATCH_DEBUG SECONDS SHELL SHELLOPTS \
    SRANDOM TMOUT TMPDIR TZDIR UID ZDOTDIR";

fn steers(name: &str) -> bool {
    let is_identifier = !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    !is_identifier
        || sbatch::is_option_variable(name)
        || STEERING_NAMES.split(' ').any(|listed| listed == name)
        || STEERING_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}

pub(super) struct Handover<'a> {
    request: &'a Request,
    /// The names of the variables that sbatch has for its own sake.
    own: Vec<String>,
}

impl<'a> Handover<'a> {
    pub fn new(request: &'a Request, own: Vec<String>) -> Self {
        Self { request, own }
    }

    /// Returns the variable's value, if sbatch is given it.
    fn sent(&self, name: &str) -> Option<&str> {
        let value = str::from_utf8(self.request.environment.get(name)?).ok()?;
        (!steers(name) && self.own.iter().all(|own| own != name)).then_some(value)
    }

    /// Returns the job's variables for sbatch, and those by which sbatch passes on its own limits and
    /// umask. The node decides by the site's settings which of the limits apply.
    pub fn for_sbatch(&self) -> Vec<(String, String)> {
        let names = self.request.environment.keys();
        let sent = names.filter_map(|name| Some((name.clone(), self.sent(name)?.to_owned())));
        let (limits, is_asked) = self.request.propagated_limits();
        let limits = limits.into_iter().map(|(name, limit)| {
            let mark = if is_asked { "U" } else { "" };
            (format!("SLURM_RLIMIT_{name}"), format!("{mark}{}", limit.unwrap_or(u64::MAX)))
        });
        let umask =
            self.request.umask.map(|mask| ("SLURM_UMASK".to_owned(), format!("{mask:04o}")));
        sent.chain(limits).chain(umask).collect()
    }

    /// Returns sbatch's `--export`, unless the default will do.
    pub fn option(&self) -> Option<String> {
        let list = match &self.request.export {
            Export::All => return None,
            Export::None => String::new(),
            Export::Nil => "NIL".to_owned(),
            Export::Named(names) => {
                let sent = names.iter().filter(|name| self.sent(name).is_some());
                sent.map(String::as_str).collect::<Vec<_>>().join(",")
            }
        };
        Some(format!("--export={}", if list.is_empty() { "NONE" } else { &list }))
    }

    /// Returns the wrapper's settings. `search_path` is the PATH that sbatch runs with.
    pub fn settings(&self, search_path: &str) -> String {
        let environment = &self.request.environment;
        let withheld = environment.keys().filter(|name| self.sent(name).is_none());
        let withheld: String = withheld.map(|name| format!("{name} ")).collect();
        let exports_all = self.request.export == Export::All;
        // The node sets SLURM_CONF itself.
        let only_for_sbatch = self.own.iter().filter(|name| {
            (exports_all || name.starts_with("SLURM_"))
                && *name != "SLURM_CONF"
                && !environment.contains_key(*name)
        });
        assignments(&[
            ("withheld", quote(format!(" {withheld}").as_bytes())),
            ("only_for_sbatch", format!("({})", words(only_for_sbatch))),
            ("sent_path", quote(if exports_all { search_path.as_bytes() } else { b"" })),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variable_that_would_steer_sbatch_or_a_script_in_front_of_it_is_not_sent() {
        let names = "PLAIN SLURM_SPANK_X LD_PRELOAD BASH_ENV BASH_FUNC_f%% PYTHONPATH SBATCH_WAIT \
                     SLURM_CLUSTERS PATH a.b _mark";
        let environment = names.split(' ').map(|name| (name.to_owned(), "1".into())).collect();
        let request = Request { environment, ..Request::default() };
        let sent = Handover::new(&request, vec!["PATH".to_owned()]).for_sbatch();
        assert_eq!(Vec::from_iter(sent.iter().map(|(name, _)| name)), ["PLAIN", "SLURM_SPANK_X"]);
    }
}
