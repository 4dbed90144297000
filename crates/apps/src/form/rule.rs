//! The `data-*` directives.

use super::field::{Choice, number};

/// A field's name, and one of its values.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Condition {
    pub field: String,
    value: String,
    /// The value is as an alias gave it, and not as a directive's name has it.
    is_exact: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    Hide(bool),
    Min(f64),
    Max(f64),
    Set(String),
    /// HTML.
    Label(String),
    Help(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rule {
    /// While its choice is selected.
    Acts {
        on: String,
        effect: Effect,
        only_if: Option<Condition>,
    },
    NotFor(Condition),
    OnlyFor(Condition),
}

/// As a directive's name has it.
fn mangled(text: &str) -> String {
    text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "-")
}

impl Condition {
    pub fn holds(&self, value: &str) -> bool {
        if self.is_exact { value == self.value } else { mangled(value) == self.value }
    }
}

/// The longest of the names that the words begin with, and the words after it.
fn field_at<'a>(words: &'a str, names: &[String]) -> Option<(String, &'a str)> {
    let after = |name: &String| match words.strip_prefix(&mangled(name))? {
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
    let name = mangled(name);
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

/// One with a condition comes after one without, and so wins.
pub(super) fn of_choice(attributes: &[(String, String)], names: &[String]) -> Vec<Rule> {
    let mut rules: Vec<_> =
        attributes.iter().filter_map(|(name, it)| read(name, it, names)).collect();
    rules.sort_by_key(|it| matches!(it, Rule::Acts { only_if: Some(_), .. }));
    rules
}

/// While it is ticked, and while it is not. What one hides, the other shows.
pub(super) fn of_checkbox(attributes: &[(String, String)], names: &[String]) -> [Vec<Rule>; 2] {
    [true, false].map(|is_ticked| {
        let rule = |(name, value): &(String, String)| {
            let name = mangled(name);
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

/// An alias on any of a select's choices holds for them all.
pub(super) fn resolve_aliases(choices: &mut [Choice]) {
    let alias = |(name, value): &(String, String)| {
        Some((mangled(name).strip_prefix("data-alias-")?.to_owned(), value.clone()))
    };
    let aliases: std::collections::HashMap<_, _> =
        choices.iter().flat_map(|it| &it.attributes).filter_map(alias).collect();
    for rule in choices.iter_mut().flat_map(|it| &mut it.rules) {
        if let Rule::NotFor(condition) | Rule::OnlyFor(condition) = rule
            && let Some(real) = aliases.get(&condition.value)
        {
            (condition.value, condition.is_exact) = (real.clone(), true);
        }
    }
}
