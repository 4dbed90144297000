//! What the wrapper or the `local` supervisor has measured of one run.
//!
//! A stored format, of `key=value` lines between a first and a last line. Unknown keys are skipped.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Reading, Source, Used};

const FIRST_LINE: &str = "onequeue-usage 1\n";
const LAST_LINE: &str = "\nend\n";
/// No true figure is larger. The job's own code can write the file, and the figures are summed.
const MAX_VALUE: u64 = 1 << 42;

/// The seconds since the run's start, the CPU time until then in milliseconds, and the memory at that
/// moment in kilobytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample(pub u64, pub u64, pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measurement {
    /// How often the job had been restarted before this run.
    pub restarts: u32,
    pub started_at: Timestamp,
    pub measured_at: Timestamp,
    pub reading: Reading,
    /// The memory that `local` gave the run.
    pub memory_mb: Option<u64>,
    pub samples: Vec<Sample>,
}

impl Measurement {
    /// Anything longer is not a measurement.
    pub const MAX_BYTES: u64 = 4096;
    /// Only this many of a job's latest runs are read at a time.
    pub const MAX_RUNS: usize = 8;
    /// When there are more samples than this, every second one is dropped.
    pub const MAX_SAMPLES: usize = 64;

    fn parse(text: &str) -> Option<Self> {
        let (body, _) = text.split_once(LAST_LINE)?;
        let value = |key: &str| body.lines().find_map(|l| l.strip_prefix(key)?.strip_prefix('='));
        let bounded = |text: &str| text.parse::<u64>().ok().filter(|value| *value <= MAX_VALUE);
        let number = |key: &str| bounded(value(key)?);
        let time = |key: &str| Timestamp::from_second(number(key)?.cast_signed()).ok();
        let sample = |text: &str| {
            let mut numbers = text.split(':').map(bounded);
            Some(Sample(numbers.next()??, numbers.next()??, numbers.next()??))
        };
        let used = Used {
            cpu_ms: number("cpu_ms"),
            system_ms: number("system_ms"),
            peak_bytes: number("peak_kb").filter(|size| *size > 0).map(|size| size << 10),
            ..Used::default()
        };
        let source = if value("by") == Some("local") { Source::Local } else { Source::Wrapper };
        let samples = value("samples").unwrap_or_default().split(' ').filter_map(sample);
        Some(Self {
            restarts: number("restarts")?.try_into().ok()?,
            started_at: time("started")?,
            measured_at: time("at")?,
            reading: Reading {
                source,
                used,
                is_partial: value("final") != Some("1"),
                has_steps: value("steps") == Some("1"),
            },
            memory_mb: number("memory_mb"),
            samples: samples.take(Self::MAX_SAMPLES).collect(),
        })
    }

    /// Reads the measurements of several runs, and leaves out any that is not whole.
    pub fn parse_all(text: &str) -> Vec<Self> {
        text.split(FIRST_LINE).skip(1).filter_map(Self::parse).take(Self::MAX_RUNS).collect()
    }

    pub fn to_text(&self) -> String {
        let Reading { source, used, is_partial, has_steps } = &self.reading;
        let number = |value: Option<u64>| value.map(|value| value.to_string()).unwrap_or_default();
        let sample = |Sample(second, cpu, memory): &Sample| format!("{second}:{cpu}:{memory}");
        format!(
            "{FIRST_LINE}by={}\nrestarts={}\nstarted={}\nat={}\nfinal={}\nsteps={}\ncpu_ms={}\nsystem_ms={}\n\
             peak_kb={}\nmemory_mb={}\nsamples={}{LAST_LINE}",
            source.as_str(),
            self.restarts,
            self.started_at.as_second(),
            self.measured_at.as_second(),
            u8::from(!is_partial),
            u8::from(*has_steps),
            number(used.cpu_ms),
            number(used.system_ms),
            number(used.peak_bytes.map(|bytes| bytes >> 10)),
            number(self.memory_mb),
            self.samples.iter().map(sample).collect::<Vec<_>>().join(" "),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::fixtures::measurement;

    #[test]
    fn measurement_that_was_cut_is_left_out_and_an_absurd_figure_is_unknown() {
        let whole = measurement(1, 100, 160);
        let text = whole.to_text();
        assert_eq!(Measurement::parse_all(&text.repeat(2)), [whole.clone(), whole.clone()]);
        for length in 0..text.len() {
            assert_eq!(
                Measurement::parse_all(&format!("{}{text}", &text[..length])),
                std::slice::from_ref(&whole)
            );
        }
        let absurd = text.replace("cpu_ms=", "cpu_ms=9999999999999");
        assert_eq!(Measurement::parse_all(&absurd)[0].reading.used.cpu_ms, None);
    }
}
