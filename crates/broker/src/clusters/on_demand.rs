//! Caches answers that a scheduler is asked for only when a reader wants them. All readers together
//! ask no more often than the cluster is polled, and no reader waits long.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_adapters::AdapterError;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::snapshot::SiteSnapshot;
use crate::tasks;

const MAX_KEYS: usize = 10_000;

struct CachedAnswer<T> {
    /// When the scheduler was last asked.
    as_of: Timestamp,
    is_asking: bool,
    /// The last good answer is kept through later failures.
    answer: Result<Arc<T>, AdapterError>,
}

pub struct OnDemand<K, T>(Mutex<HashMap<K, watch::Sender<CachedAnswer<T>>>>);

impl<K, T> Default for OnDemand<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Send + Sync + 'static> OnDemand<K, T> {
    /// Returns the answer, after asking again if the last request was before `as_of`. With `None`
    /// it never asks.
    pub async fn get<F>(
        &self,
        site: &SiteSnapshot,
        key: K,
        as_of: Option<Timestamp>,
        ask: impl FnOnce() -> F,
    ) -> Result<Arc<T>, AdapterError>
    where
        F: Future<Output = Result<T, AdapterError>> + Send + 'static,
    {
        self.get_within(3 * site.short_timeout(), key, as_of, ask).await
    }

    /// Like [`Self::get`], but returns the last answer if the new one takes longer than `wait`.
    pub async fn get_within<F>(
        &self,
        wait: Duration,
        key: K,
        as_of: Option<Timestamp>,
        ask: impl FnOnce() -> F,
    ) -> Result<Arc<T>, AdapterError>
    where
        F: Future<Output = Result<T, AdapterError>> + Send + 'static,
    {
        let cached_answer = {
            let mut all = self.0.lock();
            if all.len() >= MAX_KEYS {
                all.clear();
            }
            let answer = Err(AdapterError("it has not answered yet".to_owned()));
            all.entry(key)
                .or_insert_with(|| {
                    watch::Sender::new(CachedAnswer {
                        as_of: Timestamp::MIN,
                        is_asking: false,
                        answer,
                    })
                })
                .clone()
        };
        let asks = cached_answer.send_if_modified(|cached| {
            let asks = !cached.is_asking && as_of > Some(cached.as_of);
            if asks {
                cached.as_of = onequeue_clock::now();
                cached.is_asking = true;
            }
            asks
        });
        if asks {
            let cached_answer = cached_answer.clone();
            let answer = ask();
            tokio::spawn(async move {
                let answer = tasks::catch_panic(answer).await;
                let answer =
                    answer.unwrap_or_else(|bug| Err(AdapterError(bug.to_string()))).map(Arc::new);
                cached_answer.send_modify(|cached| {
                    cached.is_asking = false;
                    if answer.is_ok() || cached.answer.is_err() {
                        cached.answer = answer;
                    }
                });
            });
        }
        let mut updates = cached_answer.subscribe();
        let _ = tokio::time::timeout(wait, updates.wait_for(|cached| !cached.is_asking)).await;
        cached_answer.borrow().answer.clone()
    }
}
