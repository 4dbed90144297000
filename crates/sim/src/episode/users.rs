//! The user, who calls the broker as the API does.

use onequeue_api::{self as api, Verdict};
use onequeue_ledger::LedgerError;
use onequeue_model::control::JobAction;
use onequeue_model::{ErrorKind, JobId, Problem, RequestError};

use super::life::Life;
use super::{Backup, Episode, daemon_failed};
use crate::check::{Rule, Sent, Violation};
use crate::daemon::{Client, HOME};
use crate::scenario::{Action, JobNumber, Request, Target};
use crate::time::{Millis, SECOND};
use crate::totals::Counter;
use crate::world::{ClusterId, ScriptId};

/// How far the submit of one job has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Submitter {
    #[default]
    NotAsked,
    /// It has asked, and will ask again with the same idempotency key.
    Retrying,
    Waiting,
    Accepted {
        id: u64,
        at: Millis,
    },
    /// The job was refused, or a restore has lost it or its key.
    GaveUp,
}

impl Submitter {
    pub fn id(self) -> Option<u64> {
        if let Self::Accepted { id, .. } = self { Some(id) } else { None }
    }

    pub fn note_restore(&mut self, backed_up_at: Millis) {
        match *self {
            Self::NotAsked => {}
            Self::Accepted { at, .. } if at < backed_up_at => {}
            _ => *self = Self::GaveUp,
        }
    }
}

pub(super) enum Answer {
    Started(Result<Box<Client>, Problem>),
    Submitted(JobNumber, Result<u64, RequestError>),
    /// With each script's place among its requests, and the verdict for each job id.
    Controlled(Vec<(ScriptId, usize)>, Result<Vec<(u64, Verdict)>, RequestError>),
    Drained {
        cluster: ClusterId,
        is_done: bool,
    },
    BackedUp(Result<Millis, LedgerError>),
    Waited,
    /// What `onequeue show` says of each job, at the end.
    Shown(Vec<(ScriptId, Result<api::Job, RequestError>)>),
}

fn counter(request: Request) -> Counter {
    match request {
        Request::Cancel => Counter::Cancels,
        Request::CancelIfPending | Request::CancelIfRunning => Counter::FilteredCancels,
        Request::CancelOn(_) => Counter::ClusterCancels,
        Request::Hold => Counter::Holds,
        Request::Release => Counter::Releases,
        Request::Requeue => Counter::Requeues,
        Request::MoveTo(_) => Counter::Moves,
    }
}

impl Episode {
    fn cluster_name(&self, cluster: ClusterId) -> String {
        self.scenario.site.clusters[cluster].name.clone()
    }

    fn retry_submit(&mut self, job: JobNumber) {
        let at = self.now() + self.rng.i64(200..3 * SECOND);
        self.plan(at, Action::Submit(job));
    }

    pub(super) fn repeat_unanswered_submits(&mut self) {
        for job in 0..self.submitters.len() {
            if self.submitters[job] == Submitter::Waiting {
                self.submitters[job] = Submitter::Retrying;
                self.retry_submit(job);
            }
        }
    }

    pub(super) fn submit(&mut self, job: JobNumber, life: Option<&mut Life>) {
        if self.submitters[job] == Submitter::GaveUp {
            return;
        }
        let Some((calls, Client { broker, caller })) =
            life.and_then(|life| Some((&mut life.calls, life.client.clone()?)))
        else {
            return self.retry_submit(job);
        };
        let plan = &self.scenario.jobs[job];
        let mut options = plan.options.clone();
        if let Some((condition, parent)) = plan.dependency {
            match self.submitters[parent] {
                Submitter::Accepted { id, .. } => {
                    options.push(format!("--dependency={}:{id}", condition.as_str()))
                }
                Submitter::GaveUp if self.submitters[job] == Submitter::NotAsked => {
                    return self.submitters[job] = Submitter::GaveUp;
                }
                Submitter::GaveUp => return,
                _ => return self.retry_submit(job),
            }
        }
        if self.submitters[job] != Submitter::NotAsked {
            self.count(Counter::RepeatedSubmits);
        }
        if self.submitters[job].id().is_none() {
            self.submitters[job] = Submitter::Waiting;
        }
        for (_, script) in &plan.scripts {
            self.world.lock().note(*script, format!("the user submits {}", options.join(" ")));
        }
        let submission = api::Submission {
            script: "#!/bin/sh\n".into(),
            directory: HOME.to_owned(),
            options,
            no_wait: !plan.waits_for_verdict,
            drop_in: job % 2 == 1,
            ..api::Submission::default()
        };
        let key = Some(plan.name.clone());
        calls.spawn(async move {
            let submitted = broker.admission.submit(&caller, submission, key).await;
            Answer::Submitted(job, submitted.map(|submitted| submitted.job.id))
        });
    }

    pub(super) fn request(&mut self, target: Target, request: Request, life: &mut Life) {
        let Some(id) = self.submitters[target.job].id() else { return };
        let name = target.index.map_or(id.to_string(), |index| format!("{id}_{index}"));
        self.send_request(name, self.scenario.scripts_of(target).collect(), request, life);
    }

    /// Sends a request for the job of this name, which has these scripts.
    pub(super) fn send_request(
        &mut self,
        name: String,
        scripts: Vec<ScriptId>,
        request: Request,
        life: &mut Life,
    ) {
        let Some(Client { broker, caller }) = life.client.clone() else { return };
        self.count(counter(request));
        let sent = Sent { at: self.now(), request, recorded_at: None, is_done: false };
        let mut places = Vec::new();
        for script in scripts {
            self.world.lock().note(script, format!("the user asks for {request:?} of {name}"));
            let requests = &mut self.checker.dealings[script].requests;
            places.push((script, requests.len()));
            requests.push(sent);
        }
        let mut order = api::ControlRequest { jobs: vec![name], ..api::ControlRequest::default() };
        let mut destination = None;
        match request {
            Request::CancelIfPending => order.state = Some("pending".to_owned()),
            Request::CancelIfRunning => order.state = Some("running".to_owned()),
            Request::CancelOn(cluster) => order.cluster = Some(self.cluster_name(cluster)),
            Request::MoveTo(cluster) => destination = Some(self.cluster_name(cluster)),
            _ => {}
        }
        let action = match request {
            Request::Hold => JobAction::Hold,
            Request::Release => JobAction::Release,
            Request::Requeue => JobAction::Requeue,
            _ => JobAction::Cancel,
        };
        life.calls.spawn(async move {
            let results = match destination {
                Some(to) => {
                    broker.control.move_jobs(&caller, &api::Move { jobs: order.jobs, to }).await
                }
                None => broker.control.request(&caller, action, &order).await,
            };
            let verdicts = |results: Vec<api::ControlResult>| {
                results.iter().map(|result| (result.job.id, result.verdict)).collect()
            };
            Answer::Controlled(places, results.map(verdicts))
        });
    }

    pub(super) fn wait(&mut self, job: JobNumber, life: &mut Life) {
        let Some((id, Client { broker, caller })) =
            self.submitters[job].id().zip(life.client.clone())
        else {
            return;
        };
        life.calls.spawn(async move {
            let _ = broker
                .query
                .wait(&caller, &id.to_string(), &api::WaitQuery { timeout_ms: 20_000 })
                .await;
            Answer::Waited
        });
    }

    pub(super) fn drain(&mut self, cluster: ClusterId, drains: bool, life: &mut Life) {
        let Some(Client { broker, caller }) = life.client.clone() else { return };
        let name = self.cluster_name(cluster);
        self.announce(format!("the user {} {name}", if drains { "drains" } else { "resumes" }));
        if drains {
            self.count(Counter::Drains);
            self.drained.push(cluster);
        }
        life.calls.spawn(async move {
            let result =
                broker.control.drain(&caller, &name, drains.then(api::Drain::default)).await;
            Answer::Drained { cluster, is_done: drains || result.is_ok() }
        });
    }

    pub(super) fn take_answer(&mut self, answer: Answer, life: &mut Life) -> Result<(), Violation> {
        let now = self.now();
        match answer {
            Answer::Started(client) => life.client = Some(*client.map_err(daemon_failed)?),
            Answer::Submitted(job, result) => self.take_submit_answer(job, result, life)?,
            Answer::Controlled(places, results) => {
                let own_id =
                    |number| life.writer.records().job_numbered(number).ok()?.map(|job| job.id.0);
                for (script, place) in places {
                    let dealings = &mut self.checker.dealings[script];
                    let id = dealings.report.as_ref().map(|report| report.id);
                    let mut verdicts = results.iter().flatten();
                    let verdict =
                        verdicts.find(|(job, _)| own_id(*job) == id).map(|(_, verdict)| *verdict);
                    let sent = &mut dealings.requests[place];
                    sent.is_done = verdict == Some(Verdict::Done);
                    if sent.is_done || verdict == Some(Verdict::Recorded) {
                        sent.recorded_at = Some(now);
                    }
                    let error = results.as_ref().err().map(ToString::to_string).unwrap_or_default();
                    self.world.lock().note(
                        script,
                        format!("{:?} is answered with {verdict:?} {error}", sent.request),
                    );
                }
            }
            Answer::Drained { cluster, is_done: false } => {
                self.plan(now + SECOND, Action::Drain(cluster, false))
            }
            Answer::BackedUp(Ok(taken_at)) => {
                self.note_backup(Backup { taken_at, is_plain_copy: false })
            }
            Answer::Shown(jobs) => self.compare_with_api(jobs, life)?,
            Answer::Drained { .. } | Answer::BackedUp(Err(_)) | Answer::Waited => {}
        }
        Ok(())
    }

    fn take_submit_answer(
        &mut self,
        job: JobNumber,
        result: Result<u64, RequestError>,
        life: &Life,
    ) -> Result<(), Violation> {
        let script = self.scenario.jobs[job].scripts[0].1;
        let text = result
            .as_ref()
            .map_or_else(|error| format!("{:?}: {error}", error.kind), u64::to_string);
        self.world.lock().note(script, format!("its submit is answered with {text}"));
        // The requests name a job by the ledger's id, which is never ambiguous.
        let own_id = |number| life.writer.records().job_numbered(number).ok()?.map(|job| job.id.0);
        match (self.submitters[job], result.map(|number| own_id(number).unwrap_or(number))) {
            (Submitter::Accepted { id: earlier, .. }, Ok(id)) if id != earlier => {
                let detail = format!("one idempotency key made the jobs {earlier} and {id}");
                return Err(Rule::RunTwice.broken(Some(script), detail));
            }
            (Submitter::Accepted { .. }, _) => {}
            (_, Ok(id)) => {
                self.submitters[job] = Submitter::Accepted { id, at: self.now() };
                let stored = life.writer.records().job(JobId(id)).map_err(daemon_failed)?;
                let lacks =
                    || Rule::Forgotten.broken(Some(script), format!("the ledger has no job {id}"));
                self.read_job(life, &stored.ok_or_else(lacks)?)?;
            }
            (_, Err(error)) if error.kind == ErrorKind::Unavailable => {
                self.submitters[job] = Submitter::Retrying;
                self.retry_submit(job);
            }
            (_, Err(error)) if error.kind == ErrorKind::Refused => {
                self.submitters[job] = Submitter::GaveUp
            }
            (_, Err(error)) => {
                return Err(daemon_failed(format!("it rejected a valid submit: {error}")));
            }
        }
        Ok(())
    }
}
