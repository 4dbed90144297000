//! Reads settings' values, and keeps a fault for each that is wrong.

use onequeue_model::{Problem, TimeLimit};
use onequeue_slurm_syntax::conf::{Setting, Settings};
use onequeue_slurm_syntax::{hostlist, units};

/// For all lists of one file together.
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
        // A `DEFAULT` line's fault comes up with each line after it.
        if !self.faults.iter().rev().take(20).any(|known| *known == fault) {
            self.faults.push(fault);
        }
    }

    /// Nothing if it is not set, has no limit, or is wrong.
    fn value<T>(
        &mut self,
        all: &Settings,
        key: &str,
        expected: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let setting = all.get(key).filter(|it| !is_unlimited(&it.value))?;
        let value = read(&setting.value);
        if value.is_none() {
            self.fault(setting.fault("the value cannot be read", format_args!("give {expected}")));
        }
        value
    }

    pub fn number(&mut self, all: &Settings, key: &str) -> Option<u32> {
        self.value(all, key, "a whole number below 2^32", |text| {
            text.parse().ok().or(units::count(text))
        })
    }

    pub fn megabytes(&mut self, all: &Settings, key: &str) -> Option<u64> {
        self.value(all, key, "a whole number of megabytes", units::megabytes)
    }

    pub fn minutes(&mut self, all: &Settings, key: &str) -> Option<u32> {
        match self.value(all, key, "minutes, HH:MM:SS or D-HH:MM:SS", units::time_limit)? {
            TimeLimit::Minutes(minutes) => Some(minutes),
            _ => None,
        }
    }

    /// Zero if it is set to no limit.
    pub fn seconds(&mut self, all: &Settings, key: &str) -> Option<i64> {
        all.get(key).map(|_| 60 * i64::from(self.minutes(all, key).unwrap_or(0)))
    }

    pub fn switch(&mut self, all: &Settings, key: &str) -> Option<bool> {
        self.value(all, key, "YES or NO", |text| match text.to_lowercase().as_str() {
            "yes" | "true" | "up" | "1" => Some(true),
            "no" | "false" | "down" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn hosts(&mut self, setting: &Setting) -> Vec<String> {
        if !self.afford(setting, 0) {
            return Vec::new();
        }
        let hosts = hostlist::expand(&setting.value).unwrap_or_else(|error| {
            self.fault(setting.fault(error, "write hosts as in n[01-16,20],gpu1"));
            Vec::new()
        });
        if self.afford(setting, hosts.len()) { hosts } else { Vec::new() }
    }

    /// Counts the nodes that a list stands for. False once the file has too many.
    pub fn afford(&mut self, setting: &Setting, count: usize) -> bool {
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
