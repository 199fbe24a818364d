//! Under a flood of submissions, the node that takes one refuses it in the name of an owner that has no room.
//!
//! That is quicker and cheaper than asking. Enough are still forwarded to fill whatever room comes free.

use std::collections::BTreeMap;
use std::time::Duration;

use everturn_journal::ShardId;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Error;

const BUSY: &str = "model requests and tool calls for the session's owner to keep up with";

/// Each refusal is a debt of this much time, so an owner makes about 200 a second for each other node.
const DEBT: Duration = Duration::from_millis(5);
/// With less debt every submission is forwarded, and the owner can let repeats through.
const ALLOWED_DEBT: Duration = Duration::from_millis(100);
/// So that an owner's news is never older than the difference.
const MAX_DEBT: Duration = Duration::from_millis(300);

pub(crate) fn busy() -> Error {
    Error::Overloaded(BUSY.into())
}

/// For each shard, when its debt will be paid.
#[derive(Default)]
pub(crate) struct Refusals(Mutex<BTreeMap<ShardId, Instant>>);

impl Refusals {
    pub fn check(&self, shard: ShardId, now: Instant) -> Result<(), Error> {
        let is_flooded = self.0.lock().get(&shard).is_some_and(|paid_at| *paid_at > now + ALLOWED_DEBT);
        if is_flooded { Err(busy()) } else { Ok(()) }
    }

    /// A namespace's or a session's own limit says nothing of the others.
    pub fn note(&self, shard: ShardId, error: &Error, now: Instant) {
        if matches!(error, Error::Overloaded(what) if what == BUSY) {
            let mut debts = self.0.lock();
            let paid_at = debts.entry(shard).or_insert(now);
            *paid_at = (now.max(*paid_at) + DEBT).min(now + MAX_DEBT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_of_refusals_for_lack_of_room_is_cut_short_and_only_briefly() {
        let (refusals, shard, now) = (Refusals::default(), ShardId(0), Instant::now());
        let refuse = |times, error| (0..times).for_each(|_| refusals.note(shard, &error, now));
        refuse(10_000, Error::Overloaded("calls in one namespace".into()));
        refuse(10, busy());
        assert_eq!(refusals.check(shard, now), Ok(()));

        refuse(10_000, busy());
        assert_eq!((refusals.check(shard, now), refusals.check(ShardId(1), now)), (Err(busy()), Ok(())));
        assert_eq!(refusals.check(shard, now + MAX_DEBT - ALLOWED_DEBT), Ok(()));
    }
}
