//! From the values that a user sent, to checked ones for each cluster that they fit.

use std::collections::BTreeMap;

use onequeue_model::Problem;
use onequeue_model::route::RuledOut;
use onequeue_model::text::suggestion;
use serde::{Deserialize, Serialize};

use super::refuse::flaw;
use super::state::{ROUNDS, value};
use super::{CLUSTER, Field, Form, Look, Values, Widget};

/// A form's values for one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    /// Empty, or no cluster's name, if it is for the submit file to say.
    pub cluster: String,
    pub values: Values,
    /// The fields that are not fixed, in order.
    pub chosen: Vec<String>,
    /// The options that fields give by `job_option`.
    pub options: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Wishes {
    pub wishes: Vec<Wish>,
    pub ruled_out: Vec<RuledOut>,
}

fn complaint(field: &Field, text: &str, why: &str) -> String {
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
    /// Fails for a name that no user can set.
    pub fn named_values(
        &self,
        given: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Values, Problem> {
        let open = || self.fields.iter().filter(|it| !it.is_fixed).map(|it| it.name.as_str());
        let known = |(written, value): (String, String)| {
            let name = super::name_of(&written);
            let message = match self.field(&name) {
                Some(field) if !field.is_fixed || field.default == value => {
                    return Ok((name, value));
                }
                Some(_) => format!("the field {name} is fixed"),
                None => format!("the form has no field '{written:.80}'"),
            };
            let (guess, all) = (suggestion(&name, open()), open().collect::<Vec<_>>().join(", "));
            Err(Problem::new(message, format!("{guess}the fields to set are {all}")))
        };
        given.into_iter().map(known).collect()
    }

    /// The rules settle whatever the user has not given, or could not see.
    fn settled(&self, cluster: &str, given: &Values, shown: &[Look]) -> (Values, Vec<Look>) {
        let mut values = self.filled(given);
        values.insert(CLUSTER.to_owned(), cluster.to_owned());
        let mut looks = self.looks_on(cluster, &values);
        for _ in 0..ROUNDS {
            let next = |((field, own), shown): ((&Field, &Look), &Look)| {
                let now = value(&values, &field.name);
                let is_unseen = field.widget == Widget::Hidden || shown.is_hidden;
                // With any cluster, the form cannot show what each of them would set.
                let is_unasked = own.is_hidden || (own.set.is_some() && shown.set.is_none());
                let is_given =
                    given.contains_key(&field.name) && !(is_unasked && now == field.default);
                let is_locked = is_unseen || field.attribute("readonly").is_some();
                let set = own.set.as_ref().filter(|_| is_locked || !is_given);
                let wanted = set.map_or(now.to_owned(), |(to, _)| field.as_meant(to));
                // One that is hidden on every cluster may still fit only some of them.
                let may_mend = !is_given || (is_unseen && shown.mended(field, now).is_none());
                let wanted = own.mended(field, &wanted).filter(|_| may_mend).unwrap_or(wanted);
                (wanted != now && !field.is_fixed).then(|| (field.name.clone(), wanted))
            };
            let changes: Values =
                self.fields.iter().zip(&looks).zip(shown).filter_map(next).collect();
            if changes.is_empty() {
                break;
            }
            values.extend(changes);
            looks = self.looks_on(value(&values, CLUSTER), &values);
        }
        (values, looks)
    }

    /// With each field that is wrong, and a sentence about it.
    pub(crate) fn wish(&self, cluster: &str, given: &Values) -> (Wish, Vec<(String, String)>) {
        let (shown, mut given) = (self.opened(given).looks, given.clone());
        if self.places(&self.filled(&given)).len() > 1 {
            given.insert(CLUSTER.to_owned(), cluster.to_owned());
        }
        let (values, looks) = self.settled(cluster, &given, &shown);
        let wrong = |((field, own), shown): ((&Field, &Look), &Look)| {
            let text = value(&values, &field.name);
            let is_settled = own.is_hidden && !given.contains_key(&field.name);
            let misfit = self.misfit(field, own, shown, &values).filter(|_| !is_settled);
            let is_foreign = field.name == CLUSTER
                && !self.named.is_empty()
                && own.set.is_none()
                && text != field.default
                && !self.clusters.iter().any(|it| it == text);
            let foreign =
                || is_foreign.then(|| format!("is not one of {}", self.clusters.join(", ")));
            let why = misfit
                .or_else(foreign)
                .or_else(|| flaw(field, own, text))
                .filter(|_| !field.is_fixed)?;
            Some((field.name.clone(), complaint(field, text, &why)))
        };
        let wrong = self.fields.iter().zip(&looks).zip(&shown).filter_map(wrong).collect();
        let option = |field: &Field| {
            let text =
                Some(value(&values, &field.name).trim()).filter(|it| !["", "0"].contains(it));
            Some(field.job_option.as_ref()?.replace("%s", text?))
        };
        let wish = Wish {
            cluster: value(&values, CLUSTER).to_owned(),
            chosen: self
                .fields
                .iter()
                .filter(|it| !it.is_fixed)
                .map(|it| it.name.clone())
                .collect(),
            options: self.fields.iter().filter_map(option).collect(),
            values,
        };
        (wish, wrong)
    }

    /// The clusters that a launch with these values is tried for.
    pub(crate) fn places_for(&self, given: &Values) -> Vec<String> {
        self.places(&self.filled(given))
    }

    /// The form's clusters that the values do not fit, even if the submit file names them.
    pub fn unfit(&self, given: &Values) -> BTreeMap<String, Problem> {
        let judge = |cluster: &String| {
            let mut given = given.clone();
            given.insert(CLUSTER.to_owned(), cluster.clone());
            let (_, sentence) =
                self.wish(cluster, &given).1.into_iter().find(|it| it.0 != CLUSTER)?;
            let message = format!("the app sends this to {cluster}, where {sentence}");
            Some((cluster.clone(), Problem::new(message, "change that, and launch it again")))
        };
        self.clusters.iter().filter_map(judge).collect()
    }

    /// Fails unless the values fit some cluster.
    pub fn wishes(&self, given: &Values) -> Result<Wishes, Problem> {
        let (mut found, mut faults) = (Wishes::default(), Vec::new());
        for cluster in self.places_for(given) {
            match self.wish(&cluster, given) {
                (wish, wrong) if wrong.is_empty() => found.wishes.push(wish),
                (_, wrong) => {
                    let wrong: Vec<_> = wrong.into_iter().map(|(_, sentence)| sentence).collect();
                    let why = format!("does not have what the form asks for: {}", wrong.join("; "));
                    found.ruled_out.push(RuledOut::new(&cluster, why));
                    faults.push((cluster, wrong));
                }
            }
        }
        let hint = "change that, and launch it again";
        match faults.split_first().filter(|_| found.wishes.is_empty()) {
            None => Ok(found),
            Some(((_, wrong), others)) if others.iter().all(|it| it.1 == *wrong) => {
                let (first, rest) = wrong.split_first().map_or(("", &[][..]), |(a, b)| (a, b));
                Err(Problem { details: rest.to_vec(), ..Problem::new(first, hint) })
            }
            Some(_) => {
                let details = faults
                    .iter()
                    .map(|(it, wrong)| format!("{it}: {}", wrong.join("; ")))
                    .collect();
                Err(Problem {
                    details,
                    ..Problem::new("no cluster has all that the form asks for", hint)
                })
            }
        }
    }
}
