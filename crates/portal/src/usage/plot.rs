//! Lays out plots that the server draws as SVG, so that they need no script.

use std::ops::Range;

/// A value that holds over a stretch of the horizontal axis.
pub(crate) type Level = (Range<f64>, f64);

/// One quantity of a plot, with its name for the legend.
pub(crate) struct Series {
    pub name: &'static str,
    pub levels: Vec<Level>,
}

/// The horizontal axis, with the labels of its two ends.
#[derive(Clone)]
pub(crate) struct Axis {
    pub range: Range<f64>,
    pub labels: [String; 2],
}

/// The paths are for a box of 100 by 100.
pub(crate) struct Plot {
    pub caption: &'static str,
    pub ends: [String; 2],
    /// The label of the vertical axis's top. Its bottom is zero.
    pub top: String,
    /// The name and the path of the series that is filled.
    pub area: (&'static str, String),
    /// The name and the path of the series that it is compared with, as a dashed line.
    pub line: (&'static str, String),
    /// The path of the pale area under that line.
    pub backdrop: String,
}

impl Plot {
    /// Returns `None` if there is nothing to draw.
    pub fn new(
        caption: &'static str,
        axis: &Axis,
        [area, line]: [Series; 2],
        label: impl Fn(f64) -> String,
    ) -> Option<Self> {
        let values = area.levels.iter().chain(&line.levels).map(|(_, value)| *value);
        let top = values.reduce(f64::max).filter(|top| *top > 0.0)?;
        let width = Some(axis.range.end - axis.range.start).filter(|width| *width > 0.0)?;
        let place = |(stretch, value): &Level| {
            let x = |at: f64| (100.0 * (at - axis.range.start) / width).clamp(0.0, 100.0);
            (x(stretch.start), x(stretch.end), 100.0 - 100.0 * value / top)
        };
        let bar = |(left, right, y)| format!("M{left:.2} 100V{y:.2}H{right:.2}V100Z");
        let dash = |(left, right, y)| format!("M{left:.2} {y:.2}H{right:.2}");
        Some(Self {
            caption,
            ends: axis.labels.clone(),
            top: label(top),
            area: (area.name, area.levels.iter().map(place).map(bar).collect()),
            backdrop: line.levels.iter().map(place).map(bar).collect(),
            line: (line.name, line.levels.iter().map(place).map(dash).collect()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plot(used: Vec<Level>, given: Vec<Level>) -> Option<Plot> {
        let axis = Axis { range: 10.0..30.0, labels: Default::default() };
        let series = [used, given].map(|levels| Series { name: "", levels });
        Plot::new("", &axis, series, |top| top.to_string())
    }

    #[test]
    fn both_series_share_a_scale_from_zero_to_the_highest_value() {
        let plot = plot(vec![(15.0..20.0, 1.0)], vec![(0.0..30.0, 4.0)]).unwrap();
        assert_eq!(
            [plot.top, plot.area.1, plot.line.1],
            ["4", "M25.00 100V75.00H50.00V100Z", "M0.00 0.00H100.00"]
        );
    }

    #[test]
    fn series_of_zeros_has_no_plot() {
        assert!(plot(vec![(15.0..20.0, 0.0)], Vec::new()).is_none());
    }
}
