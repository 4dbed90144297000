//! Renders a launch for each cluster that it may run on.
//!
//! Each cluster's files go in `.clusters/ID` of the launch's directory. The copy that wins the gate
//! moves its own up, so that the app finds them where Open OnDemand would have put them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use onequeue_model::Problem;
use onequeue_model::route::RuledOut;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::files::{MAIN_SCRIPT, copy_template, make_directory, write};
use crate::form::{CLUSTER, Values, Wish, options_of};
use crate::ruby::{Renderer, Scope};
use crate::script::Template;
use crate::value::{all_given, entries, given, merge, without_nulls};
use crate::{App, Cluster, World, native, options, script};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub app: App,
    pub submit: Vec<PathBuf>,
    pub title: String,
    /// The launch's UUID, and its directory.
    pub id: String,
    pub directory: String,
    /// The clusters on other storage, each with the directory there if that is known.
    pub elsewhere: BTreeMap<String, Option<String>>,
    pub wishes: Vec<Wish>,
    /// The clusters whose rules the values break.
    pub unfit: BTreeMap<String, Problem>,
    /// It is a check, to which a cluster that is not configured is as good as any.
    pub is_trial: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub cluster: String,
    pub directory: String,
    pub template: Template,
    pub values: Values,
    /// What runs the app, with any `#SBATCH` lines; and the options beside those.
    pub script: String,
    pub options: Vec<String>,
    pub environment: Vec<(String, String)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Prepared {
    pub staged: Vec<Staged>,
    pub failed: Vec<(String, Problem)>,
    /// The clusters that were left out, since their directories are not known.
    pub unplaced: Vec<String>,
    /// One that the submit file names.
    pub federation: Option<String>,
}

impl Prepared {
    pub fn ruled_out(&self) -> impl Iterator<Item = RuledOut> {
        let said = |it: &Problem| Problem::new(format!("cannot have the app: {it}"), &it.hint);
        self.failed.iter().map(move |(cluster, problem)| RuledOut::because(cluster, said(problem)))
    }
}

/// A submit file, rendered for one wish.
struct Asked {
    keys: Value,
    options: Vec<String>,
    clusters: Vec<Cluster>,
}

struct Preparing<'a> {
    world: &'a World,
    order: &'a Order,
    renderer: Renderer<'a>,
    done: Prepared,
}

/// Where a cluster's files wait, within the launch's directory.
pub fn files_of(cluster: &str) -> String {
    format!(".clusters/{cluster}")
}

/// One field to a line, in the form's order, since some sites read it so.
fn context_file(wish: &Wish) -> String {
    let line = |name: &String| format!("  {}: {}", json!(name), json!(wish.values.get(name)));
    format!("{{\n{}\n}}\n", wish.chosen.iter().map(line).collect::<Vec<_>>().join(",\n"))
}

impl Preparing<'_> {
    fn directory_on(&self, cluster: &str) -> Option<&str> {
        self.order.elsewhere.get(cluster).map_or(Some(&self.order.directory), Option::as_deref)
    }

    /// The place of a fault in what the submit files come to.
    fn at_submit(&self, problem: Problem, key: &str) -> Problem {
        let folder = &self.order.app.folder;
        let Some(file) = self.order.submit.last() else {
            return Problem { place: None, ..problem };
        };
        let line = folder
            .text(file)
            .ok()
            .and_then(|it| it.lines().position(|it| it.trim().starts_with(key)));
        let line = line.map(|index| format!(":{}", index + 1)).unwrap_or_default();
        problem.at(format!("{}{line}", folder.path(file).display()))
    }

    fn ask(&mut self, wish: &Wish) -> Result<Asked, Problem> {
        let world = self.world;
        let mut scheduler = world.cluster(&wish.cluster).map(|it| it.scheduler).unwrap_or_default();
        let mut names = json!(wish.values);
        names["staged_root"] =
            self.directory_on(&wish.cluster).unwrap_or(&self.order.directory).into();
        let (scope, mut own) = (Scope::Lenient(names), json!({}));
        for file in &self.order.submit {
            merge(&mut own, self.renderer.map(file, &scope)?);
        }
        let mut named = all_given(&own[CLUSTER]);
        if let Some(first) = world.all_matching(named.iter().map(String::as_str)).first() {
            scheduler = first.scheduler;
        }
        let mut keys = options_of(&wish.values, scheduler);
        // A section that is there but empty takes nothing away.
        merge(&mut keys, without_nulls(entries(&own)));

        let native = native::read(&keys["script"]["native"], scheduler, world);
        let native = native.map_err(|it| self.at_submit(it, "native"))?;
        let mut options =
            options::of_script(&keys["script"]).map_err(|it| self.at_submit(it, "script"))?;
        options.extend(wish.options.iter().cloned().chain(native.options));
        if named.is_empty() {
            named.extend(Some(wish.cluster.clone()).filter(|it| !it.is_empty()));
        }
        match &native.clusters[..] {
            [] => {}
            [all] if all == "all" => {
                let shared = world
                    .federations
                    .iter()
                    .filter(|(_, it)| it.iter().any(|it| named.contains(it)));
                named.extend(shared.map(|(name, _)| name.clone()).collect::<Vec<_>>());
            }
            _ => named = native.clusters,
        }
        let federation = named.iter().find(|it| world.federations.contains_key(*it));
        self.done.federation = self.done.federation.take().or(federation.cloned());
        let mut clusters: Vec<_> =
            world.all_matching(named.iter().map(String::as_str)).into_iter().cloned().collect();
        match clusters.is_empty() {
            true if self.order.is_trial => {
                clusters.push(Cluster {
                    id: named.first().cloned().unwrap_or_default(),
                    ..Cluster::default()
                });
            }
            true => return Err(self.at_submit(world.no_cluster(&named), CLUSTER)),
            false => {}
        }
        Ok(Asked { keys, options, clusters })
    }

    fn stage(
        &mut self,
        wish: &Wish,
        asked: &Asked,
        cluster: &Cluster,
        directory: String,
    ) -> Result<Staged, Problem> {
        let (order, script, own) =
            (self.order, &asked.keys["script"], &asked.keys["batch_connect"]);
        let (template, section) = Template::of(own).map_err(|it| self.at_submit(it, "template"))?;
        let both = entries(&cluster.keys["batch_connect"][section]).chain(entries(own));
        let keys = without_nulls(both);
        let shell = given(&script["shell_path"]).unwrap_or("/bin/bash".to_owned());
        let content = script::content(&keys, &shell, &directory, template);
        let content = content.map_err(|it| match own["script_wrapper"].is_null() {
            true => it.at(format!("the file of {}", cluster.id)),
            false => self.at_submit(it, "script_wrapper"),
        })?;
        let environment = options::environment(script)?;

        let mut wish = wish.clone();
        wish.values.entry(CLUSTER.to_owned()).and_modify(|it| {
            if it.is_empty() {
                it.clone_from(&cluster.id);
            }
        });
        let session = json!({
            "id": order.id, "job_id": null, "cluster_id": cluster.id, "token": order.app.token(),
            "title": order.title, "created_at": jiff::Timestamp::now().as_second(),
            "staged_root": directory, "user_context": wish.values, "status": "queued",
            "app": {"title": order.title, "token": order.app.token(), "root": order.app.folder.path("")},
        });
        let to = Path::new(&order.directory).join(files_of(&cluster.id));
        make_directory(&to)?;
        write(&to.join("user_defined_context.json"), context_file(&wish), 0o600)?;
        let scope = Scope::Template { context: json!(wish.values), session };
        copy_template(&mut self.renderer, &order.app.folder, &to, &scope)?;
        if keys["run_script"].is_null() && to.join(MAIN_SCRIPT).symlink_metadata().is_err() {
            let problem = Problem::new(
                "the app has no script.sh",
                "add one, or a script.sh.erb, that runs it",
            );
            return Err(problem.at(order.app.folder.path("template").display()));
        }
        let workdir = given(&script["workdir"]);
        write(
            &to.join(script::START),
            script::start(&wish.values, &environment, &shell, workdir.as_deref()),
            0o600,
        )?;
        write(&to.join(script::CONTENT), &content, 0o700)?;
        write(&to.join("job_script_options.json"), format!("{script:#}\n"), 0o600)?;

        let usual = [
            format!("--job-name=sys/dashboard/{}", order.app.token()),
            format!("--output={}/{}", order.directory.replace('%', "%%"), script::OUTPUT),
        ];
        let options = usual.into_iter().chain(asked.options.iter().cloned()).collect();
        Ok(Staged {
            cluster: cluster.id.clone(),
            directory,
            template,
            values: wish.values,
            script: content,
            options,
            environment,
        })
    }

    /// Stages the clusters that a wish leads to, but for those that are `left` to wishes of their own.
    /// Returns whether it left any.
    fn grant(&mut self, wish: &Wish, left: &[&str]) -> Result<bool, Problem> {
        let (asked, mut has_left) = (self.ask(wish)?, false);
        for cluster in &asked.clusters {
            let Prepared { staged, failed, unplaced, .. } = &self.done;
            let known = staged.iter().map(|it| &it.cluster).chain(failed.iter().map(|it| &it.0));
            if known.chain(unplaced).any(|it| *it == cluster.id) {
                continue;
            }
            match self.directory_on(&cluster.id).map(str::to_owned) {
                _ if cluster.id != wish.cluster && left.contains(&cluster.id.as_str()) => {
                    has_left = true
                }
                _ if let Some(problem) = self.order.unfit.get(&cluster.id) => {
                    self.done.failed.push((cluster.id.clone(), problem.clone()));
                }
                None => self.done.unplaced.push(cluster.id.clone()),
                Some(directory) => {
                    let began = Instant::now();
                    match self.stage(wish, &asked, cluster, directory) {
                        Ok(staged) => self.done.staged.push(staged),
                        Err(problem) => self.fail(&cluster.id, problem, began)?,
                    }
                }
            }
        }
        Ok(has_left)
    }

    /// One that hangs is not waited for again on the next cluster.
    fn fail(&mut self, cluster: &str, problem: Problem, began: Instant) -> Result<(), Problem> {
        if began.elapsed().as_secs() >= self.world.settings.render_seconds.get().into() {
            return Err(problem);
        }
        self.done.failed.push((cluster.to_owned(), problem));
        Ok(())
    }

    fn all(mut self) -> Result<Prepared, Problem> {
        let order = self.order;
        make_directory(order.directory.as_ref())?;
        let wished: Vec<&str> = order.wishes.iter().map(|it| it.cluster.as_str()).collect();
        let mut again = Vec::new();
        for wish in &order.wishes {
            let began = Instant::now();
            match self.grant(wish, &wished) {
                Ok(has_left) => again.extend(has_left.then_some(wish)),
                Err(problem) => self.fail(&wish.cluster, problem, began)?,
            }
        }
        // A cluster's own wish may have led elsewhere.
        if let Some(wish) = again.first() {
            self.grant(wish, &[])?;
        }
        match self.done.failed.first() {
            Some((_, problem)) if self.done.staged.is_empty() && self.done.unplaced.is_empty() => {
                Err(problem.clone())
            }
            _ => Ok(self.done),
        }
    }
}

/// Leaves no directory if it fails.
pub(crate) fn prepare(world: &World, order: &Order) -> Result<Prepared, Problem> {
    let (renderer, done) = (Renderer::new(world, &order.app.folder), Prepared::default());
    let prepared = Preparing { world, order, renderer, done }.all();
    prepared.inspect_err(|_| drop(fs::remove_dir_all(&order.directory)))
}
