//! Text for messages: makes untrusted text safe to show, and words hints and amounts.

use std::borrow::Cow;

/// Whether a terminal would act on the character: controls, and marks that reorder or break a line.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with its control characters spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_control(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    Cow::Owned(out)
}

/// Returns a program's error output as one bounded line. The end is kept, since banners come first.
pub fn last_words(text: &str) -> String {
    const LINES: usize = 4;
    const CHARS: usize = 600;
    let mut lines: Vec<&str> = text.lines().map(str::trim).filter(|l| !l.is_empty()).collect();
    lines.dedup();
    let kept = lines.split_off(lines.len().saturating_sub(LINES)).join("; ");
    kept.chars().skip(kept.chars().count().saturating_sub(CHARS)).collect()
}

/// Returns "did you mean NAME? " if `typed` is a likely typo of a known name, or else an empty
/// string.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    let distance = |name: &'a str| (strsim::osa_distance(&name.to_lowercase(), &typed), name);
    let nearest = known.into_iter().map(distance).min();
    let near = nearest.filter(|(distance, name)| *distance < 3.max(name.len() / 2));
    near.map(|(_, name)| format!("did you mean {name}? ")).unwrap_or_default()
}

/// Returns a count with its noun, such as "1 CPU" or "2 CPUs".
pub fn counted(count: impl Into<u64>, thing: &str) -> String {
    let count = count.into();
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Gives a clause a capital letter and a full stop.
pub fn sentence(text: &str) -> String {
    let mut chars = text.chars();
    let first: String = chars.next().into_iter().flat_map(char::to_uppercase).collect();
    let stop = if text.ends_with(['.', '?', ':']) { "" } else { "." };
    format!("{first}{}{stop}", chars.as_str())
}

/// Returns a fraction as a percentage, in which anything above zero stays above zero.
pub fn percent(fraction: f64) -> String {
    if fraction > 0.0 && fraction < 0.005 {
        "<1%".to_owned()
    } else {
        format!("{:.0}%", fraction * 100.0)
    }
}

/// Returns a number of hours, with decimals only while they matter.
pub fn hours(hours: f64) -> String {
    let decimals = match hours {
        0.0 | 100.0.. => 0,
        1.0.. => 1,
        _ => 3,
    };
    format!("{hours:.decimals$}")
}

/// Returns a size such as "308 MB" or "1.5 GB". As in Slurm, each unit is 1024 of the one before.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["bytes", "KB", "MB", "GB", "TB", "PB"];
    let power = (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    let amount = bytes as f64 / 1024_f64.powi(power as i32);
    let digits = format!("{amount:.*}", usize::from(amount < 100.0));
    format!("{} {}", digits.trim_end_matches(".0"), UNITS[power])
}

/// Returns a span of time in its two largest units, such as "1 h 5 min".
pub fn span(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        3600..172_800 if seconds % 3600 < 60 => format!("{} h", seconds / 3600),
        3600..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} d {} h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// Returns a span of time, rounded as a person would round it.
pub fn roughly(seconds: i64) -> String {
    match (seconds.max(1).unsigned_abs()).div_ceil(60) {
        minutes @ ..120 => format!("{minutes} min"),
        minutes @ ..2880 => format!("{} h", (minutes + 30) / 60),
        minutes => format!("{} days", (minutes + 720) / 1440),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_are_spelled_out_and_letters_kept() {
        assert_eq!(printable("a\x1b[2J\né\u{9b}\u{202e}"), r"a\u{1b}[2J\né\u{9b}\u{202e}");
    }

    #[test]
    fn complaint_keeps_its_last_lines() {
        assert_eq!(last_words("1\n2\n\n3\n3\n 4 \n5\n"), "2; 3; 4; 5");
    }
}
