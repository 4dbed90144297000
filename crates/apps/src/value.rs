//! Helpers that treat YAML values as Open OnDemand does.

use serde_json::Value;

/// Returns a value as text. Null gives the empty string.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Returns a value as text, unless it is blank.
pub(crate) fn given(value: &Value) -> Option<String> {
    Some(text(value)).filter(|text| !text.trim().is_empty())
}

pub(crate) fn is_truthy(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

/// Returns the items of a list, or a single value as a list of one.
pub(crate) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Returns the text of each item that is not blank.
pub(crate) fn all_given(value: &Value) -> Vec<String> {
    items(value).iter().filter_map(given).collect()
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Returns a map of the entries that are not null. Of two with the same key, the last wins.
pub(crate) fn without_nulls<'a>(all: impl Iterator<Item = (&'a String, &'a Value)>) -> Value {
    all.filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// Merges `over` into `base`. Maps merge key by key, and anything else is replaced.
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

/// Parses the digits at the start of the text, as Ruby's `to_i` does.
pub(crate) fn whole(text: &str) -> u64 {
    let digits = text.trim().split(|c: char| !c.is_ascii_digit()).next();
    digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

/// Quotes text as one word of bash.
pub(crate) fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}
