//! Parses the values in a workload's cells. Each parser's error says what it expected.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use onequeue_model::TimeLimit;

use super::MAX_SECONDS;
use super::numbers::{Decimal, number};

pub(super) type Parsed<T> = Result<T, &'static str>;

pub(super) fn count(text: &str, decimal: Decimal) -> Parsed<u32> {
    const EXPECTED: &str = "give a whole number";
    // sacct writes 2048 as 2K.
    let (digits, unit) = text.strip_suffix('K').map_or((text, 1.0), |digits| (digits, 1024.0));
    let count = number(digits, decimal, EXPECTED)? * unit;
    let is_valid = count <= u32::MAX.into() && (count.fract() == 0.0 || unit > 1.0);
    if is_valid { Ok(count as u32) } else { Err(EXPECTED) }
}

/// Parses seconds, or `[DAYS-][HOURS:]MINUTES:SECONDS`.
pub(super) fn seconds(text: &str, decimal: Decimal) -> Parsed<i64> {
    const EXPECTED: &str = "give seconds from 0 to 10^10, or HH:MM:SS";
    if !text.contains(':') {
        return number(text, decimal, EXPECTED).map(|seconds| seconds.round() as i64);
    }
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let mut sum = number(days, None, EXPECTED)? * 86400.0;
    let mut parts = clock.rsplit(':');
    for (unit, part) in [1.0, 60.0, 3600.0].into_iter().zip(parts.by_ref()) {
        sum += unit * number(part.split('.').next().unwrap_or(part), Some(','), EXPECTED)?;
    }
    if parts.next().is_none() && sum <= MAX_SECONDS as f64 { Ok(sum as i64) } else { Err(EXPECTED) }
}

pub(super) fn is_date(text: &str) -> bool {
    text.as_bytes().get(4) == Some(&b'-')
}

/// Parses seconds from the start, or a date as seconds since 1970. A date without an offset is read
/// as UTC.
pub(super) fn time(text: &str, decimal: Decimal) -> Parsed<i64> {
    const EXPECTED: &str = "give seconds from the start, or a date such as 2031-03-09T14:00:00";
    if !is_date(text) {
        return seconds(text, decimal)
            .map_err(|why| if why.starts_with("give") { EXPECTED } else { why });
    }
    let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time = text.parse::<jiff::Timestamp>().ok().or_else(civil).map(|time| time.as_second());
    time.filter(|seconds| (0..=MAX_SECONDS).contains(seconds)).ok_or(EXPECTED)
}

/// Converts seconds to a time limit, rounding up to minutes as Slurm does.
pub(super) fn limit(seconds: i64) -> Option<TimeLimit> {
    let minutes = u64::try_from(seconds).ok().filter(|seconds| *seconds > 0)?.div_ceil(60);
    Some(u32::try_from(minutes).map_or(TimeLimit::Unlimited, TimeLimit::Minutes))
}

/// Parses megabytes, or a size such as `1.50G`.
pub(super) fn megabytes(text: &str, decimal: Decimal) -> Parsed<u64> {
    const EXPECTED: &str = "give megabytes, or a size such as 4G";
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.to_ascii_uppercase().trim_end_matches('B') {
        "" => 1,
        unit => ["K", "M", "G", "T"].iter().position(|known| *known == unit).ok_or(EXPECTED)?,
    };
    Ok((number(digits.trim(), decimal, EXPECTED)? * 1024_f64.powi(power as i32 - 1)).ceil() as u64)
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "1" | "yes" | "true" => Ok(true),
        "0" | "no" | "false" => Ok(false),
        _ => Err("give yes or no"),
    }
}
