//! Reading a stopped node's directory, which is the way back from a lost quorum.

use std::sync::Arc;

use bytes::Bytes;

use crate::cluster::{Charter, NodeId};
use crate::control::document;
use crate::host::Untouched;
use crate::raft::GroupId;
use crate::storage::state::State;
use crate::storage::{self, Directory, Identity};
use crate::{Head, Host, OpenError, SessionKey, ShardId, StorageError, Stored};

/// A stopped node's data, with the whole of its log applied in memory. That includes entries whose
/// commit it never heard of, as they may have been acknowledged. Its files are not changed.
///
/// The reads are those of [`Tenure`](crate::Tenure) and [`Control`](crate::Control).
pub struct Survivor {
    node: NodeId,
    charter: Charter,
    /// In the order of [`Charter::groups`].
    states: Vec<Arc<State>>,
}

impl Survivor {
    pub async fn open(host: Host) -> Result<Survivor, OpenError> {
        let dir = Directory::open(Arc::new(Untouched::new(host.disk)))?;
        let Some(Identity { node, charter: Some(charter), .. }) = Identity::load(&dir)? else {
            return Err(OpenError::NoData { dir: dir.disk.location() });
        };
        let mut states = Vec::new();
        for (log, state) in storage::open_offloaded(&dir, node, &charter).await?.groups {
            if state.replay(log).await.is_err() {
                return Err(dir.failed().await.into());
            }
            states.push(state);
        }
        Ok(Survivor { node, charter, states })
    }

    pub fn cluster_id(&self) -> String {
        self.charter.cluster.to_string()
    }

    /// Every shard of the cluster, and whether this node holds a replica. A copy that was still
    /// being filled does not count.
    pub fn shards(&self) -> Vec<(ShardId, bool)> {
        let votes = |shard| self.state(Some(shard)).applied().last_membership.voter_ids().any(|id| id == self.node);
        (0..self.charter.shards).map(ShardId).map(|shard| (shard, votes(shard))).collect()
    }

    pub fn shard_of(&self, session: &SessionKey) -> ShardId {
        session.shard(self.charter.shards)
    }

    /// How far this copy of a shard, or with `None` of control, has got. Among survivors, the
    /// greatest holds every acknowledged commit that any of them has.
    pub fn progress(&self, shard: Option<ShardId>) -> impl Ord + use<> {
        self.state(shard).applied().last_log_id
    }

    pub fn document(&self, name: &str) -> Result<Option<(u64, Bytes)>, StorageError> {
        self.state(None).read(|state| state.checkpoint(&document(name)))
    }

    pub fn list(
        &self,
        shard: ShardId,
        after: Option<&SessionKey>,
        limit: usize,
    ) -> Result<Vec<(SessionKey, Head)>, StorageError> {
        self.state(Some(shard)).read(|state| state.list(after, limit))
    }

    pub fn commits(&self, session: &SessionKey, after: u64, max_bytes: usize) -> Result<Vec<Stored>, StorageError> {
        self.state(Some(self.shard_of(session))).read(|state| state.commits(session, after, max_bytes))
    }

    fn state(&self, shard: Option<ShardId>) -> &State {
        &self.states[GroupId(shard).position()]
    }
}
