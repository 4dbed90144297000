//! Runs the site's `policy.lua` on a job, and applies the changes that the policy makes.

use std::collections::BTreeMap;

use onequeue_model::{Bytes, NativeOption, Problem};
use onequeue_policy::{self as policy, Fields, ScriptInput};
use onequeue_slurm_syntax::sbatch::Options;
use serde_json::{Value, json};

use super::Admission;
use crate::access::Caller;
use crate::clusters::{SiteSnapshot, members_of};

/// The parts of a job that the policy sees.
pub struct PolicyInput<'a> {
    pub given: Vec<NativeOption>,
    /// The parsed form of `given`.
    pub options: Options,
    pub name: &'a str,
    pub directory: &'a str,
    pub script: &'a [u8],
    pub arguments: &'a [Bytes],
    pub environment: &'a BTreeMap<String, Bytes>,
    /// The submitter's `ONEQUEUE_CLUSTER`.
    pub login: Option<&'a str>,
}

#[derive(Default)]
pub struct PolicyResult {
    pub options: Options,
    /// The variables that the policy has changed. `None` means that the policy removed the
    /// variable.
    pub variables: Vec<(String, Option<String>)>,
    pub messages: Vec<String>,
    pub warnings: Vec<Problem>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn changed_variables(before: &Fields, after: &Fields) -> Vec<(String, Option<String>)> {
    let all = |fields: &Fields| {
        fields.get("environment").and_then(Value::as_object).cloned().unwrap_or_default()
    };
    let before = all(before);
    let after = all(after);
    let removed =
        before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name.clone(), None));
    let set = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
    let set = set.map(|(name, value)| {
        (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    });
    let sound =
        |(name, value): &(String, String)| !name.contains(['=', '\0']) && !value.contains('\0');
    removed.chain(set.filter(sound).map(|(name, value)| (name, Some(value)))).collect()
}

impl Admission {
    pub async fn apply_policy(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        input: PolicyInput<'_>,
    ) -> Result<PolicyResult, Problem> {
        let Some(source) = site.config.policy.clone().transpose()? else {
            return Ok(PolicyResult { options: input.options, ..PolicyResult::default() });
        };
        let policy_request = self.policy_request(site, caller, source, &input).await;
        let ruling = {
            let _turn = self.policy_slots.acquire().await;
            policy::run(&policy_request, site.deadline()).await?
        };
        ruling.for_log.iter().for_each(|line| tracing::info!(line, "policy.lua"));
        if let Some(refusal) = ruling.refusal {
            return Err(refusal);
        }
        let (given, warnings) =
            policy::amend(input.given, &policy_request.job_desc, &ruling.job_desc)?;
        let variables = changed_variables(&policy_request.job_desc, &ruling.job_desc);
        Ok(PolicyResult {
            options: Options::of(&given)?,
            variables,
            messages: ruling.for_user,
            warnings,
        })
    }

    /// Returns the error that would fail every job, if merely loading the policy shows one.
    pub async fn policy_fault(&self, site: &SiteSnapshot) -> Option<Problem> {
        match site.config.policy.clone()? {
            Ok(source) => {
                let _turn = self.policy_slots.acquire().await;
                policy::load_error(source, site.deadline()).await
            }
            Err(unread) => Some(unread),
        }
    }

    async fn policy_request(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        source: String,
        input: &PolicyInput<'_>,
    ) -> ScriptInput {
        let home = caller.home_cluster(site, input.login).ok().map(|(home, _)| home);
        let names: Vec<String> = site.config.clusters.keys().cloned().collect();
        self.clusters.await_first_loads(site, &names).await;

        let mut part_list = BTreeMap::new();
        let members = members_of(site, home.as_deref().unwrap_or_default());
        for layout in members.iter().filter_map(|name| self.clusters.loads.layout(name)) {
            for partition in &layout.partitions {
                part_list
                    .entry(partition.name.clone())
                    .or_insert_with(|| policy::describe_partition(partition, &layout));
            }
        }

        let environment: BTreeMap<_, _> =
            input.environment.iter().map(|(name, value)| (name, text(value))).collect();
        let mut job_desc = policy::describe(&input.given, &input.options.resources);
        for (field, value) in [
            ("name", json!(input.name)),
            ("work_dir", json!(input.directory)),
            ("script", json!(text(input.script))),
            ("environment", json!(environment)),
            ("user_id", json!(caller.owner().uid)),
            ("user_name", json!(caller.owner().name)),
            ("group_id", json!(caller.user.gid)),
        ] {
            job_desc.insert(field.to_owned(), value);
        }
        let argv = [input.name.to_owned()]
            .into_iter()
            .chain(input.arguments.iter().map(|word| text(word)))
            .collect();
        let clusters = site.config.clusters.iter().map(|(name, config)| {
            let cluster = self.query.cluster_view(site, caller, name, config);
            let reachable = cluster.reachable == Some(true);
            // The site wrote the policy, so the counts include jobs that the submitter cannot see.
            let backlog = self.jobs.ledger.backlog(name);
            let entry = json!({
                "name": name,
                "features": cluster.features,
                "federations": cluster.federations,
                "reachable": reachable,
                "drained": cluster.drained,
                "available": reachable && !cluster.drained && !cluster.set_aside,
                "nodes": cluster.capacity.map_or(0, |capacity| capacity.nodes),
                "cpus": cluster.capacity.map_or(0, |capacity| capacity.cpus),
                "idle_cpus": cluster.capacity.map_or(0, |capacity| capacity.idle_cpus),
                "running": backlog.running,
                "waiting": backlog.waiting,
            });
            (name.clone(), entry)
        });
        ScriptInput {
            source,
            job_desc,
            argv,
            part_list,
            submit_uid: caller.owner().uid,
            home,
            clusters: clusters.collect(),
            load_only: false,
        }
    }
}
