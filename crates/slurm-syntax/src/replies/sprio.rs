//! The factors of waiting jobs' priorities.

use onequeue_model::queue_order::{Factor, Score};

use super::NoHeader;

/// The value for `sprio -o`: after the job, each factor's value and points, then the plain terms.
pub const FORMAT: &str = "oq|%i|%r|%Y|%a|%A|%f|%F|%j|%J|%p|%P|%q|%Q|%b|%B|%S|%N|%T|";
/// Each factor's name in Onequeue, and its name in `PriorityWeight*`.
const FACTORS: [(&str, &str); 6] = [
    ("age", "Age"),
    ("fair_share", "FairShare"),
    ("size", "JobSize"),
    ("partition", "Partition"),
    ("qos", "QOS"),
    ("association", "Assoc"),
];

/// Reads the weights from `scontrol show config`. Returns `None` unless the priority is
/// multifactor.
pub fn weights(config: &str) -> Option<[u32; 6]> {
    let value = |key: &str| {
        let mut pairs = config.lines().filter_map(|line| line.split_once('='));
        Some(pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?.1.trim())
    };
    let weight = |(_, key)| value(&format!("PriorityWeight{key}"))?.parse().ok();
    (value("PriorityType")? == "priority/multifactor")
        .then(|| FACTORS.map(|factor| weight(factor).unwrap_or(0)))
}

fn score(line: &str, weights: [u32; 6]) -> Option<Score> {
    let fields: Vec<&str> = line.strip_prefix("oq|")?.split('|').map(str::trim).collect();
    let [id, partition, priority, ref weighted @ .., site, nice, tres, _] = fields[..] else {
        return None;
    };
    let mut factors = Vec::new();
    for (((name, _), weight), pair) in FACTORS.into_iter().zip(weights).zip(weighted.chunks(2)) {
        let value = pair.first()?.parse().ok()?;
        let points = pair.last()?.parse().ok()?;
        let factor = Factor { name, weight: Some(weight), value: Some(value), points, basis: None };
        if weight > 0 {
            factors.push(factor);
        }
    }
    let tres = tres.split(',').filter_map(|pair| pair.split_once('=')?.1.parse::<f64>().ok()).sum();
    let plain =
        [("site", site.parse().ok()?), ("tres", tres), ("nice", -nice.parse::<f64>().ok()?)];
    let plain = plain.into_iter().filter(|(_, points)| *points != 0.0);
    factors.extend(plain.map(|(name, points)| Factor {
        name,
        weight: None,
        value: None,
        points,
        basis: None,
    }));
    let native_id = id.to_owned();
    let partition = partition.to_owned();
    Some(Score { native_id, partition, priority: priority.parse().ok()?, factors })
}

/// Returns a score for each job in each of its partitions.
pub fn parse(output: &str, weights: [u32; 6]) -> Result<Vec<Score>, NoHeader> {
    let mut lines = output.lines();
    lines.find(|line| line.starts_with("oq|JOBID|")).ok_or(NoHeader)?;
    Ok(lines.filter_map(|line| score(line, weights)).collect())
}
