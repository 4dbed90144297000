//! The `data-*` directives.

use super::field::{Choice, number};

/// The condition that a field has a certain value.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Condition {
    pub field: String,
    value: String,
    /// Whether the value came from an alias, and so is exact. Otherwise it is spelled as in a
    /// directive's name.
    is_exact: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    Hide(bool),
    Min(f64),
    Max(f64),
    Set(String),
    /// The new label, in HTML.
    Label(String),
    Help(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rule {
    /// An effect on the field `on`, which applies while the rule's choice is selected.
    Acts {
        on: String,
        effect: Effect,
        only_if: Option<Condition>,
    },
    NotFor(Condition),
    OnlyFor(Condition),
}

/// Spells text as it appears in a directive's name.
fn as_in_directive(text: &str) -> String {
    text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "-")
}

impl Condition {
    pub fn holds(&self, value: &str) -> bool {
        if self.is_exact { value == self.value } else { as_in_directive(value) == self.value }
    }
}

/// Returns the longest field name that `words` begins with, and the rest of `words`.
fn field_at<'a>(words: &'a str, names: &[String]) -> Option<(String, &'a str)> {
    let after = |name: &String| match words.strip_prefix(&as_in_directive(name))? {
        "" => Some((name.clone(), "")),
        rest => Some((name.clone(), rest.strip_prefix('-')?)),
    };
    names.iter().filter_map(after).max_by_key(|(name, _)| name.len())
}

fn condition(words: &str, names: &[String]) -> Option<Condition> {
    let (field, value) = field_at(words, names)?;
    Some(Condition { field, value: value.to_owned(), is_exact: false })
}

fn read(name: &str, value: &str, names: &[String]) -> Option<Rule> {
    let name = as_in_directive(name);
    let name = name.strip_prefix("data-")?;
    if let Some(words) = name.strip_prefix("option-for-") {
        return condition(words, names).filter(|_| value == "false").map(Rule::NotFor);
    }
    if let Some(words) = name.strip_prefix("exclusive-option-for-") {
        return condition(words, names).filter(|_| value == "true").map(Rule::OnlyFor);
    }
    let (verb, words) = name.split_once('-')?;
    let effect = match verb {
        "hide" => Effect::Hide(value != "false"),
        "min" => Effect::Min(number(value)?),
        "max" => Effect::Max(number(value)?),
        "set" => Effect::Set(value.to_owned()),
        "label" => Effect::Label(value.to_owned()),
        "help" => Effect::Help(value.to_owned()),
        _ => return None,
    };
    let (on, rest) = field_at(words, names)?;
    let only_if = match rest {
        "" => None,
        rest => Some(condition(rest.strip_prefix("for-")?, names)?),
    };
    Some(Rule::Acts { on, effect, only_if })
}

/// Returns a choice's rules. Those with a condition come last, so that they win.
pub(super) fn of_choice(attributes: &[(String, String)], names: &[String]) -> Vec<Rule> {
    let mut rules: Vec<_> =
        attributes.iter().filter_map(|(name, value)| read(name, value, names)).collect();
    rules.sort_by_key(|rule| matches!(rule, Rule::Acts { only_if: Some(_), .. }));
    rules
}

/// Returns a checkbox's rules while it is ticked, and while it is not. What one state hides, the
/// other shows.
pub(super) fn of_checkbox(attributes: &[(String, String)], names: &[String]) -> [Vec<Rule>; 2] {
    [true, false].map(|is_ticked| {
        let rule = |(name, value): &(String, String)| {
            let name = as_in_directive(name);
            let (on, rest) = field_at(name.strip_prefix("data-hide-")?, names)?;
            let applies = (rest.strip_prefix("when-")? == "checked") == is_ticked;
            Some(Rule::Acts {
                on,
                effect: Effect::Hide(applies == (value != "false")),
                only_if: None,
            })
        };
        attributes.iter().filter_map(rule).collect()
    })
}

/// Applies aliases. An alias on any choice of a select holds for all its choices.
pub(super) fn resolve_aliases(choices: &mut [Choice]) {
    let alias = |(name, value): &(String, String)| {
        Some((as_in_directive(name).strip_prefix("data-alias-")?.to_owned(), value.clone()))
    };
    let aliases: std::collections::HashMap<_, _> =
        choices.iter().flat_map(|choice| &choice.attributes).filter_map(alias).collect();
    for rule in choices.iter_mut().flat_map(|choice| &mut choice.rules) {
        if let Rule::NotFor(condition) | Rule::OnlyFor(condition) = rule
            && let Some(real) = aliases.get(&condition.value)
        {
            condition.value = real.clone();
            condition.is_exact = true;
        }
    }
}
