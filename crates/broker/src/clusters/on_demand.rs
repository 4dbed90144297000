//! What a scheduler is asked only when a reader wants it. All readers together ask no more often than
//! it is polled, and none waits long for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_adapters::AdapterError;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::snapshot::SiteSnapshot;
use crate::tasks;

const MAX_KEYS: usize = 10_000;

struct Known<T> {
    /// Of the latest question.
    as_of: Timestamp,
    is_asking: bool,
    /// The last answer stands through failures.
    answer: Result<Arc<T>, AdapterError>,
}

pub struct OnDemand<K, T>(Mutex<HashMap<K, watch::Sender<Known<T>>>>);

impl<K, T> Default for OnDemand<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Send + Sync + 'static> OnDemand<K, T> {
    /// Asks anew unless it has asked since `as_of`. With no such time it does not ask.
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
        let known = {
            let mut all = self.0.lock();
            if all.len() >= MAX_KEYS {
                all.clear();
            }
            let answer = Err(AdapterError("it has not answered yet".to_owned()));
            all.entry(key)
                .or_insert_with(|| {
                    watch::Sender::new(Known { as_of: Timestamp::MIN, is_asking: false, answer })
                })
                .clone()
        };
        let asks = known.send_if_modified(|it| {
            let asks = !it.is_asking && as_of > Some(it.as_of);
            if asks {
                (it.as_of, it.is_asking) = (onequeue_clock::now(), true);
            }
            asks
        });
        if asks {
            let (known, answer) = (known.clone(), ask());
            tokio::spawn(async move {
                let answer = tasks::catch_panic(answer).await;
                let answer =
                    answer.unwrap_or_else(|bug| Err(AdapterError(bug.to_string()))).map(Arc::new);
                known.send_modify(|it| {
                    it.is_asking = false;
                    if answer.is_ok() || it.answer.is_err() {
                        it.answer = answer;
                    }
                });
            });
        }
        let mut news = known.subscribe();
        let _ =
            tokio::time::timeout(3 * site.short_timeout(), news.wait_for(|it| !it.is_asking)).await;
        known.borrow().answer.clone()
    }
}
