//! Reads this process's resource limits, and starts a command with others.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use onequeue_model::limits::{Direction, Limits, direction};

const RESOURCES: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

pub fn of_this_process() -> Limits {
    let soft = |(name, resource): (&str, Resource)| {
        let (soft, _) = getrlimit(resource).ok()?;
        Some((name.to_owned(), (soft != RLIM_INFINITY).then_some(soft)))
    };
    RESOURCES.into_iter().filter_map(soft).collect()
}

/// Returns the words that go before a command and give it these soft limits, as far as the hard
/// limits allow. There are none if this process has those limits already.
pub fn command_prefix(limits: &Limits) -> Vec<String> {
    let option = |(name, resource): (&str, Resource)| {
        let (soft, hard) = getrlimit(resource).ok()?;
        let wanted = limits.get(name)?.unwrap_or(RLIM_INFINITY).min(hard);
        let changes = match direction(name) {
            Direction::Any => wanted != soft,
            Direction::Lower => wanted < soft,
            Direction::Raise => wanted > soft,
        };
        let value = if wanted == RLIM_INFINITY { "unlimited".into() } else { wanted.to_string() };
        changes.then(|| format!("--{}={value}:", name.to_lowercase()))
    };
    let options: Vec<String> = RESOURCES.into_iter().filter_map(option).collect();
    match options.is_empty() {
        true => options,
        false => [vec!["/usr/bin/prlimit".to_owned()], options, vec!["--".to_owned()]].concat(),
    }
}
