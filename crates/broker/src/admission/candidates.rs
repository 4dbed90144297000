//! Narrows a job's clusters to those that could ever run it, and refuses a job that none could.

use onequeue_model::routing::{self, Routing, RuledOut};
use onequeue_model::{NativeOption, Problem, Request};

use super::Admission;
use crate::clusters::{ManagedCluster, Recency, SiteSnapshot, doubts};

fn not_for(cluster: &str, scheduler: &str, option: &NativeOption) -> Problem {
    let message = format!("--{} has no effect on {cluster}, which is not {scheduler}", option.name);
    Problem::new(message, "leave that cluster out of -M if the job depends on it").at(&option.place)
}

/// Why a cluster has no way to say what the job asks for, as far as it has described itself.
fn inexpressible(site: &SiteSnapshot, name: &str, request: &Request) -> Option<RuledOut> {
    let ManagedCluster { spec, cluster } = site.clusters.get(name)?;
    let (name_map, description) = (&spec.file.name_map, spec.description.as_ref()?);
    let (asked, options) =
        (name_map.resources(&request.resources), name_map.options(&request.options));
    let problem = cluster.adapter.check_resources(&asked, &options, description).err()?;
    Some(RuledOut::because(name, problem))
}

impl Admission {
    /// Warns of the limits that the job passes only if its QOS or reservation lifts them.
    fn lifted_limits(&self, site: &SiteSnapshot, routing: &Routing) -> Vec<Problem> {
        let hint = "it waits for ever there unless its QOS or reservation lifts that limit";
        self.clusters.with_snapshots(site, |snapshots| {
            let lifted = |name: &String| {
                snapshots
                    .get(name.as_str())?
                    .lifted_limit(routing.resources_on(name))
                    .map(|it| format!("{name} {it}"))
            };
            routing.candidates.iter().filter_map(lifted).map(|it| Problem::new(it, hint)).collect()
        })
    }

    /// Returns warnings about the job and its clusters.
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
            let (adapter, mut options) = (&managed.cluster.adapter, Vec::new());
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
                    let all = all.chain(doubts(site, managed));
                    warnings.extend(all.filter(|it| !warnings.contains(it)).collect::<Vec<_>>());
                    routing.candidates.push(name);
                }
                Err(problem) => routing.ruled_out.push(RuledOut::because(&name, problem)),
            }
        }

        let objections = || -> Vec<RuledOut> {
            // A cluster may have described itself only just now.
            let latest = self.clusters.snapshot();
            self.clusters.with_snapshots(site, |snapshots| {
                let objection = |name: &String| {
                    let lacking =
                        snapshots.get(name.as_str())?.objection(name, routing.resources_on(name));
                    lacking.or_else(|| inexpressible(&latest, name, request.on(name)?))
                };
                routing.candidates.iter().filter_map(objection).collect()
            })
        };
        // A choice, a first look and a refusal are each worth a look at the clusters as they are now.
        let unseen =
            routing.candidates.iter().any(|name| self.clusters.loads.layout(name).is_none());
        if recency == Recency::LastKnown {
            self.clusters.await_first_loads(site, &routing.candidates).await;
        } else if routing.candidates.len() > 1 || unseen || !objections().is_empty() {
            self.clusters.await_loads(site, &routing.candidates).await;
        }
        let objections = objections();
        routing.candidates.retain(|name| objections.iter().all(|it| it.cluster != *name));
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
