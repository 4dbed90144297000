//! Time limits, memory sizes and counts.

use onequeue_model::TimeLimit;

fn number(text: &str) -> Option<u64> {
    text.bytes().all(|b| b.is_ascii_digit()).then(|| text.parse().ok())?
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, rounded up to minutes, or a word for a limit.
/// Zero means no limit.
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

/// A number of megabytes, or of `K`, `M`, `G` or `T` with an optional `B`, rounded up.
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

/// A count of at least one, which may end in `k` for 1024.
pub fn count(text: &str) -> Option<u32> {
    let count = match text.strip_suffix(['k', 'K']) {
        Some(digits) => number(digits)?.checked_mul(1024)?,
        None => number(text)?,
    };
    u32::try_from(count).ok().filter(|count| *count > 0)
}

/// The least number of nodes in `N`, `MIN-MAX`, `MIN-MAX:STEP` or a list of these.
pub fn min_nodes(text: &str) -> Option<u32> {
    let counts: Vec<u32> = text.split([',', '-', ':']).map(count).collect::<Option<_>>()?;
    counts.first().copied()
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
    fn memory_is_in_megabytes() {
        assert_eq!(
            ["512", "4G", "4gb", "1025K", "1T"].map(megabytes).map(Option::unwrap),
            [512, 4096, 4096, 2, 1 << 20]
        );
        assert_eq!(["", "G", "1.5G", "4 G", "4GiB"].map(megabytes), [None; 5]);
    }
}
