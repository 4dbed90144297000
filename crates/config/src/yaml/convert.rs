//! Converts YAML values to the types that their settings have, however people write them.
//!
//! - A key with no value is treated as if it were left out.
//! - Quotes do not matter: `"5"` is a number and `5` is text, where the setting wants that.
//! - A word from a fixed set may be in any case, with `-` or `_`.
//! - A single item needs no list around it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;

use onequeue_model::Problem;
use serde::de::value::SeqDeserializer;
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};
use serde_saphyr::Location;

use super::node::{Kind, Node};

/// Returns the meaning of a word such as `yes` or `Off`.
pub(crate) fn flag(word: &str) -> Option<bool> {
    match word.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// The name under which [`optional_section`] asks for its value.
const OPTIONAL_SECTION: &str = "optional section";

/// Reads a section that has required keys. If none of its keys has a value, the section counts as
/// left out.
pub(crate) fn optional_section<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: de::Deserialize<'de>,
{
    struct Section<T>(PhantomData<T>);

    impl<'de, T: de::Deserialize<'de>> Visitor<'de> for Section<T> {
        type Value = Option<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a section")
        }

        fn visit_none<E>(self) -> Result<Option<T>, E> {
            Ok(None)
        }

        fn visit_newtype_struct<D: Deserializer<'de>>(
            self,
            inner: D,
        ) -> Result<Option<T>, D::Error> {
            T::deserialize(inner).map(Some)
        }
    }

    deserializer.deserialize_newtype_struct(OPTIONAL_SECTION, Section(PhantomData))
}

/// A value that its setting cannot take.
#[derive(Debug)]
pub(super) struct ValueError {
    /// The text that follows the setting's name, such as "must be a whole number".
    message: String,
    /// The setting's dotted name, and the location of its value.
    setting: Option<(String, Location)>,
}

impl ValueError {
    fn must_be(what: impl fmt::Display) -> Self {
        Self { message: format!("must be {what}"), setting: None }
    }

    pub fn in_file(self, file: &str) -> Problem {
        let (name, place) = match self.setting {
            Some((name, at)) => (name, format!("{file}:{}:{}", at.line(), at.column())),
            None => (String::new(), file.to_owned()),
        };
        let subject = if name.is_empty() { "the file".to_owned() } else { format!("'{name:.80}'") };
        let hint = "correct it, and check the indentation of the lines around it";
        Problem::new(format!("{subject} {}", self.message), hint).at(place)
    }
}

impl fmt::Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ValueError {}

impl de::Error for ValueError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { message: format!("cannot be used: {cause}"), setting: None }
    }

    /// Leaves the value out of the message, since it can be a secret.
    fn invalid_value(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        // serde describes an integer's range only by these names for its type.
        match expected.to_string().as_str() {
            "u16" => Self::must_be(format_args!("at most {}", u16::MAX)),
            "u32" => Self::must_be(format_args!("at most {}", u32::MAX)),
            "a nonzero u32" => Self::must_be(format_args!("from 1 to {}", u32::MAX)),
            other => Self::must_be(other),
        }
    }

    fn unknown_variant(_: &str, words: &'static [&'static str]) -> Self {
        Self::must_be(format_args!("one of: {}", words.join(", ")))
    }

    fn missing_field(key: &'static str) -> Self {
        Self { message: format!("needs a value for '{key}'"), setting: None }
    }
}

/// One value, ready to be converted.
pub(super) struct Source<'a> {
    node: &'a Node,
    /// The text of the whole file.
    document: &'a str,
    /// The dotted name of the value's setting.
    name: String,
}

impl<'a> Source<'a> {
    pub fn new(root: &'a Node, document: &'a str) -> Self {
        Self { node: root, document, name: String::new() }
    }

    fn with(&self, node: &'a Node) -> Self {
        Self { node, document: self.document, name: self.name.clone() }
    }

    /// Returns a scalar as it was written, so that `3.10` does not become `3.1`.
    fn text(&self) -> Option<Cow<'a, str>> {
        let as_written = || {
            let span = self.node.defined.span();
            let start = usize::try_from(span.byte_offset()?).ok()?;
            self.document.get(start..)?.get(..usize::try_from(span.byte_len()?).ok()?)
        };
        match &self.node.value {
            Kind::Empty => Some("".into()),
            Kind::Text(text) => Some(text.into()),
            Kind::Flag(_) | Kind::Integer(_) | Kind::Fraction(_) => as_written().map(Cow::from),
            Kind::List(_) | Kind::Map(_) => None,
        }
    }

    fn is_blank(&self) -> bool {
        self.text().is_some_and(|text| text.trim().is_empty())
    }

    fn whole_number(&self) -> Option<u64> {
        if let Kind::Integer(number) = self.node.value {
            return number.try_into().ok();
        }
        let digits = self.text()?.trim().replace('_', "");
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        // "1.000" is refused, since it may mean a thousand.
        if matches!(fraction, "" | "0" | "00") { whole.parse().ok() } else { None }
    }

    /// Returns the keys and values of a section. If a key is repeated, the last value wins.
    fn entries(&self) -> Result<Vec<(String, Self)>, ValueError> {
        let written: &[(Node, Node)] = match &self.node.value {
            Kind::Map(entries) => entries,
            _ if self.is_blank() => &[],
            _ => return Err(ValueError::must_be("a set of 'key: value' lines")),
        };
        let mut entries = Vec::new();
        let mut indices = HashMap::new();
        for (key, value) in written {
            let key = self.with(key).text().unwrap_or_default().into_owned();
            let name =
                if self.name.is_empty() { key.clone() } else { format!("{}.{key}", self.name) };
            let index = *indices.entry(key.clone()).or_insert(entries.len());
            let entry = (key, Self { name, ..self.with(value) });
            match entries.get_mut(index) {
                Some(earlier) => *earlier = entry,
                None => entries.push(entry),
            }
        }
        Ok(entries)
    }

    fn items(&self) -> Result<Vec<Self>, ValueError> {
        // "a, b" is meant as two items, and as one name it would silently match nothing.
        let has_several = |text: Cow<'_, str>| text.trim().contains([',', ' ', '\n']);
        let items = match &self.node.value {
            Kind::List(items) => items,
            _ if self.text().is_some_and(has_several) => {
                return Err(ValueError::must_be("a list, such as [a, b]"));
            }
            _ => std::slice::from_ref(self.node),
        };
        Ok(items.iter().map(|item| self.with(item)).filter(|item| !item.is_blank()).collect())
    }

    /// Runs a conversion. An error that does not yet name a setting gets this setting's name.
    fn convert<T>(&self, convert: impl FnOnce() -> Result<T, ValueError>) -> Result<T, ValueError> {
        convert().map_err(|error| {
            let this_setting = || (self.name.clone(), self.node.referenced);
            ValueError { setting: Some(error.setting.unwrap_or_else(this_setting)), ..error }
        })
    }
}

/// Reads a map so that an error is given the setting's name even if it arises after the value was
/// read, as in a `try_from`.
struct Entries<'a> {
    rest: std::vec::IntoIter<(String, Source<'a>)>,
    value: Option<Source<'a>>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = ValueError;

    fn next_key_seed<K>(&mut self, seed: K) -> Result<Option<K::Value>, ValueError>
    where
        K: de::DeserializeSeed<'de>,
    {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, ValueError> {
        let value = self.value.take().ok_or_else(|| ValueError::must_be("given with a key"))?;
        value.convert(|| seed.deserialize(value.with(value.node)))
    }
}

impl<'a> From<Vec<(String, Source<'a>)>> for Entries<'a> {
    fn from(entries: Vec<(String, Source<'a>)>) -> Self {
        Self { rest: entries.into_iter(), value: None }
    }
}

impl IntoDeserializer<'_, ValueError> for Source<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Source<'_> {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        match &self.node.value {
            Kind::Empty => visitor.visit_unit(),
            Kind::Flag(flag) => visitor.visit_bool(*flag),
            Kind::Integer(number) => match i64::try_from(*number) {
                Ok(number) => visitor.visit_i64(number),
                Err(_) => self.deserialize_u64(visitor),
            },
            Kind::Fraction(number) => visitor.visit_f64(*number),
            Kind::Text(text) => visitor.visit_str(text),
            Kind::List(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(|item| self.with(item))))
            }
            Kind::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if self.is_blank() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let flag = self.text().and_then(|word| flag(&word));
        visitor.visit_bool(flag.ok_or_else(|| ValueError::must_be("true or false"))?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let invalid = || ValueError::must_be("a whole number, with no sign or unit");
        visitor.visit_u64(self.whole_number().ok_or_else(invalid)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        let invalid = || ValueError::must_be("text; put it in quotes if it has ': ', '[' or '{'");
        visitor.visit_str(&self.text().ok_or_else(invalid)?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_seq(SeqDeserializer::new(self.items()?.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        visitor.visit_map(Entries::from(self.entries()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        self.convert(|| {
            let mut entries = self.entries()?;
            // An unknown key is kept even if blank, so that it gets a warning.
            entries.retain(|(key, value)| !(value.is_blank() && keys.contains(&key.as_str())));
            visitor.visit_map(Entries::from(entries))
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        let plain = |word: &str| word.trim().to_ascii_lowercase().replace('_', "-");
        let given = plain(&self.text().unwrap_or_default());
        match words.iter().find(|word| plain(word) == given) {
            Some(word) => visitor.visit_enum((*word).into_deserializer()),
            None => Err(de::Error::unknown_variant(&given, words)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        if name == OPTIONAL_SECTION && self.entries()?.iter().all(|(_, value)| value.is_blank()) {
            return visitor.visit_none();
        }
        visitor.visit_newtype_struct(self)
    }

    forward!(deserialize_u64: deserialize_u8 deserialize_u16 deserialize_u32);
    forward!(deserialize_str: deserialize_string deserialize_identifier);

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
    }
}
