//! The ids and filters by which a command chooses jobs.

use std::collections::HashSet;

use onequeue_model::{Indices, Particular, State};
use onequeue_slurm_syntax::hostlist;

use crate::Shown;

/// Slurm's states, each with its code and the ones of Onequeue's that are shown as it.
const STATES: [(&str, &str, &[State]); 24] = [
    ("PENDING", "PD", &[State::Pending, State::Held]),
    ("RUNNING", "R", &[State::Running, State::Suspended]),
    ("SUSPENDED", "S", &[]),
    ("COMPLETED", "CD", &[State::Completed]),
    ("CANCELLED", "CA", &[State::Cancelled, State::Preempted]),
    ("FAILED", "F", &[State::Failed, State::Lost]),
    ("TIMEOUT", "TO", &[State::Timeout]),
    ("NODE_FAIL", "NF", &[State::NodeFail]),
    ("PREEMPTED", "PR", &[]),
    ("BOOT_FAIL", "BF", &[]),
    ("DEADLINE", "DL", &[]),
    ("OUT_OF_MEMORY", "OOM", &[State::OutOfMemory]),
    ("COMPLETING", "CG", &[State::Ending]),
    ("CONFIGURING", "CF", &[]),
    ("RESIZING", "RS", &[]),
    ("RESV_DEL_HOLD", "RD", &[]),
    ("REQUEUED", "RQ", &[]),
    ("REQUEUE_FED", "RF", &[]),
    ("REQUEUE_HOLD", "RH", &[]),
    ("REVOKED", "RV", &[]),
    ("SIGNALING", "SI", &[]),
    ("SPECIAL_EXIT", "SE", &[]),
    ("STAGE_OUT", "SO", &[]),
    ("STOPPED", "ST", &[]),
];

pub(crate) fn state_words(state: State) -> (&'static str, &'static str) {
    STATES.iter().find(|it| it.2.contains(&state)).map_or(("FAILED", "F"), |it| (it.0, it.1))
}

pub(crate) fn state_names() -> String {
    STATES.map(|it| it.0.to_lowercase()).join(",")
}

/// Fails with the first word that is no state.
pub(crate) fn states(words: &[String]) -> Result<Vec<State>, &str> {
    let mut all = Vec::new();
    for word in words {
        let is = |name: &str| word.eq_ignore_ascii_case(name);
        let found = STATES.iter().find(|it| is(it.0) || is(it.1)).map(|it| it.2);
        all.extend(found.or(is("all").then_some(&State::ALL)).ok_or(word.as_str())?);
    }
    Ok(all)
}

/// `N`, `N_INDEX` or `N_[LIST]`, with an optional `.STEP`. `N` is Onequeue's id or a native one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Id {
    pub number: u64,
    pub indices: Option<Indices>,
    pub step: Option<String>,
    /// As it was typed.
    pub text: String,
}

impl Id {
    pub fn parse(text: &str) -> Option<Self> {
        let (job, step) =
            text.split_once('.').map_or((text, None), |(job, it)| (job, Some(it.to_owned())));
        let (number, tasks) = job.split_once('_').unwrap_or((job, "*"));
        let list = tasks.trim_matches(['[', ']']).split('%').next()?;
        let indices = if list == "*" { None } else { Some(list.parse().ok()?) };
        let number = number.parse::<i64>().ok().filter(|it| *it > 0)?.unsigned_abs();
        Some(Self { number, indices, step, text: text.to_owned() })
    }
}

/// A list that is absent lets all through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Names or uids.
    pub users: Option<Vec<String>>,
    pub states: Option<Vec<State>>,
    pub(crate) names: Option<Vec<String>>,
    pub(crate) partitions: Option<Vec<String>>,
    pub(crate) nodes: Option<HashSet<String>>,
    pub(crate) particulars: Vec<(Particular, Vec<String>)>,
}

fn any<T>(list: &Option<Vec<T>>, fits: impl Fn(&T) -> bool) -> bool {
    list.as_ref().is_none_or(|list| list.iter().any(fits))
}

impl Filter {
    /// Those that the commands spell alike.
    pub(crate) fn of(arguments: &crate::getopt::Arguments, me: &str) -> Self {
        let named = [
            ("account", Particular::Account),
            ("group", Particular::Group),
            ("licenses", Particular::Licenses),
            ("qos", Particular::Qos),
            ("reservation", Particular::Reservation),
            ("wckey", Particular::Wckey),
        ];
        let users = arguments
            .last_of(&["me", "user"])
            .map(|(name, list)| if name == "me" { me } else { list });
        Self {
            users: users.map(crate::getopt::items),
            states: None,
            // A name may hold commas.
            names: arguments.list("name").map(|all| {
                all.into_iter().chain(arguments.value("name").map(str::to_owned)).collect()
            }),
            partitions: arguments.list("partition"),
            nodes: arguments
                .value("nodelist")
                .map(|it| hostlist::expand(it).into_iter().flatten().collect()),
            particulars: named
                .into_iter()
                .filter_map(|(name, which)| Some((which, arguments.list(name)?)))
                .collect(),
        }
    }

    /// Whether it passes, whatever its state.
    pub fn describes(&self, shown: &Shown<'_>) -> bool {
        let job = shown.job;
        let is_in = |list: Option<&str>, name: &str| {
            list.is_some_and(|it| it.split(',').any(|own| own == name))
        };
        let has = |which: Particular, wanted: &String| {
            let mut own = shown.get(which).into_iter().flat_map(|it| it.split(','));
            own.any(|it| it.split(':').next().is_some_and(|it| it.eq_ignore_ascii_case(wanted)))
                || (which == Particular::Group && shown.get(Particular::GroupId) == Some(wanted))
        };
        let uses = |nodes: &HashSet<String>| {
            hostlist::expand(shown.nodes()).into_iter().flatten().any(|it| nodes.contains(&it))
        };
        any(&self.users, |user| *user == job.owner.name || user.parse() == Ok(job.owner.uid))
            && any(&self.names, |name| *name == job.name)
            && any(&self.partitions, |name| {
                is_in(Some(shown.partition()), name)
                    || job.asked_partitions().contains(&name.as_str())
            })
            && self.particulars.iter().all(|(which, list)| list.iter().any(|it| has(*which, it)))
            && self.nodes.as_ref().is_none_or(uses)
    }

    pub fn passes(&self, shown: &Shown<'_>) -> bool {
        any(&self.states, |state| *state == shown.state) && self.describes(shown)
    }
}
