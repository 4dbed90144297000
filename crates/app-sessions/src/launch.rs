//! Launches an app: validates the form's values, stages the files, and submits the job.

use std::sync::Arc;

use onequeue_api::{self as api, NewLaunch};
use onequeue_apps::Launch;
use onequeue_apps::form::Validated;
use onequeue_auth::sha256;
use onequeue_broker::access::Caller;
use onequeue_broker::admission::{Key, Recorded, SubmitNotes, check_key};
use onequeue_broker::clusters::federation;
use onequeue_ledger::LedgerError;
use onequeue_model::{ErrorKind, JobId, RequestError};

use crate::AppSessions;
use crate::draft::StagedLaunch;
use crate::forms::OpenApp;
use crate::stage::{Stager, render_request};

const MAX_SEARCH_PATH_BYTES: usize = 64 << 10;

impl AppSessions {
    /// Launches an app. If the idempotency `key` was used before, this returns the launch that was
    /// made then.
    pub async fn launch(
        self: &Arc<Self>,
        caller: &Caller,
        new: &NewLaunch,
        key: Option<String>,
    ) -> Result<api::Launch, RequestError> {
        check_key(key.as_deref())?;
        if let Some(path) = &new.search_path
            && (path.len() > MAX_SEARCH_PATH_BYTES || path.contains('\0'))
        {
            let message = "'search_path' is not a valid PATH";
            return Err(ErrorKind::Invalid.because(message, "leave it out"));
        }
        let key =
            key.map(|key| (key, sha256(serde_json::json!([new.app, new.values]).to_string())));
        let admission = &self.broker.admission;
        let _turn = admission.turn_of_key(caller, key.as_ref()).await;
        let submitted = match admission.job_with_key(caller, key.as_ref()).await? {
            Some(earlier) => {
                admission.await_acceptance(earlier, key, false, SubmitNotes::default()).await?
            }
            None => self.stage_and_submit(caller, new, key).await?,
        };
        let launch = self.card(caller, submitted.job.id).await?.launch;
        Ok(api::Launch { warnings: submitted.warnings, messages: submitted.messages, ..launch })
    }

    async fn stage_and_submit(
        self: &Arc<Self>,
        caller: &Caller,
        new: &NewLaunch,
        key: Option<Key>,
    ) -> Result<api::Submitted, RequestError> {
        let open_app = self.open_app(caller, &new.app).await?;
        let OpenApp { definition, form, context, .. } = &open_app;
        let invalid = |problem| ErrorKind::Invalid.of(problem);
        let values = form.named_values(new.values.clone()).map_err(invalid)?;
        let Validated { per_cluster, mut ruled_out } = form.validate(&values).map_err(invalid)?;

        let site = &self.broker.clusters.snapshot();
        let stager = Stager { sessions: self, site, user: caller.owner(), context };
        let mut request = render_request(site, caller, &open_app, per_cluster, &values);
        let prepared = stager.prepare(&mut request).await?;
        let by_form: Vec<_> = ruled_out.iter().map(|excluded| excluded.cluster.clone()).collect();
        ruled_out
            .extend(prepared.ruled_out().filter(|excluded| !by_form.contains(&excluded.cluster)));

        let federation_name = prepared.federation.as_ref().or(form.federation.as_ref());
        let staged_launch = StagedLaunch {
            site,
            caller,
            request: &request,
            staged: &prepared.staged,
            route: federation_name.and_then(|name| federation(site, name)?.route),
            search_path: new.search_path.clone().or_else(|| self.default_search_path()),
            umask: self.hosts.umask_of(caller).await,
        };
        let launch = Launch::new(&request, definition, form, &values, &prepared.staged);
        let mut notes = SubmitNotes::default();
        let record = async {
            let launch = serde_json::to_value(launch).map_err(LedgerError::from)?;
            let draft = self.draft_launch(&staged_launch, ruled_out, &mut notes).await?;
            self.broker.admission.record(site, draft, key.clone(), Some(launch)).await
        };
        let recorded: Result<Recorded, _> = record.await;
        // A concurrent request with the same key may have made the job instead, with its own files.
        let new_job = if let Ok((id, None)) = &recorded { Some(*id) } else { None };
        if let Some(job) = new_job.and_then(|id| self.broker.jobs.ledger.open_job(id)) {
            self.watch(&job);
        }
        let submitted = match recorded {
            Ok(recorded) => {
                self.broker.admission.await_acceptance(recorded, key, false, notes).await
            }
            Err(error) => Err(error),
        };
        if !self.may_need_files(new_job).await {
            stager.discard(&request, &prepared.staged).await;
        }
        submitted
    }

    /// A personal daemon's `PATH` is its user's. In site mode it says nothing about the caller.
    fn default_search_path(&self) -> Option<String> {
        if self.broker.users.is_multi_user { None } else { std::env::var("PATH").ok() }
    }

    /// Returns false only if no job was made, or if the submit failed and the user got no id.
    async fn may_need_files(&self, job: Option<JobId>) -> bool {
        let Some(id) = job else { return false };
        !matches!(self.broker.jobs.ledger.job(id).await, Ok(Some(job)) if job.unlisted)
    }
}
