//! What a form looks like with some values, and how its values follow a change.

use std::collections::BTreeSet;

use super::field::number;
use super::rule::{Condition, Effect, Rule};
use super::{CLUSTER, Choice, Field, Form, Values, Widget};

/// Rules that undo each other come to rest after so many rounds.
pub(super) const ROUNDS: usize = 20;

/// One field's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Look {
    pub is_hidden: bool,
    /// For each of its choices.
    pub offered: Vec<bool>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// HTML, and plain text, in place of its own.
    pub label: Option<String>,
    pub help: Option<String>,
    /// The value that a rule gives it, and the field whose rule that is.
    pub(super) set: Option<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct State {
    pub values: Values,
    /// In the order of the fields.
    pub looks: Vec<Look>,
    /// The clusters that have what was chosen.
    pub clusters: Vec<String>,
}

pub(super) fn value<'a>(values: &'a Values, name: &str) -> &'a str {
    values.get(name).map_or("", String::as_str)
}

fn is_offered(choice: &Choice, values: &Values) -> bool {
    let holds = |it: &Condition| it.holds(value(values, &it.field));
    let only: Vec<_> = choice
        .rules
        .iter()
        .filter_map(|rule| match rule {
            Rule::OnlyFor(condition) => Some(condition),
            _ => None,
        })
        .collect();
    only.iter().all(|one| only.iter().any(|it| it.field == one.field && holds(it)))
        && !choice.rules.iter().any(|rule| matches!(rule, Rule::NotFor(it) if holds(it)))
}

impl Look {
    /// The place of the choice that is selected.
    pub fn chosen(&self, field: &Field, value: &str) -> Option<usize> {
        field
            .choices
            .iter()
            .zip(&self.offered)
            .position(|(it, offered)| *offered && it.value == value)
    }

    pub(super) fn lacks(&self, field: &Field, value: &str) -> bool {
        let is_unset =
            value.is_empty() && (field.widget == Widget::Radio || !self.offered.contains(&true));
        field.widget.has_choices()
            && !field.choices.is_empty()
            && !is_unset
            && self.chosen(field, value).is_none()
    }

    /// The nearest value that the field takes, if this one is not among them.
    pub(super) fn mended(&self, field: &Field, value: &str) -> Option<String> {
        if self.lacks(field, value) {
            let first = field.choices.iter().zip(&self.offered).find(|(_, offered)| **offered);
            return Some(first.map(|(it, _)| it.value.clone()).unwrap_or_default());
        }
        let now = number(value).filter(|_| field.widget.is_number())?;
        let limit = self.max.filter(|max| now > *max).or(self.min.filter(|min| now < *min));
        limit.map(|it| it.to_string())
    }

    /// What holds on at least one of two clusters.
    fn widened(self, other: &Self) -> Self {
        Self {
            is_hidden: self.is_hidden && other.is_hidden,
            offered: self.offered.iter().zip(&other.offered).map(|(a, b)| a | b).collect(),
            min: self.min.zip(other.min).map(|(a, b)| a.min(b)),
            max: self.max.zip(other.max).map(|(a, b)| a.max(b)),
            label: self.label.filter(|it| Some(it) == other.label.as_ref()),
            help: self.help.filter(|it| Some(it) == other.help.as_ref()),
            set: self.set.filter(|it| Some(it) == other.set.as_ref()),
        }
    }
}

impl Form {
    /// On one cluster.
    pub(super) fn looks_on(&self, cluster: &str, values: &Values) -> Vec<Look> {
        let mut values = values.clone();
        values.insert(CLUSTER.to_owned(), cluster.to_owned());
        let own = |field: &Field| Look {
            is_hidden: field.starts_hidden || (field.hides_when_empty && field.default.is_empty()),
            offered: field.choices.iter().map(|it| is_offered(it, &values)).collect(),
            min: field.min,
            max: field.max,
            ..Look::default()
        };
        let mut looks: Vec<Look> = self.fields.iter().map(own).collect();
        let rules_of = |(field, look): (&'_ Field, &Look)| {
            let now = value(&values, &field.name);
            let rules = match (&field.widget, &field.rules) {
                (Widget::CheckBox, [ticked, not]) => {
                    if now == field.checked {
                        ticked
                    } else {
                        not
                    }
                }
                _ => &field.choices.get(look.chosen(field, now)?)?.rules,
            };
            Some((field.name.clone(), rules.clone()))
        };
        let in_force: Vec<_> = self.fields.iter().zip(&looks).filter_map(rules_of).collect();
        let mut hidden = BTreeSet::new();
        for (source, rule) in
            in_force.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it)))
        {
            let Rule::Acts { on, effect, only_if } = rule else { continue };
            let place = self.fields.iter().position(|it| it.name == *on);
            let Some(look) = place.and_then(|it| looks.get_mut(it)) else { continue };
            match effect.clone() {
                _ if only_if.as_ref().is_some_and(|it| !it.holds(value(&values, &it.field))) => {}
                Effect::Hide(true) => look.is_hidden = hidden.insert(on) || look.is_hidden,
                Effect::Hide(false) => look.is_hidden = hidden.contains(on),
                Effect::Min(limit) => look.min = Some(limit),
                Effect::Max(limit) => look.max = Some(limit),
                Effect::Set(to) => look.set = Some((to, source.clone())),
                Effect::Label(html) => look.label = Some(html),
                Effect::Help(text) => look.help = Some(text),
            }
        }
        looks
    }

    /// Over all the clusters that the values leave open. A select offers what the clusters have that
    /// the selects before it leave, so that no choice can lock another in.
    pub fn state(&self, values: Values) -> State {
        let on = |cluster: String| (self.looks_on(&cluster, &values), cluster);
        let mut open: Vec<_> = self.places(&values).into_iter().map(on).collect();
        let widest = |open: &[(Vec<Look>, String)], place: usize| {
            let mut looks = open.iter().filter_map(|(looks, _)| looks.get(place));
            let first = looks.next().cloned().unwrap_or_default();
            looks.fold(first, Look::widened)
        };
        let mut offered = Vec::new();
        for (place, field) in self.fields.iter().enumerate() {
            let mut own = widest(&open, place).offered;
            if open.len() > 1 {
                let mut seen = BTreeSet::new();
                let choices = field.choices.iter().zip(&mut own);
                choices.for_each(|(it, offered)| *offered = *offered && seen.insert(&it.value));
            }
            offered.push(own);
            let now = value(&values, &field.name);
            let has = |looks: &[Look]| looks.get(place).is_some_and(|it| !it.lacks(field, now));
            if field.name != CLUSTER && open.iter().any(|(looks, _)| has(looks)) {
                open.retain(|(looks, _)| has(looks));
            }
        }
        let looks = offered.into_iter().enumerate();
        let looks: Vec<_> =
            looks.map(|(place, offered)| Look { offered, ..widest(&open, place) }).collect();
        let fits = |(own, _): &(Vec<Look>, String)| {
            let mut all = self.fields.iter().zip(own).zip(&looks);
            all.all(|((field, own), shown)| {
                field.name == CLUSTER || self.misfit(field, own, shown, &values).is_none()
            })
        };
        let clusters = open.iter().filter(|it| fits(it)).map(|(_, it)| it.clone()).collect();
        State { values, looks, clusters }
    }

    /// The form as it opens. What no longer fits of `given` gives way.
    pub fn opened(&self, given: &Values) -> State {
        let all = self.fields.iter().map(|it| it.name.clone()).collect();
        self.followed(self.filled(given), all, given.keys().cloned().collect())
    }

    /// The form as it was sent, right or wrong.
    pub fn as_sent(&self, given: &Values) -> State {
        self.state(self.filled(given))
    }

    /// After the user has changed one field from `was`.
    pub fn changed(&self, given: &Values, name: &str, was: &str) -> State {
        let mut values = self.filled(given);
        let mut earlier = values.clone();
        earlier.insert(name.to_owned(), was.to_owned());
        let (before, kept) = (self.state(earlier), BTreeSet::from([name.to_owned()]));
        let after = self.followed(values.clone(), kept.clone(), kept.clone());
        // A number that sat on a limit moves with it.
        for ((field, old), new) in self.fields.iter().zip(&before.looks).zip(&after.looks) {
            let now = number(value(&values, &field.name)).filter(|_| field.widget.is_number());
            let moved = [(old.min, new.min), (old.max, new.max)].into_iter().find(|it| it.0 == now);
            if let Some((Some(_), Some(limit))) =
                moved.filter(|_| field.name != name && !field.is_fixed)
            {
                values.insert(field.name.clone(), limit.to_string());
            }
        }
        self.followed(values, kept.clone(), kept)
    }

    /// Lets the changes cascade. No rule sets a field that is `kept`.
    fn followed(
        &self,
        values: Values,
        mut changed: BTreeSet<String>,
        kept: BTreeSet<String>,
    ) -> State {
        let mut state = self.state(values);
        for _ in 0..ROUNDS {
            let next = |(field, look): (&Field, &Look)| {
                let now = value(&state.values, &field.name);
                let is_due =
                    |source: &String| changed.contains(source) || changed.contains(CLUSTER);
                let set = look
                    .set
                    .as_ref()
                    .filter(|(_, source)| is_due(source) && !kept.contains(&field.name));
                let wanted = set.map_or(now.to_owned(), |(to, _)| field.as_meant(to));
                let wanted = look.mended(field, &wanted).unwrap_or(wanted);
                (wanted != now && !field.is_fixed).then(|| (field.name.clone(), wanted))
            };
            let changes: Values = self.fields.iter().zip(&state.looks).filter_map(next).collect();
            if changes.is_empty() {
                break;
            }
            changed.extend(changes.keys().cloned());
            state.values.extend(changes);
            state = self.state(state.values);
        }
        state
    }
}
