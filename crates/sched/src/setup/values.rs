//! Reads the values of settings, and collects an error for each invalid one.

use onequeue_model::{Problem, TimeLimit};
use onequeue_slurm_syntax::conf::{Setting, Settings};
use onequeue_slurm_syntax::{hostlist, units};

/// The most host names that all the lists of one file may expand to.
const MAX_NAMES: usize = 8 * hostlist::MAX_HOSTS;

#[derive(Default)]
pub(super) struct Reader {
    pub faults: Vec<Problem>,
    names: usize,
}

fn is_unlimited(text: &str) -> bool {
    ["unlimited", "infinite", "none", "-1", ""].iter().any(|word| text.eq_ignore_ascii_case(word))
}

impl Reader {
    pub fn fault(&mut self, fault: Problem) {
        // An error in a `DEFAULT` line recurs for each line that inherits from it.
        if !self.faults.iter().rev().take(20).any(|known| *known == fault) {
            self.faults.push(fault);
        }
    }

    /// Returns `None` if the setting is missing, unlimited or invalid.
    fn value<T>(
        &mut self,
        settings: &Settings,
        key: &str,
        expected: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let setting = settings.get(key).filter(|setting| !is_unlimited(&setting.value))?;
        let value = read(&setting.value);
        if value.is_none() {
            self.fault(setting.fault("the value cannot be read", format_args!("give {expected}")));
        }
        value
    }

    pub fn number(&mut self, settings: &Settings, key: &str) -> Option<u32> {
        self.value(settings, key, "a whole number below 2^32", |text| {
            text.parse().ok().or(units::count(text))
        })
    }

    pub fn megabytes(&mut self, settings: &Settings, key: &str) -> Option<u64> {
        self.value(settings, key, "a whole number of megabytes", units::megabytes)
    }

    pub fn minutes(&mut self, settings: &Settings, key: &str) -> Option<u32> {
        match self.value(settings, key, "minutes, HH:MM:SS or D-HH:MM:SS", units::time_limit)? {
            TimeLimit::Minutes(minutes) => Some(minutes),
            _ => None,
        }
    }

    /// Returns zero if the setting is unlimited.
    pub fn seconds(&mut self, settings: &Settings, key: &str) -> Option<i64> {
        settings.get(key).map(|_| 60 * i64::from(self.minutes(settings, key).unwrap_or(0)))
    }

    pub fn switch(&mut self, settings: &Settings, key: &str) -> Option<bool> {
        self.value(settings, key, "YES or NO", |text| match text.to_lowercase().as_str() {
            "yes" | "true" | "up" | "1" => Some(true),
            "no" | "false" | "down" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn hosts(&mut self, setting: &Setting) -> Vec<String> {
        if !self.count_names(setting, 0) {
            return Vec::new();
        }
        let hosts = hostlist::expand(&setting.value).unwrap_or_else(|error| {
            self.fault(setting.fault(error, "write hosts as in n[01-16,20],gpu1"));
            Vec::new()
        });
        if self.count_names(setting, hosts.len()) { hosts } else { Vec::new() }
    }

    /// Counts `count` more expanded host names. Returns false once the file has too many.
    pub fn count_names(&mut self, setting: &Setting, count: usize) -> bool {
        let before = self.names;
        self.names = before.saturating_add(count);
        if before <= MAX_NAMES && self.names > MAX_NAMES {
            self.fault(setting.fault(
                format_args!("the file's lists pass the limit of {MAX_NAMES} hosts in all"),
                "name fewer",
            ));
        }
        self.names <= MAX_NAMES
    }
}
