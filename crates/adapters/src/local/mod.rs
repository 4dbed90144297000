//! The daemon's own machine, through the batch system in `onequeue_local`.

use async_trait::async_trait;
use onequeue_config::{LocalSettings, Paths};
use onequeue_exec::{Command, Runner, shell};
use onequeue_local::{LIST_ENDED_SECONDS, LocalCluster, QueueError};
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::lifecycle::CommandKind;
use onequeue_model::queue_order::Score;
use onequeue_model::usage::Share;
use onequeue_model::{Listing, NativeOption, Problem};
use onequeue_sched::setup::Weights;

use crate::capabilities::{FairShare, Inventory, InventoryText, NodeAccess, Priorities};
use crate::{
    Adapter, AdapterError, ListQuery, Refusal, SchedulerInfo, SubmitRequest, cancel_waiting,
};

pub(crate) struct Local(LocalCluster);

impl Local {
    pub fn new(name: &str, settings: &LocalSettings, paths: &Paths, runner: &Runner) -> Self {
        Self(LocalCluster::new(name, settings, paths, runner))
    }
}

impl From<QueueError> for AdapterError {
    fn from(error: QueueError) -> Self {
        Self(error.to_string())
    }
}

#[async_trait]
impl Adapter for Local {
    async fn describe(&self) -> Result<SchedulerInfo, AdapterError> {
        Ok(SchedulerInfo {
            name: self.0.name().to_owned(),
            controller: format!("local:{}", self.0.name()),
            queue_host: Some(onequeue_exec::host_name()),
            lists_ended_seconds: LIST_ENDED_SECONDS,
            ..SchedulerInfo::default()
        })
    }

    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        self.0.check(options)
    }

    async fn list(&self, _query: ListQuery<'_>) -> Result<Listing, AdapterError> {
        Ok(self.0.list().await?)
    }

    async fn submit(&self, submit: &SubmitRequest<'_>) -> Submitted {
        self.0.submit(&submit.run_spec()).await
    }

    async fn control(
        &self,
        instruction: &CommandKind,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        match instruction {
            CommandKind::Apply(action) => self.0.control(*action, native_ids).await?,
            CommandKind::CancelWaiting => {
                return cancel_waiting::by_holding(self, native_ids).await;
            }
            CommandKind::KeepTo(_) | CommandKind::Unpark(_) => {}
        }
        Ok(Vec::new())
    }

    async fn nodes(&self, _full: bool) -> Result<ClusterLayout, AdapterError> {
        Ok(self.0.layout().await?)
    }

    async fn changed(&self) {
        self.0.changed().await;
    }

    fn fair_share(&self) -> Option<&dyn FairShare> {
        Some(self)
    }

    fn inventory(&self) -> Option<&dyn Inventory> {
        Some(self)
    }

    fn priorities(&self) -> Option<&dyn Priorities> {
        Some(self)
    }

    fn node_access(&self) -> &dyn NodeAccess {
        self
    }
}

#[async_trait]
impl Inventory for Local {
    async fn show(&self) -> Result<InventoryText, AdapterError> {
        let Weights { age, fair_share, size, partition, qos, .. } = self.0.priority_weights();
        let weights = [
            ("Age", age),
            ("FairShare", fair_share),
            ("JobSize", size),
            ("Partition", partition),
            ("QOS", qos),
        ];
        let lines = weights.map(|(name, weight)| format!("PriorityWeight{name:9} = {weight}\n"));
        Ok(InventoryText {
            config: format!("PriorityType            = priority/multifactor\n{}", lines.concat()),
            ..InventoryText::default()
        })
    }
}

#[async_trait]
impl Priorities for Local {
    async fn scores(&self) -> Result<Vec<Score>, AdapterError> {
        Ok(self.0.scores().await?)
    }
}

#[async_trait]
impl NodeAccess for Local {
    async fn shell(&self, _: &str, _: &str, dir: &str) -> Result<Command, AdapterError> {
        Ok(shell::here(Some(dir)))
    }

    async fn addresses(&self, nodes: &[String]) -> Result<Vec<Vec<String>>, AdapterError> {
        let names = |node: &String| vec![node.clone(), "localhost".into(), "127.0.0.1".into()];
        Ok(nodes.iter().map(names).collect())
    }
}

#[async_trait]
impl FairShare for Local {
    async fn shares(&self) -> Result<Vec<Share>, AdapterError> {
        Ok(self.0.shares().await?)
    }
}
