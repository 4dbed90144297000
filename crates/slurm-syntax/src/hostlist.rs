//! Lists of hosts, such as `gpu[01-04,07],login1`.

/// Far more nodes than any cluster has.
const MAX_HOSTS: usize = 1 << 20;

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

/// Every host of the list, or nothing if it is malformed or too long.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut hosts = Vec::new();
    for mut rest in items(list) {
        let mut heads = vec![String::new()];
        while let Some((prefix, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']')?;
            let mut longer = Vec::new();
            for (head, range) in
                heads.iter().flat_map(|head| ranges.split(',').map(move |it| (head, it)))
            {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let (width, numbers) =
                    (first.len().min(20), first.parse::<u64>().ok()?..=last.parse().ok()?);
                let room = MAX_HOSTS.checked_sub(longer.len() + hosts.len())?;
                longer.extend(
                    numbers.take(room + 1).map(|number| format!("{head}{prefix}{number:0width$}")),
                );
            }
            (heads, rest) = (longer, after);
        }
        hosts.extend(heads.into_iter().map(|head| head + rest));
    }
    (hosts.len() <= MAX_HOSTS).then_some(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_width_and_multiply() {
        assert_eq!(expand("g[08-10,3],x").unwrap(), ["g08", "g09", "g10", "g3", "x"]);
        assert_eq!(
            expand("r[1-2]n[1-2]-ib").unwrap(),
            ["r1n1-ib", "r1n2-ib", "r2n1-ib", "r2n2-ib"]
        );
        assert_eq!(["a[1", "a[x]", "a[0-99999999999]"].map(expand), [None, None, None]);
    }
}
