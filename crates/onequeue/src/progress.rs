//! Shows on stderr what a command is waiting for: a spinner on a terminal, and otherwise a line for
//! each change.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use onequeue_model::text::printable;

use crate::terminal;

const SPIN_AFTER: Duration = Duration::from_secs(1);
const PRINT_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Progress {
    waiting_since: Option<Instant>,
    spinner: Option<ProgressBar>,
    last_printed: String,
}

impl Progress {
    pub fn show(&mut self, message: String) {
        let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
        if io::stderr().is_terminal() && waited >= SPIN_AFTER {
            let spinner = self.spinner.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
                let spinner = ProgressBar::new_spinner().with_elapsed(waited);
                spinner.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
                spinner.enable_steady_tick(Duration::from_millis(120));
                spinner
            });
            spinner.set_message(printable(&message).into_owned());
        } else if waited >= PRINT_AFTER && message != self.last_printed {
            terminal::say(&message);
            self.last_printed = message;
        }
    }

    /// Removes the spinner, so that other output can be printed.
    pub fn clear(&mut self) {
        self.waiting_since = None;
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
