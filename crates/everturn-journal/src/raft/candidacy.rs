//! Whether this node stands for election.

use std::convert::Infallible;

use tokio::time::timeout;

use super::Group;

/// A draining node stands after this many election timeouts without a leader. The others have had
/// their turn by then, and may be unable to win without its log.
const LAST_RESORT_TIMEOUTS: u32 = 3;

/// How many election timeouts a new group leaves its intended first leader, before timers run.
const HEAD_START_TIMEOUTS: u32 = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Candidacy {
    #[default]
    Willing,
    LastResort,
    Never,
}

impl Group {
    pub fn restrain(&self, to: Candidacy) {
        self.candidacy.send_modify(|now| *now = to.max(*now));
    }

    pub fn candidacy(&self) -> Candidacy {
        if self.last_log() < self.log.floor() { Candidacy::Never } else { *self.candidacy.borrow() }
    }

    /// Asks for a pre-vote first, unless this node has never known a term.
    pub async fn campaign(&self) {
        if self.candidacy() == Candidacy::Willing {
            let _ = self.raft().trigger().elect(self.log.has_voted()).await;
        }
    }

    pub(super) async fn mind_candidacy(&self) -> Infallible {
        let head_start = HEAD_START_TIMEOUTS * self.transport.settings.election_max;
        let _ = timeout(head_start, self.leaderships().wait_for(|now| now.term > 0)).await;
        let mut changes = self.candidacy.subscribe();
        let (mut last_contact, mut leaderless) = (None, 0);
        loop {
            let stands = match self.candidacy() {
                Candidacy::Willing => true,
                // A leader whose handover fails must be able to take the lead back.
                Candidacy::LastResort => self.leads() || leaderless >= LAST_RESORT_TIMEOUTS,
                Candidacy::Never => false,
            };
            self.raft().runtime_config().elect(stands);
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.transport.tick(self.transport.settings.election_max) => {
                    let contact = self.metrics(|now| now.last_leader_contact);
                    leaderless = if contact == last_contact && !self.leads() { leaderless + 1 } else { 0 };
                    last_contact = contact;
                }
            }
        }
    }
}
