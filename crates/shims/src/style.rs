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
    Megabytes,
    /// A fixed unit, by its index in [`UNITS`].
    In(usize),
}

impl SizeUnit {
    pub fn named(letter: &str) -> Option<Self> {
        UNITS.iter().position(|unit| unit.eq_ignore_ascii_case(letter)).map(Self::In)
    }

    pub fn write(self, megabytes: u64) -> String {
        let mut size = megabytes as f64;
        let mut unit = 1;
        match self {
            _ if megabytes == 0 => return "0".to_owned(),
            Self::Auto => {
                while size >= 1024.0 && size % 512.0 == 0.0 && unit + 1 < UNITS.len() {
                    size /= 1024.0;
                    unit += 1;
                }
            }
            Self::Megabytes => {}
            Self::In(fixed) => (size, unit) = (size / 1024_f64.powi(fixed as i32 - 1), fixed),
        }
        format!("{size:.*}{}", if size.fract() == 0.0 { 0 } else { 2 }, UNITS[unit])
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
