//! From a form's values to one job, which has a variant for each cluster that it may run on.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_api::{self as api, NewLaunch, Submission};
use onequeue_apps::form::Validated;
use onequeue_apps::{
    CLUSTER_VARIABLE, DIRECTORY_VARIABLE, JOB_SCRIPT, Launch, PATH_VARIABLE, RenderRequest, Staged,
};
use onequeue_auth::sha256;
use onequeue_broker::access::Caller;
use onequeue_broker::admission::{Draft, Key, Recorded, Remarks, check_key, parse_submission};
use onequeue_broker::clusters::{Recency, SiteSnapshot, federation};
use onequeue_model::route::{self, Route, RuledOut};
use onequeue_model::{ErrorKind, JobId, Request, RequestError};

use crate::AppSessions;

/// A launch whose files are in place.
struct Ready<'a> {
    site: &'a SiteSnapshot,
    caller: &'a Caller,
    order: &'a RenderRequest,
    staged: &'a [Staged],
    route: Option<Route>,
    search_path: Option<String>,
    umask: u32,
}

/// What the clusters of one submission have in common.
fn is_alike(a: &Staged, b: &Staged) -> bool {
    (&a.script, &a.options, &a.environment) == (&b.script, &b.options, &b.environment)
}

impl Ready<'_> {
    /// The policy and the clusters judge the script that will run, with any `#SBATCH` lines.
    fn submission(&self, like: &Staged) -> Submission {
        let clusters: Vec<_> =
            self.staged.iter().filter(|it| is_alike(it, like)).map(|it| &*it.cluster).collect();
        let route = self.route.map(|route| format!("--route={route}"));
        let own = [
            format!("--clusters={}", clusters.join(",")),
            format!("--chdir={}", self.order.directory),
        ];
        let mut environment = self.caller.login_variables();
        environment
            .extend(like.environment.iter().map(|(name, it)| (name.clone(), it.as_str().into())));
        Submission {
            script: like.script.as_str().into(),
            directory: self.order.directory.clone(),
            host: None,
            script_name: Some("job_script_content.sh".to_owned()),
            arguments: Vec::new(),
            options: route.into_iter().chain(like.options.iter().cloned()).chain(own).collect(),
            environment,
            umask: Some(self.umask),
            keep_output: false,
            no_wait: false,
            drop_in: false,
        }
    }

    fn variant(&self, request: &Request, staged: &Staged) -> Request {
        let own = [(DIRECTORY_VARIABLE, &staged.directory), (CLUSTER_VARIABLE, &staged.cluster)];
        let own = own.into_iter().chain(self.search_path.iter().map(|it| (PATH_VARIABLE, it)));
        let mut variant = Request { script: JOB_SCRIPT.into(), ..request.clone() };
        variant.variables.extend(own.map(|(name, value)| (name.to_owned(), value.clone())));
        variant.directory = Some(staged.directory.clone()).filter(|it| *it != self.order.directory);
        variant
    }
}

impl AppSessions {
    async fn draft_for(
        self: &Arc<Self>,
        ready: &Ready<'_>,
        like: &Staged,
        remarks: &mut Remarks,
    ) -> Result<Draft, RequestError> {
        // The files are on the daemon's host, wherever the request came from.
        let (submission, mut caller) = (ready.submission(like), ready.caller.clone());
        caller.principal.is_remote = false;
        let batch = parse_submission(&caller, &submission, None)?;
        let mut own = Remarks { warnings: batch.warnings.clone(), ..Remarks::default() };
        let draft = self
            .broker
            .admission
            .draft(ready.site, &caller, &submission, batch, Recency::Fresh, &mut own)
            .await;
        let draft = draft.map_err(|error| own.added_to(error))?;
        if draft.job.array.is_some() {
            return Err(ErrorKind::Refused
                .because("an app cannot be an array", "take that out of its submit file"));
        }
        remarks.absorb(own);
        Ok(draft)
    }

    async fn draft_launch(
        self: &Arc<Self>,
        ready: &Ready<'_>,
        mut ruled_out: Vec<RuledOut>,
        remarks: &mut Remarks,
    ) -> Result<Draft, RequestError> {
        let (mut drafts, mut errors, mut variants) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut kinds: Vec<&Staged> = Vec::new();
        for staged in ready.staged {
            kinds.extend(kinds.iter().all(|it| !is_alike(it, staged)).then_some(staged));
        }
        for like in kinds {
            let alike = ready.staged.iter().filter(|it| is_alike(it, like));
            match self.draft_for(ready, like, remarks).await {
                Ok(draft) => {
                    let routing = &draft.job.routing;
                    ruled_out.extend(routing.ruled_out.iter().cloned());
                    // The policy may have sent it to others.
                    let named =
                        ready.staged.iter().filter(|it| routing.candidates.contains(&it.cluster));
                    for it in named
                        .filter(|it| is_alike(it, like) || !variants.contains_key(&it.cluster))
                        .collect::<Vec<_>>()
                    {
                        variants.insert(it.cluster.clone(), ready.variant(&draft.request, it));
                    }
                    drafts.push(draft);
                }
                Err(error) => {
                    let why = [vec![error.problem.message.clone()], error.problem.details.clone()]
                        .concat()
                        .join("; ");
                    ruled_out.extend(
                        alike.map(|it| RuledOut::new(&it.cluster, format!("was refused: {why}"))),
                    );
                    errors.push(error);
                }
            }
        }
        let routings: Vec<_> = drafts.iter().map(|it| it.job.routing.clone()).collect();
        let others =
            routings.iter().flat_map(|it| &it.candidates).filter(|it| !variants.contains_key(*it));
        ruled_out.extend(others.map(|it| RuledOut::new(it, "is not one of the app's clusters")));
        let Some(mut draft) = drafts.into_iter().next().filter(|_| !variants.is_empty()) else {
            let is_one_cause =
                errors.iter().all(|it| Some(&it.problem) == errors.first().map(|it| &it.problem));
            let cause = errors.pop().filter(|_| is_one_cause);
            return Err(cause.unwrap_or_else(|| ErrorKind::Refused.of(route::refusal(&ruled_out))));
        };
        ruled_out.retain(|it| !variants.contains_key(&it.cluster));
        let (job, staged) = (&mut draft.job, ready.staged.iter().map(|it| it.cluster.clone()));
        job.routing.candidates = staged.filter(|it| variants.contains_key(it)).collect();
        job.routing.members = routings.iter().flat_map(|it| it.members.clone()).collect();
        job.routing.needs_staging =
            routings.iter().flat_map(|it| it.needs_staging.clone()).collect();
        (job.routing.ruled_out, job.routing.source) =
            (ruled_out, format!("the app {}", ready.order.app.name));
        (job.app, job.cluster) = (Some(ready.order.app.name.clone()), job.routing.only_candidate());
        draft.request.variants = variants;
        job.routing.ask_for(&draft.request);
        Ok(draft)
    }

    async fn launch_anew(
        self: &Arc<Self>,
        caller: &Caller,
        new: &NewLaunch,
        key: Option<Key>,
    ) -> Result<api::Submitted, RequestError> {
        let (opened, invalid) =
            (self.open_app(caller, &new.app).await?, |it| ErrorKind::Invalid.of(it));
        let given = opened.form.named_values(new.values.clone()).map_err(invalid)?;
        let Validated { per_cluster, mut ruled_out } =
            opened.form.validate(&given).map_err(invalid)?;
        let site = &self.broker.clusters.snapshot();
        let (setting, mut order) = (
            (&**site, caller, &opened.world),
            self.order_for(site, caller, &opened, per_cluster, &given),
        );
        let prepared = self.prepare(setting, &mut order).await?;
        let known: Vec<_> = ruled_out.iter().map(|it| it.cluster.clone()).collect();
        ruled_out.extend(prepared.ruled_out().filter(|it| !known.contains(&it.cluster)));
        let route = prepared.federation.as_ref().or(opened.form.federation.as_ref());
        let own_path = || std::env::var("PATH").ok().filter(|_| !self.broker.users.is_multi_user);
        let ready = Ready {
            site,
            caller,
            order: &order,
            staged: &prepared.staged,
            route: route.and_then(|name| federation(site, name)?.route),
            search_path: new.search_path.clone().or_else(own_path),
            umask: self.hosts.umask_of(caller).await,
        };
        let (launch, mut remarks) = (
            Launch::new(&order, &opened.definition, &opened.form, &given, &prepared.staged),
            Remarks::default(),
        );
        let record = async {
            let launch =
                serde_json::to_value(launch).map_err(onequeue_ledger::LedgerError::from)?;
            let draft = self.draft_launch(&ready, ruled_out, &mut remarks).await?;
            self.broker.admission.record(site, draft, key.clone(), Some(launch)).await
        };
        let recorded: Result<Recorded, _> = record.await;
        let own = recorded.as_ref().ok().filter(|(_, earlier)| earlier.is_none()).map(|it| it.0);
        own.and_then(|id| self.broker.jobs.ledger.open_job(id)).inspect(|job| self.watch(job));
        let submitted =
            async { self.broker.admission.await_acceptance(recorded?, key, false, remarks).await }
                .await;
        if !self.stands(own).await {
            self.discard(setting, &order, &prepared.staged).await;
        }
        submitted
    }

    /// Whether there may be a job that needs the launch's files.
    async fn stands(&self, id: Option<JobId>) -> bool {
        let Some(id) = id else { return false };
        !matches!(self.broker.jobs.ledger.job(id).await, Ok(Some(job)) if job.unlisted)
    }

    /// With a `key` that was used before, gives the launch that it made then.
    pub async fn launch(
        self: &Arc<Self>,
        caller: &Caller,
        new: &NewLaunch,
        key: Option<String>,
    ) -> Result<api::Launch, RequestError> {
        check_key(key.as_deref())?;
        if new.search_path.as_ref().is_some_and(|it| it.len() > 64 << 10 || it.contains('\0')) {
            return Err(ErrorKind::Invalid.because("'search_path' is no PATH", "leave it out"));
        }
        let key =
            key.map(|key| (key, sha256(serde_json::json!([new.app, new.values]).to_string())));
        let submitted = match self.broker.admission.made_by(caller, key.as_ref()).await? {
            Some(earlier) => {
                self.broker
                    .admission
                    .await_acceptance(earlier, key, false, Remarks::default())
                    .await?
            }
            None => self.launch_anew(caller, new, key).await?,
        };
        let launch = self.card(caller, submitted.job.id).await?.launch;
        Ok(api::Launch { warnings: submitted.warnings, messages: submitted.messages, ..launch })
    }
}
