//! Cancels jobs only if they have not started, for a scheduler whose own cancel has no such
//! condition.
//!
//! The jobs are held first, so that none can start between the last look at the queue and the
//! cancel. A job that started before its hold is released again. If a hold is refused, as it is for a
//! subjob on PBS, the cancel still follows a listing that was taken just before it.

use std::collections::{HashMap, HashSet};

use onequeue_model::control::JobAction;
use onequeue_model::lifecycle::CommandKind;
use onequeue_model::{Listing, NativeId, NativeState, Row};

use crate::{Adapter, AdapterError, ListQuery, Refusal, TrackedJob};

/// The most tasks without a row that are cancelled one by one, for each array.
const MAX_UNLISTED_TASKS: u64 = 100_000;

fn waits(row: &Row) -> bool {
    matches!(row.state, NativeState::Pending | NativeState::Held)
}

async fn list(adapter: &dyn Adapter, native_ids: &[String]) -> Result<Listing, AdapterError> {
    if let Some(listing) = adapter.list_by_id(native_ids).await? {
        return Ok(listing);
    }
    let tracked = |id: &String| TrackedJob { native_id: Some(id.clone()), ..TrackedJob::default() };
    let tracked = || native_ids.iter().map(tracked).collect();
    adapter.list(ListQuery { own_only: false, tracked: &tracked }).await
}

/// Returns the waiting jobs that the ids stand for, each with the id that names the job or its
/// array.
fn waiting_among<'a>(listing: &Listing, native_ids: &'a [String]) -> Vec<(String, &'a str)> {
    let named: HashSet<&str> = native_ids.iter().map(String::as_str).collect();
    let name_of = |id: &str| {
        named.get(id).or_else(|| named.get(NativeId::from(id).array()?.as_str())).copied()
    };
    // Tasks without a row go first, or they would be adopted as the others made room for them.
    let unlisted = native_ids.iter().flat_map(|array| listing.left_out.ids(array));
    let listed =
        listing.rows().iter().filter(|row| waits(row)).map(|row| row.native_id.to_string());
    unlisted.chain(listed).filter_map(|id| name_of(&id).map(|name| (id, name))).collect()
}

/// `native_ids` may name whole arrays, whose waiting tasks are then cancelled.
pub(crate) async fn by_holding(
    adapter: &dyn Adapter,
    native_ids: &[String],
) -> Result<Vec<Refusal>, AdapterError> {
    if native_ids.is_empty() {
        return Ok(Vec::new());
    }
    let before = list(adapter, native_ids).await?;
    let (too_large, native_ids): (Vec<String>, Vec<String>) =
        native_ids.iter().cloned().partition(|id| before.left_out.count(id) > MAX_UNLISTED_TASKS);
    let why = "its array has too many waiting tasks to cancel one by one; cancel the whole array";
    let mut refusals: Vec<Refusal> =
        too_large.into_iter().map(|native_id| Refusal { native_id, why: why.to_owned() }).collect();
    let chosen = waiting_among(&before, &native_ids);
    if chosen.is_empty() {
        return Ok(refusals);
    }
    let ids: Vec<String> = chosen.iter().map(|(id, _)| id.clone()).collect();
    adapter.control(&CommandKind::Apply(JobAction::Hold), &ids).await?;

    let after = list(adapter, &native_ids).await?;
    let rows: HashMap<&str, &Row> =
        after.rows().iter().map(|row| (row.native_id.as_str(), row)).collect();
    let (waiting, mut spared): (Vec<String>, Vec<String>) = ids.into_iter().partition(|id| {
        rows.get(id.as_str()).map_or_else(|| after.left_out.has(id), |row| waits(row))
    });
    let refused = adapter.control(&CommandKind::Apply(JobAction::Cancel), &waiting).await?;

    // Only the holds that this function set are released.
    spared.extend(refused.iter().map(|refusal| refusal.native_id.clone()));
    let pending = before.rows().iter().filter(|row| row.state == NativeState::Pending);
    let was_pending: HashSet<&str> = pending.map(|row| row.native_id.as_str()).collect();
    spared.retain(|id| was_pending.contains(id.as_str()));
    adapter.control(&CommandKind::Apply(JobAction::Release), &spared).await?;

    let names: HashMap<String, &str> = chosen.into_iter().collect();
    refusals.extend(refused.into_iter().filter_map(|Refusal { native_id, why }| {
        Some(Refusal { native_id: (*names.get(&native_id)?).to_owned(), why })
    }));
    Ok(refusals)
}
