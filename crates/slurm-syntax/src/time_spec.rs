//! Parses the times that Slurm's commands take, such as `now+1hour`, `16:00` and `2031-02-01T05:06`.

use jiff::civil::{Date, Time};
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use onequeue_model::Problem;

/// Which day a time means if it leaves out the day, or the year.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tense {
    /// Today, or this year, as for sacct.
    Present,
    /// The next such day, as for `--begin`.
    Future,
}

/// The zone of a user who sets none. The daemon's own `TZ` must not count.
static HOST_ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
    let data = std::fs::read("/etc/localtime").unwrap_or_default();
    TimeZone::tzif("localtime", &data).unwrap_or(TimeZone::UTC)
});
const NAMED_HOURS: [(&str, i8); 5] =
    [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];

/// Returns a time in the zone that a value of `TZ` names.
pub fn in_zone(time: Timestamp, zone: Option<&str>) -> ZonedDateTime {
    time.to_zoned_datetime(match zone.map(|name| name.trim_start_matches(':')) {
        None | Some("/etc/localtime") => HOST_ZONE.clone(),
        Some(name) => {
            let name = name.rsplit("zoneinfo/").next().unwrap_or(name);
            TimeZone::get(name).or_else(|_| TimeZone::posix(name)).unwrap_or(TimeZone::UTC)
        }
    })
}

fn relative(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86400), ("weeks", 604_800)];
    let (_, seconds) = units.into_iter().find(|(name, _)| name.starts_with(unit))?;
    let count: i64 = if count.is_empty() { 0 } else { count.parse().ok()? };
    now.timestamp().checked_add(Span::new().try_seconds(count.checked_mul(seconds)?).ok()?).ok()
}

/// Returns the date, and whether the text gives its year.
fn date(text: &str, now: &ZonedDateTime) -> Option<(Date, bool)> {
    let pair = |offset: usize| text.get(offset..offset + 2);
    let parts: Vec<&str> = match text.len() {
        _ if text == "today" => return Some((now.date(), true)),
        _ if text == "tomorrow" => return Some((now.date().tomorrow().ok()?, true)),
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
    let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some((date, numbers.len() == 3))
}

fn time(text: &str) -> Option<Time> {
    if let Some((_, hour)) = NAMED_HOURS.into_iter().find(|(name, _)| *name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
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

/// Parses a time in any form that sacct takes, a month such as `2026-12`, or a time with its zone.
pub fn moment(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    moment_in(Tense::Present, text, now)
}

fn moment_in(tense: Tense, text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.trim();
    let is_month = text.len() == 7 && text.find('-') == Some(4);
    let day = if is_month { "-01" } else { "" };
    text.parse().ok().or_else(|| parse(&format!("{text}{day}"), now, tense))
}

/// A period whose start and end need not be given. Both are whole seconds.
#[derive(Debug, PartialEq, Eq)]
pub struct Period {
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// Parses a period that lies ahead, in the forms that [`moment`] takes. A start with no day is the
/// next such time, as for `--begin`. An end with no day is the next such time after the start.
pub fn coming_period(
    from: Option<&str>,
    until: Option<&str>,
    now: &ZonedDateTime,
) -> Result<Period, Problem> {
    let read = |text: &str, after: &ZonedDateTime| {
        let time = moment_in(Tense::Future, text, after);
        time.and_then(|time| Timestamp::from_second(time.as_second()).ok()).ok_or_else(|| {
            let hint = "give a time such as 2027-03-01T08:00, 22:00, tomorrow or now+2hours";
            Problem::new(format!("'{text:.40}' is not a time"), hint)
        })
    };
    let from = from.map(|text| read(text, now)).transpose()?;
    let read_end = |text: &str| match from.filter(|_| time(&text.trim().to_lowercase()).is_some()) {
        Some(from) => read(text, &from.to_zoned_datetime(now.time_zone().clone())),
        None => read(text, now),
    };
    Ok(Period { from, until: until.map(read_end).transpose()? })
}

/// Says which forms [`moment`] takes.
pub const MOMENT_HINT: &str =
    "give a time such as 2026-12, 2026-12-01, 2026-12-01T08:00 or now-7days";

pub fn parse(text: &str, now: &ZonedDateTime, tense: Tense) -> Option<Timestamp> {
    let text = text.trim().to_lowercase();
    if let Some(rest) = text.strip_prefix("now") {
        return relative(&rest.replace(' ', ""), now);
    } else if let Some(seconds) = text.strip_prefix("uts") {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    let both = |(at, _): (usize, _)| {
        let (first, second) = (text.get(..at)?, text.get(at + 1..)?);
        date(first, now).zip(time(second)).or_else(|| date(second, now).zip(time(first)))
    };
    let whole_day = date(&text, now).map(|day| (day, Time::midnight()));
    let (day, clock) =
        match whole_day.or_else(|| text.rmatch_indices(['t', ' ', '-']).find_map(both)) {
            Some((day, clock)) => (Some(day), clock),
            None if text.parse::<u64>().is_ok() => return None,
            None => (None, time(&text)?),
        };
    // Slurm compares by the minute.
    let has_passed = |day: Date| {
        tense == Tense::Future
            && (day, clock.hour(), clock.minute()) <= (now.date(), now.hour(), now.minute())
    };
    let day = match day {
        None if has_passed(now.date()) => now.date().tomorrow().ok()?,
        None => now.date(),
        Some((day, false)) if has_passed(day) => day.checked_add(Span::new().years(1)).ok()?,
        Some((day, _)) => day,
    };
    now.time_zone().to_timestamp(day.to_datetime(clock)).ok()
}

#[cfg(test)]
mod tests {
    use super::{Tense, coming_period, parse};

    #[test]
    fn end_of_a_period_with_no_day_follows_its_start() {
        let now = "2031-03-09T14:30:00.5+01:00[+01:00]".parse().unwrap();
        for (from, until, expected) in [
            ("22:00", "6am", ["2031-03-09T21:00", "2031-03-10T05:00"]),
            ("08:00", "18:00", ["2031-03-10T07:00", "2031-03-10T17:00"]),
            ("2031-04", "noon", ["2031-03-31T23:00", "2031-04-01T11:00"]),
            ("tomorrow", "now+2days", ["2031-03-09T23:00", "2031-03-11T13:30"]),
            ("2031-05-01T08:00Z", "05/02", ["2031-05-01T08:00", "2031-05-01T23:00"]),
        ] {
            let period = coming_period(Some(from), Some(until), &now).unwrap();
            let read = [period.from, period.until].map(|time| time.unwrap().to_string());
            assert_eq!(read, expected.map(|time| format!("{time}:00Z")), "{from} to {until}");
        }
    }

    #[test]
    fn times_are_read_in_each_of_slurms_forms() {
        let now = "2031-03-09T14:30:00+01:00[+01:00]".parse().unwrap();
        for (text, present, future) in [
            ("now-2hours", "2031-03-09T11:30", "2031-03-09T11:30"),
            ("NOW+60", "2031-03-09T13:31", "2031-03-09T13:31"),
            ("2031-02-01", "2031-01-31T23:00", "2031-01-31T23:00"),
            ("2031-02-01T05:06", "2031-02-01T04:06", "2031-02-01T04:06"),
            ("02/01/31-05:06:00", "2031-02-01T04:06", "2031-02-01T04:06"),
            ("0201", "2031-01-31T23:00", "2032-01-31T23:00"),
            ("1:15 PM", "2031-03-09T12:15", "2031-03-10T12:15"),
            ("14:30", "2031-03-09T13:30", "2031-03-10T13:30"),
            ("teatime", "2031-03-09T15:00", "2031-03-09T15:00"),
            ("tomorrow noon", "2031-03-10T11:00", "2031-03-10T11:00"),
            ("today", "2031-03-08T23:00", "2031-03-08T23:00"),
        ] {
            let read = |tense| parse(text, &now, tense).unwrap().to_string();
            assert_eq!(read(Tense::Present), format!("{present}:00Z"), "{text}");
            assert_eq!(read(Tense::Future), format!("{future}:00Z"), "{text}");
        }
        for wrong in ["foo", "13/45", "7", "now-9999999999999weeks"] {
            assert_eq!(parse(wrong, &now, Tense::Present), None, "{wrong}");
        }
    }
}
