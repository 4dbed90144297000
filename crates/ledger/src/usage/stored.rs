//! The stored forms of runs and steps, which leave out what is unknown or repeated.

use onequeue_model::usage::Step;
use serde::Serialize;
use serde_json::Value;

use crate::{Result, packing};

/// A field's value that starts with this is the name of another field, which has the same value. Slurm
/// prints the same figures as the average, the least and the most of a step with one task.
const SAME_AS: char = '=';

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    let mut value = serde_json::to_value(value)?;
    drop_nulls(&mut value);
    Ok(value.to_string())
}

pub(super) fn to_packed(value: &impl Serialize) -> Result<Vec<u8>> {
    packing::pack_bytes(to_json(value)?.as_bytes())
}

pub(super) fn abbreviate(step: &Step) -> Step {
    let field = |(name, value): (&String, &String)| {
        let first = step.fields.iter().find(|(_, other)| *other == value).map(|(name, _)| name);
        let same = first.filter(|first| *first != name && first.len() < value.len());
        (name.clone(), same.map_or(value.clone(), |first| format!("{SAME_AS}{first}")))
    };
    Step { fields: step.fields.iter().map(field).collect(), ..step.clone() }
}

pub(super) fn expand(mut step: Step) -> Step {
    let short = step.fields.clone();
    for value in step.fields.values_mut() {
        if let Some(same) = value.strip_prefix(SAME_AS).and_then(|name| short.get(name)) {
            value.clone_from(same);
        }
    }
    step
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_figures_are_stored_once_and_read_back() {
        let fields = [("Ave", "cpu=1,mem=2"), ("Max", "cpu=1,mem=2"), ("Min", "mem=1")];
        let fields = fields.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let step = Step { fields, ..Step::default() };
        let text = to_json(&abbreviate(&step)).unwrap();
        assert_eq!((text.matches("mem=2").count(), text.matches("null").count()), (1, 0));
        assert_eq!(expand(serde_json::from_str(&text).unwrap()), step);
    }
}
