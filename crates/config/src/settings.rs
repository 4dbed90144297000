//! `onequeue.yml`. Every setting is optional.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use onequeue_model::Problem;
use onequeue_model::routing::Route;
use serde::Deserialize;

use crate::{Apps, Notify, Portal, Usage, yaml};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The cluster or federation for a job that names none.
    pub default: Option<String>,
    pub federations: Option<BTreeMap<String, Federation>>,
    /// The directory to read instead of `clusters.d`.
    pub clusters_dir: Option<PathBuf>,
    pub first_job_id: NonZeroU32,
    /// How long a job stays in the ledger after its end.
    pub retention_days: u32,
    /// How long to wait for evidence of a vanished job's outcome before calling it lost.
    pub lost_after_seconds: u32,
    /// The time between polls of a cluster on which nothing is about to change.
    pub poll_seconds: NonZeroU32,
    /// The deadline of each scheduler command, and of the submit policy.
    pub command_timeout_seconds: NonZeroU32,
    pub confirm_seconds: ConfirmWait,
    /// By default `all` on a site, and `mine` for a personal daemon.
    pub adopt: Option<Adopt>,
    /// The label of this host's storage domain.
    pub storage: Option<String>,
    /// How long a cluster may be unreachable before its waiting jobs move.
    pub move_after_seconds: u32,
    /// A cluster on which this many attempts of raced jobs are waiting gets no further job's second
    /// attempt.
    pub race_limit: u32,
    /// The program that sends jobs' mail. By default it is a cluster's `MailProg`, if this host has it.
    pub mail_program: Option<PathBuf>,
    #[serde(deserialize_with = "crate::yaml::optional_section")]
    pub ledger: Option<SharedLedger>,
    pub portal: Portal,
    pub apps: Apps,
    pub usage: Usage,
    pub notify: Notify,
    /// The Unix user that a site's daemon runs as. This and the following settings apply only in
    /// site mode.
    pub service_user: Option<String>,
    /// The Unix groups whose members are admins.
    pub admins: Vec<String>,
    /// Users see only their own jobs.
    pub private_jobs: bool,
    pub max_jobs_per_user: u32,
    /// The rate limit for each user.
    pub requests_per_second: NonZeroU32,
    #[serde(deserialize_with = "crate::yaml::optional_section")]
    pub api: Option<Api>,
}

/// A ledger in PostgreSQL, which several daemons may share.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct SharedLedger {
    pub url: String,
    pub password_file: Option<PathBuf>,
    /// Where the other daemons reach this one. By default it is a free port on all addresses.
    #[serde(default, deserialize_with = "crate::yaml::optional_socket_address")]
    pub listen: Option<SocketAddr>,
}

/// Where clients on other hosts reach a site's daemon.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Api {
    #[serde(deserialize_with = "crate::yaml::socket_address")]
    pub listen: SocketAddr,
    /// This and `key` are PEM files.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Whether MUNGE credentials are accepted. They are by default.
    pub munge: Option<bool>,
    pub munge_socket: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Federation {
    pub clusters: Vec<String>,
    pub route: Option<Route>,
}

/// How long a submit waits for the scheduler's answer, and a control request for its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u64")]
pub struct ConfirmWait(pub Duration);

impl ConfirmWait {
    /// Returns how long a request waits for fresh data before it goes on with what is known. One
    /// request can make several such waits, so the time is capped.
    pub fn data_timeout(self) -> Duration {
        (self.0 / 3).clamp(Duration::from_secs(1), Duration::from_secs(5))
    }
}

impl TryFrom<u64> for ConfirmWait {
    type Error = &'static str;

    fn try_from(seconds: u64) -> Result<Self, Self::Error> {
        // The answer must come well before a client concludes that the daemon has frozen.
        match seconds {
            1..=30 => Ok(Self(Duration::from_secs(seconds))),
            _ => Err("expected 1 to 30 seconds"),
        }
    }
}

/// Whose jobs are adopted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adopt {
    All,
    Mine,
}

/// Makes a default value without the possibility of a panic.
pub(crate) fn positive(number: u32) -> NonZeroU32 {
    NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default: None,
            federations: None,
            clusters_dir: None,
            first_job_id: positive(100_000_001),
            retention_days: 90,
            lost_after_seconds: 120,
            poll_seconds: positive(5),
            // This is longer than Slurm's own timeout of 10 s, so that users see Slurm's message.
            command_timeout_seconds: positive(15),
            confirm_seconds: ConfirmWait(Duration::from_secs(3)),
            adopt: None,
            storage: None,
            move_after_seconds: 60,
            race_limit: onequeue_model::routing::Policy::USUAL_RACE_LIMIT,
            mail_program: None,
            ledger: None,
            portal: Portal::default(),
            apps: Apps::default(),
            usage: Usage::default(),
            notify: Notify::default(),
            service_user: None,
            admins: Vec::new(),
            private_jobs: false,
            max_jobs_per_user: 20_000,
            requests_per_second: positive(200),
            api: None,
        }
    }
}

impl Settings {
    pub fn federations(&self) -> impl Iterator<Item = (&String, &Federation)> {
        self.federations.iter().flatten()
    }

    /// Whether the daemon adopts the jobs of users other than its own.
    pub fn adopts_all(&self, is_site: bool) -> bool {
        self.adopt.map_or(is_site, |adopt| adopt == Adopt::All)
    }

    /// Returns the settings, and warnings about them.
    pub(crate) fn parse(file: &str, text: &str) -> Result<(Self, Vec<Problem>), Problem> {
        let (settings, unused) = yaml::read::<Self>(file, text)?;
        Ok((settings, unused.iter().map(|key| yaml::unknown_key(file, key)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Settings {
        let (settings, warnings) = Settings::parse("onequeue.yml", text).unwrap();
        assert_eq!(warnings, []);
        settings
    }

    #[test]
    fn key_without_a_value_has_its_default() {
        let text = "portal:\napps: ~\nadmins:\napi:\nadopt:\npoll_seconds: ''\ndefault: null";
        assert_eq!(parsed(text), Settings::default());
        let text = "portal:\n  title:\n  users:\n    map:\n  oidc:\napps: {own: , dirs: [~]}";
        assert_eq!(parsed(text), Settings::default());
        assert_eq!(parsed("poll_seconds: 9\npoll_seconds:"), Settings::default());
        let text = "api: {listen: , key: }\nportal: {oidc: {issuer: ''}, proxy: {}}";
        assert_eq!(parsed(text), Settings::default());
    }

    #[test]
    fn empty_documents_are_skipped_and_a_second_one_with_settings_is_refused() {
        assert_eq!(
            parsed("---\n---\npoll_seconds: 9\n---\n# The end.\n"),
            parsed("poll_seconds: 9")
        );
        let problem = Settings::parse("f", "poll_seconds: 9\n---\ndefault: a").unwrap_err();
        assert_eq!(problem.message, "it has several YAML documents");
    }

    #[test]
    fn quotes_case_and_brackets_around_one_item_do_not_matter() {
        let plain = "poll_seconds: 7\nconfirm_seconds: 9\nfirst_job_id: 1000\nprivate_jobs: true\n\
            adopt: mine\nadmins: ['100']\nstorage: '3.10'\ndefault: 'no'\n\
            portal: {title: '007', link_seconds: 7}\n\
            federations: {'2': {clusters: [a], route: first-fit}}";
        let typed = "\u{feff}# é\npoll_seconds: &n '7'\nconfirm_seconds: 9.0\n\
            first_job_id: \" 1_000\"\nprivate_jobs: 'Yes'\nadopt: MINE\nadmins: 100\nstorage: 3.10\n\
            default: no\nportal: {<<: {title: 007}, link_seconds: *n}\n\
            federations: {2: {clusters: a, route: First_Fit}}";
        assert_eq!(parsed(typed), parsed(plain));
    }

    #[test]
    fn wrong_value_is_refused_by_its_line_and_name_in_plain_words() {
        for (line, message) in [
            ("poll_seconds: 5s", "'poll_seconds' must be a whole number, with no sign or unit"),
            ("race_limit: 1.000", "'race_limit' must be a whole number, with no sign or unit"),
            ("poll_seconds: '0'", "'poll_seconds' must be from 1 to 4294967295"),
            ("private_jobs: maybe", "'private_jobs' must be true or false"),
            ("admins: wheel, staff", "'admins' must be a list, such as [a, b]"),
            ("adopt: ours", "'adopt' must be one of: all, mine"),
            (
                "portal: {listen: 8470}",
                "'portal.listen' must be an IP address and a port, such as 127.0.0.1:8470",
            ),
            (
                "portal: {url: a.org}",
                "'portal.url' must be a whole URL, such as https://hpc.example.org",
            ),
            (
                "api: {listen: x, certificate: c, key: k}",
                "'api.listen' must be an IP address and a port, such as 127.0.0.1:8470",
            ),
            (
                "portal: {proxy: {header: h, peers: [], sign_out_url: /out}}",
                "'portal.proxy.sign_out_url' must be a whole URL, such as https://hpc.example.org",
            ),
            ("race_limit: 5000000000", "'race_limit' must be at most 4294967295"),
            ("portal: on", "'portal' must be a set of 'key: value' lines"),
            ("api: {listen: '[::1]:1', key: k}", "'api' needs a value for 'certificate'"),
        ] {
            let problem = Settings::parse("f", &format!("default: a\n{line}")).unwrap_err();
            assert_eq!(problem.message, message);
            assert!(problem.place.unwrap().starts_with("f:2:"));
        }
    }

    #[test]
    fn waits_for_fresh_data_grow_with_confirm_seconds_up_to_fivefold() {
        let waits = |text| {
            let wait = Settings::parse("onequeue.yml", text).unwrap().0.confirm_seconds;
            (wait.0.as_secs(), wait.data_timeout().as_secs())
        };
        assert_eq!(waits("{}"), (3, 1));
        assert_eq!(waits("confirm_seconds: 1"), (1, 1));
        assert_eq!(waits("confirm_seconds: 9"), (9, 3));
        assert_eq!(waits("confirm_seconds: 30"), (30, 5));
    }
}
