//! Stores the records that a cluster's accounting has given.

use std::collections::HashMap;

use onequeue_adapters::AdapterError;
use onequeue_broker::clusters::Cluster;
use onequeue_ledger::LedgerError;
use onequeue_ledger::usage::Import;
use onequeue_model::usage::merge::AccountedRun;

use crate::Usage;

/// A commit of this many records takes some milliseconds, so it holds up no job.
const RECORDS_AT_ONCE: usize = 100;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CollectError {
    #[error(transparent)]
    Scheduler(#[from] AdapterError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("a user cannot be looked up")]
    User,
}

impl Usage {
    /// Names the records' cluster, and replaces their logins with users of this host. `poll_uid` is the
    /// user who asked, on a cluster where each user polls.
    pub(crate) async fn localize(
        &self,
        cluster: &Cluster,
        poll_uid: Option<u32>,
        records: &mut Vec<AccountedRun>,
    ) -> Result<(), CollectError> {
        let clusters = &self.broker.clusters;
        let (user, login) =
            clusters.polling_user(cluster, poll_uid).await.ok_or(CollectError::User)?;
        // A user could forge what comes over that user's own connection.
        records.retain(|record| poll_uid.is_none() || record.run.owner.is(&login));
        let mut users = HashMap::from([(login.name, user)]);
        for AccountedRun { run, .. } in records {
            let known = match users.get(&run.owner.name) {
                Some(user) => user.clone(),
                None => clusters.user_for(cluster, &run.owner).await.ok_or(CollectError::User)?,
            };
            users.insert(std::mem::replace(&mut run.owner, known.clone()).name, known);
            run.cluster.clone_from(&cluster.name);
        }
        Ok(())
    }

    pub(crate) async fn store(
        &self,
        cluster: &Cluster,
        mut records: Vec<AccountedRun>,
    ) -> Result<(), LedgerError> {
        let related = self.broker.clusters.snapshot().related_names(&cluster.name).to_vec();
        records.sort_by(|a, b| a.run.native_id.cmp(&b.run.native_id));
        let mut records = records.into_iter().peekable();
        while records.peek().is_some() {
            let mut some: Vec<_> = records.by_ref().take(RECORDS_AT_ONCE).collect();
            // One job's records stay together.
            let last = some.last().and_then(|record| record.run.native_id.clone());
            some.extend(std::iter::from_fn(|| records.next_if(|next| next.run.native_id == last)));
            let import =
                Import { cluster: cluster.name.clone(), related: related.clone(), records: some };
            self.ledger.write(|transaction| transaction.put_records(import)).await?;
        }
        Ok(())
    }
}
