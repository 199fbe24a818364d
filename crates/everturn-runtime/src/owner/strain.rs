//! How a shard's commits fare. A lack of CPU, a slow disk and a slow network all show here.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::limits;

/// The usual time is an average over about this long, so that one stall hardly moves it.
const MEMORY: Duration = Duration::from_secs(1);
/// Nor does one commit, however long it is since the last.
const MAX_WEIGHT: f64 = 0.125;

/// It wears off with time, since refusals make no commit that could end it.
pub(super) struct Strain(Mutex<Commits>);

#[derive(Clone, Copy)]
struct Commits {
    latest_at: Instant,
    latest: Duration,
    /// As of `latest_at`.
    usual: Duration,
}

impl Commits {
    fn forgotten(self, now: Instant) -> f64 {
        (now - self.latest_at).div_duration_f64(MEMORY).min(1.0)
    }

    fn usual(self, now: Instant) -> Duration {
        self.usual.mul_f64(1.0 - self.forgotten(now))
    }
}

impl Strain {
    pub fn new(now: Instant) -> Self {
        Self(Mutex::new(Commits { latest_at: now, latest: Duration::ZERO, usual: Duration::ZERO }))
    }

    pub fn note_commit(&self, began: Instant, now: Instant) {
        let (mut commits, latest) = (self.0.lock(), now - began);
        let usual = commits.usual(now) + latest.mul_f64(commits.forgotten(now).min(MAX_WEIGHT));
        *commits = Commits { latest_at: now.max(commits.latest_at), latest, usual };
    }

    pub fn usual_commit(&self, now: Instant) -> Duration {
        self.0.lock().usual(now)
    }

    /// How many attempts the node may have for the shard to admit another submission.
    pub fn room(&self, now: Instant) -> usize {
        let commits = *self.0.lock();
        if commits.usual(now) > limits::SLOW_COMMIT {
            limits::STRAINED_ATTEMPTS
        } else if commits.latest > limits::SLOW_COMMIT && now - commits.latest_at < MEMORY.min(2 * commits.latest) {
            limits::BUSY_ATTEMPTS
        } else {
            limits::ATTEMPTS
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Ends a commit every millisecond for `span`.
    fn commit(strain: &Strain, now: &mut Instant, each: Duration, span: Duration) {
        for _ in 0..span.as_millis() {
            *now += MS;
            strain.note_commit(*now - each, *now);
        }
    }

    #[test]
    fn a_stall_is_told_from_a_lasting_lack_of_room_and_both_wear_off() {
        let mut now = Instant::now() + MEMORY;
        let strain = Strain::new(now);
        commit(&strain, &mut now, 8 * MS, 5 * MEMORY);
        assert_eq!(strain.room(now), limits::ATTEMPTS);

        now += 150 * MS;
        (0..300).for_each(|_| strain.note_commit(now - 150 * MS, now));
        assert_eq!(strain.room(now), limits::BUSY_ATTEMPTS);
        assert!(strain.usual_commit(now) < 30 * MS);
        assert_eq!(strain.room(now + 300 * MS), limits::ATTEMPTS);

        commit(&strain, &mut now, 200 * MS, 2 * MEMORY);
        commit(&strain, &mut now, 8 * MS, MS);
        assert_eq!(strain.room(now), limits::STRAINED_ATTEMPTS);
        assert_eq!(strain.room(now + MEMORY), limits::ATTEMPTS);
    }
}
