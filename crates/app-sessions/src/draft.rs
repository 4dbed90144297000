//! Turns a rendered launch into one job, which has a variant of its request for each cluster.
//!
//! An app's templates can give each cluster another script and other options. Clusters that got the
//! same ones form a group. Each group goes through admission as one submission, and the results are
//! merged.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_api::Submission;
use onequeue_apps::{
    CLUSTER_VARIABLE, DIRECTORY_VARIABLE, JOB_SCRIPT, PATH_VARIABLE, RenderRequest, Staged,
};
use onequeue_broker::access::Caller;
use onequeue_broker::admission::{Draft, SubmitNotes, parse_submission};
use onequeue_broker::clusters::{Recency, SiteSnapshot};
use onequeue_model::routing::{self, Route, Routing, RuledOut};
use onequeue_model::{ErrorKind, Request, RequestError};

use crate::AppSessions;

/// A launch whose files are in place on each cluster in `staged`.
pub(crate) struct StagedLaunch<'a> {
    pub site: &'a SiteSnapshot,
    pub caller: &'a Caller,
    pub request: &'a RenderRequest,
    pub staged: &'a [Staged],
    pub route: Option<Route>,
    /// The `PATH` in which the job looks for the app's programs.
    pub search_path: Option<String>,
    pub umask: u32,
}

/// Whether one submission can stand for both clusters.
fn is_same_group(a: &Staged, b: &Staged) -> bool {
    a.script == b.script && a.options == b.options && a.environment == b.environment
}

impl StagedLaunch<'_> {
    /// Returns the first cluster of each group.
    fn groups(&self) -> Vec<&Staged> {
        let mut groups: Vec<&Staged> = Vec::new();
        for staged in self.staged {
            if !groups.iter().any(|group| is_same_group(group, staged)) {
                groups.push(staged);
            }
        }
        groups
    }

    fn clusters_in(&self, group: &Staged) -> Vec<&str> {
        let members = self.staged.iter().filter(|staged| is_same_group(staged, group));
        members.map(|staged| staged.cluster.as_str()).collect()
    }

    /// Returns the group's submission. It holds the app's own script with any `#SBATCH` lines, so
    /// that the policy and the clusters judge what will really run.
    fn submission(&self, group: &Staged) -> Submission {
        let mut options = Vec::new();
        if let Some(route) = self.route {
            options.push(format!("--route={route}"));
        }
        options.extend(group.options.iter().cloned());
        options.push(format!("--clusters={}", self.clusters_in(group).join(",")));
        options.push(format!("--chdir={}", self.request.directory));
        let mut environment = self.caller.login_variables();
        for (name, value) in &group.environment {
            environment.insert(name.clone(), value.as_str().into());
        }
        Submission {
            group: None,
            limits: onequeue_model::limits::Limits::new(),
            script: group.script.as_str().into(),
            directory: self.request.directory.clone(),
            host: None,
            script_name: Some("job_script_content.sh".to_owned()),
            arguments: Vec::new(),
            options,
            environment,
            umask: Some(self.umask),
            keep_output: false,
            no_wait: false,
            drop_in: false,
        }
    }

    /// Returns the request for one cluster. Its script is [`JOB_SCRIPT`], which finds that
    /// cluster's files by the variables that are set here.
    fn variant(&self, admitted: &Request, staged: &Staged) -> Request {
        let mut variables =
            vec![(DIRECTORY_VARIABLE, &staged.directory), (CLUSTER_VARIABLE, &staged.cluster)];
        if let Some(search_path) = &self.search_path {
            variables.push((PATH_VARIABLE, search_path));
        }
        let mut variant = Request { script: JOB_SCRIPT.into(), ..admitted.clone() };
        variant
            .variables
            .extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value.clone())));
        let has_own_directory = staged.directory != self.request.directory;
        variant.directory = has_own_directory.then(|| staged.directory.clone());
        variant
    }
}

/// Returns the error for a launch that no cluster takes. If every group was refused for the same
/// reason, that is the error. Otherwise the error lists each cluster's reason.
fn refusal(mut errors: Vec<RequestError>, ruled_out: &[RuledOut]) -> RequestError {
    match errors.pop() {
        Some(last) if errors.iter().all(|error| error.problem == last.problem) => last,
        _ => ErrorKind::Refused.of(routing::refusal(ruled_out)),
    }
}

impl AppSessions {
    async fn draft_group(
        self: &Arc<Self>,
        launch: &StagedLaunch<'_>,
        group: &Staged,
        notes: &mut SubmitNotes,
    ) -> Result<Draft, RequestError> {
        let submission = launch.submission(group);
        // The files are on the daemon's host, wherever the request came from.
        let mut caller = launch.caller.clone();
        caller.principal.is_remote = false;
        let batch = parse_submission(&caller, &submission, None)?;
        let mut group_remarks =
            SubmitNotes { warnings: batch.warnings.clone(), ..SubmitNotes::default() };
        let draft = self
            .broker
            .admission
            .draft(launch.site, &caller, &submission, batch, Recency::Fresh, &mut group_remarks)
            .await;
        let draft = draft.map_err(|error| group_remarks.added_to(error))?;
        if draft.job.is_array() {
            return Err(ErrorKind::Refused
                .because("an app cannot be an array", "take that out of its submit file"));
        }
        notes.absorb(group_remarks);
        Ok(draft)
    }

    /// Returns the launch's job, not yet stored. `ruled_out` holds the clusters that the form or
    /// the staging has already excluded.
    pub(crate) async fn draft_launch(
        self: &Arc<Self>,
        launch: &StagedLaunch<'_>,
        mut ruled_out: Vec<RuledOut>,
        notes: &mut SubmitNotes,
    ) -> Result<Draft, RequestError> {
        let mut drafts = Vec::new();
        let mut errors = Vec::new();
        let mut variants = BTreeMap::new();
        for group in launch.groups() {
            match self.draft_group(launch, group, notes).await {
                Ok(draft) => {
                    let routing = &draft.job.routing;
                    ruled_out.extend(routing.ruled_out.iter().cloned());
                    // The policy may have sent the submission to a cluster of another group. That
                    // cluster's own group takes precedence.
                    for staged in launch.staged {
                        let cluster = &staged.cluster;
                        if routing.candidates.contains(cluster)
                            && (is_same_group(staged, group) || !variants.contains_key(cluster))
                        {
                            variants
                                .insert(cluster.clone(), launch.variant(&draft.request, staged));
                        }
                    }
                    drafts.push(draft);
                }
                Err(error) => {
                    let problem = &error.problem;
                    let why = [vec![problem.message.clone()], problem.details.clone()].concat();
                    for cluster in launch.clusters_in(group) {
                        ruled_out.push(RuledOut::new(
                            cluster,
                            format!("was refused: {}", why.join("; ")),
                        ));
                    }
                    errors.push(error);
                }
            }
        }
        let routings: Vec<_> =
            drafts.iter().map(|draft| Routing::clone(&draft.job.routing)).collect();
        for cluster in routings.iter().flat_map(|routing| &routing.candidates) {
            if !variants.contains_key(cluster) {
                ruled_out.push(RuledOut::new(cluster, "is not one of the app's clusters"));
            }
        }
        let mut draft = match drafts.into_iter().next() {
            Some(first) if !variants.is_empty() => first,
            _ => return Err(refusal(errors, &ruled_out)),
        };

        ruled_out.retain(|excluded| !variants.contains_key(&excluded.cluster));
        let app_name = &launch.request.app.name;
        let clusters = launch.staged.iter().map(|staged| staged.cluster.clone());
        let candidates = clusters.filter(|name| variants.contains_key(name)).collect();
        let job = &mut draft.job;
        onequeue_model::admission::route_app(job, app_name, candidates, ruled_out, &routings);
        draft.request.variants = variants;
        job.routing.ask_for(&draft.request);
        Ok(draft)
    }
}
