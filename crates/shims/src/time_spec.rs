//! Parses the times that sacct's `-S` and `-E` take.

use jiff::civil::{Date, Time};
use jiff::{Span, Timestamp, ZonedDateTime};

fn relative(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86400), ("weeks", 604_800)];
    let (_, seconds) = units.into_iter().find(|(name, _)| name.starts_with(unit))?;
    let count: i64 = if count.is_empty() { 0 } else { count.parse().ok()? };
    now.timestamp().checked_add(Span::new().try_seconds(count.checked_mul(seconds)?).ok()?).ok()
}

fn date(text: &str, now: &ZonedDateTime) -> Option<Date> {
    let pair = |offset: usize| text.get(offset..offset + 2);
    let parts: Vec<&str> = match text.len() {
        4 | 6 if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            [0, 2, 4].into_iter().filter_map(pair).collect()
        }
        _ => text.split(['-', '/', '.']).collect(),
    };
    let numbers: Vec<i16> = parts.iter().map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (year, month, day) = match numbers[..] {
        [year @ 1900..=9999, month, day] => (year, month, day),
        [month, day, year @ 0..100] => (2000 + year, month, day),
        [month, day] => (now.year(), month, day),
        _ => return None,
    };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn time(text: &str) -> Option<Time> {
    let (clock, half) = text.split_at(text.find(['a', 'p']).unwrap_or(text.len()));
    let mut numbers = clock.trim().split(':').map(|part| part.parse::<i8>().ok());
    let hour = numbers.next()??;
    let minute = numbers.next().unwrap_or(Some(0))?;
    let second = numbers.next().unwrap_or(Some(0))?;
    let hour = match half {
        "" => hour,
        "am" => hour % 12,
        "pm" => hour % 12 + 12,
        _ => return None,
    };
    Time::new(hour, minute, second, 0).ok()
}

pub(crate) fn parse(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.trim().to_lowercase();
    let (day, clock) = match text.as_str() {
        text if let Some(rest) = text.strip_prefix("now") => return relative(rest, now),
        "today" | "midnight" => (now.date(), "0"),
        "tomorrow" => (now.date().tomorrow().ok()?, "0"),
        "noon" => (now.date(), "12"),
        text if let Some(day) = date(text, now) => (day, "0"),
        text => match text.split_once(['t', ' ']).or(text.rsplit_once('-')) {
            Some((day, clock)) if let Some(day) = date(day, now) => (day, clock),
            _ if text.contains(':') => (now.date(), text),
            _ => return None,
        },
    };
    now.time_zone().to_timestamp(day.to_datetime(time(clock)?)).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_are_read_in_each_of_saccts_forms() {
        let now = "2031-03-09T14:30:00+01:00[+01:00]".parse().unwrap();
        for (text, expected) in [
            ("now-2hours", "03-09T11:30"),
            ("NOW+60", "03-09T13:31"),
            ("2031-02-01", "01-31T23:00"),
            ("2031-02-01T05:06", "02-01T04:06"),
            ("02/01/31-05:06:00", "02-01T04:06"),
            ("0201", "01-31T23:00"),
            ("1:15 PM", "03-09T12:15"),
            ("today", "03-08T23:00"),
        ] {
            assert_eq!(
                super::parse(text, &now).unwrap().to_string(),
                format!("2031-{expected}:00Z"),
                "{text}"
            );
        }
        assert_eq!(
            ["foo", "13/45", "now-9999999999999weeks"].map(|text| super::parse(text, &now)),
            [None; 3]
        );
    }
}
