//! `scancel`'s options.

use onequeue_model::State;
use onequeue_slurm_syntax::units;

use crate::getopt::{Grammar, items};
use crate::{Environment, Filter, Id, Output, select};

const GRAMMAR: Grammar = Grammar {
    command: "scancel",
    options: "account|A= batch|b clusters|cluster|M= ctld full|f me name|jobname|n= nodelist|w= \
        partition|p= qos|q= quiet|Q reservation|R= signal|s= state|t= user|u= verbose|v wckey= \
        !cron|c !hurry|H !interactive|i !sibling=",
    variables: "SCANCEL_ACCOUNT=account SCANCEL_NAME=name SCANCEL_PARTITION=partition SCANCEL_QOS=qos \
        SCANCEL_STATE=state SCANCEL_USER=user SCANCEL_WCKEY=wckey SLURM_CLUSTERS=clusters",
};

/// Whether the word is an option whose value is the next word.
pub fn takes_next_word(word: &str) -> bool {
    let scan = |words: &[&str]| {
        let words: Vec<String> = words.iter().map(|word| (*word).to_owned()).collect();
        GRAMMAR.scan(&words, &Environment::new(), true)
    };
    scan(&[word, "1"]).is_ok_and(|arguments| arguments.operands.is_empty())
}

#[derive(Debug)]
pub struct Query {
    pub ids: Vec<Id>,
    pub clusters: Option<Vec<String>>,
    pub filter: Filter,
    pub has_filter: bool,
    /// The signal, and whether it is for `steps`, `batch` or `full`. Without a signal the jobs are
    /// cancelled.
    pub signal: Option<(&'static str, &'static str)>,
    pub is_quiet: bool,
    pub is_verbose: bool,
}

impl Query {
    pub fn read(words: &[String], environment: &Environment, me: &str) -> Result<Self, Output> {
        let arguments = GRAMMAR.read(words, environment)?;
        let id = |text: String| {
            Id::parse(&text).ok_or_else(|| {
                Output::failure(format_args!("scancel: error: Invalid job id {text}"))
            })
        };
        let ids: Vec<Id> = arguments
            .operands
            .iter()
            .flat_map(|operand| items(operand))
            .map(id)
            .collect::<Result<_, _>>()?;
        let filters = [
            "account",
            "me",
            "name",
            "nodelist",
            "partition",
            "qos",
            "reservation",
            "state",
            "user",
            "wckey",
        ];
        let has_filter = arguments.last_of(&filters).is_some();
        if ids.is_empty() && !has_filter {
            return Err(Output::failure("scancel: error: No job identification provided"));
        }
        let state = |words: Vec<String>| {
            let states =
                select::states(&words).ok().filter(|all| !all.iter().copied().any(State::is_final));
            let invalid = || {
                Output::failure(format_args!("Invalid job state specified: {}", words.join(",")))
            };
            states.ok_or_else(|| {
                invalid().failing("Valid job states are PENDING, RUNNING, and SUSPENDED")
            })
        };
        let signal = |name| {
            units::signal(name)
                .ok_or_else(|| Output::failure(format_args!("Unknown job signal: {name}")))
        };
        let signal = arguments.value("signal").map(signal).transpose()?;
        let target = ["full", "batch"].into_iter().find(|name| arguments.has(name));
        Ok(Self {
            ids,
            has_filter,
            clusters: arguments.list("clusters"),
            filter: Filter {
                states: arguments.list("state").map(state).transpose()?,
                names: arguments.value("name").map(|name| vec![name.to_owned()]),
                ..Filter::of(&arguments, me)
            },
            signal: signal
                .filter(|name| *name != "KILL")
                .map(|name| (name, target.unwrap_or("steps"))),
            is_quiet: arguments.has("quiet"),
            is_verbose: arguments.has("verbose"),
        })
    }
}
