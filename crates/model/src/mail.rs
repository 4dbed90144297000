//! The mail that a job asks for with `--mail-type`, where no scheduler can send it as Slurm would.
//!
//! A scheduler sends the mail of a job's first attempt itself. It cannot speak for an array that it
//! has only parts of, for a race, for a job that came from elsewhere, or for one that it never had.
//! Onequeue sends those mails, with the subjects that Slurm gives them.

use jiff::Timestamp;

use crate::control::JobAction;
use crate::{Job, NativeOption, State};

/// The types that Onequeue can send. Slurm's others stay with the scheduler.
const OWN_TYPES: [&str; 4] = ["ARRAY_TASKS", "BEGIN", "END", "FAIL"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mail {
    pub to: String,
    /// Some of [`OWN_TYPES`].
    pub types: Vec<String>,
    /// A scheduler has the job with these types, so Onequeue sends nothing.
    pub is_with_scheduler: bool,
}

fn types(options: &[NativeOption]) -> impl Iterator<Item = String> {
    let lists = options.iter().filter(|option| option.name == "mail-type");
    let items = lists.filter_map(|option| option.value.as_ref()).flat_map(|list| list.split(','));
    let each = |item: &str| match item.to_uppercase() {
        all if all == "ALL" => ["BEGIN", "END", "FAIL", "REQUEUE"].map(str::to_owned).into(),
        one => vec![one],
    };
    items.flat_map(each)
}

impl Mail {
    pub fn of(options: &[NativeOption], user: &str) -> Option<Self> {
        let types: Vec<_> = types(options).filter(|kind| OWN_TYPES.contains(&&**kind)).collect();
        let to = options.iter().rfind(|option| option.name == "mail-user");
        let to = to.and_then(|option| option.value.clone()).unwrap_or(user.to_owned());
        (!types.is_empty()).then_some(Self { to, types, is_with_scheduler: false })
    }

    fn has(&self, kind: &str) -> bool {
        self.types.iter().any(|asked| asked == kind)
    }
}

/// Removes the types that Onequeue sends from a job's options. With `keeps_others`, the rest stay.
pub fn leave_out(options: &mut Vec<NativeOption>, keeps_others: bool) {
    let rest = types(options).filter(|kind| keeps_others && !OWN_TYPES.contains(&&**kind));
    let rest = rest.collect::<Vec<_>>().join(",");
    let last = options.extract_if(.., |option| option.name == "mail-type").last();
    options.extend(
        last.filter(|_| !rest.is_empty())
            .map(|option| NativeOption { value: Some(rest), ..option }),
    );
}

/// Whether the scheduler that gets the job's next attempt can send its mail as Slurm would.
pub fn suits_scheduler(job: &Job, is_whole_array: bool) -> bool {
    let is_first = job.attempts.iter().all(|attempt| attempt.is_refused());
    is_whole_array || (is_first && job.array_id().is_none() && !job.routing.is_race())
}

/// Records who sends the job's mail from now on.
pub fn assign(job: &mut Job, is_with_scheduler: bool) {
    if let Some(mail) = &mut job.mail {
        mail.is_with_scheduler = is_with_scheduler;
    }
}

/// Whether a scheduler would send a false mail about the job's end if an attempt were cancelled now.
pub fn outlives_attempt(job: &Job) -> bool {
    let had_it =
        job.array_id().is_none() || job.attempts.iter().any(|attempt| attempt.in_whole_array);
    job.mail.as_ref().is_some_and(|mail| {
        had_it && (!mail.is_with_scheduler || job.requested_action() == Some(JobAction::Requeue))
    })
}

fn duration(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    let seconds = from.zip(to).map_or(0, |(from, to)| to.duration_since(from).as_secs().max(0));
    let days = if seconds >= 86400 { format!("{}-", seconds / 86400) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// Returns the subjects of the mails that a change of the job calls for.
pub fn subjects(before: Option<&Job>, job: &Job) -> Vec<String> {
    let is_own = |mail: &&Mail| match mail.has("ARRAY_TASKS") {
        _ if mail.is_with_scheduler => false,
        true => !job.is_array(),
        false => job.array_id().is_none(),
    };
    let Some(mail) = job.mail.as_deref().filter(is_own) else { return Vec::new() };
    let (number, name) = (job.group_number(), &job.name);
    let head = match (job.is_array(), job.array_id()) {
        (true, _) => format!("Slurm Array Summary Job_id={number}_* ({number}) Name={name}"),
        (_, Some(_)) => {
            format!("Slurm Array Task Job_id={} ({}) Name={name}", job.label(), job.run_number())
        }
        _ => format!("Slurm Job_id={number} Name={name}"),
    };
    let mut subjects = Vec::new();
    if mail.has("BEGIN")
        && job.started_at.is_some()
        && before.is_none_or(|job| job.started_at.is_none())
    {
        let waited = format!(", Queued time {}", duration(Some(job.submitted_at), job.started_at));
        subjects.push(format!("{head} Began{}", if job.is_array() { "" } else { &waited }));
    }
    let has_failed = !matches!(job.state, State::Completed | State::Cancelled);
    let verb = match mail.has("FAIL") && has_failed {
        true => Some("Failed"),
        false => mail.has("END").then_some("Ended"),
    };
    if let Some(verb) = verb
        && job.state.is_final()
        && before.is_none_or(|before| before.state != job.state)
    {
        let state = job.state.as_str().to_uppercase();
        let code = job.exit_code.unwrap_or(0);
        subjects.push(match job.array().map(|array| array.states().len()) {
            Some(1) => format!("{head} {verb}, {state}, MaxExitCode [{code}]"),
            Some(_) => format!("{head} {verb}, Mixed, MaxExitCode [{code}]"),
            None => {
                let ran = duration(job.started_at, job.ended_at);
                let code =
                    job.exit_code.map(|code| format!(", ExitCode {code}")).unwrap_or_default();
                format!("{head} {verb}, Run time {ran}, {state}{code}")
            }
        });
    }
    subjects
}
