//! Time limits, memory sizes, counts and generic resources.

use onequeue_model::{Gres, TimeLimit};

use crate::hostlist;

fn number(text: &str) -> Option<u64> {
    if text.bytes().all(|b| b.is_ascii_digit()) { text.parse().ok() } else { None }
}

/// Parses `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, rounding up to minutes, or a word such
/// as `UNLIMITED`. Zero means no limit.
pub fn time_limit(text: &str) -> Option<TimeLimit> {
    match text.to_ascii_lowercase().as_str() {
        "unlimited" | "infinite" | "-1" => return Some(TimeLimit::Unlimited),
        "partition_limit" => return Some(TimeLimit::Partition),
        _ => {}
    }
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = match (days, &parts[..]) {
        (_, &[h, m, s]) => [h, m, s],
        (Some(_), &[h, m]) => [h, m, 0],
        (Some(_), &[h]) => [h, 0, 0],
        (None, &[m, s]) => [0, m, s],
        (None, &[m]) => [0, m, 0],
        _ => return None,
    };
    let hours = u128::from(days.unwrap_or(0)) * 24 + u128::from(hours);
    let minutes = hours * 60 + u128::from(minutes) + u128::from(seconds.div_ceil(60));
    match u32::try_from(minutes).ok()? {
        0 => Some(TimeLimit::Unlimited),
        minutes => Some(TimeLimit::Minutes(minutes)),
    }
}

/// Parses a number of megabytes, or of `K`, `M`, `G` or `T` with an optional `B`, rounding up.
pub fn megabytes(text: &str) -> Option<u64> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let size = number(digits)?;
    match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" => Some(size.div_ceil(1024)),
        "" | "M" | "MB" => Some(size),
        "G" | "GB" => size.checked_mul(1 << 10),
        "T" | "TB" => size.checked_mul(1 << 20),
        _ => None,
    }
}

/// Parses a count of at least one, which may end in `k` for 1024.
pub fn count(text: &str) -> Option<u32> {
    let count = match text.strip_suffix(['k', 'K']) {
        Some(digits) => number(digits)?.checked_mul(1024)?,
        None => number(text)?,
    };
    u32::try_from(count).ok().filter(|count| *count > 0)
}

/// Returns the least and the greatest number of nodes in `N`, `MIN-MAX`, `MIN-MAX:STEP` or a list
/// of these.
pub fn nodes(text: &str) -> Option<(u32, u32)> {
    let bounds = text.split(',').map(|item| match item.split_once(':') {
        Some((range, step)) => count(step).map(|_| range),
        None => Some(item),
    });
    let bounds = bounds.collect::<Option<Vec<_>>>()?.into_iter().flat_map(|range| range.split('-'));
    let counts: Vec<u32> = bounds.map(count).collect::<Option<_>>()?;
    Some((*counts.first()?, *counts.iter().max()?))
}

/// Parses a list of `NAME[:MODEL][:COUNT]`, as a job requests or a node has.
pub fn gres(list: &str) -> Vec<Gres> {
    let size = |text: &str| {
        let power = text.chars().last().and_then(|unit| "kmgtp".find(unit.to_ascii_lowercase()));
        let digits = if power.is_some() { text.get(..text.len() - 1)? } else { text };
        number(digits)?.checked_mul(1 << power.map_or(0, |power| 10 * (power + 1)))
    };
    let parse_item = |item: &str| {
        let item = item.split('(').next().unwrap_or(item);
        let item = item.strip_prefix("gres:").or(item.strip_prefix("gres/")).unwrap_or(item);
        let mut parts: Vec<&str> =
            item.split([':', '=']).filter(|part| *part != "no_consume").collect();
        let count = if let [_, .., last] = parts[..] { size(last) } else { None };
        parts.truncate(parts.len() - usize::from(count.is_some()));
        let name =
            parts.first().filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("none"))?;
        let model = parts.get(1).filter(|model| !model.is_empty()).map(|model| (*model).to_owned());
        Some(Gres { name: (*name).to_owned(), model, count: count.unwrap_or(1) })
    };
    hostlist::items(list).filter_map(parse_item).collect()
}

const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

/// Returns a signal's name, given its number or its name with or without `SIG`.
pub fn signal(text: &str) -> Option<&'static str> {
    let upper = text.to_ascii_uppercase();
    let mut names = SIGNALS.split(' ');
    match text.parse::<usize>() {
        Ok(number) => names.nth(number.checked_sub(1)?),
        Err(_) => names.find(|name| *name == upper.trim_start_matches("SIG")),
    }
}

/// Parses `--signal`. Returns whether only the batch script gets the signal, the signal, and how
/// many seconds before the time limit it is sent.
pub fn warning_signal(text: &str) -> Option<(bool, &'static str, u16)> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    Some((flags.contains(['B', 'b']), signal(name)?, seconds.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use TimeLimit::{Minutes, Partition, Unlimited};

    use super::*;

    #[test]
    fn time_limits_read_as_sbatch_reads_them() {
        for (text, limit) in [
            ("90", Minutes(90)),
            ("4:00", Minutes(4)),
            ("1:30", Minutes(2)),
            ("0:01", Minutes(1)),
            ("1:00:01", Minutes(61)),
            ("2-12", Minutes(60 * 60)),
            ("1-0:30", Minutes(1470)),
            ("365-00:00:00", Minutes(525_600)),
            ("0", Unlimited),
            ("UNLIMITED", Unlimited),
            ("infinite", Unlimited),
            ("Partition_Limit", Partition),
        ] {
            assert_eq!(time_limit(text), Some(limit), "{text}");
        }
    }

    #[test]
    fn wrong_time_limit_is_neither_zero_nor_unlimited() {
        for text in ["3600.0", "INVALID", "", "1:2:3:4", "1h", "-5", "+5", "9999999999999999999"] {
            assert_eq!(time_limit(text), None, "{text}");
        }
    }

    #[test]
    fn step_of_a_range_of_nodes_is_no_bound() {
        assert_eq!(["1-4:8", "2-9:2,12", "1-4:x"].map(nodes), [Some((1, 4)), Some((2, 12)), None]);
    }

    #[test]
    fn generic_resources_are_read_from_options_and_from_nodes() {
        let read = |list| {
            gres(list)
                .into_iter()
                .map(|gres| (gres.name, gres.model, gres.count))
                .collect::<Vec<_>>()
        };
        assert_eq!(read("gpu"), [("gpu".into(), None, 1)]);
        assert_eq!(read("gpu:1g.5gb"), [("gpu".into(), Some("1g.5gb".into()), 1)]);
        assert_eq!(
            read("gpu:a100:4(IDX:0,2),lscratch:no_consume:2K"),
            [("gpu".into(), Some("a100".into()), 4), ("lscratch".into(), None, 2048)]
        );
        assert_eq!((read("(null)"), read("none")), (vec![], vec![]));
    }

    #[test]
    fn memory_is_in_megabytes() {
        assert_eq!(
            ["512", "4G", "4gb", "1025K", "1T"].map(megabytes).map(Option::unwrap),
            [512, 4096, 4096, 2, 1 << 20]
        );
        assert_eq!(["", "G", "1.5G", "4 G", "4GiB"].map(megabytes), [None; 5]);
    }
}
