//! Counts of resources, in the notation of Slurm's trackable resources (TRES).

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A list such as `cpu=2,gres/gpu=1,mem=4096M,node=1`. Memory is counted in megabytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tres(BTreeMap<String, u64>);

impl Tres {
    pub const CPUS: &str = "cpu";
    pub const GPUS: &str = "gres/gpu";
    pub const MEMORY: &str = "mem";
    pub const NODES: &str = "node";

    /// Leaves out any item that cannot be read.
    pub fn parse(list: &str) -> Self {
        let item = |item: &str| {
            let (name, amount) = item.split_once('=')?;
            let number = amount.trim_end_matches(char::is_alphabetic);
            let power = match amount.strip_prefix(number)? {
                "" => 0,
                unit => {
                    ["K", "M", "G", "T", "P"].iter().position(|known| *known == unit)? as i32 - 1
                }
            };
            let amount = number.parse::<f64>().ok()? * 1024_f64.powi(power);
            Some((name.to_owned(), amount.round() as u64))
        };
        Self(list.split(',').filter_map(item).collect())
    }

    /// Slurm writes a memory of zero for a job that may have all of a node's, so zero is `None`.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied().filter(|amount| *amount > 0)
    }

    pub fn set(&mut self, name: &str, amount: Option<u64>) {
        self.0.extend(amount.map(|amount| (name.to_owned(), amount)));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// A site may track only the models of its GPUs, as in `gres/gpu:a100=2`.
    pub fn gpus(&self) -> u64 {
        let models = self.iter().filter(|(name, _)| name.starts_with("gres/gpu:"));
        self.get(Self::GPUS).unwrap_or(models.fold(0, |sum, (_, count)| sum.saturating_add(count)))
    }

    /// Returns these counts, with those of `other` for the resources that are missing here.
    pub fn or(mut self, other: &Self) -> Self {
        for (name, amount) in other.iter() {
            self.0.entry(name.to_owned()).or_insert(amount);
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> FromIterator<(&'a str, Option<u64>)> for Tres {
    fn from_iter<I: IntoIterator<Item = (&'a str, Option<u64>)>>(items: I) -> Self {
        let mut tres = Self::default();
        items.into_iter().for_each(|(name, amount)| tres.set(name, amount));
        tres
    }
}

impl fmt::Display for Tres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, amount)) in self.iter().enumerate() {
            let comma = if index > 0 { "," } else { "" };
            write!(f, "{comma}{name}={amount}{}", if name == Self::MEMORY { "M" } else { "" })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_in_any_unit_and_gpus_by_count_or_by_model() {
        let tres = Tres::parse("node=1,mem=1.50G,cpu=2,gres/gpu:a=1,gres/gpu:b=2,bad=x,=,y");
        assert_eq!(tres.to_string(), "cpu=2,gres/gpu:a=1,gres/gpu:b=2,mem=1536M,node=1");
        assert_eq!(tres.gpus(), 3);
        assert_eq!(Tres::parse("gres/gpu=2,gres/gpu:a=2").gpus(), 2);
        assert_eq!(Tres::parse("mem=0").get(Tres::MEMORY), None);
    }
}
