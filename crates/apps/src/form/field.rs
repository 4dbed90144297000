//! One field of a form, built from its attributes.

use heck::ToTitleCase;
use onequeue_model::Problem;
use regex_lite::Regex;
use serde_json::Value;

use super::rule::{self, Rule};
use crate::Definition;
use crate::definition::may_paste;
use crate::value::{entries, given, is_truthy, items, text};

/// The keys that are not passed on to a field's HTML element.
const NON_HTML_KEYS: &str = "widget value label help header required min max options exclude_options \
    html_options checked_value unchecked_value fixed cacheable display hide_by_default \
    hide_when_empty job_option default filter favorites directory show_hidden show_files \
    file_pattern popup_title id name type checked selected data";
const MAX_CHOICES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Widget {
    Select,
    Radio,
    CheckBox,
    TextArea,
    #[default]
    Hidden,
    /// An `<input>` with this `type`.
    Input(&'static str),
}

impl Widget {
    fn named(name: &str) -> Self {
        const TYPES: [&str; 11] = [
            "color", "date", "email", "month", "number", "password", "range", "search", "time",
            "url", "week",
        ];
        match name.trim_end_matches("_field") {
            "select" => Self::Select,
            "radio" | "radio_button" => Self::Radio,
            "check_box" => Self::CheckBox,
            "text_area" => Self::TextArea,
            "hidden" => Self::Hidden,
            "datetime" | "datetime_local" => Self::Input("datetime-local"),
            other => Self::Input(TYPES.into_iter().find(|kind| *kind == other).unwrap_or("text")),
        }
    }

    pub fn has_choices(&self) -> bool {
        matches!(self, Self::Select | Self::Radio)
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self, Self::Input("number" | "range"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub label: String,
    pub value: String,
    /// The attributes of the HTML element, where an app's own script may look for them.
    pub attributes: Vec<(String, String)>,
    pub(super) rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default)]
pub struct Field {
    pub name: String,
    pub widget: Widget,
    pub label: String,
    /// The Markdown below the field.
    pub help: String,
    /// The Markdown above the field.
    pub header: String,
    pub default: String,
    pub is_fixed: bool,
    pub is_required: bool,
    pub choices: Vec<Choice>,
    /// A checkbox's value while it is ticked.
    pub checked: String,
    pub unchecked: String,
    /// The attributes of the HTML element.
    pub attributes: Vec<(String, String)>,
    /// Whether the value is shown on the launch's card.
    pub is_displayed: bool,
    pub(super) cacheable: bool,
    pub(super) starts_hidden: bool,
    pub(super) hides_when_empty: bool,
    pub(super) min: Option<f64>,
    pub(super) max: Option<f64>,
    /// Whether ERB may paste the value into YAML or into a script.
    pub(super) is_pasted: bool,
    /// Whether ERB may paste the value into YAML.
    pub(super) is_in_yaml: bool,
    /// An sbatch option, with `%s` for the value.
    pub(super) job_option: Option<String>,
    /// A checkbox's rules while it is ticked, and while it is not.
    pub(super) rules: [Vec<Rule>; 2],
}

pub(super) fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Returns a map's HTML attributes, with a nested `data` map flattened. Invalid names are dropped.
fn html_attributes(map: &Value) -> Vec<(String, String)> {
    let data = entries(&map["data"])
        .map(|(name, value)| (format!("data-{}", name.replace('_', "-")), value));
    let plain =
        entries(map).filter(|(name, _)| *name != "data").map(|(name, value)| (name.clone(), value));
    let is_fit = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "-_.:/+@".contains(c));
    let kept = |(name, value): &(String, &Value)| {
        !name.is_empty() && is_fit(name) && (name.starts_with("data-") || is_truthy(value))
    };
    plain.chain(data).filter(kept).map(|(name, value)| (name, text(value))).collect()
}

impl Choice {
    fn new(written: &Value, names: &[String]) -> Self {
        let (maps, words): (Vec<_>, Vec<_>) =
            items(written).iter().partition(|item| item.is_object());
        let mut attributes: Vec<_> = maps.into_iter().flat_map(html_attributes).collect();
        attributes.retain(|(name, _)| !["value", "selected"].contains(&name.as_str()));
        Self {
            label: words.first().copied().map(text).unwrap_or_default(),
            value: words.last().copied().map(text).unwrap_or_default(),
            rules: rule::of_choice(&attributes, names),
            attributes,
        }
    }
}

impl Field {
    /// `names` are the names of all the form's fields.
    pub(super) fn new(
        name: &str,
        keys: &Value,
        definition: &Definition,
        names: &[String],
    ) -> Result<Self, Problem> {
        let written = match &keys["options"] {
            Value::Object(map) => {
                map.iter().map(|(label, value)| serde_json::json!([label, value])).collect()
            }
            list => items(list).to_vec(),
        };
        if written.len() > MAX_CHOICES {
            let message = format!("the field {name} has more than {MAX_CHOICES} choices");
            return Err(Problem::new(message, "offer fewer").at(definition.place_of(name)));
        }
        let excluded: Vec<_> = items(&keys["exclude_options"]).iter().map(text).collect();
        let mut choices: Vec<_> = written.iter().map(|choice| Choice::new(choice, names)).collect();
        choices.retain(|choice| !excluded.contains(&choice.label));
        rule::resolve_aliases(&mut choices);

        let mut attributes = html_attributes(keys);
        attributes.extend(html_attributes(&keys["html_options"]));
        attributes.retain(|(name, _)| NON_HTML_KEYS.split(' ').all(|key| key != name));
        let either = |key: &str| keys["html_options"].get(key).unwrap_or(&keys[key]);
        let widget = Widget::named(&text(&keys["widget"]));
        let is_secret = widget == Widget::Input("password");
        let is_in_yaml = may_paste(&definition.in_yaml, name);
        let mut field = Self {
            name: name.to_owned(),
            label: given(&keys["label"]).unwrap_or(name.to_title_case()),
            help: text(&keys["help"]),
            header: text(&keys["header"]),
            default: text(&keys["value"]),
            is_fixed: is_truthy(&keys["fixed"]),
            is_required: is_truthy(either("required")),
            choices,
            checked: keys.get("checked_value").map_or("1".to_owned(), text),
            unchecked: keys.get("unchecked_value").map_or("0".to_owned(), text),
            is_displayed: is_truthy(&keys["display"]) && !is_secret,
            cacheable: keys["cacheable"] != false && !is_secret && widget != Widget::Hidden,
            starts_hidden: is_truthy(&keys["hide_by_default"]),
            hides_when_empty: is_truthy(&keys["hide_when_empty"]),
            min: number(&text(either("min"))),
            max: number(&text(either("max"))),
            // A text area that is pasted into a script is meant to hold commands.
            is_pasted: is_in_yaml
                || (widget != Widget::TextArea && may_paste(&definition.in_scripts, name)),
            is_in_yaml,
            job_option: given(&keys["job_option"]),
            rules: rule::of_checkbox(&attributes, names),
            attributes,
            widget,
        };
        if keys["widget"] == "resolution_field" && field.attribute("pattern").is_none() {
            field.attributes.push(("pattern".to_owned(), "[0-9]+x[0-9]+".to_owned()));
        }
        if !field.is_fixed {
            field.default = field.first_value();
        }
        Ok(field)
    }

    /// Returns what a browser would send if the user left the field alone.
    fn first_value(&self) -> String {
        let is_offered = self.choices.iter().any(|choice| choice.value == self.default);
        match (&self.widget, self.choices.first()) {
            (Widget::Select, Some(first)) if !is_offered => first.value.clone(),
            (Widget::Radio, Some(_)) if !is_offered => String::new(),
            (Widget::CheckBox, _) if self.normalize(&self.default) == self.checked => {
                self.checked.clone()
            }
            (Widget::CheckBox, _) => self.unchecked.clone(),
            (Widget::Input("date"), _) if self.default.is_empty() => {
                jiff::ZonedDateTime::now().date().to_string()
            }
            _ => self.default.clone(),
        }
    }

    /// Normalizes a value as people type it and browsers send it.
    pub(super) fn normalize(&self, value: &str) -> String {
        let is_own = value == self.checked || value == self.unchecked;
        match (&self.widget, value.to_lowercase().as_str()) {
            (Widget::CheckBox, "1" | "true" | "yes" | "on") if !is_own => self.checked.clone(),
            (Widget::CheckBox, "" | "0" | "false" | "no" | "off") if !is_own => {
                self.unchecked.clone()
            }
            (widget, _) if widget.is_number() => value.trim().to_owned(),
            _ => value.replace("\r\n", "\n"),
        }
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn pattern(&self) -> Option<Result<Regex, regex_lite::Error>> {
        self.attribute("pattern").map(|pattern| Regex::new(&format!("^(?:{pattern})$")))
    }

    pub fn is_secret(&self) -> bool {
        self.widget == Widget::Input("password")
    }

    /// Warns of a `pattern` that only browsers can check.
    pub(super) fn pattern_warning(&self) -> Option<Problem> {
        let error = self.pattern()?.err()?;
        let message = format!("only browsers check the pattern of {}: {error}", self.name);
        Some(Problem::new(message, "write it without look-around and back-references"))
    }
}
