//! Translates a node's state from scontrol's words to sinfo's.

/// A state as scontrol prints it, such as `IDLE+DRAIN`.
#[derive(Clone, Copy)]
pub(super) struct State<'a>(&'a str);

const MARKS: [(&str, &str); 7] = [
    ("MAINTENANCE", "$"),
    ("REBOOT_ISSUED", "^"),
    ("REBOOT_REQUESTED", "@"),
    ("POWERING_UP", "#"),
    ("POWERING_DOWN", "%"),
    ("POWERED_DOWN", "~"),
    ("NOT_RESPONDING", "*"),
];

impl<'a> State<'a> {
    pub fn of(words: &'a str) -> Self {
        Self(words)
    }

    fn has(self, word: &str) -> bool {
        self.0.split('+').any(|part| part.trim_end_matches('*') == word)
    }

    pub fn responds(self) -> bool {
        !self.has("NOT_RESPONDING") && !self.0.contains('*')
    }

    pub fn is_busy(self) -> bool {
        ["ALLOCATED", "MIXED", "COMPLETING"].iter().any(|word| self.has(word))
    }

    /// Whether the node could take a job.
    pub fn is_open(self) -> bool {
        !["DOWN", "DRAIN", "FAIL", "UNKNOWN", "FUTURE"].iter().any(|word| self.has(word))
    }

    /// Returns the long name and the short name.
    pub fn names(self) -> [String; 2] {
        let (long, short) = match () {
            () if self.0.is_empty() => ("n/a", "n/a"),
            () if self.has("INVALID_REG") => ("inval", "inval"),
            () if self.has("MAINTENANCE") && !self.is_busy() && self.is_open() => {
                return ["maint", "maint"].map(str::to_owned);
            }
            () if self.has("DRAIN") && self.is_busy() => ("draining", "drng"),
            () if self.has("DRAIN") => ("drained", "drain"),
            () if self.has("FAIL") => {
                if self.is_busy() {
                    ("failing", "failg")
                } else {
                    ("fail", "fail")
                }
            }
            () if self.has("DOWN") => ("down", "down"),
            () if self.has("ALLOCATED") => ("allocated", "alloc"),
            () if self.has("COMPLETING") => ("completing", "comp"),
            () if self.has("MIXED") => {
                if self.has("PLANNED") {
                    ("mixed-", "mix-")
                } else {
                    ("mixed", "mix")
                }
            }
            () if self.has("RESERVED") => ("reserved", "resv"),
            () if self.has("PLANNED") => ("planned", "plnd"),
            () if self.has("IDLE") => ("idle", "idle"),
            () if self.has("FUTURE") => ("future", "futr"),
            () => ("unknown", "unk"),
        };
        let mark = MARKS.iter().find(|(word, _)| self.has(word)).map(|(_, mark)| *mark);
        [long, short]
            .map(|name| name.to_owned() + mark.unwrap_or(if self.responds() { "" } else { "*" }))
    }

    /// Whether the node is in a state that `-t` names. Returns `None` if there is no such state.
    pub fn is(self, word: &str) -> Option<bool> {
        Some(match word.to_lowercase().as_str() {
            "alloc" | "allocated" => self.has("ALLOCATED") || self.has("MIXED"),
            "drained" => self.has("DRAIN") && !self.is_busy(),
            "draining" | "drng" => self.has("DRAIN") && self.is_busy(),
            "no_respond" => !self.responds(),
            "mix" => self.has("MIXED"),
            "comp" => self.has("COMPLETING"),
            "maint" => self.has("MAINTENANCE"),
            "resv" => self.has("RESERVED"),
            "unk" => self.has("UNKNOWN"),
            "all" => true,
            word @ ("cloud" | "completing" | "down" | "drain" | "fail" | "future" | "idle"
            | "mixed" | "planned" | "powered_down" | "powering_down" | "powering_up"
            | "reserved" | "unknown") => self.has(&word.to_uppercase()),
            _ => return None,
        })
    }

    /// Returns the number that Slurm sorts by, in which the flags weigh more than the base state.
    pub fn rank(self) -> usize {
        let states = ["UNKNOWN", "DOWN", "IDLE", "ALLOCATED", "", "MIXED", "FUTURE"];
        let flags = [
            "RESERVED",
            "DRAIN",
            "COMPLETING",
            "NOT_RESPONDING",
            "POWERED_DOWN",
            "FAIL",
            "MAINTENANCE",
            "PLANNED",
        ];
        let flags =
            flags.iter().enumerate().filter(|(_, flag)| self.has(flag)).map(|(bit, _)| 16 << bit);
        flags.chain(states.iter().position(|state| self.has(state))).sum()
    }
}
