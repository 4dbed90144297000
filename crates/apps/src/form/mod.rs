//! An app's form: its fields, the rules among them, and the values that it takes.
//!
//! The browser does not have the rules. It asks the server after each change, so the form shows
//! exactly what a launch will check.

mod auto;
mod cluster_values;
mod field;
mod predefined;
mod rule;
mod state;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeMap;

pub use auto::{Association, Offer, Queue};
pub use cluster_values::{ClusterValues, Validated};
pub use field::{Choice, Field, Widget};
use onequeue_model::Problem;
pub(crate) use predefined::options_of;
use serde_json::{Value, json};
pub use state::{FieldState, State};

use crate::definition::MODULES;
use crate::settings::in_field_name;
use crate::value::{all_given, entries, given, merge};
use crate::{AppContext, Definition};

pub const CLUSTER: &str = "cluster";
/// The value of the `cluster` field that leaves the choice to the router.
pub const ANY: &str = "any";
const MAX_FIELDS: usize = 500;

/// Maps each field's name to its value.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct Form {
    pub fields: Vec<Field>,
    /// The names in the form's `cluster` key.
    pub named: Vec<String>,
    /// The clusters that "any" stands for. If there are none, the submit file must name one.
    pub clusters: Vec<String>,
    /// The federation whose route applies to those clusters.
    pub federation: Option<String>,
    /// The fields that could not be filled in, and settings that have no effect.
    pub warnings: Vec<Problem>,
}

fn name_of(written: &str) -> String {
    let name = written.trim().to_lowercase();
    match name.strip_prefix("global_").filter(|rest| rest.starts_with("bc_")) {
        Some(predefined) => predefined.to_owned(),
        None if name.starts_with(MODULES) => in_field_name(&name),
        None => name,
    }
}

fn attributes_in(attributes: &Value, written: &str) -> Option<Value> {
    let same = |name: &str| name.eq_ignore_ascii_case(written) || name_of(name) == name_of(written);
    attributes
        .get(written)
        .or(entries(attributes).find(|(name, _)| same(name)).map(|(_, value)| value))
        .cloned()
}

/// Returns a field's attributes as a map. A bare value means a fixed field.
fn as_map(attributes: Value) -> Value {
    match attributes {
        Value::Object(_) => attributes,
        Value::Null => json!({}),
        fixed => json!({"value": fixed, "fixed": true}),
    }
}

impl Form {
    /// Builds the form. `offers` are the accounts and partitions that the clusters offer the user.
    pub fn new(
        definition: &Definition,
        context: &AppContext,
        offers: &[Offer],
    ) -> Result<Self, Problem> {
        let named = all_given(&definition.keys[CLUSTER]);
        let mut written = definition.fields();
        if written.len() > MAX_FIELDS {
            let message = format!("the form has more than {MAX_FIELDS} fields");
            return Err(Problem::new(message, "list fewer").at(definition.place_of("form")));
        }
        let has_field = written.iter().any(|name| name_of(name) == CLUSTER);
        let names = match named.is_empty() {
            true => Vec::from_iter(context.default.clone()),
            false => named.clone(),
        };
        let clusters = context.all_matching(names.iter().map(String::as_str));
        if clusters.is_empty() && !named.is_empty() {
            return Err(context.no_cluster(&named).at(definition.place_of(CLUSTER)));
        }
        if !has_field && (!named.is_empty() || !definition.in_yaml.contains(CLUSTER)) {
            written.insert(0, CLUSTER.to_owned());
        }
        let mut form = Self {
            clusters: clusters.iter().map(|cluster| cluster.id.clone()).collect(),
            federation: names.into_iter().find(|name| context.federations.contains_key(name)),
            named,
            ..Self::default()
        };
        let names: Vec<_> =
            written.iter().map(|name| name_of(name)).chain([CLUSTER.into()]).collect();
        for (written, name) in written.iter().zip(&names) {
            if form.field(name).is_none() {
                let attributes = form.attributes(definition, context, offers, written, name);
                let mut field = Field::new(name, &attributes, definition, &names)?;
                field.cacheable &=
                    attributes["cacheable"] == true || definition.keys["cacheable"] != false;
                form.warnings.extend(
                    field.pattern_warning().map(|warning| warning.at(definition.place_of(written))),
                );
                form.fields.push(field);
            }
        }
        form.offer_any(context, definition);
        Ok(form)
    }

    /// Returns a field's attributes: the app's own, merged over those that Onequeue and the site
    /// define for this name.
    fn attributes(
        &mut self,
        definition: &Definition,
        context: &AppContext,
        offers: &[Offer],
        written: &str,
        name: &str,
    ) -> Value {
        let from_app =
            as_map(attributes_in(&definition.keys["attributes"], written).unwrap_or_default());
        let mut merged = predefined::attributes(name);
        let mut unfilled = |why: String, hint| {
            let message = format!("the field {written} cannot be filled: {why}");
            self.warnings.push(Problem::new(message, hint).at(definition.place_of(written)));
        };
        if written.to_lowercase().starts_with("global_") {
            match attributes_in(&definition.site["global_bc_form_items"], written) {
                Some(from_site) => merge(&mut merged, as_map(from_site)),
                None => unfilled(
                    "the site does not define it".to_owned(),
                    "add it to 'apps.global_bc_form_items', or set 'apps.ondemand'",
                ),
            }
        }
        let source = auto::Source { definition, context, offers };
        match source.attributes(name, &from_app) {
            Ok(filled) => merge(&mut merged, filled),
            Err((why, hint)) => unfilled(why, hint),
        }
        if name == CLUSTER {
            let choice =
                |id: &String| json!([context.cluster(id).map_or(id, |cluster| &cluster.title), id]);
            let generated = match &self.clusters[..] {
                [_, _, ..] => {
                    let options: Vec<_> = self.clusters.iter().map(choice).collect();
                    json!({"widget": "select", "options": options})
                }
                only if from_app["options"].is_null() => {
                    json!({"widget": "hidden_field", "value": only.first()})
                }
                _ => json!({"widget": "select"}),
            };
            merge(&mut merged, generated);
        }
        merge(&mut merged, from_app);
        merged
    }

    /// Limits the `cluster` field to the clusters that the user may use, and adds "any" if there
    /// are several.
    fn offer_any(&mut self, context: &AppContext, definition: &Definition) {
        let Some(field) =
            self.fields.iter_mut().find(|field| field.name == CLUSTER && !field.is_fixed)
        else {
            return;
        };
        if !field.widget.has_choices() {
            if self.clusters.len() > 1 && field.default.is_empty() {
                field.default = ANY.to_owned();
            }
            return;
        }
        // Without a `cluster` key, the field's values may be no clusters at all, but words for the
        // submit file.
        let is_usable = |choice: &Choice| context.cluster(&choice.value).is_some();
        let is_for_submit = self.named.is_empty() && definition.in_yaml.contains(CLUSTER);
        if !field.choices.iter().any(is_usable)
            || (is_for_submit && !field.choices.iter().all(is_usable))
        {
            return;
        }
        field.choices.retain(is_usable);
        let values = field.choices.iter().map(|choice| choice.value.as_str());
        self.clusters =
            context.all_matching(values).iter().map(|cluster| cluster.id.clone()).collect();
        if self.clusters.len() > 1 {
            let any =
                Choice { label: "Any".to_owned(), value: ANY.to_owned(), ..Choice::default() };
            field.choices.insert(0, any);
        }
        let from_app = attributes_in(&definition.keys["attributes"], CLUSTER).unwrap_or_default();
        let default = given(&from_app["value"]).filter(|value| self.clusters.contains(value));
        field.default = default
            .or(field.choices.first().map(|choice| choice.value.clone()))
            .unwrap_or_default();
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Returns the default values, overridden by those of `given` that a user may set.
    fn filled(&self, given: &Values) -> Values {
        let value = |field: &Field| {
            let given = if field.is_fixed { None } else { given.get(&field.name) };
            (
                field.name.clone(),
                given.map_or(field.default.clone(), |value| field.normalize(value)),
            )
        };
        self.fields.iter().map(value).collect()
    }

    /// Returns the clusters that these values allow, or the single value of the `cluster` field if
    /// one was chosen.
    fn candidate_clusters(&self, values: &Values) -> Vec<String> {
        match values.get(CLUSTER).filter(|cluster| !cluster.is_empty() && *cluster != ANY) {
            Some(one) => vec![one.clone()],
            None if self.clusters.is_empty() => vec![String::new()],
            None => self.clusters.clone(),
        }
    }

    /// Returns those of a launch's values that may prefill the form next time.
    pub fn remembered(&self, last: &Values) -> Values {
        let is_kept = |name: &str| self.field(name).is_some_and(|field| field.cacheable);
        last.iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }
}
