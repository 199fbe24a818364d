//! Replication: each shard, and control, is one openraft group.

mod candidacy;
mod group;
mod heartbeat;
pub mod messages;
mod network;
mod steps;
mod succession;
mod transfer;
mod upkeep;
mod vacate;

use std::fmt;

use bytes::Bytes;
use openraft::TokioRuntime;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft_rt::deterministic_rng::DeterministicRng;
use serde::{Deserialize, Serialize};

pub use candidacy::Candidacy;
pub use group::{Group, Leadership, Refused, matched};
pub use steps::STEP_TIMEOUT;

use crate::cluster::{CONTROL_VOTERS, Member, NodeId, REPLICAS};
use crate::encoding::encode;
use crate::storage::state::{Change, Machine, Outcome, SnapshotData};
use crate::{CommitError, MAX_WRITE_BYTES, SessionKey, ShardId};

/// Bounds a proposal and a replication message, unless one write alone is larger.
pub const MAX_BATCH_BYTES: usize = 1 << 20;

/// Draws election jitter from a seed that the host supplies.
pub type Runtime = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(
    pub Types:
        D = Batch,
        R = Vec<Outcome>,
        NodeId = NodeId,
        Node = Member,
        // One leader per term, so that the term can serve as an epoch.
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, NodeId>,
        AsyncRuntime = Runtime,
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Membership = openraft::Membership<NodeId, Member>;
pub type Snapshot = SnapshotOf<Types, SnapshotData>;

/// The last entry that a state reflects, and the membership as of then.
pub type Applied = SnapshotMetaOf<Types>;

/// A shard's group, or with `None` the control group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupId(pub Option<ShardId>);

impl GroupId {
    pub const CONTROL: GroupId = GroupId(None);

    /// How many it has, given enough nodes.
    pub fn voters(self) -> usize {
        if self == Self::CONTROL { CONTROL_VOTERS } else { REPLICAS }
    }

    /// Control comes first, then the shards.
    pub fn position(self) -> usize {
        self.0.map_or(0, |shard| usize::from(shard.0) + 1)
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(shard) => write!(f, "shard-{shard}"),
            None => f.write_str("control"),
        }
    }
}

/// Encoded commands, one after another.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Batch(pub Bytes);

impl Batch {
    pub fn of(session: &SessionKey, change: &Change) -> Result<Self, CommitError> {
        let command = encode(&(session, change));
        match command.len() {
            bytes if bytes > MAX_WRITE_BYTES => Err(CommitError::TooLarge { bytes, limit: MAX_WRITE_BYTES }),
            _ => Ok(Self(command)),
        }
    }
}

/// Shows no content, as openraft logs entries.
impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of commands", self.0.len())
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
