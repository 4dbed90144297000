//! Renders the slow parts of a card in the background, and caches them.

use std::sync::Arc;
use std::time::Duration;

use onequeue_api::LogQuery;
use onequeue_apps::{Panel, PanelInput, Panels, Task};
use onequeue_broker::access::Caller;
use onequeue_model::{JobId, RequestError};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::{AppSessions, Card};

const LOG_TAIL_BYTES: u64 = 4 << 10;
const LOG_TAIL_LINES: usize = 20;
/// Extras that are older than this are rendered again when they are next asked for.
const TIME_TO_LIVE: Duration = Duration::from_secs(30);
const TIME_TO_LIVE_AFTER_END: Duration = Duration::from_secs(600);

/// The parts of a card that need the user's files.
#[derive(Debug, Default, PartialEq)]
pub struct Extras {
    pub panels: Panels,
    /// The last lines of the job's output, once the job has ended.
    pub log: String,
}

/// Holds `None` until the first rendering is done.
type ExtrasSender = watch::Sender<Option<Arc<Extras>>>;

pub(crate) struct CachedExtras {
    /// What the extras are rendered from. The entry is dropped when the card's input differs.
    input: PanelInput,
    expires_at: Instant,
    extras: ExtrasSender,
}

impl AppSessions {
    /// Returns the card's cached extras, and starts to render them if they are missing or old. With
    /// `waits`, it waits briefly for a first rendering. If it returns `None`,
    /// [`Self::card_changes`] tells when they are ready.
    pub async fn extras(
        self: &Arc<Self>,
        caller: &Caller,
        card: &Card,
        waits: bool,
    ) -> Option<Arc<Extras>> {
        let mut extras = self.subscribe_to_extras(caller, card);
        let time_limit = if waits {
            2 * self.broker.clusters.snapshot().short_timeout()
        } else {
            Duration::ZERO
        };
        let rendered = timeout(time_limit, extras.wait_for(Option::is_some)).await;
        rendered.ok()?.ok()?.clone()
    }

    /// Returns a receiver for the card's cache entry, and starts a rendering if one is due.
    fn subscribe_to_extras(
        self: &Arc<Self>,
        caller: &Caller,
        card: &Card,
    ) -> watch::Receiver<Option<Arc<Extras>>> {
        let id = JobId(card.launch.id);
        let input = &card.panel_input;
        let now = Instant::now();
        let mut cache = self.extras.lock();
        // This also drops the entries of other cards that nobody has asked for in a while.
        cache.retain(|key, cached| {
            if *key == id { cached.input == *input } else { now < cached.expires_at + TIME_TO_LIVE }
        });
        let cached = cache.entry(id).or_insert_with(|| CachedExtras {
            input: input.clone(),
            expires_at: now,
            extras: watch::Sender::new(None),
        });
        if cached.expires_at <= now {
            cached.expires_at =
                now + if input.has_ended { TIME_TO_LIVE_AFTER_END } else { TIME_TO_LIVE };
            let sender = cached.extras.clone();
            tokio::spawn(Arc::clone(self).refresh_extras(
                caller.clone(),
                id,
                input.clone(),
                sender,
            ));
        }
        cached.extras.subscribe()
    }

    async fn refresh_extras(
        self: Arc<Self>,
        caller: Caller,
        id: JobId,
        mut input: PanelInput,
        sender: ExtrasSender,
    ) {
        // The view is rendered once for each connection, so that what the user has typed into it
        // stays.
        let old_view = sender.borrow().as_ref().and_then(|extras| extras.panels.view.clone());
        let old_view = old_view.filter(|view| !matches!(view, Panel::Failed(_)));
        if old_view.is_some() {
            input.view = None;
        }
        let mut extras = self.render_extras(&caller, id, input).await;
        extras.panels.view = old_view.or(extras.panels.view);
        let extras = Some(Arc::new(extras));
        let has_changed = sender.send_replace(extras.clone()) != extras;
        self.card_changes.send_if_modified(|()| has_changed);
    }

    /// A failure is shown on the card, in place of the part that failed.
    async fn render_extras(&self, caller: &Caller, id: JobId, input: PanelInput) -> Extras {
        let log = if input.has_ended {
            self.log_tail(caller, &id.to_string())
                .await
                .unwrap_or_else(|error| error.problem.message)
        } else {
            String::new()
        };
        let render = async {
            let context = self.context(&self.broker.clusters.snapshot(), caller)?;
            self.run_task(caller.owner(), &context, Task::Panels(input)).await
        };
        let failed =
            |error: RequestError| Panels { view: None, notes: vec![Panel::Failed(error.problem)] };
        Extras { panels: render.await.unwrap_or_else(failed), log }
    }

    async fn log_tail(&self, caller: &Caller, id: &str) -> Result<String, RequestError> {
        let read_from = async |offset| {
            let query = LogQuery { offset, ..LogQuery::default() };
            self.broker.query.logs(caller, id, &query).await.map(|(_, chunk)| chunk)
        };
        // A read far past the end returns only the file's size.
        let size = read_from(u64::MAX >> 1).await?.size;
        let tail = read_from(size.saturating_sub(LOG_TAIL_BYTES)).await?;
        let text = String::from_utf8_lossy(&tail.bytes);
        let lines: Vec<_> = text.lines().collect();
        Ok(lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n"))
    }
}
