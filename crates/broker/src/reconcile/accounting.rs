//! Asks the schedulers' accounting about attempts that have left the queue, in the background and
//! in batches.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_adapters::capabilities::AccountingQuery;
use onequeue_adapters::{AdapterError, SchedulerInfo};
use onequeue_model::lifecycle::AccountingAnswer;
use onequeue_model::{Attempt, Job, JobId, Record};
use parking_lot::Mutex;

use crate::clusters::{Cluster, SiteSnapshot};
use crate::tasks;

/// How far this host's clock and a controller's may differ.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// A job, and the time at which its attempt went missing. An answer about an earlier absence does
/// not count.
type Absence = (JobId, Option<Timestamp>);

#[derive(Clone, Default)]
pub struct Accounting(Arc<Mutex<Answers>>);

#[derive(Default)]
struct Answers {
    /// The users whose questions are under way, where each user asks. `None` asks for all.
    asking: HashSet<Option<u32>>,
    latest: HashMap<Absence, (AccountingAnswer, Timestamp)>,
}

fn absence(job: &Job) -> Absence {
    (job.id, job.active_attempt().and_then(|attempt| attempt.presence.absent_since()))
}

/// Whether to ask again. The longer accounting has had no record, the less often it is asked.
fn is_due(missing_since: Timestamp, asked_at: Timestamp, now: Timestamp) -> bool {
    let pause = asked_at.duration_since(missing_since) / 4;
    now.duration_since(asked_at)
        >= pause.clamp(SignedDuration::from_secs(2), SignedDuration::from_hours(1))
}

/// Combines two members' answers. A record of a run beats a record of an attempt that never
/// started, and any record beats a failure to answer.
fn merge(so_far: AccountingAnswer, next: Result<Option<Record>, AdapterError>) -> AccountingAnswer {
    let weight = |record: &Record| (record.started_at.is_some(), record.ended_at);
    match (so_far, next) {
        (AccountingAnswer::Answered(Some(a)), Ok(Some(b))) => {
            AccountingAnswer::Answered(Some(std::cmp::max_by_key(a, b, weight)))
        }
        (_, Ok(Some(record))) => AccountingAnswer::Answered(Some(record)),
        (kept @ (AccountingAnswer::Answered(Some(_)) | AccountingAnswer::Unreachable(_)), _) => {
            kept
        }
        (_, Err(AdapterError(why))) => AccountingAnswer::Unreachable(why),
        (_, Ok(None)) => AccountingAnswer::Answered(None),
    }
}

/// Interprets an answer. Where accounting has gaps or lags, the lack of a record proves nothing.
fn interpret(
    answer: &AccountingAnswer,
    home: &SchedulerInfo,
    missing_since: Option<Timestamp>,
    asked_at: Timestamp,
) -> AccountingAnswer {
    let lag = SignedDuration::from_secs(home.accounting_lag_seconds.into());
    let too_soon = missing_since.is_none_or(|since| asked_at.duration_since(since) < lag);
    match answer {
        AccountingAnswer::Answered(None) if home.accounting_has_gaps => {
            AccountingAnswer::Blank { awaited: too_soon, trouble: None }
        }
        AccountingAnswer::Unreachable(why) if home.accounting_has_gaps => {
            AccountingAnswer::Blank { awaited: true, trouble: Some(why.clone()) }
        }
        answer => answer.clone(),
    }
}

fn lookup(job: &Job, attempt: &Attempt) -> Option<AccountingQuery> {
    let latest =
        [attempt.last_seen, attempt.native_submit, Some(attempt.sent_at)].into_iter().max()??;
    let earliest = job.submitted_at.checked_sub(CLOCK_SKEW).ok()?;
    Some(AccountingQuery {
        native_id: attempt.native_id.clone()?,
        owner: attempt.login(&job.owner).clone(),
        token: attempt.submission_id.clone(),
        native_submit: attempt.native_submit,
        may_exit_on_cancel: attempt.may_exit_on_cancel && job.is_adopted(),
        submitted: earliest..=latest.checked_add(CLOCK_SKEW).ok()?,
    })
}

impl Accounting {
    pub fn answer(&self, job: &Job, home: &SchedulerInfo) -> AccountingAnswer {
        match self.0.lock().latest.get(&absence(job)) {
            _ if !home.has_accounting => AccountingAnswer::NotKept,
            Some((answer, asked_at)) => interpret(answer, home, absence(job).1, *asked_at),
            None => AccountingAnswer::NotAsked,
        }
    }

    /// Forgets the answers that concern none of these jobs.
    pub fn keep(&self, jobs: &[Arc<Job>]) {
        let mut answers = self.0.lock();
        if !answers.latest.is_empty() {
            let current: HashSet<Absence> = jobs.iter().map(|job| absence(job)).collect();
            answers.latest.retain(|absence, _| current.contains(absence));
        }
    }

    pub fn ask(&self, site: &Arc<SiteSnapshot>, home: &Arc<Cluster>, jobs: &[&Job]) {
        let mut answers = self.0.lock();
        let now = onequeue_clock::now();
        let due = jobs.iter().filter(|job| match answers.latest.get(&absence(job)) {
            Some((_, asked_at)) => is_due(absence(job).1.unwrap_or(now), *asked_at, now),
            None => true,
        });
        let mut by_poll_uid = BTreeMap::<_, Vec<Job>>::new();
        for job in due {
            by_poll_uid.entry(home.poll_uid(&job.owner)).or_default().push(Job::clone(job));
        }
        for (poll_uid, jobs) in
            by_poll_uid.into_iter().filter(|(uid, _)| answers.asking.insert(*uid))
        {
            let (site, woken, shared) = (Arc::clone(site), Arc::clone(home), Arc::clone(&self.0));
            home.spawn(async move {
                let replies =
                    tasks::catch_panic(ask_members(&site, &woken.name, poll_uid, &jobs)).await;
                let replies = replies.unwrap_or_else(|bug| {
                    let unreachable =
                        |job| (absence(job), AccountingAnswer::Unreachable(bug.to_string()));
                    jobs.iter().map(unreachable).collect()
                });
                let mut answers = shared.lock();
                answers
                    .latest
                    .extend(replies.into_iter().map(|(key, answer)| (key, (answer, now))));
                answers.asking.remove(&poll_uid);
                woken.wake_reconciler.notify_one();
            });
        }
    }
}

/// Asks every federation member that may have had each attempt, since each member keeps its own
/// records.
async fn ask_members(
    site: &SiteSnapshot,
    home: &str,
    poll_uid: Option<u32>,
    jobs: &[Job],
) -> HashMap<Absence, AccountingAnswer> {
    let mut accounts: HashMap<_, _> =
        jobs.iter().map(|job| (absence(job), AccountingAnswer::Answered(None))).collect();
    let attempts: Vec<_> =
        jobs.iter().filter_map(|job| Some((job, job.active_attempt()?))).collect();
    for member in attempts.iter().flat_map(|(_, attempt)| &attempt.members).collect::<BTreeSet<_>>()
    {
        let (keys, lookups): (Vec<_>, Vec<_>) = (attempts.iter())
            .filter(|(_, attempt)| attempt.members.contains(member))
            .filter_map(|(job, attempt)| Some((absence(job), lookup(job, attempt)?)))
            .unzip();
        let answer = match site.member(home, member) {
            Some(member) => match member.cluster.adapter_as(poll_uid).accounting() {
                Some(accounting) => accounting.final_records(&lookups).await,
                None => Ok(Vec::new()),
            },
            None => Err(AdapterError(format!("no cluster file reaches {member}"))),
        };
        for (index, key) in keys.into_iter().enumerate() {
            let next = answer.as_ref().map(|records| records.get(index).cloned().flatten());
            let so_far = accounts.remove(&key).unwrap_or_default();
            accounts.insert(key, merge(so_far, next.map_err(AdapterError::clone)));
        }
    }
    accounts
}
