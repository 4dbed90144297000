//! Validates the values that a user sent, separately for each cluster.

use std::collections::BTreeMap;

use onequeue_model::Problem;
use onequeue_model::routing::RuledOut;
use onequeue_model::text::suggestion;
use serde::{Deserialize, Serialize};

use super::state::{ROUNDS, value};
use super::validate::value_error;
use super::{CLUSTER, Field, FieldState, Form, Values, Widget};

/// A form's validated values for one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterValues {
    /// May be empty, or not a cluster's name, if the submit file chooses the cluster.
    pub cluster: String,
    pub values: Values,
    /// The names of the fields that are not fixed, in order.
    pub chosen: Vec<String>,
    /// The options that fields give by `job_option`.
    pub options: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Validated {
    pub per_cluster: Vec<ClusterValues>,
    pub ruled_out: Vec<RuledOut>,
}

fn error_message(field: &Field, text: &str, why: &str) -> String {
    let name = match field.label.to_lowercase().replace(' ', "_") == field.name {
        true => field.name.clone(),
        false => format!("{} ({})", field.label, field.name),
    };
    match text.is_empty() || field.is_secret() {
        true => format!("{name} {why}"),
        false => format!("{name}: '{text:.60}' {why}"),
    }
}

impl Form {
    /// Matches given values to fields. Fails for a name that no user can set.
    pub fn named_values(
        &self,
        given: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Values, Problem> {
        let open =
            || self.fields.iter().filter(|field| !field.is_fixed).map(|field| field.name.as_str());
        let known = |(written, value): (String, String)| {
            let name = super::name_of(&written);
            let message = match self.field(&name) {
                Some(field) if !field.is_fixed || field.default == value => {
                    return Ok((name, value));
                }
                Some(_) => format!("the field {name} is fixed"),
                None => format!("the form has no field '{written:.80}'"),
            };
            let guess = suggestion(&name, open());
            let all = open().collect::<Vec<_>>().join(", ");
            Err(Problem::new(message, format!("{guess}the fields to set are {all}")))
        };
        given.into_iter().map(known).collect()
    }

    /// Applies the rules to every field that the user did not give or could not see.
    fn apply_rules(
        &self,
        cluster: &str,
        given: &Values,
        shown: &[FieldState],
    ) -> (Values, Vec<FieldState>) {
        let mut values = self.filled(given);
        values.insert(CLUSTER.to_owned(), cluster.to_owned());
        let mut field_states = self.states_on(cluster, &values);
        for _ in 0..ROUNDS {
            let next = |((field, on_cluster), shown): ((&Field, &FieldState), &FieldState)| {
                let current = value(&values, &field.name);
                let is_unseen = field.widget == Widget::Hidden || shown.is_hidden;
                // With "any" cluster, the form cannot show the value that each cluster would set.
                let is_unasked =
                    on_cluster.is_hidden || (on_cluster.set.is_some() && shown.set.is_none());
                let is_given =
                    given.contains_key(&field.name) && !(is_unasked && current == field.default);
                let is_locked = is_unseen || field.attribute("readonly").is_some();
                let set = on_cluster.set.as_ref().filter(|_| is_locked || !is_given);
                let wanted = set.map_or(current.to_owned(), |(to, _)| field.normalize(to));
                // A field that is hidden on every cluster may still have a value that fits only
                // some of them.
                let may_correct =
                    !is_given || (is_unseen && shown.corrected(field, current).is_none());
                let wanted =
                    on_cluster.corrected(field, &wanted).filter(|_| may_correct).unwrap_or(wanted);
                (wanted != current && !field.is_fixed).then(|| (field.name.clone(), wanted))
            };
            let changes: Values =
                self.fields.iter().zip(&field_states).zip(shown).filter_map(next).collect();
            if changes.is_empty() {
                break;
            }
            values.extend(changes);
            field_states = self.states_on(value(&values, CLUSTER), &values);
        }
        (values, field_states)
    }

    /// Returns the values for one cluster, and each invalid field with a sentence about it.
    pub(crate) fn values_for(
        &self,
        cluster: &str,
        given: &Values,
    ) -> (ClusterValues, Vec<(String, String)>) {
        let shown = self.opened(given).field_states;
        let mut given = given.clone();
        if self.candidate_clusters(&self.filled(&given)).len() > 1 {
            given.insert(CLUSTER.to_owned(), cluster.to_owned());
        }
        let (values, field_states) = self.apply_rules(cluster, &given, &shown);
        let errors = |((field, on_cluster), shown): ((&Field, &FieldState), &FieldState)| {
            if field.is_fixed {
                return None;
            }
            let text = value(&values, &field.name);
            let is_settled = on_cluster.is_hidden && !given.contains_key(&field.name);
            let cluster_error = if is_settled {
                None
            } else {
                self.cluster_error(field, on_cluster, shown, &values)
            };
            let is_foreign = field.name == CLUSTER
                && !self.named.is_empty()
                && on_cluster.set.is_none()
                && text != field.default
                && !self.clusters.iter().any(|other| other == text);
            let foreign =
                || is_foreign.then(|| format!("is not one of {}", self.clusters.join(", ")));
            let why =
                cluster_error.or_else(foreign).or_else(|| value_error(field, on_cluster, text))?;
            Some((field.name.clone(), error_message(field, text, &why)))
        };
        let errors = self.fields.iter().zip(&field_states).zip(&shown).filter_map(errors).collect();
        let option = |field: &Field| {
            let text =
                Some(value(&values, &field.name).trim()).filter(|text| !["", "0"].contains(text));
            Some(field.job_option.as_ref()?.replace("%s", text?))
        };
        let form_values = ClusterValues {
            cluster: value(&values, CLUSTER).to_owned(),
            chosen: self
                .fields
                .iter()
                .filter(|field| !field.is_fixed)
                .map(|field| field.name.clone())
                .collect(),
            options: self.fields.iter().filter_map(option).collect(),
            values,
        };
        (form_values, errors)
    }

    /// Returns the clusters for which a launch with these values is tried.
    pub(crate) fn clusters_for(&self, given: &Values) -> Vec<String> {
        self.candidate_clusters(&self.filled(given))
    }

    /// Returns the form's clusters that the values do not fit. These are ruled out even if the
    /// submit file names them.
    pub fn ruled_out_clusters(&self, given: &Values) -> BTreeMap<String, Problem> {
        let check = |cluster: &String| {
            let mut given = given.clone();
            given.insert(CLUSTER.to_owned(), cluster.clone());
            let (_, sentence) =
                self.values_for(cluster, &given).1.into_iter().find(|error| error.0 != CLUSTER)?;
            let message = format!("the app sends this to {cluster}, where {sentence}");
            Some((cluster.clone(), Problem::new(message, "change that, and launch it again")))
        };
        self.clusters.iter().filter_map(check).collect()
    }

    /// Returns the values for each cluster that they fit. Fails if they fit none.
    pub fn validate(&self, given: &Values) -> Result<Validated, Problem> {
        let mut found = Validated::default();
        let mut faults = Vec::new();
        for cluster in self.clusters_for(given) {
            match self.values_for(&cluster, given) {
                (form_values, errors) if errors.is_empty() => found.per_cluster.push(form_values),
                (_, errors) => {
                    let errors: Vec<_> = errors.into_iter().map(|(_, sentence)| sentence).collect();
                    let why =
                        format!("does not have what the form asks for: {}", errors.join("; "));
                    found.ruled_out.push(RuledOut::new(&cluster, why));
                    faults.push((cluster, errors));
                }
            }
        }
        let hint = "change that, and launch it again";
        if !found.per_cluster.is_empty() {
            return Ok(found);
        }
        match faults.split_first() {
            None => Ok(found),
            Some(((_, errors), others)) if others.iter().all(|other| other.1 == *errors) => {
                let (first, rest) = errors.split_first().map_or(("", &[][..]), |(a, b)| (a, b));
                Err(Problem { details: rest.to_vec(), ..Problem::new(first, hint) })
            }
            Some(_) => {
                let details = faults
                    .iter()
                    .map(|(cluster, errors)| format!("{cluster}: {}", errors.join("; ")))
                    .collect();
                Err(Problem {
                    details,
                    ..Problem::new("no cluster has all that the form asks for", hint)
                })
            }
        }
    }
}
