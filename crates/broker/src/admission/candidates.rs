//! Narrows a job's clusters to those that could ever run it, and refuses a job that none could.

use onequeue_model::routing::{self, Routing, RuledOut};
use onequeue_model::{NativeOption, Problem, Request};

use super::Admission;
use crate::clusters::{ManagedCluster, Recency, SiteSnapshot, file_warnings};

fn not_for(cluster: &str, scheduler: &str, option: &NativeOption) -> Problem {
    let message = format!("--{} has no effect on {cluster}, which is not {scheduler}", option.name);
    Problem::new(message, "leave that cluster out of -M if the job depends on it").at(&option.place)
}

/// Returns why the cluster's scheduler has no way to request the job's resources. Returns `None` if
/// it has one, or if the scheduler has not described itself yet.
fn unsupported_request(site: &SiteSnapshot, name: &str, request: &Request) -> Option<RuledOut> {
    let ManagedCluster { spec, cluster } = site.clusters.get(name)?;
    let name_map = &spec.file.name_map;
    let description = spec.description.as_ref()?;
    let asked = name_map.resources(&request.resources);
    let options = name_map.options(&request.options);
    let problem = cluster.adapter.check_resources(&asked, &options, description).err()?;
    Some(RuledOut::because(name, problem))
}

impl Admission {
    /// Warns about each limit that the job exceeds unless its QOS or reservation lifts the limit.
    fn lifted_limits(&self, site: &SiteSnapshot, routing: &Routing) -> Vec<Problem> {
        let hint = "it waits for ever there unless its QOS or reservation lifts that limit";
        self.clusters.with_snapshots(site, |snapshots| {
            let lifted = |name: &String| {
                snapshots
                    .get(name.as_str())?
                    .lifted_limit(routing.resources_on(name))
                    .map(|limit| format!("{name} {limit}"))
            };
            routing
                .candidates
                .iter()
                .filter_map(lifted)
                .map(|message| Problem::new(message, hint))
                .collect()
        })
    }

    /// Removes from `routing` the candidates that could never run the job, and fails if none is
    /// left. Returns warnings about the job and its clusters.
    pub async fn admit(
        &self,
        site: &SiteSnapshot,
        routing: &mut Routing,
        request: &Request,
        recency: Recency,
    ) -> Result<Vec<Problem>, Problem> {
        let mut warnings = Vec::new();
        routing.ask_for(request);
        for name in std::mem::take(&mut routing.candidates) {
            let Some(managed) = site.clusters.get(&name) else { continue };
            let Some(request) = request.on(&name) else {
                let problem = Problem::new(
                    "is not one that the app was prepared for",
                    "launch it there anew",
                );
                routing.ruled_out.push(RuledOut::because(&name, problem));
                continue;
            };
            let adapter = &managed.cluster.adapter;
            let mut options = Vec::new();
            let mut passed_over = Vec::new();
            for option in managed.spec.file.name_map.options(&request.options) {
                match option.addressee().filter(|_| adapter.own_option() != Some(&option.name)) {
                    Some(other) => passed_over.push(not_for(&name, other, &option)),
                    None => options.push(option),
                }
            }
            match adapter.check(&options) {
                Ok(about_options) => {
                    let all = about_options.into_iter().chain(passed_over);
                    let all = all.chain(file_warnings(site, managed));
                    warnings.extend(
                        all.filter(|warning| !warnings.contains(warning)).collect::<Vec<_>>(),
                    );
                    routing.candidates.push(name);
                }
                Err(problem) => routing.ruled_out.push(RuledOut::because(&name, problem)),
            }
        }

        let objections = || -> Vec<RuledOut> {
            // A cluster may have described itself since `site` was taken.
            let latest = self.clusters.snapshot();
            self.clusters.with_snapshots(site, |snapshots| {
                let objection = |name: &String| {
                    let lacking =
                        snapshots.get(name.as_str())?.objection(name, routing.resources_on(name));
                    lacking.or_else(|| unsupported_request(&latest, name, request.on(name)?))
                };
                routing.candidates.iter().filter_map(objection).collect()
            })
        };
        // Wait for fresh loads only where they matter: to choose between clusters, for a cluster
        // whose nodes are unknown, and before ruling a cluster out.
        let unseen =
            routing.candidates.iter().any(|name| self.clusters.loads.layout(name).is_none());
        if recency == Recency::LastKnown {
            self.clusters.await_first_loads(site, &routing.candidates).await;
        } else if routing.candidates.len() > 1 || unseen || !objections().is_empty() {
            self.clusters.await_loads(site, &routing.candidates).await;
        }
        let objections = objections();
        routing
            .candidates
            .retain(|name| objections.iter().all(|objection| objection.cluster != *name));
        routing.ruled_out.extend(objections);
        let latest = self.clusters.snapshot();
        let reach =
            |name: &String| Some((name.clone(), latest.clusters.get(name)?.spec.reach(name)));
        routing.members = routing.candidates.iter().filter_map(reach).collect();
        routing.members.retain(|_, members| members.len() > 1);
        warnings.extend(self.lifted_limits(site, routing));
        if routing.candidates.is_empty() {
            Err(routing::refusal(&routing.ruled_out))
        } else {
            Ok(warnings)
        }
    }
}
