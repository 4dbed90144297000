//! YAML's values, as Open OnDemand treats them.

use serde_json::Value;

/// Null is empty.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The text, unless it is blank.
pub(crate) fn given(value: &Value) -> Option<String> {
    Some(text(value)).filter(|it| !it.trim().is_empty())
}

pub(crate) fn is_truthy(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

/// The items of a list, or the one value.
pub(crate) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// The texts of those items that are not blank.
pub(crate) fn all_given(value: &Value) -> Vec<String> {
    items(value).iter().filter_map(given).collect()
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A map of the entries that are not null. Of two with one key, the last counts.
pub(crate) fn without_nulls<'a>(all: impl Iterator<Item = (&'a String, &'a Value)>) -> Value {
    all.filter(|(_, it)| !it.is_null()).map(|(key, it)| (key.clone(), it.clone())).collect()
}

/// Maps merge key by key. Anything else is replaced.
pub(crate) fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over,
    }
}

/// As Ruby's `to_i`: the digits that it begins with.
pub(crate) fn whole(text: &str) -> u64 {
    let digits = text.trim().split(|c: char| !c.is_ascii_digit()).next();
    digits.and_then(|it| it.parse().ok()).unwrap_or(0)
}

/// One word of bash.
pub(crate) fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}
