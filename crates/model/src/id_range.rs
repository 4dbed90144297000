//! Whether a scheduler's own job ids come close to Onequeue's, so that one number could mean two
//! jobs.

use std::ops::RangeInclusive;

use crate::Listing;

/// Two counters of ids that are no further apart than this may meet while their jobs are still
/// known.
pub const NEAR: u64 = 10_000_000;

/// The number of each job in the listing.
pub fn numbers(listing: &Listing) -> impl Iterator<Item = u64> {
    listing.rows().iter().filter_map(|row| row.native_id.number())
}

/// Whether the native id lies among Onequeue's ids or near them.
pub fn is_near(native_id: u64, own: &RangeInclusive<u64>) -> bool {
    (own.start().saturating_sub(NEAR)..=own.end().saturating_add(NEAR)).contains(&native_id)
}
