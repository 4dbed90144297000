//! An app's form: its fields, the rules among them, and the values that it takes.
//!
//! The browser has no copy of the rules. It asks after each change, so it shows what a launch checks.

mod auto;
mod field;
mod predefined;
mod refuse;
mod rule;
mod state;
#[cfg(test)]
mod tests;
mod wish;

use std::collections::BTreeMap;

pub use auto::{Association, Offer, Queue};
pub use field::{Choice, Field, Widget};
use onequeue_model::Problem;
pub(crate) use predefined::options_of;
use serde_json::{Value, json};
pub use state::{Look, State};
pub use wish::{Wish, Wishes};

use crate::definition::MODULES;
use crate::settings::in_field_name;
use crate::value::{all_given, entries, given, merge};
use crate::{Definition, World};

pub const CLUSTER: &str = "cluster";
/// The value of that field which leaves the choice to the router.
pub const ANY: &str = "any";
const MAX_FIELDS: usize = 500;

/// By the fields' names.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Form {
    pub fields: Vec<Field>,
    /// What its `cluster` key names.
    pub named: Vec<String>,
    /// The clusters that "any" stands for. With none, it is for the submit file to name one.
    pub clusters: Vec<String>,
    /// The federation whose route applies to them.
    pub federation: Option<String>,
    /// What could not be filled in, or has no effect.
    pub warnings: Vec<Problem>,
}

fn name_of(written: &str) -> String {
    let name = written.trim().to_lowercase();
    match name.strip_prefix("global_").filter(|it| it.starts_with("bc_")) {
        Some(predefined) => predefined.to_owned(),
        None if name.starts_with(MODULES) => in_field_name(&name),
        None => name,
    }
}

fn attributes_in(all: &Value, written: &str) -> Option<Value> {
    let same = |name: &str| name.eq_ignore_ascii_case(written) || name_of(name) == name_of(written);
    all.get(written).or(entries(all).find(|(name, _)| same(name)).map(|(_, it)| it)).cloned()
}

/// A value that stands alone is fixed.
fn as_map(attributes: Value) -> Value {
    match attributes {
        Value::Object(_) => attributes,
        Value::Null => json!({}),
        fixed => json!({"value": fixed, "fixed": true}),
    }
}

impl Form {
    /// `offers` are what the schedulers have for the user.
    pub fn new(definition: &Definition, world: &World, offers: &[Offer]) -> Result<Self, Problem> {
        let named = all_given(&definition.keys[CLUSTER]);
        let mut written = definition.fields();
        if written.len() > MAX_FIELDS {
            let message = format!("the form has more than {MAX_FIELDS} fields");
            return Err(Problem::new(message, "list fewer").at(definition.place_of("form")));
        }
        let has_field = written.iter().any(|it| name_of(it) == CLUSTER);
        let names = match named.is_empty() {
            true => Vec::from_iter(world.default.clone()),
            false => named.clone(),
        };
        let clusters = world.all_matching(names.iter().map(String::as_str));
        if clusters.is_empty() && !named.is_empty() {
            return Err(world.no_cluster(&named).at(definition.place_of(CLUSTER)));
        }
        if !has_field && (!named.is_empty() || !definition.in_yaml.contains(CLUSTER)) {
            written.insert(0, CLUSTER.to_owned());
        }
        let mut form = Self {
            clusters: clusters.iter().map(|it| it.id.clone()).collect(),
            federation: names.into_iter().find(|it| world.federations.contains_key(it)),
            named,
            ..Self::default()
        };
        let names: Vec<_> = written.iter().map(|it| name_of(it)).chain([CLUSTER.into()]).collect();
        for (written, name) in written.iter().zip(&names) {
            if form.field(name).is_none() {
                let attributes = form.attributes(definition, (world, offers), written, name);
                let mut field = Field::new(name, &attributes, definition, &names)?;
                field.cacheable &=
                    attributes["cacheable"] == true || definition.keys["cacheable"] != false;
                form.warnings.extend(field.doubt().map(|it| it.at(definition.place_of(written))));
                form.fields.push(field);
            }
        }
        form.offer_any(world, definition);
        Ok(form)
    }

    /// The app's, over those that Onequeue and the site give a field of this name.
    fn attributes(
        &mut self,
        definition: &Definition,
        (world, offers): (&World, &[Offer]),
        written: &str,
        name: &str,
    ) -> Value {
        let own =
            as_map(attributes_in(&definition.keys["attributes"], written).unwrap_or_default());
        let mut all = predefined::attributes(name);
        let mut unfilled = |why: String, hint| {
            let message = format!("the field {written} cannot be filled: {why}");
            self.warnings.push(Problem::new(message, hint).at(definition.place_of(written)));
        };
        if written.to_lowercase().starts_with("global_") {
            match attributes_in(&definition.site["global_bc_form_items"], written) {
                Some(sites) => merge(&mut all, as_map(sites)),
                None => unfilled(
                    "the site does not define it".to_owned(),
                    "add it to 'apps.global_bc_form_items', or set 'apps.ondemand'",
                ),
            }
        }
        let source = auto::Source { definition, world, offers };
        match source.attributes(name, &own) {
            Ok(filled) => merge(&mut all, filled),
            Err((why, hint)) => unfilled(why, hint),
        }
        if name == CLUSTER {
            let choice = |id: &String| json!([world.cluster(id).map_or(id, |it| &it.title), id]);
            let generated = match &self.clusters[..] {
                [_, _, ..] => {
                    let options: Vec<_> = self.clusters.iter().map(choice).collect();
                    json!({"widget": "select", "options": options})
                }
                only if own["options"].is_null() => {
                    json!({"widget": "hidden_field", "value": only.first()})
                }
                _ => json!({"widget": "select"}),
            };
            merge(&mut all, generated);
        }
        merge(&mut all, own);
        all
    }

    /// Keeps the choices of cluster to those that the user has, and puts "any" before several.
    fn offer_any(&mut self, world: &World, definition: &Definition) {
        let Some(field) = self.fields.iter_mut().find(|it| it.name == CLUSTER && !it.is_fixed)
        else {
            return;
        };
        if !field.widget.has_choices() {
            if self.clusters.len() > 1 && field.default.is_empty() {
                field.default = ANY.to_owned();
            }
            return;
        }
        // Without a `cluster` key, its values may be mere words for the submit file.
        let is_usable = |it: &Choice| world.cluster(&it.value).is_some();
        let is_for_submit = self.named.is_empty() && definition.in_yaml.contains(CLUSTER);
        if !field.choices.iter().any(is_usable)
            || (is_for_submit && !field.choices.iter().all(is_usable))
        {
            return;
        }
        field.choices.retain(is_usable);
        let values = field.choices.iter().map(|it| it.value.as_str());
        self.clusters = world.all_matching(values).iter().map(|it| it.id.clone()).collect();
        if self.clusters.len() > 1 {
            let any =
                Choice { label: "Any".to_owned(), value: ANY.to_owned(), ..Choice::default() };
            field.choices.insert(0, any);
        }
        let own = attributes_in(&definition.keys["attributes"], CLUSTER).unwrap_or_default();
        let default = given(&own["value"]).filter(|it| self.clusters.contains(it));
        field.default =
            default.or(field.choices.first().map(|it| it.value.clone())).unwrap_or_default();
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|it| it.name == name)
    }

    /// The defaults, with those of `given` over them that a user may set.
    fn filled(&self, given: &Values) -> Values {
        let value = |field: &Field| {
            let given = given.get(&field.name).filter(|_| !field.is_fixed);
            (field.name.clone(), given.map_or(field.default.clone(), |it| field.as_meant(it)))
        };
        self.fields.iter().map(value).collect()
    }

    /// The clusters that these values leave open, or else the one word that they have for it.
    fn places(&self, values: &Values) -> Vec<String> {
        match values.get(CLUSTER).filter(|it| !it.is_empty() && *it != ANY) {
            Some(one) => vec![one.clone()],
            None if self.clusters.is_empty() => vec![String::new()],
            None => self.clusters.clone(),
        }
    }

    /// Those of a launch's values that may fill the form in next time.
    pub fn remembered(&self, last: &Values) -> Values {
        let is_kept = |name: &str| self.field(name).is_some_and(|it| it.cacheable);
        last.iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(n, it)| (n.clone(), it.clone()))
            .collect()
    }
}
