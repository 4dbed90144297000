//! Formats figures that may be unknown, for the templates.

use std::borrow::Borrow;

use onequeue_model::text;

const UNKNOWN: &str = "–";

fn known<T: Copy>(value: impl Borrow<Option<T>>, format: impl Fn(T) -> String) -> String {
    value.borrow().map_or(UNKNOWN.to_owned(), format)
}

pub(crate) fn hours(value: impl Borrow<Option<f64>>) -> String {
    known(value, text::hours)
}

pub(crate) fn percent(value: impl Borrow<Option<f64>>) -> String {
    known(value, text::percent)
}

pub(crate) fn size(value: impl Borrow<Option<u64>>) -> String {
    known(value, text::size)
}

pub(crate) fn seconds(value: impl Borrow<Option<f64>>) -> String {
    known(value, |seconds| text::span(seconds.round() as u64))
}

/// A quantity, and the part of its limit that it takes.
pub(crate) struct Meter {
    pub name: &'static str,
    pub text: String,
    pub fraction: Option<f64>,
}

impl Meter {
    pub fn new(
        name: &'static str,
        used: u64,
        limit: Option<u64>,
        format: impl Fn(u64) -> String,
    ) -> Self {
        let limit = limit.filter(|limit| *limit > 0);
        let of = limit.map(|limit| format!(" of {}", format(limit))).unwrap_or_default();
        let fraction = limit.map(|limit| used as f64 / limit as f64);
        Self { name, text: format!("{}{of}", format(used)), fraction }
    }

    /// The bar's length in percent.
    pub fn width(&self) -> f64 {
        (100.0 * self.fraction.unwrap_or(0.0)).clamp(0.0, 100.0).round()
    }
}
