//! The `auto_*` fields, whose choices come from the schedulers and from the site.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::definition::MODULES;
use crate::value::{given, text};
use crate::{Definition, World};

/// What one cluster's scheduler has for the user.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub cluster: String,
    pub associations: Vec<Association>,
    /// The default one is first.
    pub queues: Vec<Queue>,
}

/// What is empty is not limited.
#[derive(Clone, Debug, Default)]
pub struct Association {
    pub account: String,
    pub partition: String,
    pub qos: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub name: String,
    /// Accounts. With none, all are allowed.
    pub allowed: Vec<String>,
    pub denied: Vec<String>,
}

impl Queue {
    fn admits(&self, it: &Association) -> bool {
        (it.partition.is_empty() || it.partition == self.name)
            && (self.allowed.is_empty() || self.allowed.contains(&it.account))
            && !self.denied.contains(&it.account)
    }
}

pub(super) struct Source<'a> {
    pub definition: &'a Definition,
    pub world: &'a World,
    pub offers: &'a [Offer],
}

/// A choice that is offered only while each of these fields has one of its values.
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

/// So that 3.10 comes after 3.9.
fn version_order(version: &str) -> Vec<(Option<u64>, &str)> {
    version.split(|c: char| !c.is_alphanumeric()).map(|part| (part.parse().ok(), part)).collect()
}

impl Source<'_> {
    /// A choice for each name on each cluster, limited to the accounts that have it there.
    fn of_schedulers(&self, names: impl Fn(&Offer) -> Vec<(&str, &str)>) -> Vec<Value> {
        let mut choices = Vec::new();
        for offer in self.offers {
            let mut found: Vec<(&str, BTreeSet<&str>)> = Vec::new();
            for (name, account) in names(offer) {
                let account = Some(account).filter(|it| !it.is_empty());
                match found.iter_mut().find(|it| it.0 == name) {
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

    fn modules(&self, name: &str, own: &Value) -> Vec<Value> {
        let none = (name.to_owned(), BTreeMap::new());
        let (module, versions) = self.definition.modules.get(name).unwrap_or(&none);
        let pattern = own["filter"].as_str().and_then(|it| Regex::new(it.trim_matches('/')).ok());
        let is_filtered = |whole: &str, version: &str| match own["filter"].as_array() {
            Some(list) => list.iter().map(text).any(|it| it == whole || it == version),
            None => pattern.as_ref().is_some_and(|it| it.is_match(whole)),
        };
        let mut versions: Vec<_> = versions.iter().collect();
        versions.sort_by_key(|(version, _)| std::cmp::Reverse(version_order(version)));
        let everywhere = versions.iter().flat_map(|(_, it)| *it).map(String::as_str).collect();
        let default = choice("default", module, &[("cluster", everywhere)]);
        let each = versions.iter().filter_map(|(version, clusters)| {
            let (whole, clusters) =
                (format!("{module}/{version}"), clusters.iter().map(String::as_str));
            (!is_filtered(&whole, version))
                .then(|| choice(version, &whole, &[("cluster", clusters.collect())]))
        });
        Some(default)
            .filter(|_| own["default"] != false && !versions.is_empty())
            .into_iter()
            .chain(each)
            .collect()
    }

    /// Nothing for another kind of field. Fails with a cause and a hint, which leaves a text field.
    pub fn attributes(&self, name: &str, own: &Value) -> Result<Value, (String, &'static str)> {
        let module = name.strip_prefix(MODULES);
        let choices = match (name, module) {
            (_, Some(module)) => self.modules(module, own),
            ("auto_primary_group", _) => {
                return Ok(json!({"fixed": true, "value": self.world.groups.first()}));
            }
            ("auto_groups", _) => {
                let filter = given(&self.definition.site["auto_groups_filter"]);
                let filter = filter.map(|it| Regex::new(&it)).transpose();
                let filter = filter.map_err(|it| (it.to_string(), "mend 'auto_groups_filter'"))?;
                let groups = self.world.groups.iter();
                groups
                    .filter(|it| filter.as_ref().is_none_or(|filter| filter.is_match(it)))
                    .map(|it| json!(it))
                    .collect()
            }
            ("auto_accounts", _) => self.of_schedulers(|offer| {
                offer.associations.iter().map(|it| (&*it.account, "")).collect()
            }),
            ("auto_qos", _) => self.of_schedulers(|offer| {
                let each = offer.associations.iter();
                each.flat_map(|it| it.qos.iter().map(|qos| (&**qos, &*it.account))).collect()
            }),
            ("auto_queues", _) => self.of_schedulers(|offer| {
                let mut all = Vec::new();
                for queue in &offer.queues {
                    let accounts = offer.associations.iter().filter(|it| queue.admits(it));
                    all.extend(accounts.map(|it| (&*queue.name, &*it.account)));
                    all.extend(offer.associations.is_empty().then_some((&*queue.name, "")));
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
