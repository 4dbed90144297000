//! Why a value will not do.

use onequeue_model::text::is_control;

use super::field::number;
use super::state::value;
use super::{Field, Form, Look, Values, Widget};

const MAX_LINE_CHARS: usize = 4 << 10;
const MAX_TEXT_CHARS: usize = 64 << 10;
/// What would end a word, a string or a value in bash or in YAML.
const UNSAFE: [&str; 14] =
    ["\"", "'", "`", "\\", ";", "&", "|", "<", ">", "(", ")", ": ", ":\n", " #"];
/// What would begin something else than a word in YAML.
const UNSAFE_FIRST: [char; 7] = ['[', '{', '*', '!', '@', '%', '#'];

/// The part of a text that would not stay a part of it, if it were pasted.
fn breach<'a>(field: &Field, text: &'a str) -> Option<&'a str> {
    let in_yaml = || {
        let first =
            text.trim_start().split_at_checked(1).filter(|it| it.0.starts_with(UNSAFE_FIRST));
        let begins_item =
            |mark| text.split(mark).skip(1).any(|it| it.trim_start().starts_with('-'));
        let next_item = [(',', ", -"), ('\n', "\n-")].into_iter().find(|it| begins_item(it.0));
        first.map(|it| it.0).or(next_item.map(|it| it.1)).filter(|_| field.is_in_yaml)
    };
    UNSAFE.into_iter().find(|it| field.is_pasted && text.contains(it)).or_else(in_yaml)
}

fn in_number(field: &Field, look: &Look, text: &str) -> Option<String> {
    let Some(now) = number(text).filter(|_| !text.contains(['e', 'E'])) else {
        return Some("is not a number".to_owned());
    };
    let step = field.attribute("step").map_or(Some(1.0), number).filter(|it| *it > 0.0)?;
    let base = look.min.or(number(&field.default)).unwrap_or(0.0);
    let steps = (now - base) / step;
    ((steps - steps.round()).abs() > 1e-6).then(|| match step == 1.0 && base.fract() == 0.0 {
        true => "is not a whole number".to_owned(),
        false => format!("is not {base} and some steps of {step}"),
    })
}

fn in_text(field: &Field, text: &str) -> Option<String> {
    let is_lines = field.widget == Widget::TextArea;
    let most = if is_lines { MAX_TEXT_CHARS } else { MAX_LINE_CHARS };
    let most =
        field.attribute("maxlength").and_then(|it| it.parse().ok()).unwrap_or(most).min(most);
    if text.chars().count() > most {
        return Some(format!("is longer than {most} characters"));
    }
    if text.chars().any(|c| is_control(c) && !(is_lines && matches!(c, '\n' | '\t'))) {
        return Some("has a line break or a control character".to_owned());
    }
    match field.pattern() {
        Some(Ok(pattern)) if pattern.is_match(text) => None,
        Some(Ok(_)) => Some(format!("does not match {}", field.attribute("pattern")?)),
        _ => {
            let found = breach(field, text)?;
            Some(format!("has {found:?}, which the app would paste into a script or into YAML"))
        }
    }
}

/// What is wrong with it on any cluster, as the end of a sentence.
pub(super) fn flaw(field: &Field, look: &Look, text: &str) -> Option<String> {
    let is_missing =
        text.trim().is_empty() || (field.widget == Widget::CheckBox && text != field.checked);
    if field.is_required && is_missing && !look.is_hidden && field.widget != Widget::Hidden {
        return Some("is required".to_owned());
    }
    // The app's own words are its own business.
    let is_set = look.set.as_ref().is_some_and(|(to, _)| to == text);
    match &field.widget {
        _ if text.is_empty() || text == field.default || is_set => None,
        _ if field.choices.iter().any(|it| it.value == text) => None,
        Widget::CheckBox if text == field.checked || text == field.unchecked => None,
        Widget::CheckBox => Some(format!("is neither {} nor {}", field.checked, field.unchecked)),
        widget if widget.is_number() => in_number(field, look, text),
        _ => in_text(field, text),
    }
}

impl Form {
    /// What is wrong with it where the field has the look `own`. The user saw it as `shown`.
    pub(super) fn misfit(
        &self,
        field: &Field,
        own: &Look,
        shown: &Look,
        values: &Values,
    ) -> Option<String> {
        let text = value(values, &field.name);
        if field.is_fixed {
            return None;
        }
        if own.is_hidden && !shown.is_hidden {
            let is_unasked =
                text == field.default || own.set.as_ref().is_some_and(|(to, _)| to == text);
            return (!is_unasked).then(|| "cannot be set".to_owned());
        }
        if own.lacks(field, text) {
            let offered = field.choices.iter().zip(&own.offered).filter(|(_, offered)| **offered);
            let offered: Vec<_> = offered.take(20).map(|(it, _)| it.value.as_str()).collect();
            return Some(match &offered[..] {
                [] => "has no choices".to_owned(),
                offered => format!("is not one of {}", offered.join(", ")),
            });
        }
        let now = number(text).filter(|_| field.widget.is_number())?;
        let over = own.max.filter(|max| now > *max).map(|max| format!("is more than {max}"));
        over.or(own.min.filter(|min| now < *min).map(|min| format!("is less than {min}")))
    }
}
