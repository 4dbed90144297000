//! Checks a field's value, and says what is wrong with it.

use onequeue_model::text::is_control;

use super::field::number;
use super::state::value;
use super::{Field, FieldState, Form, Values, Widget};

const MAX_LINE_CHARS: usize = 4 << 10;
const MAX_TEXT_CHARS: usize = 64 << 10;
/// Text that would end a word, a string or a value in bash or in YAML.
const UNSAFE: [&str; 14] =
    ["\"", "'", "`", "\\", ";", "&", "|", "<", ">", "(", ")", ": ", ":\n", " #"];
/// Characters that would begin something other than a plain word in YAML.
const UNSAFE_FIRST: [char; 7] = ['[', '{', '*', '!', '@', '%', '#'];

/// Returns the part of a value that would break out of it if ERB pasted the value into a script or
/// YAML.
fn unsafe_part<'a>(field: &Field, text: &'a str) -> Option<&'a str> {
    let in_yaml = || {
        if !field.is_in_yaml {
            return None;
        }
        let first = text.trim_start().get(..1).filter(|first| first.starts_with(UNSAFE_FIRST));
        let begins_item =
            |mark| text.split(mark).skip(1).any(|item| item.trim_start().starts_with('-'));
        let next_item =
            [(',', ", -"), ('\n', "\n-")].into_iter().find(|(mark, _)| begins_item(*mark));
        first.or(next_item.map(|(_, shown)| shown))
    };
    UNSAFE.into_iter().find(|token| field.is_pasted && text.contains(token)).or_else(in_yaml)
}

fn number_error(field: &Field, field_state: &FieldState, text: &str) -> Option<String> {
    let Some(value) = number(text).filter(|_| !text.contains(['e', 'E'])) else {
        return Some("is not a number".to_owned());
    };
    let step = field.attribute("step").map_or(Some(1.0), number).filter(|step| *step > 0.0)?;
    let base = field_state.min.or(number(&field.default)).unwrap_or(0.0);
    let steps = (value - base) / step;
    ((steps - steps.round()).abs() > 1e-6).then(|| match step == 1.0 && base.fract() == 0.0 {
        true => "is not a whole number".to_owned(),
        false => format!("is not {base} and some steps of {step}"),
    })
}

fn text_error(field: &Field, text: &str) -> Option<String> {
    let is_lines = field.widget == Widget::TextArea;
    let limit = if is_lines { MAX_TEXT_CHARS } else { MAX_LINE_CHARS };
    let limit = field
        .attribute("maxlength")
        .and_then(|length| length.parse().ok())
        .unwrap_or(limit)
        .min(limit);
    if text.chars().count() > limit {
        return Some(format!("is longer than {limit} characters"));
    }
    if text.chars().any(|c| is_control(c) && !(is_lines && matches!(c, '\n' | '\t'))) {
        return Some("has a line break or a control character".to_owned());
    }
    match field.pattern() {
        Some(Ok(pattern)) if pattern.is_match(text) => None,
        Some(Ok(_)) => Some(format!("does not match {}", field.attribute("pattern")?)),
        _ => {
            let found = unsafe_part(field, text)?;
            Some(format!("has {found:?}, which the app would paste into a script or into YAML"))
        }
    }
}

/// Returns what is wrong with a value on every cluster, as the end of a sentence.
pub(super) fn value_error(field: &Field, field_state: &FieldState, text: &str) -> Option<String> {
    let is_missing =
        text.trim().is_empty() || (field.widget == Widget::CheckBox && text != field.checked);
    if field.is_required && is_missing && !field_state.is_hidden && field.widget != Widget::Hidden {
        return Some("is required".to_owned());
    }
    // A value that the app itself supplies is not checked.
    let is_set = field_state.set.as_ref().is_some_and(|(to, _)| to == text);
    match &field.widget {
        _ if text.is_empty() || text == field.default || is_set => None,
        _ if field.choices.iter().any(|choice| choice.value == text) => None,
        Widget::CheckBox if text == field.checked || text == field.unchecked => None,
        Widget::CheckBox => Some(format!("is neither {} nor {}", field.checked, field.unchecked)),
        widget if widget.is_number() => number_error(field, field_state, text),
        _ => text_error(field, text),
    }
}

impl Form {
    /// Returns what is wrong with a value on one cluster, where the field's state is `on_cluster`.
    /// The user saw the field as `shown`.
    pub(super) fn cluster_error(
        &self,
        field: &Field,
        on_cluster: &FieldState,
        shown: &FieldState,
        values: &Values,
    ) -> Option<String> {
        let text = value(values, &field.name);
        if field.is_fixed {
            return None;
        }
        if on_cluster.is_hidden && !shown.is_hidden {
            let is_unasked =
                text == field.default || on_cluster.set.as_ref().is_some_and(|(to, _)| to == text);
            return (!is_unasked).then(|| "cannot be set".to_owned());
        }
        if on_cluster.lacks(field, text) {
            let offered =
                field.choices.iter().zip(&on_cluster.offered).filter(|(_, offered)| **offered);
            let offered: Vec<_> =
                offered.take(20).map(|(choice, _)| choice.value.as_str()).collect();
            return Some(match &offered[..] {
                [] => "has no choices".to_owned(),
                offered => format!("is not one of {}", offered.join(", ")),
            });
        }
        if !field.widget.is_number() {
            return None;
        }
        let current = number(text)?;
        let over =
            on_cluster.max.filter(|max| current > *max).map(|max| format!("is more than {max}"));
        over.or(on_cluster
            .min
            .filter(|min| current < *min)
            .map(|min| format!("is less than {min}")))
    }
}
