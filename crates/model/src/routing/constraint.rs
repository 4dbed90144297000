//! Which nodes a `--constraint` admits.

/// Whether a node with these features can be one of the job's.
///
/// As in Slurm, `&` and `|` bind alike, from left to right. With counts or square brackets the
/// nodes may differ from each other, so any of the named features will do.
pub fn admits(constraint: &str, features: &[String]) -> bool {
    let has = |name: &str| features.iter().any(|feature| feature == name);
    if constraint.contains(['[', '*']) {
        return constraint.split(|c| "[]()&|,*".contains(c)).any(has);
    }
    // The value so far and the operator after it, for each parenthesis that is open.
    let mut outer = Vec::new();
    let mut so_far = true;
    let mut and = true;
    let join = |left: bool, and: bool, right: bool| if and { left && right } else { left || right };
    for piece in constraint.split_inclusive(['(', ')', '&', ',', '|']) {
        let name = piece.trim_end_matches(['(', ')', '&', ',', '|']).trim();
        if !name.is_empty() {
            so_far = join(so_far, and, has(name));
        }
        match piece.chars().last() {
            Some('(') => outer
                .push((std::mem::replace(&mut so_far, true), std::mem::replace(&mut and, true))),
            Some(')') => so_far = outer.pop().map_or(so_far, |(left, and)| join(left, and, so_far)),
            last => and = last != Some('|'),
        }
    }
    so_far
}

#[cfg(test)]
mod tests {
    #[test]
    fn constraint_is_read_as_slurm_reads_it() {
        let admits = |constraint| super::admits(constraint, &["a".into(), "b".into()]);
        assert!(
            ["a", "a&b", "a,b", "x|b", "x&y|a", "a&(x|b)", "[x|a]", "[a*1&x*1]"]
                .into_iter()
                .all(admits)
        );
        assert!(!["x", "a&x", "a|b&x", "x&(a|b)", "(a&x)|y", "[x|y]"].into_iter().any(admits));
    }
}
