//! Times, durations and sizes, as both schedulers print them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Parses a time in UTC. The first second of 1970 means that there is no time.
pub(crate) fn time(text: &str) -> Option<Timestamp> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let civil = match words[..] {
        [_, month, day, clock, year] => {
            DateTime::strptime("%b %d %T %Y", format!("{month} {day} {clock} {year}")).ok()?
        }
        _ => text.trim().parse().or_else(|_| DateTime::strptime("%m/%d/%Y %T%.f", text)).ok()?,
    };
    let second = TimeZone::UTC.to_timestamp(civil).ok()?.as_second();
    Timestamp::from_second(second).ok().filter(|_| second > 0)
}

/// Parses a number of seconds, or `[[D:]H:]M:S`.
pub(crate) fn seconds(text: &str) -> Option<u32> {
    let whole = text.trim_end_matches('s').split('.').next()?;
    let mut parts = whole.rsplit(':').zip([1, 60, 3600, 86_400]);
    parts.try_fold(0_u32, |sum, (part, unit)| {
        sum.checked_add(part.parse::<u32>().ok()?.checked_mul(unit)?)
    })
}

/// Like [`bytes`], and rounds down.
pub(crate) fn megabytes(text: &str) -> Option<u64> {
    Some(bytes(text)? >> 20)
}

/// Parses a number of bytes, or a number with a suffix such as `G`, `MB` or `kb`.
pub(crate) fn bytes(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = match text.strip_prefix(number)?.trim_end_matches('b') {
        "" => 0,
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * 1024_f64.powi(power)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_time_is_read_and_a_blank_is_none() {
        for text in ["Sat Dec  5 17:11:50 2026", "2026-12-05T17:11:50", "12/05/2026 17:11:50.123"] {
            assert_eq!(time(text), "2026-12-05T17:11:50Z".parse().ok(), "{text}");
        }
        assert_eq!((time("-/-"), time("Thu Jan  1 00:00:00 1970")), (None, None));
    }

    #[test]
    fn durations_and_sizes_are_read_in_any_unit() {
        let durations = ["600", "3s", "1:00:01", "2:00:00:00", "infinity", "99999999:0:0"];
        let expected = [Some(600), Some(3), Some(3601), Some(172_800), None, None];
        assert_eq!(durations.map(seconds), expected);
        let sizes = ["23.5G", "102400kb", "3.441MB", "1048576", "infinity"];
        assert_eq!(sizes.map(megabytes), [Some(24_064), Some(100), Some(3), Some(1), None]);
    }
}
