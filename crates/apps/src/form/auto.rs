//! The `auto_*` fields, whose choices come from the schedulers and from the site.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::definition::MODULES;
use crate::value::{given, text};
use crate::{AppContext, Definition};

/// The accounts and partitions that one cluster offers the user.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub cluster: String,
    pub associations: Vec<Association>,
    /// The default partition comes first.
    pub queues: Vec<Queue>,
}

/// An empty field means no restriction.
#[derive(Clone, Debug, Default)]
pub struct Association {
    pub account: String,
    pub partition: String,
    pub qos: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub name: String,
    /// The accounts that may use the partition. If the list is empty, all may.
    pub allowed: Vec<String>,
    pub denied: Vec<String>,
}

impl Queue {
    fn admits(&self, association: &Association) -> bool {
        (association.partition.is_empty() || association.partition == self.name)
            && (self.allowed.is_empty() || self.allowed.contains(&association.account))
            && !self.denied.contains(&association.account)
    }
}

pub(super) struct Source<'a> {
    pub definition: &'a Definition,
    pub context: &'a AppContext,
    pub offers: &'a [Offer],
}

/// Returns a choice that is offered only while each field of `only_for` has one of the listed
/// values.
fn choice(label: &str, value: &str, only_for: &[(&str, BTreeSet<&str>)]) -> Value {
    let mut rules = serde_json::Map::new();
    for (field, values) in only_for {
        for value in values {
            let value = value.replace(|c: char| !c.is_alphanumeric(), "-");
            rules.insert(format!("data-exclusive-option-for-{field}-{value}"), true.into());
        }
    }
    json!([label, value, rules])
}

/// Returns a sort key by which 3.10 comes after 3.9.
fn version_order(version: &str) -> Vec<(Option<u64>, &str)> {
    version.split(|c: char| !c.is_alphanumeric()).map(|part| (part.parse().ok(), part)).collect()
}

impl Source<'_> {
    /// Returns a choice for each name on each cluster, limited to the accounts that have that name
    /// there.
    fn of_schedulers(&self, names: impl Fn(&Offer) -> Vec<(&str, &str)>) -> Vec<Value> {
        let mut choices = Vec::new();
        for offer in self.offers {
            let mut found: Vec<(&str, BTreeSet<&str>)> = Vec::new();
            for (name, account) in names(offer) {
                let account = Some(account).filter(|account| !account.is_empty());
                match found.iter_mut().find(|entry| entry.0 == name) {
                    Some((_, accounts)) => accounts.extend(account),
                    None => found.push((name, account.into_iter().collect())),
                }
            }
            for (name, accounts) in found {
                let cluster = ("cluster", BTreeSet::from([offer.cluster.as_str()]));
                choices.push(choice(name, name, &[cluster, ("auto-accounts", accounts)]));
            }
        }
        choices
    }

    fn modules(&self, name: &str, attributes: &Value) -> Vec<Value> {
        let none = (name.to_owned(), BTreeMap::new());
        let (module, versions) = self.definition.modules.get(name).unwrap_or(&none);
        let pattern = attributes["filter"]
            .as_str()
            .and_then(|filter| Regex::new(filter.trim_matches('/')).ok());
        let is_filtered = |full_name: &str, version: &str| match attributes["filter"].as_array() {
            Some(list) => {
                list.iter().map(text).any(|excluded| excluded == full_name || excluded == version)
            }
            None => pattern.as_ref().is_some_and(|pattern| pattern.is_match(full_name)),
        };
        let mut versions: Vec<_> = versions.iter().collect();
        versions.sort_by_key(|(version, _)| std::cmp::Reverse(version_order(version)));
        let everywhere =
            versions.iter().flat_map(|(_, clusters)| *clusters).map(String::as_str).collect();
        let default = choice("default", module, &[("cluster", everywhere)]);
        let each = versions.iter().filter_map(|(version, clusters)| {
            let full_name = format!("{module}/{version}");
            let clusters = clusters.iter().map(String::as_str);
            (!is_filtered(&full_name, version))
                .then(|| choice(version, &full_name, &[("cluster", clusters.collect())]))
        });
        let mut choices = Vec::new();
        if attributes["default"] != false && !versions.is_empty() {
            choices.push(default);
        }
        choices.extend(each);
        choices
    }

    /// Returns the attributes of an `auto_*` field, or an empty map for any other field. The error
    /// is a cause and a hint; the field is then left as a text field.
    pub fn attributes(
        &self,
        name: &str,
        attributes: &Value,
    ) -> Result<Value, (String, &'static str)> {
        let module = name.strip_prefix(MODULES);
        let choices = match (name, module) {
            (_, Some(module)) => self.modules(module, attributes),
            ("auto_primary_group", _) => {
                return Ok(json!({"fixed": true, "value": self.context.groups.first()}));
            }
            ("auto_groups", _) => {
                let filter = given(&self.definition.site["auto_groups_filter"]);
                let filter = filter.map(|pattern| Regex::new(&pattern)).transpose();
                let filter =
                    filter.map_err(|error| (error.to_string(), "correct 'auto_groups_filter'"))?;
                let groups = self.context.groups.iter();
                groups
                    .filter(|group| filter.as_ref().is_none_or(|filter| filter.is_match(group)))
                    .map(|group| json!(group))
                    .collect()
            }
            ("auto_accounts", _) => self.of_schedulers(|offer| {
                offer.associations.iter().map(|association| (&*association.account, "")).collect()
            }),
            ("auto_qos", _) => self.of_schedulers(|offer| {
                let each = offer.associations.iter();
                each.flat_map(|association| {
                    association.qos.iter().map(|qos| (&**qos, &*association.account))
                })
                .collect()
            }),
            ("auto_queues", _) => self.of_schedulers(|offer| {
                let mut all = Vec::new();
                for queue in &offer.queues {
                    let accounts =
                        offer.associations.iter().filter(|association| queue.admits(association));
                    all.extend(accounts.map(|association| (&*queue.name, &*association.account)));
                    if offer.associations.is_empty() {
                        all.push((&*queue.name, ""));
                    }
                }
                all
            }),
            _ => return Ok(json!({})),
        };
        match (&choices[..], module) {
            ([], Some(_)) => {
                Err(("no cluster's list has that module".into(), "set 'apps.module_file_dir'"))
            }
            ([], None) => {
                Err(("no cluster has named any for you".into(), "type one in, or leave it empty"))
            }
            (_, Some(module)) => {
                let label = format!("{} version", heck::AsTitleCase(module));
                Ok(json!({"widget": "select", "label": label, "options": choices}))
            }
            _ => Ok(json!({"widget": "select", "options": choices})),
        }
    }
}
