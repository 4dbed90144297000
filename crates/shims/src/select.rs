//! The ids and filters by which a command selects jobs.

use std::collections::HashSet;

use onequeue_model::{Attribute, Indices, Owner, State};
use onequeue_slurm_syntax::hostlist;

use crate::JobRow;

/// Slurm's states, each with its short code and the states of Onequeue's that are shown as it.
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

/// Returns Slurm's name and short code for a state.
pub(crate) fn state_words(state: State) -> (&'static str, &'static str) {
    let found = STATES.iter().find(|(.., states)| states.contains(&state));
    found.map_or(("FAILED", "F"), |(name, code, _)| (name, code))
}

pub(crate) fn state_names() -> String {
    STATES.map(|(name, ..)| name.to_lowercase()).join(",")
}

/// Parses a list of states. The error is the first word that is not a state.
pub(crate) fn states(words: &[String]) -> Result<Vec<State>, &str> {
    let mut all = Vec::new();
    for word in words {
        let is = |name: &str| word.eq_ignore_ascii_case(name);
        match STATES.iter().find(|(name, code, _)| is(name) || is(code)) {
            Some((.., states)) => all.extend(*states),
            None if is("all") => all.extend(State::ALL),
            None => return Err(word),
        }
    }
    Ok(all)
}

/// `N`, `N_INDEX` or `N_[LIST]`, with an optional `.STEP`. `N` is Onequeue's id or a native one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Id {
    pub number: u64,
    pub indices: Option<Indices>,
    /// The part of a heterogeneous job, as in `7+1`.
    pub component: Option<u32>,
    pub step: Option<String>,
    /// The id as it was typed.
    pub text: String,
}

impl Id {
    /// Returns the steps that the ids select of a row's job, or `None` if they select the whole job.
    pub(crate) fn steps_of<'a>(ids: Option<&'a [Self]>, row: &JobRow<'_>) -> Option<Vec<&'a str>> {
        let with_step = ids?.iter().any(|id| id.step.is_some());
        let index = row.indices.first().map(|(index, _)| *index);
        let is_meant = |id: &&Self| {
            let has_task =
                |indices: &Indices| index.is_some_and(|index| indices.position(index).is_some());
            [row.base, row.raw_id, row.job.id.0].contains(&id.number)
                && id.indices.as_ref().is_none_or(has_task)
        };
        ids.filter(|_| with_step)?.iter().filter(is_meant).map(|id| id.step.as_deref()).collect()
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (job, step) =
            text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step.to_owned())));
        let (job, component) = match job.split_once('+') {
            Some((job, component)) if !job.is_empty() => (job, Some(component.parse().ok()?)),
            _ => (job, None),
        };
        let (number, tasks) = job.split_once('_').unwrap_or((job, "*"));
        let list = tasks.trim_matches(['[', ']']).split('%').next()?;
        let indices = if list == "*" { None } else { Some(list.parse().ok()?) };
        let number = number.parse::<i64>().ok().filter(|number| *number > 0)?.unsigned_abs();
        Some(Self { number, indices, component, step, text: text.to_owned() })
    }
}

/// A filter whose list is `None` matches every job.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// User names or uids.
    pub users: Option<Vec<String>>,
    /// The name of the one user whose jobs are left out.
    pub(crate) not_user: Option<String>,
    pub states: Option<Vec<State>>,
    pub(crate) names: Option<Vec<String>>,
    pub(crate) partitions: Option<Vec<String>>,
    pub(crate) nodes: Option<HashSet<String>>,
    pub(crate) attributes: Vec<(Attribute, Vec<String>)>,
}

fn any<T>(list: &Option<Vec<T>>, fits: impl Fn(&T) -> bool) -> bool {
    list.as_ref().is_none_or(|list| list.iter().any(fits))
}

impl Filter {
    /// Reads the filters whose options have the same names in all the commands.
    pub(crate) fn of(arguments: &crate::getopt::Arguments, me: &str) -> Self {
        let named = [
            ("account", Attribute::Account),
            ("group", Attribute::Group),
            ("licenses", Attribute::Licenses),
            ("qos", Attribute::Qos),
            ("reservation", Attribute::Reservation),
            ("wckey", Attribute::Wckey),
        ];
        let users = arguments
            .last_of(&["me", "user"])
            .map(|(name, list)| if name == "me" { me } else { list });
        Self {
            users: users.map(crate::getopt::items),
            not_user: arguments.has("notme").then(|| me.to_owned()),
            states: None,
            // A job's name may contain commas, so the whole value is a candidate too.
            names: arguments.list("name").map(|all| {
                all.into_iter().chain(arguments.value("name").map(str::to_owned)).collect()
            }),
            partitions: arguments.list("partition"),
            nodes: arguments
                .value("nodelist")
                .map(|list| hostlist::expand(list).into_iter().flatten().collect()),
            attributes: named
                .into_iter()
                .filter_map(|(name, attribute)| Some((attribute, arguments.list(name)?)))
                .collect(),
        }
    }

    pub fn has_user(&self, owner: &Owner) -> bool {
        any(&self.users, |user| *user == owner.name || user.parse() == Ok(owner.uid))
    }

    /// Whether a row matches every filter except the states.
    pub fn matches_any_state(&self, row: &JobRow<'_>) -> bool {
        let job = row.job;
        let is_in = |list: Option<&str>, name: &str| {
            list.is_some_and(|list| list.split(',').any(|item| item == name))
        };
        let has = |attribute: Attribute, wanted: &String| {
            let mut items = row.get(attribute).into_iter().flat_map(|list| list.split(','));
            items.any(|item| {
                item.split(':').next().is_some_and(|name| name.eq_ignore_ascii_case(wanted))
            }) || (attribute == Attribute::Group && row.get(Attribute::GroupId) == Some(wanted))
        };
        let uses = |nodes: &HashSet<String>| {
            hostlist::expand(row.nodes()).into_iter().flatten().any(|node| nodes.contains(&node))
        };
        self.has_user(&job.owner)
            && self.not_user.as_ref() != Some(&job.owner.name)
            && any(&self.names, |name| *name == job.name)
            && any(&self.partitions, |name| {
                is_in(Some(row.partition()), name)
                    || job.asked_partitions().contains(&name.as_str())
            })
            && self
                .attributes
                .iter()
                .all(|(attribute, list)| list.iter().any(|wanted| has(*attribute, wanted)))
            && self.nodes.as_ref().is_none_or(uses)
    }

    pub fn passes(&self, row: &JobRow<'_>) -> bool {
        any(&self.states, |state| *state == row.state) && self.matches_any_state(row)
    }
}
