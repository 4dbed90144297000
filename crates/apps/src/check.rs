//! `onequeue apps check`: renders an app with its default values, and submits nothing.

use std::collections::BTreeMap;
use std::path::Path;

use onequeue_model::Problem;
use onequeue_slurm_syntax::sbatch;
use serde_json::json;

use crate::form::{CLUSTER, Form, Values};
use crate::value::all_given;
use crate::{
    App, AppContext, Cluster, Definition, Folder, Panel, PanelInput, RenderRequest, Staged,
};
use crate::{definition, panels, prepare, registry};

#[derive(Debug, Default)]
pub struct Report {
    /// The name of the app, or the names of its sub-apps.
    pub apps: Vec<String>,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

fn add(list: &mut Vec<Problem>, problem: Problem) {
    if !list.contains(&problem) {
        list.push(problem);
    }
}

impl Report {
    fn not_configured(&mut self, cluster: &str, place: String) {
        let message = format!("no cluster named {cluster} is configured for you");
        if self.warnings.iter().all(|warning| warning.message != message) {
            let hint = "it was checked as if for Slurm; add the cluster's file, or name another";
            self.warnings.push(Problem::new(message, hint).at(place));
        }
    }

    /// Returns the context with a placeholder for each cluster that the form names, if the site has
    /// none of them.
    fn with_placeholders(&mut self, context: &AppContext, definition: &Definition) -> AppContext {
        let mut extended = context.clone();
        let named = all_given(&definition.keys[CLUSTER]);
        let has_any = !context.all_matching(named.iter().map(String::as_str)).is_empty();
        for name in named.into_iter().filter(|name| context.matching(name).is_empty()) {
            self.not_configured(&name, definition.place_of(&name));
            let keys = json!({"job": {"adapter": "slurm"}});
            if !has_any {
                extended.clusters.push(Cluster {
                    id: name.clone(),
                    title: name,
                    keys,
                    ..Cluster::default()
                });
            }
        }
        extended
    }

    fn try_panels(
        &mut self,
        context: &AppContext,
        request: &RenderRequest,
        definition: &Definition,
        staged: &Staged,
    ) {
        let connection = [
            ("host", "node1"),
            ("port", "8080"),
            ("password", "secret"),
            ("display", "1"),
            ("websocket", "8081"),
        ];
        let published = staged
            .script
            .lines()
            .filter_map(|line| line.strip_prefix("_published=(")?.strip_suffix(')'));
        let published = published.flat_map(|names| names.split(' ')).map(|name| (name, "value"));
        let now = jiff::Timestamp::now().as_second();
        let session = json!({
            "id": request.id, "job_id": "1", "cluster_id": staged.cluster, "token": request.app.token(),
            "title": request.title, "created_at": now, "completed_at": now, "status": "running",
            "staged_root": staged.directory, "app": {"title": request.title, "token": request.app.token()},
            "user_context": request.per_cluster.first().map(|variant| &variant.values),
            "info": {
                "allocated_nodes": ["node1"], "procs": 1, "gpus": 0, "queue_name": "batch",
                "accounting_id": null, "wallclock_time": 0, "wallclock_limit": 3600, "dispatch_time": now,
            },
        });
        let connection =
            published.chain(connection).map(|(name, value)| (name.to_owned(), value.to_owned()));
        let input = PanelInput {
            folder: request.app.folder.clone(),
            view: definition.view.clone(),
            session,
            connection: Some(connection.collect()),
            has_ended: true,
        };
        let panels = panels::render(context, &input);
        if let Some(Panel::Failed(problem)) = panels.view {
            add(&mut self.errors, problem);
        }
        // These panels may read files that only a real run writes, and the app works without them.
        for note in panels.notes {
            if let Panel::Failed(problem) = note {
                add(&mut self.warnings, problem);
            }
        }
    }

    fn try_app(&mut self, site: &AppContext, app: App, scratch: &Path) -> Result<(), Problem> {
        let definition = definition::read(site, &app)?;
        let context = &self.with_placeholders(site, &definition);
        let form = Form::new(&definition, context, &[])?;
        form.warnings.iter().for_each(|warning| add(&mut self.warnings, warning.clone()));
        let defaults = Values::new();
        let mut per_cluster = Vec::new();
        for cluster in form.clusters_for(&defaults) {
            let (form_values, errors) = form.values_for(&cluster, &defaults);
            for (field, message) in errors {
                let problem = Problem::new(
                    message,
                    "users have to change it, unless it gets a 'value' that fits",
                );
                add(&mut self.warnings, problem.at(definition.place_of(&field)));
            }
            per_cluster.push(form_values);
        }
        let request = RenderRequest {
            submit: definition.submit.clone(),
            title: definition.title(&app),
            id: "00000000-0000-4000-8000-000000000000".to_owned(),
            directory: scratch.join(&app.name).display().to_string(),
            elsewhere: BTreeMap::new(),
            per_cluster,
            ruled_out_by_form: BTreeMap::new(),
            is_check: true,
            app,
        };
        let prepared = prepare::prepare(context, &request)?;
        for (cluster, problem) in prepared.failed {
            let message = format!("it cannot run on {cluster}: {}", problem.message);
            add(&mut self.warnings, Problem { message, ..problem });
        }
        let submit =
            request.submit.last().map(|file| request.app.folder.path(file).display().to_string());
        let submit = submit.unwrap_or(definition.place.clone());
        for staged in &prepared.staged {
            match staged.cluster.as_str() {
                "" => add(&mut self.warnings, site.no_cluster(&[]).at(&definition.place)),
                id if site.cluster(id).is_none() && context.cluster(id).is_none() => {
                    self.not_configured(id, submit.clone())
                }
                _ => {}
            }
            let read = sbatch::read(
                "the job's script",
                staged.script.as_bytes(),
                &BTreeMap::new(),
                &staged.options,
            );
            // This is only a warning, since the job may lack nothing but a value that the user must
            // fill in.
            if let Err(error) = read {
                let problem = Problem::from(error);
                let message =
                    format!("with the defaults, the job would be refused: {}", problem.message);
                add(&mut self.warnings, Problem::new(message, problem.hint).at(&submit));
            }
        }
        if let Some(staged) = prepared.staged.first() {
            self.try_panels(context, &request, &definition, staged);
        }
        Ok(())
    }
}

/// Checks the app in `dir`, which is an absolute path. Rendered files go under `scratch`.
pub fn check(context: &AppContext, dir: &Path, scratch: &Path) -> Report {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let mut report = Report::default();
    let apps = registry::in_folder(context, &name, &Folder::Disk(dir.to_owned()));
    if apps.is_empty() {
        let problem = Problem::new(
            "it has no form.yml or form.yml.erb that you may read",
            "name an app's folder",
        );
        report.errors.push(problem.at(dir.display()));
    }
    for app in apps {
        report.apps.push(app.name.clone());
        if let Err(problem) = report.try_app(context, app, scratch) {
            add(&mut report.errors, problem);
        }
    }
    report
}
