//! Narrows a job's clusters to those that could ever run it, and refuses a job that none could.

use onequeue_model::route::{self, Routing, RuledOut};
use onequeue_model::{Problem, Request};

use crate::Broker;
use crate::clusters::doubts;
use crate::site::Site;

impl Broker {
    /// Returns warnings about the job and its clusters.
    pub(crate) async fn admit(
        &self,
        site: &Site,
        routing: &mut Routing,
        request: &Request,
    ) -> Result<Vec<Problem>, Problem> {
        let mut warnings = Vec::new();
        for name in std::mem::take(&mut routing.candidates) {
            let Some(followed) = site.clusters.get(&name) else { continue };
            match followed
                .cluster
                .adapter
                .check(&followed.plan.file.dialect.options(&request.options))
            {
                Ok(about_options) => {
                    let all = about_options.into_iter().chain(doubts(site, followed));
                    warnings.extend(all.filter(|it| !warnings.contains(it)).collect::<Vec<_>>());
                    routing.candidates.push(name);
                }
                Err(problem) => routing.ruled_out.push(RuledOut::because(&name, problem)),
            }
        }

        let objections = || -> Vec<RuledOut> {
            self.with_outlooks(site, |outlooks| {
                let objection = |name: &String| {
                    outlooks.get(name.as_str())?.objection(name, &routing.resources)
                };
                routing.candidates.iter().filter_map(objection).collect()
            })
        };
        // A choice, a first look and a refusal are each worth a look at the clusters as they are now.
        let unseen = routing.candidates.iter().any(|name| self.forecasts.layout(name).is_none());
        if routing.candidates.len() > 1 || unseen || !objections().is_empty() {
            self.await_loads(site, &routing.candidates).await;
        }
        let objections = objections();
        routing.candidates.retain(|name| objections.iter().all(|it| it.cluster != *name));
        routing.ruled_out.extend(objections);
        if routing.candidates.is_empty() {
            Err(route::refusal(&routing.ruled_out))
        } else {
            Ok(warnings)
        }
    }
}
