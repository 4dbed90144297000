//! The exit receipt: what the wrapper that won the gate saw of the script's end.
//!
//! A stored format, of `key=value` lines between a first and a last line. Unknown keys are skipped.

use jiff::Timestamp;

const FIRST_LINE: &str = "onequeue-receipt 1";
const LAST_LINE: &str = "end";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// 0 to 255; death by signal N is 128+N.
    pub exit_code: i32,
    /// The script died of that signal, and did not merely exit with such a code.
    pub is_by_signal: bool,
    pub ended_at: Timestamp,
    /// The signals that reached the wrapper, without `SIG`.
    pub signals: Vec<String>,
    /// Why the script could not be started.
    pub error: Option<String>,
    /// False if the job's scheduler is known never to stop a job with TERM.
    pub cancels_by_term: bool,
    /// Whether the run came to its own end, with no cancel or requeue under way or due. The
    /// receipts of wrappers that were queued before this key existed do not say.
    pub finality: Option<bool>,
}

impl Receipt {
    /// Anything longer is not a receipt.
    pub const MAX_BYTES: u64 = 16 * 1024;

    /// Reads a whole receipt. The job's own code can write this file, so nothing is assumed.
    pub fn parse(text: &str) -> Option<Self> {
        let body = text.strip_prefix(FIRST_LINE)?.strip_suffix(&format!("\n{LAST_LINE}\n"))?;
        let value = |key: &str| body.lines().find_map(|l| l.strip_prefix(key)?.strip_prefix('='));
        Some(Self {
            exit_code: value("exit")?.parse::<u8>().ok()?.into(),
            is_by_signal: value("by_signal") == Some("1"),
            ended_at: Timestamp::from_second(value("ended")?.parse().ok()?).ok()?,
            signals: value("signals")?.split_whitespace().take(16).map(str::to_owned).collect(),
            error: value("error").filter(|error| !error.is_empty()).map(str::to_owned),
            cancels_by_term: value("cancels_by_term") != Some("0"),
            finality: value("final").map(|value| value == "1"),
        })
    }

    /// Whether this is the job's end, so that the start gate admits no restart.
    pub fn is_final(&self) -> bool {
        self.finality == Some(true)
    }

    /// Whether a signal came that a scheduler sends to stop a job, or to warn the job of a stop.
    pub(crate) fn may_show_cancel(&self) -> bool {
        self.signals.iter().any(|name| name == "USR2" || (name == "TERM" && self.cancels_by_term))
    }

    pub fn to_text(&self) -> String {
        let finality = self.finality.map(|is_final| format!("final={}\n", u8::from(is_final)));
        format!(
            "{FIRST_LINE}\nexit={}\nby_signal={}\nended={}\nsignals={}\nerror={}\ncancels_by_term={}\n{}{LAST_LINE}\n",
            self.exit_code,
            u8::from(self.is_by_signal),
            self.ended_at.as_second(),
            self.signals.join(" "),
            self.error.as_deref().unwrap_or_default().replace('\n', " "),
            u8::from(self.cancels_by_term),
            finality.unwrap_or_default(),
        )
    }

    pub(crate) fn describe(&self) -> String {
        match (&self.error, self.signals.is_empty()) {
            (Some(error), _) => format!("the script could not start: {error}"),
            (None, true) => format!("the script exited with code {}", self.exit_code),
            (None, false) => format!(
                "the script exited with code {} after SIG{}",
                self.exit_code,
                self.signals.join(", SIG")
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipt_that_was_cut_anywhere_is_none() {
        let receipt = Receipt {
            exit_code: 137,
            is_by_signal: true,
            ended_at: Timestamp::UNIX_EPOCH,
            signals: vec!["TERM".into()],
            error: None,
            cancels_by_term: false,
            finality: Some(false),
        };
        let text = receipt.to_text();
        assert_eq!(Receipt::parse(&text), Some(receipt));
        assert!((0..text.len()).all(|length| Receipt::parse(&text[..length]).is_none()));
        assert_eq!(Receipt::parse(&text.replace("137", "256")), None);
    }
}
