//! The state of a form for given values, and how a change to one value cascades to others.

use std::collections::BTreeSet;

use super::field::number;
use super::rule::{Condition, Effect, Rule};
use super::{CLUSTER, Choice, Field, Form, Values, Widget};

/// Rules that undo each other are stopped after this many rounds.
pub(super) const ROUNDS: usize = 20;

/// The state of one field, after the rules have been applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldState {
    pub is_hidden: bool,
    /// For each of the field's choices, whether it is offered.
    pub offered: Vec<bool>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// HTML that replaces the field's label.
    pub label: Option<String>,
    /// Plain text that replaces the field's help.
    pub help: Option<String>,
    /// The value that a rule gives this field, and the name of the field that the rule belongs to.
    pub(super) set: Option<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct State {
    pub values: Values,
    /// The state of each field, in the form's order.
    pub field_states: Vec<FieldState>,
    /// The clusters on which all the chosen values are available.
    pub clusters: Vec<String>,
}

pub(super) fn value<'a>(values: &'a Values, name: &str) -> &'a str {
    values.get(name).map_or("", String::as_str)
}

fn is_offered(choice: &Choice, values: &Values) -> bool {
    let holds = |condition: &Condition| condition.holds(value(values, &condition.field));
    let only: Vec<_> = choice
        .rules
        .iter()
        .filter_map(|rule| match rule {
            Rule::OnlyFor(condition) => Some(condition),
            _ => None,
        })
        .collect();
    only.iter().all(|one| only.iter().any(|other| other.field == one.field && holds(other)))
        && !choice
            .rules
            .iter()
            .any(|rule| matches!(rule, Rule::NotFor(condition) if holds(condition)))
}

impl FieldState {
    /// Returns the index of the selected choice.
    pub fn chosen(&self, field: &Field, value: &str) -> Option<usize> {
        field
            .choices
            .iter()
            .zip(&self.offered)
            .position(|(choice, offered)| *offered && choice.value == value)
    }

    pub(super) fn lacks(&self, field: &Field, value: &str) -> bool {
        let is_unset =
            value.is_empty() && (field.widget == Widget::Radio || !self.offered.contains(&true));
        field.widget.has_choices()
            && !field.choices.is_empty()
            && !is_unset
            && self.chosen(field, value).is_none()
    }

    /// Returns the nearest valid value, if `value` is not valid.
    pub(super) fn corrected(&self, field: &Field, value: &str) -> Option<String> {
        if self.lacks(field, value) {
            let first = field.choices.iter().zip(&self.offered).find(|(_, offered)| **offered);
            return Some(first.map(|(choice, _)| choice.value.clone()).unwrap_or_default());
        }
        if !field.widget.is_number() {
            return None;
        }
        let current = number(value)?;
        let limit = self.max.filter(|max| current > *max).or(self.min.filter(|min| current < *min));
        limit.map(|limit| limit.to_string())
    }

    /// Combines the states of a field on two clusters, allowing whatever either of them allows.
    fn union(self, other: &Self) -> Self {
        Self {
            is_hidden: self.is_hidden && other.is_hidden,
            offered: self.offered.iter().zip(&other.offered).map(|(a, b)| a | b).collect(),
            min: self.min.zip(other.min).map(|(a, b)| a.min(b)),
            max: self.max.zip(other.max).map(|(a, b)| a.max(b)),
            label: self.label.filter(|label| Some(label) == other.label.as_ref()),
            help: self.help.filter(|help| Some(help) == other.help.as_ref()),
            set: self.set.filter(|set| Some(set) == other.set.as_ref()),
        }
    }
}

impl Form {
    /// Returns the state of each field on one cluster.
    pub(super) fn states_on(&self, cluster: &str, values: &Values) -> Vec<FieldState> {
        let mut values = values.clone();
        values.insert(CLUSTER.to_owned(), cluster.to_owned());
        let initial = |field: &Field| FieldState {
            is_hidden: field.starts_hidden || (field.hides_when_empty && field.default.is_empty()),
            offered: field.choices.iter().map(|choice| is_offered(choice, &values)).collect(),
            min: field.min,
            max: field.max,
            ..FieldState::default()
        };
        let mut field_states: Vec<FieldState> = self.fields.iter().map(initial).collect();
        let rules_of = |(field, field_state): (&'_ Field, &FieldState)| {
            let current = value(&values, &field.name);
            let rules = match (&field.widget, &field.rules) {
                (Widget::CheckBox, [ticked, not]) => {
                    if current == field.checked {
                        ticked
                    } else {
                        not
                    }
                }
                _ => &field.choices.get(field_state.chosen(field, current)?)?.rules,
            };
            Some((field.name.clone(), rules.clone()))
        };
        let in_force: Vec<_> = self.fields.iter().zip(&field_states).filter_map(rules_of).collect();
        let mut hidden = BTreeSet::new();
        for (source, rule) in
            in_force.iter().flat_map(|(name, rules)| rules.iter().map(move |rule| (name, rule)))
        {
            let Rule::Acts { on, effect, only_if } = rule else { continue };
            let index = self.fields.iter().position(|field| field.name == *on);
            let Some(field_state) = index.and_then(|position| field_states.get_mut(position))
            else {
                continue;
            };
            match effect.clone() {
                _ if only_if.as_ref().is_some_and(|condition| {
                    !condition.holds(value(&values, &condition.field))
                }) => {}
                Effect::Hide(true) => {
                    field_state.is_hidden = hidden.insert(on) || field_state.is_hidden
                }
                Effect::Hide(false) => field_state.is_hidden = hidden.contains(on),
                Effect::Min(limit) => field_state.min = Some(limit),
                Effect::Max(limit) => field_state.max = Some(limit),
                Effect::Set(to) => field_state.set = Some((to, source.clone())),
                Effect::Label(html) => field_state.label = Some(html),
                Effect::Help(text) => field_state.help = Some(text),
            }
        }
        field_states
    }

    /// Returns the form's state over all the clusters that the values allow.
    ///
    /// A select offers the choices of the clusters that the selects before it leave possible, so
    /// that no choice can lock another in.
    pub fn state(&self, values: Values) -> State {
        let on = |cluster: String| (self.states_on(&cluster, &values), cluster);
        let mut open: Vec<_> = self.candidate_clusters(&values).into_iter().map(on).collect();
        let widest = |open: &[(Vec<FieldState>, String)], index: usize| {
            let mut field_states =
                open.iter().filter_map(|(field_states, _)| field_states.get(index));
            let first = field_states.next().cloned().unwrap_or_default();
            field_states.fold(first, FieldState::union)
        };
        let mut offered = Vec::new();
        for (index, field) in self.fields.iter().enumerate() {
            let mut offered_here = widest(&open, index).offered;
            if open.len() > 1 {
                let mut seen = BTreeSet::new();
                let choices = field.choices.iter().zip(&mut offered_here);
                choices.for_each(|(choice, offered)| {
                    *offered = *offered && seen.insert(&choice.value)
                });
            }
            offered.push(offered_here);
            let current = value(&values, &field.name);
            let has = |field_states: &[FieldState]| {
                field_states
                    .get(index)
                    .is_some_and(|field_state| !field_state.lacks(field, current))
            };
            if field.name != CLUSTER && open.iter().any(|(field_states, _)| has(field_states)) {
                open.retain(|(field_states, _)| has(field_states));
            }
        }
        let field_states = offered.into_iter().enumerate();
        let field_states: Vec<_> = field_states
            .map(|(index, offered)| FieldState { offered, ..widest(&open, index) })
            .collect();
        let fits = |(on_cluster, _): &(Vec<FieldState>, String)| {
            let mut all = self.fields.iter().zip(on_cluster).zip(&field_states);
            all.all(|((field, on_cluster), shown)| {
                field.name == CLUSTER
                    || self.cluster_error(field, on_cluster, shown, &values).is_none()
            })
        };
        let clusters = open
            .iter()
            .filter(|candidate| fits(candidate))
            .map(|(_, cluster)| cluster.clone())
            .collect();
        State { values, field_states, clusters }
    }

    /// Returns the form as it opens. Values in `given` that are no longer valid are replaced.
    pub fn opened(&self, given: &Values) -> State {
        let all = self.fields.iter().map(|field| field.name.clone()).collect();
        self.cascade(self.filled(given), all, given.keys().cloned().collect())
    }

    /// Returns the form with the values that were sent, valid or not.
    pub fn as_sent(&self, given: &Values) -> State {
        self.state(self.filled(given))
    }

    /// Returns the form after the user has changed the field `name`, whose old value is `was`.
    pub fn changed(&self, given: &Values, name: &str, was: &str) -> State {
        let mut values = self.filled(given);
        let mut earlier = values.clone();
        earlier.insert(name.to_owned(), was.to_owned());
        let before = self.state(earlier);
        let kept = BTreeSet::from([name.to_owned()]);
        let after = self.cascade(values.clone(), kept.clone(), kept.clone());
        // A number that was at a limit moves with that limit.
        for ((field, old), new) in
            self.fields.iter().zip(&before.field_states).zip(&after.field_states)
        {
            if field.name == name || field.is_fixed || !field.widget.is_number() {
                continue;
            }
            let current = number(value(&values, &field.name));
            let limits = [(old.min, new.min), (old.max, new.max)];
            if let Some((Some(_), Some(limit))) =
                limits.into_iter().find(|(old, _)| *old == current)
            {
                values.insert(field.name.clone(), limit.to_string());
            }
        }
        self.cascade(values, kept.clone(), kept)
    }

    /// Lets changes cascade through the rules. No rule sets a field that is in `kept`.
    fn cascade(
        &self,
        values: Values,
        mut changed: BTreeSet<String>,
        kept: BTreeSet<String>,
    ) -> State {
        let mut state = self.state(values);
        for _ in 0..ROUNDS {
            let next = |(field, field_state): (&Field, &FieldState)| {
                let current = value(&state.values, &field.name);
                let is_due =
                    |source: &String| changed.contains(source) || changed.contains(CLUSTER);
                let set = field_state
                    .set
                    .as_ref()
                    .filter(|(_, source)| is_due(source) && !kept.contains(&field.name));
                let wanted = set.map_or(current.to_owned(), |(to, _)| field.normalize(to));
                let wanted = field_state.corrected(field, &wanted).unwrap_or(wanted);
                (wanted != current && !field.is_fixed).then(|| (field.name.clone(), wanted))
            };
            let changes: Values =
                self.fields.iter().zip(&state.field_states).filter_map(next).collect();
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
