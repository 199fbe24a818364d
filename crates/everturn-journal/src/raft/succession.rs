//! Replacing a dead leader without waiting for the election timers, and spreading the news.
//!
//! When a majority of voters find the leader dead, the one with the longest log campaigns as if
//! the leader had handed over to it, which lifts the others' leases. If they are wrong, that is
//! merely an election: nothing here relies on a lease for safety.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures::future::join_all;
use openraft::raft::TransferLeaderRequest;
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::messages::Request;
use super::{Candidacy, Group, Leadership, LogId, Vote};
use crate::PeerError;
use crate::cluster::NodeId;
use crate::encoding::encode;

/// For nodes that missed the first announcement, or have restarted since.
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_millis(200);

/// The longest log wins, then a node that is not draining. The last part breaks ties differently in
/// each group.
type Claim = (Option<LogId>, bool, u64);

impl Group {
    pub(super) async fn succeed_dead_leaders(&self) -> Infallible {
        let mut changes = self.leaderships();
        loop {
            let leadership = *changes.borrow_and_update();
            let duty = async {
                match leadership.leader {
                    Some(leader) if leader != self.transport.node => self.stand_by(leadership, leader).await,
                    _ => pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                never = duty => match never {},
            }
        }
    }

    async fn stand_by(&self, leadership: Leadership, leader: NodeId) -> Infallible {
        loop {
            self.transport.known_dead(leader).await;
            self.campaign_if_best(leadership, leader).await;
            sleep(self.transport.settings.heartbeat).await;
        }
    }

    async fn campaign_if_best(&self, dead: Leadership, leader: NodeId) {
        let (me, patience) = (self.transport.node, self.transport.settings.election_min);
        let voters: Vec<_> = self.membership().voter_ids().collect();
        let claims = voters.iter().filter(|voter| **voter != leader).map(|&voter| async move {
            let claim = self.transport.ask::<Claim>(voter, self.id, Request::Succeed(dead));
            Some((timeout(patience, claim).await.ok()?.ok()?, voter))
        });
        let claims: Vec<_> = join_all(claims).await.into_iter().flatten().collect();
        if claims.len() > voters.len() / 2 && claims.iter().max().is_some_and(|best| best.1 == me) {
            let handover = TransferLeaderRequest::new(Vote::new_committed(dead.term, leader), me, None);
            // If this is refused, the timers take over.
            let _ = self.raft().handle_transfer_leader(handover).await;
        }
    }

    /// `None` unless this node, too, follows that leader and finds it dead.
    pub(super) async fn claim_to_succeed(&self, dead: Leadership) -> Option<Claim> {
        let leader = dead.leader.filter(|_| self.leadership() == dead)?;
        if self.transport.reach(leader).await != Err(PeerError::Dead) {
            return None;
        }
        let (candidacy, luck) = (self.candidacy(), xxh3_64(&encode(&(self.id, self.transport.node))));
        (candidacy != Candidacy::Never).then(|| (self.last_log(), candidacy == Candidacy::Willing, luck))
    }

    /// While this node leads, tells the nodes that have no replica. That includes one which has
    /// been removed, so that it can see its calls through.
    pub async fn announce_leadership(&self) {
        let mut changes = self.leaderships();
        while changes.wait_for(|now| now.leader == Some(self.transport.node)).await.is_ok() {
            let (ours, replicas) = (self.leadership(), self.membership());
            let outsiders = self.transport.connected().into_iter().filter(|node| replicas.get_node(node).is_none());
            let announcements = outsiders.map(|node| self.transport.ask::<()>(node, self.id, Request::Announce(ours)));
            let announced = async {
                join_all(announcements).await;
                changes.wait_for(|now| *now != ours).await.map(drop)
            };
            tokio::select! {
                biased;
                _ = announced => {}
                () = self.transport.tick(ANNOUNCEMENT_INTERVAL) => {}
            }
        }
    }
}
