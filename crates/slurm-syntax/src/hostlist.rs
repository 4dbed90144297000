//! Lists of hosts, such as `gpu[01-04,07],login1`.

use std::ops::RangeInclusive;

/// Far more nodes than any cluster has.
pub const MAX_HOSTS: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 255;
/// The limit on all the expanded names of a list together.
const MAX_LIST_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostlistError {
    #[error("a bracket is not closed, or not opened")]
    Bracket,
    #[error("'{0:.40}' is not a number or a rising range")]
    Range(String),
    #[error("it names more hosts than the limit of {MAX_HOSTS}")]
    TooMany,
    #[error("a name is longer than the limit of {MAX_NAME_BYTES} bytes")]
    TooLong,
    #[error("its names together are longer than the limit of {} MiB", MAX_LIST_BYTES >> 20)]
    TooLarge,
}

/// Splits at the commas that are outside brackets and parentheses.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    let parts = list.split(move |c| {
        match c {
            '[' | '(' => depth += 1,
            ']' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    });
    parts.filter(|item| !item.is_empty())
}

/// A prefix and the bracket after it: ranges of numbers, each with the width to pad to.
type Piece<'a> = (&'a str, Vec<(RangeInclusive<u64>, usize)>);

/// Splits one item of a list into its pieces and the text after the last bracket.
fn pieces(mut rest: &str) -> Result<(Vec<Piece<'_>>, &str), HostlistError> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let numbers = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
        let numbers = numbers.filter(|range| !range.is_empty());
        Ok((numbers.ok_or_else(|| HostlistError::Range(text.to_owned()))?, first.len().min(20)))
    };
    let mut pieces = Vec::new();
    while let Some((prefix, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or(HostlistError::Bracket)?;
        pieces.push((prefix, ranges.split(',').map(range).collect::<Result<_, _>>()?));
        rest = after;
    }
    let length: usize = pieces.iter().map(|(prefix, _): &Piece<'_>| prefix.len() + 1).sum();
    match length + rest.len() {
        _ if rest.contains(']') => Err(HostlistError::Bracket),
        ..=MAX_NAME_BYTES => Ok((pieces, rest)),
        _ => Err(HostlistError::TooLong),
    }
}

/// Returns every host of the list. The hosts are counted first, so that an oversized list allocates
/// nothing.
pub fn expand(list: &str) -> Result<Vec<String>, HostlistError> {
    let items: Vec<_> =
        items(list).flat_map(str::split_whitespace).map(pieces).collect::<Result<_, _>>()?;
    let numbers = |(_, ranges): &Piece<'_>| {
        ranges.iter().map(|(range, _)| (range.end() - range.start()) as f64 + 1.0).sum::<f64>()
    };
    if items.iter().map(|(pieces, _)| pieces.iter().map(numbers).product::<f64>()).sum::<f64>()
        > MAX_HOSTS as f64
    {
        return Err(HostlistError::TooMany);
    }
    let length = |(prefix, ranges): &Piece<'_>| {
        prefix.len() + ranges.iter().map(|(_, width)| *width).max().unwrap_or(0)
    };
    let bytes = items.iter().map(|(pieces, rest)| {
        let each = pieces.iter().map(length).sum::<usize>() + rest.len();
        pieces.iter().map(numbers).product::<f64>() * each as f64
    });
    if bytes.sum::<f64>() > MAX_LIST_BYTES as f64 {
        return Err(HostlistError::TooLarge);
    }
    let mut hosts = Vec::new();
    for (pieces, rest) in items {
        let mut heads = vec![String::new()];
        for (prefix, ranges) in pieces {
            let numbers = || {
                ranges.iter().flat_map(|(numbers, width)| {
                    numbers.clone().map(move |number| (number, *width))
                })
            };
            let longer = |head| {
                numbers().map(move |(number, width)| format!("{head}{prefix}{number:0width$}"))
            };
            heads = heads.into_iter().flat_map(longer).collect();
        }
        hosts.extend(heads.into_iter().map(|head| head + rest));
    }
    Ok(hosts)
}

/// Returns the shortest list that keeps the hosts' order, with ranges for their trailing numbers.
pub fn compress<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    // Each prefix with its ranges of numbers, each range as its first and last number.
    let mut groups: Vec<(&str, Vec<(&str, &str)>)> = Vec::new();
    for host in hosts {
        let (prefix, digits) =
            host.split_at(host.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let is_open = |(known, runs): &&mut (&str, Vec<_>)| {
            *known == prefix && !digits.is_empty() && !runs.is_empty()
        };
        let Some((_, runs)) = groups.last_mut().filter(is_open) else {
            let runs = if digits.is_empty() { Vec::new() } else { vec![(digits, digits)] };
            groups.push((prefix, runs));
            continue;
        };
        let next = |(first, last): (&str, &str)| {
            Some(format!("{:01$}", last.parse::<u64>().ok()?.checked_add(1)?, first.len().min(20)))
        };
        match runs.last_mut() {
            Some(run) if next(*run).as_deref() == Some(digits) => run.1 = digits,
            _ => runs.push((digits, digits)),
        }
    }
    let run = |(first, last): &(&str, &str)| {
        if first == last { (*first).to_owned() } else { format!("{first}-{last}") }
    };
    let group = |(prefix, runs): &(&str, Vec<(&str, &str)>)| match runs[..] {
        [] => (*prefix).to_owned(),
        [(first, last)] if first == last => format!("{prefix}{first}"),
        _ => format!("{prefix}[{}]", runs.iter().map(run).collect::<Vec<_>>().join(",")),
    };
    groups.iter().map(group).collect::<Vec<_>>().join(",")
}

/// Returns a sort key by which `n9` comes before `n10`.
pub fn sort_key(host: &str) -> (&str, usize, &str) {
    let prefix = host.trim_end_matches(|character: char| character.is_ascii_digit());
    (prefix, host.len(), host)
}

#[cfg(test)]
mod tests {
    use HostlistError::{Bracket, Range, TooMany};

    use super::*;

    #[test]
    fn ranges_keep_their_width_and_multiply() {
        assert_eq!(expand("g[08-10,3],x").unwrap(), ["g08", "g09", "g10", "g3", "x"]);
        assert_eq!(
            expand("r[1-2]n[1-2]-ib").unwrap(),
            ["r1n1-ib", "r1n2-ib", "r2n1-ib", "r2n2-ib"]
        );
        let faults = ["a[1", "a[x]", "a[2-1]", "a[0-99999999999]", "a[0-9999]b[0-9999]"]
            .map(|list| expand(list).unwrap_err());
        assert_eq!(faults, [Bracket, Range("x".into()), Range("2-1".into()), TooMany, TooMany]);
    }

    #[test]
    fn compressed_list_expands_to_the_same_hosts() {
        for list in ["g[08-10,3],x,x1,r2n[9-11]", "login", "n7"] {
            assert_eq!(compress(expand(list).unwrap().iter().map(String::as_str)), list);
        }
        assert_eq!(expand("a b[1-2], c").unwrap(), ["a", "b1", "b2", "c"]);
    }
}
