//! A leader's heartbeats. Waking up is most of what an idle node does, so its groups beat together.

use std::convert::Infallible;

use super::Group;

/// An idle node beats no more often than this, which still lets it miss one and keep its lease.
const IDLE_BEATS_PER_LEASE: u32 = 3;

impl Group {
    pub(super) async fn beat(&self) -> Infallible {
        let settings = &self.transport.settings;
        let idle_period = settings.heartbeat.max(settings.election_max / IDLE_BEATS_PER_LEASE);
        let (mut leaders, mut written) = (self.leaders(), 0);
        loop {
            let _ = leaders.wait_for(|leader| *leader == Some(self.transport.node)).await;
            // Should Raft have stopped, `run` reports it.
            let _ = self.raft().trigger().heartbeat().await;
            let is_idle = std::mem::replace(&mut written, self.log.written_by_all()) == written;
            self.transport.tick(if is_idle { idle_period } else { settings.heartbeat }).await;
        }
    }
}
