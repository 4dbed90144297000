//! Renders a launch for each cluster that it may run on.
//!
//! Each cluster's files go in `.clusters/ID` of the launch's directory. The attempt that wins the
//! start gate copies its cluster's files up, so that the app finds them where Open OnDemand would
//! have put them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use onequeue_model::Problem;
use onequeue_model::routing::RuledOut;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::files::{MAIN_SCRIPT, copy_template, make_directory, write};
use crate::form::{CLUSTER, ClusterValues, Values, options_of};
use crate::ruby::{Renderer, Scope};
use crate::script::Template;
use crate::value::{all_given, entries, given, merge, without_nulls};
use crate::{App, AppContext, Cluster, native, options, script};

/// Everything that is needed to render a launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RenderRequest {
    pub app: App,
    pub submit: Vec<PathBuf>,
    pub title: String,
    /// The launch's UUID.
    pub id: String,
    pub directory: String,
    /// The clusters on other storage, each with the launch's directory there if that is known.
    pub elsewhere: BTreeMap<String, Option<String>>,
    pub per_cluster: Vec<ClusterValues>,
    /// The clusters whose rules the values break.
    pub ruled_out_by_form: BTreeMap<String, Problem>,
    /// Whether this is only `apps check`, which accepts a cluster that is not configured.
    pub is_check: bool,
}

/// A launch as rendered for one cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub cluster: String,
    pub directory: String,
    pub template: Template,
    pub values: Values,
    /// The script that runs the app, with any `#SBATCH` lines.
    pub script: String,
    /// The sbatch options to give in addition to those lines.
    pub options: Vec<String>,
    pub environment: Vec<(String, String)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Prepared {
    pub staged: Vec<Staged>,
    pub failed: Vec<(String, Problem)>,
    /// The clusters that were left out, because the launch's directory there is not known.
    pub unplaced: Vec<String>,
    /// The federation that the submit file names, if it names one.
    pub federation: Option<String>,
}

impl Prepared {
    pub fn ruled_out(&self) -> impl Iterator<Item = RuledOut> {
        let reason = |problem: &Problem| {
            Problem::new(format!("cannot have the app: {problem}"), &problem.hint)
        };
        self.failed
            .iter()
            .map(move |(cluster, problem)| RuledOut::because(cluster, reason(problem)))
    }
}

/// The submit files, rendered with one cluster's values.
struct RenderedSubmit {
    keys: Value,
    options: Vec<String>,
    clusters: Vec<Cluster>,
}

struct Preparer<'a> {
    context: &'a AppContext,
    request: &'a RenderRequest,
    renderer: Renderer<'a>,
    done: Prepared,
}

/// Returns the directory, within the launch's, in which a cluster's files wait.
pub fn files_of(cluster: &str) -> String {
    format!(".clusters/{cluster}")
}

/// Returns the text of `user_defined_context.json`. It has one field on each line, in the form's
/// order, since some sites' scripts rely on that.
fn context_file(form_values: &ClusterValues) -> String {
    let line =
        |name: &String| format!("  {}: {}", json!(name), json!(form_values.values.get(name)));
    format!("{{\n{}\n}}\n", form_values.chosen.iter().map(line).collect::<Vec<_>>().join(",\n"))
}

impl Preparer<'_> {
    fn directory_on(&self, cluster: &str) -> Option<&str> {
        self.request.elsewhere.get(cluster).map_or(Some(&self.request.directory), Option::as_deref)
    }

    /// Locates a problem at the line of `key` in the last submit file.
    fn at_submit(&self, problem: Problem, key: &str) -> Problem {
        let folder = &self.request.app.folder;
        let Some(file) = self.request.submit.last() else {
            return Problem { place: None, ..problem };
        };
        let line = folder
            .text(file)
            .ok()
            .and_then(|text| text.lines().position(|line| line.trim().starts_with(key)));
        let line = line.map(|index| format!(":{}", index + 1)).unwrap_or_default();
        problem.at(format!("{}{line}", folder.path(file).display()))
    }

    fn render_submit(&mut self, form_values: &ClusterValues) -> Result<RenderedSubmit, Problem> {
        let context = self.context;
        let mut scheduler = context
            .cluster(&form_values.cluster)
            .map(|cluster| cluster.scheduler)
            .unwrap_or_default();
        let mut names = json!(form_values.values);
        names["staged_root"] =
            self.directory_on(&form_values.cluster).unwrap_or(&self.request.directory).into();
        let scope = Scope::Lenient(names);
        let mut rendered = json!({});
        for file in &self.request.submit {
            merge(&mut rendered, self.renderer.map(file, &scope)?);
        }
        let mut named = all_given(&rendered[CLUSTER]);
        if let Some(first) = context.all_matching(named.iter().map(String::as_str)).first() {
            scheduler = first.scheduler;
        }
        let mut keys = options_of(&form_values.values, scheduler);
        // An empty section in the submit file does not remove the fields' keys.
        merge(&mut keys, without_nulls(entries(&rendered)));

        let native = native::read(&keys["script"]["native"], scheduler, context);
        let native = native.map_err(|problem| self.at_submit(problem, "native"))?;
        let mut options = options::of_script(&keys["script"])
            .map_err(|problem| self.at_submit(problem, "script"))?;
        options.extend(form_values.options.iter().cloned().chain(native.options));
        if named.is_empty() {
            named.extend(Some(form_values.cluster.clone()).filter(|cluster| !cluster.is_empty()));
        }
        match &native.clusters[..] {
            [] => {}
            [all] if all == "all" => {
                let shared = context
                    .federations
                    .iter()
                    .filter(|(_, members)| members.iter().any(|member| named.contains(member)));
                named.extend(shared.map(|(name, _)| name.clone()).collect::<Vec<_>>());
            }
            _ => named = native.clusters,
        }
        let federation = named.iter().find(|name| context.federations.contains_key(*name));
        self.done.federation = self.done.federation.take().or(federation.cloned());
        let mut clusters: Vec<_> =
            context.all_matching(named.iter().map(String::as_str)).into_iter().cloned().collect();
        match clusters.is_empty() {
            true if self.request.is_check => {
                clusters.push(Cluster {
                    id: named.first().cloned().unwrap_or_default(),
                    ..Cluster::default()
                });
            }
            true => return Err(self.at_submit(context.no_cluster(&named), CLUSTER)),
            false => {}
        }
        Ok(RenderedSubmit { keys, options, clusters })
    }

    fn stage(
        &mut self,
        form_values: &ClusterValues,
        submit: &RenderedSubmit,
        cluster: &Cluster,
        directory: String,
    ) -> Result<Staged, Problem> {
        let request = self.request;
        let script = &submit.keys["script"];
        let batch_connect = &submit.keys["batch_connect"];
        let (template, section) =
            Template::of(batch_connect).map_err(|problem| self.at_submit(problem, "template"))?;
        let both = entries(&cluster.keys["batch_connect"][section]).chain(entries(batch_connect));
        let keys = without_nulls(both);
        let shell = given(&script["shell_path"]).unwrap_or("/bin/bash".to_owned());
        let content = script::content(&keys, &shell, &directory, template);
        let content =
            content.map_err(|problem| match batch_connect["script_wrapper"].is_null() {
                true => problem.at(format!("the file of {}", cluster.id)),
                false => self.at_submit(problem, "script_wrapper"),
            })?;
        let environment = options::environment(script)?;

        let mut form_values = form_values.clone();
        form_values.values.entry(CLUSTER.to_owned()).and_modify(|value| {
            if value.is_empty() {
                value.clone_from(&cluster.id);
            }
        });
        let session = json!({
            "id": request.id, "job_id": null, "cluster_id": cluster.id, "token": request.app.token(),
            "title": request.title, "created_at": jiff::Timestamp::now().as_second(),
            "staged_root": directory, "user_context": form_values.values, "status": "queued",
            "app": {"title": request.title, "token": request.app.token(), "root": request.app.folder.path("")},
        });
        let to = Path::new(&request.directory).join(files_of(&cluster.id));
        make_directory(&to)?;
        write(&to.join("user_defined_context.json"), context_file(&form_values), 0o600)?;
        let scope = Scope::Template { context: json!(form_values.values), session };
        copy_template(&mut self.renderer, &request.app.folder, &to, &scope)?;
        if keys["run_script"].is_null() && to.join(MAIN_SCRIPT).symlink_metadata().is_err() {
            let problem = Problem::new(
                "the app has no script.sh",
                "add one, or a script.sh.erb, that runs it",
            );
            return Err(problem.at(request.app.folder.path("template").display()));
        }
        let workdir = given(&script["workdir"]);
        write(
            &to.join(script::START),
            script::start(&form_values.values, &environment, &shell, workdir.as_deref()),
            0o600,
        )?;
        write(&to.join(script::CONTENT), &content, 0o700)?;
        write(&to.join("job_script_options.json"), format!("{script:#}\n"), 0o600)?;

        let usual = [
            format!("--job-name=sys/dashboard/{}", request.app.token()),
            format!("--output={}/{}", request.directory.replace('%', "%%"), script::OUTPUT),
        ];
        let options = usual.into_iter().chain(submit.options.iter().cloned()).collect();
        Ok(Staged {
            cluster: cluster.id.clone(),
            directory,
            template,
            values: form_values.values,
            script: content,
            options,
            environment,
        })
    }

    /// Stages the clusters that one set of values leads to. Skips those in `reserved`, which have
    /// values of their own, and returns whether it skipped any.
    fn stage_all(
        &mut self,
        form_values: &ClusterValues,
        reserved: &[&str],
    ) -> Result<bool, Problem> {
        let submit = self.render_submit(form_values)?;
        let mut has_skipped = false;
        for cluster in &submit.clusters {
            let Prepared { staged, failed, unplaced, .. } = &self.done;
            let known = staged
                .iter()
                .map(|done| &done.cluster)
                .chain(failed.iter().map(|failure| &failure.0));
            if known.chain(unplaced).any(|id| *id == cluster.id) {
                continue;
            }
            match self.directory_on(&cluster.id).map(str::to_owned) {
                _ if cluster.id != form_values.cluster
                    && reserved.contains(&cluster.id.as_str()) =>
                {
                    has_skipped = true
                }
                _ if let Some(problem) = self.request.ruled_out_by_form.get(&cluster.id) => {
                    self.done.failed.push((cluster.id.clone(), problem.clone()));
                }
                None => self.done.unplaced.push(cluster.id.clone()),
                Some(directory) => {
                    let began = Instant::now();
                    match self.stage(form_values, &submit, cluster, directory) {
                        Ok(staged) => self.done.staged.push(staged),
                        Err(problem) => self.fail(&cluster.id, problem, began)?,
                    }
                }
            }
        }
        Ok(has_skipped)
    }

    /// Records a cluster's failure. After a timeout it fails the whole launch, so as not to wait
    /// again for the next cluster.
    fn fail(&mut self, cluster: &str, problem: Problem, began: Instant) -> Result<(), Problem> {
        if began.elapsed().as_secs() >= self.context.settings.render_seconds.get().into() {
            return Err(problem);
        }
        self.done.failed.push((cluster.to_owned(), problem));
        Ok(())
    }

    fn run(mut self) -> Result<Prepared, Problem> {
        let request = self.request;
        make_directory(request.directory.as_ref())?;
        let targeted: Vec<&str> =
            request.per_cluster.iter().map(|variant| variant.cluster.as_str()).collect();
        let mut again = Vec::new();
        for form_values in &request.per_cluster {
            let began = Instant::now();
            match self.stage_all(form_values, &targeted) {
                Ok(true) => again.push(form_values),
                Ok(false) => {}
                Err(problem) => self.fail(&form_values.cluster, problem, began)?,
            }
        }
        // A skipped cluster's own values may have led to a different cluster.
        if let Some(form_values) = again.first() {
            self.stage_all(form_values, &[])?;
        }
        match self.done.failed.first() {
            Some((_, problem)) if self.done.staged.is_empty() && self.done.unplaced.is_empty() => {
                Err(problem.clone())
            }
            _ => Ok(self.done),
        }
    }
}

/// Renders the launch. Removes its directory on failure.
pub(crate) fn prepare(context: &AppContext, request: &RenderRequest) -> Result<Prepared, Problem> {
    let renderer = Renderer::new(context, &request.app.folder);
    let done = Prepared::default();
    let prepared = Preparer { context, request, renderer, done }.run();
    prepared.inspect_err(|_| drop(fs::remove_dir_all(&request.directory)))
}
