//! This node's part in one group.
//!
//! Every node runs every group. Where it holds no replica, its Raft is empty and idle until a
//! leader adds it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use openraft::vote::RaftLeaderId;
use openraft::{Config, RaftMetrics, ReadPolicy, SnapshotPolicy};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::network::Replicas;
use super::transfer::Incoming;
use super::{Batch, Candidacy, GroupId, Membership, Raft, Runtime, Types, Vote};
use crate::cluster::{NodeId, Roster};
use crate::peers::Transport;
use crate::storage::log::GroupLog;
use crate::storage::state::{Outcome, State};
use crate::{Host, Settings, StorageError};

pub struct Group {
    pub id: GroupId,
    pub state: Arc<State>,
    pub transport: Arc<Transport>,
    /// Held by a change of membership, which takes several steps.
    pub reconfiguring: tokio::sync::Mutex<()>,
    pub(super) log: GroupLog,
    pub(super) host: Host,
    pub(super) incoming: Mutex<Option<Incoming>>,
    pub(super) candidacy: watch::Sender<Candidacy>,
    /// Other nodes' Raft calls pass only while this is not locked for writing.
    pub(super) gate: tokio::sync::RwLock<()>,
    pub(super) told_as_outsider: Notify,
    /// Replaced when the replica is given up.
    raft: RwLock<Raft>,
    leadership: watch::Sender<Leadership>,
    leader: watch::Sender<Option<NodeId>>,
}

/// The latest term that this node knows of, and its leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leadership {
    pub term: u64,
    pub leader: Option<NodeId>,
}

/// Why a proposal has no outcome.
#[derive(Debug, Serialize, Deserialize)]
pub enum Refused {
    /// It never entered the log: this node does not lead in that term, or its lease has run out.
    NotAppended,
    Unknown,
}

impl Group {
    pub async fn start(
        id: GroupId,
        log: GroupLog,
        state: Arc<State>,
        transport: &Arc<Transport>,
        host: &Host,
    ) -> Result<Arc<Self>, StorageError> {
        Ok(Arc::new(Self {
            id,
            raft: RwLock::new(start_raft(id, &log, &state, transport, host).await?),
            state,
            transport: transport.clone(),
            reconfiguring: Default::default(),
            log,
            host: host.clone(),
            incoming: Mutex::default(),
            candidacy: Default::default(),
            gate: Default::default(),
            told_as_outsider: Notify::new(),
            leadership: Default::default(),
            leader: Default::default(),
        }))
    }

    /// Does the group's background work until a fault stops it.
    pub async fn run(&self) -> StorageError {
        loop {
            let released = tokio::select! {
                biased;
                error = self.follow_raft() => return error,
                error = self.keep_up() => return error,
                never = self.beat() => match never {},
                never = self.succeed_dead_leaders() => match never {},
                never = self.mind_candidacy() => match never {},
                released = self.released() => released,
            };
            if let Err(error) = self.vacate(released).await {
                return error;
            }
        }
    }

    pub fn raft(&self) -> Raft {
        self.raft.read().clone()
    }

    pub fn leadership(&self) -> Leadership {
        *self.leadership.borrow()
    }

    pub fn leaderships(&self) -> watch::Receiver<Leadership> {
        self.leadership.subscribe()
    }

    pub fn leaders(&self) -> watch::Receiver<Option<NodeId>> {
        self.leader.subscribe()
    }

    pub fn leads(&self) -> bool {
        self.leadership().leader == Some(self.transport.node)
    }

    pub fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft().metrics().borrow_watched())
    }

    pub fn membership(&self) -> Membership {
        self.metrics(|metrics| metrics.membership_config.membership().clone())
    }

    /// Replicates and applies `batch`, provided that this node leads in `term`.
    pub async fn propose(&self, batch: Batch, term: u64) -> Result<Vec<Outcome>, Refused> {
        let leader = Vote::new(term, self.transport.node).leader_id.to_committed();
        let (responder, response) = ProgressResponder::complete_only();
        let raft = self.raft();
        let write = raft.write(batch).with_leader(leader).responder(responder);
        write.await.map_err(|_| Refused::Unknown)?;
        match response.await {
            Ok(Ok(applied)) => Ok(applied.data),
            Ok(Err(ClientWriteError::ForwardToLeader(_))) => Err(Refused::NotAppended),
            _ => Err(Refused::Unknown),
        }
    }

    /// Has a quorum confirm that this node leads. Returns in which term, and the index that
    /// covers every commit so far, once that is applied here.
    pub async fn confirm(&self) -> Option<(u64, u64)> {
        let read = self.raft().ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
        Some((**read.committed_leader_id(), read.index()))
    }

    /// On a leader, waits a little for `nodes` to hold the log up to `index`.
    pub async fn await_replication(&self, nodes: &[NodeId], index: u64, patience: Duration) -> bool {
        let held = |metrics: &RaftMetrics<Types>| nodes.iter().all(|node| matched(metrics, *node) >= Some(index));
        self.raft().wait(Some(patience)).metrics(held, "replication").await.is_ok()
    }

    /// Takes in a leader's word, where this node has no replica to tell it.
    pub(super) fn hear_of(&self, announced: Leadership) {
        // A former replica may have campaigned in a term that the others never reached.
        let known = self.leadership();
        if announced.term >= known.term || known.leader.is_none() {
            self.publish(announced);
            self.told_as_outsider.notify_one();
        }
    }

    pub(super) async fn restart(&self) -> Result<(), StorageError> {
        let raft = start_raft(self.id, &self.log, &self.state, &self.transport, &self.host).await?;
        *self.raft.write() = raft;
        Ok(())
    }

    async fn follow_raft(&self) -> StorageError {
        let mut changes = self.raft().server_metrics();
        let (mut last, mut listed_at) = (None, None);
        loop {
            let now = changes.borrow_and_update().clone();
            let committed = &now.committed_membership_config;
            let index = committed.log_id().map(|entry| entry.index);
            if self.id == GroupId::CONTROL && std::mem::replace(&mut listed_at, index) != index {
                let members = committed.nodes().map(|(node, member)| (*node, member.clone())).collect();
                self.transport.set_roster(Roster { index, members });
            }
            let leadership = Leadership { term: now.vote.leader_id.term, leader: now.current_leader };
            if last.replace(leadership) != Some(leadership) && leadership.term >= self.leadership().term {
                self.publish(leadership);
            }
            if changes.changed().await.is_err() {
                let cause = self.raft().is_initialized().await.err();
                return halted(self.id, cause.map_or("it ended".into(), |fatal| fatal.to_string()));
            }
        }
    }

    fn publish(&self, now: Leadership) {
        self.leadership.send_if_modified(|known| std::mem::replace(known, now) != now);
        self.leader.send_if_modified(|known| std::mem::replace(known, now.leader) != now.leader);
    }
}

/// On a leader, the last index that `node` is known to hold.
pub fn matched(metrics: &RaftMetrics<Types>, node: NodeId) -> Option<u64> {
    Some(metrics.replication.as_ref()?.get(&node)?.as_ref()?.index)
}

fn halted(group: GroupId, cause: impl ToString) -> StorageError {
    StorageError::Halted { group: group.to_string(), cause: cause.to_string() }
}

async fn start_raft(
    group: GroupId,
    log: &GroupLog,
    state: &Arc<State>,
    transport: &Arc<Transport>,
    host: &Host,
) -> Result<Raft, StorageError> {
    let replicas = Replicas { group, transport: transport.clone(), state: state.clone(), known: BTreeMap::new() };
    let config = Arc::new(config(group, &transport.settings));
    let raft = Raft::new(transport.node, config, replicas, log.clone(), state.machine());
    Runtime::scope(host.entropy.next_u64(), raft).await.map_err(|error| halted(group, error))
}

fn config(group: GroupId, settings: &Settings) -> Config {
    Config {
        cluster_name: group.to_string(),
        heartbeat_interval: settings.heartbeat.as_millis() as u64,
        election_timeout_min: settings.election_min.as_millis() as u64,
        election_timeout_max: settings.election_max.as_millis() as u64,
        // An answered append says as much as a heartbeat.
        heartbeat_min_interval: Some(
            ((settings.election_min - settings.heartbeat) / 2).min(settings.heartbeat / 2).as_millis() as u64,
        ),
        // `beat` sends them.
        enable_heartbeat: false,
        // Until `mind_candidacy` allows it.
        enable_elect: false,
        enable_pre_vote: Some(true),
        // It would skip the pre-vote, so a restarted leader could depose its successor.
        enable_leader_restore: Some(false),
        // Upkeep snapshots and purges, as it also counts bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A node that is back should not wait long for its entries.
        backoff: Some("20ms 40ms ...250ms".into()),
        ..Config::default()
    }
}
