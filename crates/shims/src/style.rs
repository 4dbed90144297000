//! How Slurm writes times, durations and sizes.

use std::fmt::Write;

use jiff::{Timestamp, ZonedDateTime};
use onequeue_slurm_syntax::{time_spec, units};

use crate::Environment;

const UNITS: [&str; 5] = ["K", "M", "G", "T", "P"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SizeUnit {
    /// The largest unit in which the size is a whole number or a half.
    #[default]
    Auto,
    /// The unit that Slurm counts in, which is megabytes for what a job asks for.
    Megabytes,
    /// A fixed unit, by its index in [`UNITS`].
    In(usize),
}

impl SizeUnit {
    pub fn named(letter: &str) -> Option<Self> {
        UNITS.iter().position(|unit| unit.eq_ignore_ascii_case(letter)).map(Self::In)
    }

    pub fn write(self, megabytes: u64) -> String {
        self.write_from(megabytes as f64, 2)
    }

    /// `unit` is 0 for an amount in bytes, 1 for kilobytes, and so on.
    pub fn write_from(self, amount: f64, unit: usize) -> String {
        self.scale(amount, unit, 1024.0, |amount| amount.trunc() % 512.0 == 0.0)
    }

    /// Writes an amount whose units are each 1000 of the one before.
    pub fn write_in_thousands(self, amount: f64, unit: usize) -> String {
        self.scale(amount, unit, 1000.0, |_| true)
    }

    fn scale(
        self,
        mut amount: f64,
        mut unit: usize,
        step: f64,
        may_divide: fn(f64) -> bool,
    ) -> String {
        match self {
            _ if amount < 1.0 => return "0".to_owned(),
            Self::Auto => {
                while amount >= step && may_divide(amount) && unit < UNITS.len() {
                    amount /= step;
                    unit += 1;
                }
            }
            Self::Megabytes => {}
            Self::In(index) => {
                (amount, unit) = (amount / step.powi(index as i32 + 1 - unit as i32), index + 1)
            }
        }
        let letter = unit.checked_sub(1).map_or("", |index| UNITS[index]);
        format!("{amount:.*}{letter}", if amount.fract() == 0.0 { 0 } else { 2 })
    }

    /// Rewrites a size that is given with its unit.
    pub fn convert(self, size: &str) -> String {
        units::megabytes(size).map_or_else(|| size.to_owned(), |megabytes| self.write(megabytes))
    }

    /// Splits a list such as `cpu=2,mem=1024M`, rewriting the memory.
    pub fn tres(self, list: &str) -> Vec<String> {
        let convert_item = |item: &str| {
            item.strip_prefix("mem=")
                .map_or_else(|| item.to_owned(), |size| format!("mem={}", self.convert(size)))
        };
        list.split(',').filter(|item| !item.is_empty()).map(convert_item).collect()
    }
}

/// How the caller's variables and options ask for times and sizes to be written.
#[derive(Clone, Debug)]
pub struct Style {
    pub now: ZonedDateTime,
    pub time_format: Option<String>,
    pub(crate) sizes: SizeUnit,
}

impl Style {
    pub fn new(environment: &Environment, now: Timestamp) -> Self {
        let time_format = environment
            .get("SLURM_TIME_FORMAT")
            .filter(|format| format.contains('%') || *format == "relative");
        Self {
            now: time_spec::in_zone(now, environment.get("TZ").map(String::as_str)),
            time_format: time_format.cloned(),
            sizes: SizeUnit::default(),
        }
    }

    pub(crate) fn time(&self, time: Timestamp) -> String {
        let time = time.to_zoned_datetime(self.now.time_zone().clone());
        let format = match self.time_format.as_deref() {
            None => "%Y-%m-%dT%H:%M:%S",
            Some("relative") => match (time.date() - self.now.date()).get_days() {
                -1 => "Ystday %H:%M",
                0 => "%H:%M:%S",
                1 => "Tomorr %H:%M",
                ..-365 | 366.. => "%-d %b %Y",
                2..=6 => "%a %H:%M",
                _ => "%-d %b %H:%M",
            },
            Some(format) => format,
        };
        format!("{:.255}", time.strftime(format).to_string())
    }

    pub(crate) fn time_or(&self, time: Option<Timestamp>, otherwise: &str) -> String {
        time.map_or_else(|| otherwise.to_owned(), |time| self.time(time))
    }

    /// Returns the first line of a long listing, which is the current time.
    pub(crate) fn date_line(&self) -> String {
        self.now.strftime("%a %b %d %H:%M:%S %Y\n").to_string()
    }
}

fn parts(seconds: i64) -> [i64; 4] {
    let seconds = seconds.max(0);
    [seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60]
}

/// Writes a duration as squeue and sinfo do.
pub fn write_duration(seconds: i64, out: &mut String) {
    let _ = match parts(seconds) {
        [0, 0, minutes, seconds] => write!(out, "{minutes}:{seconds:02}"),
        [0, hours, minutes, seconds] => write!(out, "{hours}:{minutes:02}:{seconds:02}"),
        _ => out.write_str(&clock(seconds)),
    };
}

/// Formats a duration as sacct and scontrol do.
pub(crate) fn clock(seconds: i64) -> String {
    let [days, hours, minutes, seconds] = parts(seconds);
    format!(
        "{}{hours:02}:{minutes:02}:{seconds:02}",
        if days > 0 { format!("{days}-") } else { String::new() }
    )
}
