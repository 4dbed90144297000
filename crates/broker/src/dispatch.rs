//! Makes the copies that are due on one cluster, one at a time and oldest first.
//!
//! The steps are: stage the directory, record the intent, open the gate, submit, record the answer.
//! The daemon may die between any two; the reconciler then finds the copy or shuts the gate on it.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_adapters::{Launch, random_token};
use onequeue_model::dispatch::{self, Submitted};
use onequeue_model::gate::Entry;
use onequeue_model::{Job, JobId, Poll};

use crate::cluster::Cluster;
use crate::{Broker, crash};

impl Broker {
    pub(crate) async fn dispatch(self: Arc<Self>, cluster: Arc<Cluster>) {
        while !cluster.is_stopped() {
            cluster.wake_dispatcher.notified().await;
            let now = Timestamp::now();
            let due = |job: &Job| dispatch::is_due(job, now) && job.home == cluster.name;
            for job in self.ledger.open_jobs(due) {
                if cluster.is_stopped() || !matches!(cluster.poll(), Poll::Answered(_)) {
                    break;
                }
                if let Some(_turn) = self.busy.take(job.id) {
                    self.make_copy(&cluster, job.id).await;
                }
            }
        }
    }

    /// Gives `None` if it stops short, which leaves the job to be tried again or recovered.
    async fn make_copy(&self, cluster: &Cluster, id: JobId) -> Option<()> {
        let site = self.site();
        let plan = &site.clusters.get(&cluster.name)?.plan;
        let scheduler = plan.description.as_ref()?;
        let job = self.ledger.open_job(id).filter(|job| dispatch::is_due(job, Timestamp::now()))?;
        let dir = PathBuf::from(&job.spool.as_ref()?.dir);
        crash::point("recorded");

        let staged = match self.ledger.read(move |records| records.request(id)).await {
            Ok(Some(request)) => match cluster.runner.stage(dir.clone(), &request).await {
                Ok(gate_index) => Ok((request, gate_index)),
                Err(error) => {
                    Err(format!("its directory {} cannot be made: {error}", dir.display()))
                }
            },
            Ok(None) => Err("the ledger has lost its script".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        let (request, gate_index) = match staged {
            Ok(staged) => staged,
            Err(why) => {
                let record = move |job: &mut Job, now| ((), dispatch::obstructed(job, &why, now));
                return self.stored(self.ledger.update(id, record).await)?;
            }
        };
        crash::point("staged");

        let token = random_token();
        let siblings = scheduler.siblings.iter().filter(|_| !plan.pins);
        let members: Vec<String> = [&scheduler.name].into_iter().chain(siblings).cloned().collect();
        let intent = (token.clone(), members.clone());
        let intend = self.ledger.update(id, move |job, now| {
            let due = dispatch::intend(job, &intent.0, intent.1, gate_index, now);
            (due.then(|| job.clone()), Vec::new())
        });
        let job = self.stored(intend.await)???;
        crash::point("intended");

        let open = Entry::Open(vec![token.clone()]);
        let not_sent = Submitted::NotSent;
        let result = match cluster.runner.append(dir.clone(), gate_index, open).await {
            Ok(true) => {
                crash::point("opened");
                let (job, request, token, dir) = (&job, &request, &token, dir.as_path());
                let launch = Launch { job, request, token, dir, scheduler, pin: plan.pins };
                cluster.adapter.submit(&launch).await
            }
            Ok(false) => not_sent("its gate was shut before it was sent".to_owned()),
            Err(error) => not_sent(format!("its gate cannot be opened: {error}")),
        };
        crash::point("submitted");

        let record = move |job: &mut Job, now| ((), dispatch::answered(job, &token, &result, now));
        self.stored(self.ledger.update(id, record).await)?;
        crash::point("answered");
        let members = members.iter().filter_map(|member| site.member(&cluster.name, member));
        members.for_each(|member| member.cluster.expect_change());
        Some(())
    }
}
