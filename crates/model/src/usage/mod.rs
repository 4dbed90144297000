//! What jobs were given and what they used. No outcome depends on anything here.
//!
//! | Module | What it decides |
//! |---|---|
//! | [`merge`] | How the ledger's facts, measurements and accounting's records become one [`Run`] each |
//! | [`totals`] | What a run adds to the totals of a day, a month or any period |
//! | [`advice`] | Which request would have suited a job |
//! | [`tally`] | What the metrics count |

pub mod advice;
mod as_job;
#[cfg(test)]
mod fixtures;
mod measurement;
pub mod merge;
mod run;
mod share;
pub mod tally;
pub mod totals;
mod tres;

pub use self::measurement::{Measurement, Sample};
pub use self::run::{
    Allocation, Figures, Period, Reading, Role, Run, RunChange, Source, Step, Used, run_changes,
};
pub use self::share::Share;
pub use self::tres::Tres;
