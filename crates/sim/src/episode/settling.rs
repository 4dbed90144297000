//! The end of an episode. The faults stop, the user sees to the jobs that wait for a person, and
//! then every job must end and leave nothing behind in a queue.

use onequeue_api as api;
use onequeue_model::{RequestError, State};

use super::Episode;
use super::life::Life;
use super::users::Answer;
use crate::check::{Report, Rule, Violation};
use crate::daemon::Client;
use crate::scenario::Request;
use crate::time::{MINUTE, Millis, SECOND};
use crate::world::{Flakiness, ScriptId};

const LOOK_EVERY: Millis = 10 * SECOND;
/// Far more than the longest script, requeue delay, back-off and quarantine together.
const DEADLINE: Millis = 40 * MINUTE;

#[derive(Default)]
pub(super) struct Settling {
    began_at: Option<Millis>,
    next_look_at: Millis,
    /// The last look found nothing unfinished.
    was_quiet: bool,
    has_resumed_clusters: bool,
    is_over: bool,
}

impl Episode {
    pub(super) fn has_settled(&mut self, life: &mut Life) -> Result<bool, Violation> {
        let now = self.now();
        if life.settling.is_over || now < life.settling.next_look_at || life.client.is_none() {
            return Ok(life.settling.is_over);
        }
        life.settling.next_look_at = now + LOOK_EVERY;
        if !self.agenda.is_empty()
            || now <= self.world.lock().last_landing_at
            || self.world.lock().outages.iter().any(|outage| now < outage.until)
        {
            return Ok(false);
        }
        self.world.lock().flakiness = Flakiness::default();
        let began_at = *life.settling.began_at.get_or_insert(now);
        // A resume can die with its daemon, and a restore can undo it.
        if !std::mem::replace(&mut life.settling.has_resumed_clusters, true) {
            for cluster in std::mem::take(&mut self.drained) {
                self.drain(cluster, false, life);
            }
        }
        let was_quiet = life.settling.was_quiet;
        let unfinished = self.unfinished(life);
        life.settling.was_quiet = unfinished.is_none();
        match unfinished {
            Some(violation) if now > began_at + DEADLINE => return Err(violation),
            Some(_) => self.see_to_waiting_jobs(life),
            None if was_quiet && life.calls.is_empty() => self.show_all(life),
            None => {}
        }
        Ok(false)
    }

    fn listed_reports(&self) -> impl Iterator<Item = (ScriptId, &Report)> {
        let reports = self
            .checker
            .dealings
            .iter()
            .enumerate()
            .filter_map(|(id, dealings)| Some((id, dealings.report.as_ref()?)));
        reports.filter(|(_, report)| !report.is_turned_away)
    }

    /// The violation that it would be if nothing changed any more.
    fn unfinished(&self, life: &Life) -> Option<Violation> {
        if let Some(job) =
            life.ledger.open_jobs(|job| !job.state.is_final() && !job.is_array()).first()
        {
            return Some(
                Rule::Forgotten
                    .broken(self.script_of(job), format!("job {} is still {}", job.id, job.state)),
            );
        }
        if let Some((script, report)) =
            self.listed_reports().find(|(_, report)| !report.state.is_final())
        {
            return Some(
                Rule::Forgotten.broken(Some(script), format!("it is still {}", report.state)),
            );
        }
        let world = self.world.lock();
        for cluster in &world.clusters {
            if let Some((key, job)) =
                cluster.queue.jobs.iter().find(|(_, job)| job.status.is_live())
            {
                let detail = format!("{} still has {key} as {:?}", cluster.setup.name, job.status);
                return Some(Rule::AttemptLeft.broken(Some(job.submission.script), detail));
            }
        }
        world.has_launches().then(|| Rule::AttemptLeft.broken(None, "a node still runs a launch"))
    }

    fn see_to_waiting_jobs(&mut self, life: &mut Life) {
        let mut requests = Vec::new();
        for (script, report) in self.listed_reports().filter(|(_, report)| !report.is_adopted) {
            let says = |words| report.reason.as_ref().is_some_and(|reason| reason.contains(words));
            let history = &self.world.lock().histories[script];
            let request = match report.state {
                State::Held if says("from a backup") && !history.submits.is_empty() => {
                    Request::Cancel
                }
                State::Held => Request::Release,
                State::Pending if says("is lost, so its outcome is not known") => Request::Cancel,
                _ => continue,
            };
            requests.push((report.id, script, request));
        }
        for job in life.ledger.open_jobs(|job| job.is_adopted() && job.state == State::Held) {
            requests.extend(self.script_of(&job).map(|script| (job.id.0, script, Request::Cancel)));
        }
        for (id, script, request) in requests {
            self.send_request(id.to_string(), vec![script], request, life);
        }
    }

    fn show_all(&self, life: &mut Life) {
        let Some(Client { broker, caller }) = life.client.clone() else { return };
        let ids: Vec<_> =
            self.listed_reports().map(|(script, report)| (script, report.id)).collect();
        life.calls.spawn(async move {
            let mut shown = Vec::new();
            for (script, id) in ids {
                shown.push((
                    script,
                    broker
                        .query
                        .show_without_usage(&caller, &id.to_string())
                        .await
                        .map(|(_, detail)| detail.job),
                ));
            }
            Answer::Shown(shown)
        });
    }

    /// The checker has judged the ledger's records, so the API must say the same.
    pub(super) fn compare_with_api(
        &self,
        shown: Vec<(ScriptId, Result<api::Job, RequestError>)>,
        life: &mut Life,
    ) -> Result<(), Violation> {
        for (script, job) in shown {
            let job =
                job.map_err(|error| Rule::Forgotten.broken(Some(script), error.to_string()))?;
            let report = self.checker.dealings[script].report.as_ref();
            let is_same =
                |report: &Report| (report.state, report.exit_code) == (job.state, job.exit_code);
            let may_have_changed =
                |report: &Report| job.state == State::Lost || report.id != job.id;
            if !report.is_some_and(|report| is_same(report) || may_have_changed(report)) {
                let detail = format!("the API has it as {} with {:?}", job.state, job.exit_code);
                return Err(Rule::WrongOutcome.broken(Some(script), detail));
            }
        }
        life.settling.is_over = self.unfinished(life).is_none();
        Ok(())
    }
}
