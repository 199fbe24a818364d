//! openraft's calls to other replicas.
//!
//! They have no timeouts: a stream loses nothing, and is dropped when its peer falls silent.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::messages::Request;
use super::{Group, GroupId, LogId, MAX_BATCH_BYTES, Snapshot, Types, Vote};
use crate::cluster::{Member, NodeId};
use crate::peers::Transport;
use crate::storage::log::entry_bytes;
use crate::storage::state::{SnapshotData, State};

/// A replica whose answer the quorum did not need gets its next entries this much later, in one message and one sync.
/// Commits wait at most this long for it if the other one stalls.
const SPARE_PAUSE: Duration = Duration::from_millis(25);

pub struct Replicas {
    pub group: GroupId,
    pub transport: Arc<Transport>,
    pub state: Arc<State>,
    pub known: BTreeMap<NodeId, Replica>,
}

#[derive(Clone)]
pub struct Replica {
    group: GroupId,
    node: NodeId,
    transport: Arc<Transport>,
    pub(super) state: Arc<State>,
    /// The latest term in which it acknowledged entries to us, and up to which index.
    acknowledged: Arc<Mutex<(u64, Option<u64>)>>,
    /// Each client has its own, so heartbeats never pause.
    resumes_at: Arc<Mutex<Option<Instant>>>,
}

impl RaftNetworkFactory<Types> for Replicas {
    type Network = Replica;

    async fn new_client(&mut self, node: NodeId, member: &Member) -> Replica {
        self.transport.learn(node, member);
        let replica = self.known.entry(node).or_insert_with(|| Replica {
            group: self.group,
            node,
            transport: self.transport.clone(),
            state: self.state.clone(),
            acknowledged: Arc::default(),
            resumes_at: Arc::default(),
        });
        Replica { resumes_at: Arc::default(), ..replica.clone() }
    }
}

/// openraft's `AppendResult`, which has no encoding of its own.
#[derive(Serialize, Deserialize)]
pub enum Appended {
    Upto(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl Group {
    pub(super) async fn append(
        &self,
        append: AppendEntriesRequest<Types>,
        acknowledged: Option<u64>,
    ) -> Option<Appended> {
        // What was acknowledged up to the floor has been given up with a later leader's consent.
        let floor = self.log.floor();
        if floor.is_some_and(|floor| append.vote.leader_id.term < *floor.leader_id) {
            return None;
        }
        let acknowledged = acknowledged.filter(|index| Some(*index) > floor.map(|floor| floor.index));
        match self.raft().append_entries(append).await.ok()? {
            Ok(last) => Some(Appended::Upto(last)),
            Err(AppendError::HigherVote(vote)) => Some(Appended::HigherVote(vote)),
            // The directory was rolled back. This node's word can no longer be trusted, and
            // openraft would panic on the leader if it saw the answer.
            Err(AppendError::Conflict { log_id, .. }) if Some(log_id.index) <= acknowledged => {
                self.log.report_lost_entries();
                None
            }
            Err(AppendError::Conflict { log_id, hint }) => {
                Some(Appended::Conflict(log_id, hint.map(|hint| hint.log_ids)))
            }
        }
    }
}

impl Replica {
    pub(super) async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Unreachable<Types>> {
        self.transport.ask(self.node, self.group, request).await.map_err(|error| Unreachable::new(&error))
    }

    fn note_acknowledged(&self, term: u64, last: Option<LogId>) {
        let mut acknowledged = self.acknowledged.lock();
        *acknowledged = (*acknowledged).max((term, last.map(|last| last.index)));
    }
}

impl RaftNetworkV2<Types> for Replica {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        append: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let term = append.vote.leader_id.term;
        let (acknowledged_in, index) = *self.acknowledged.lock();
        let acknowledged = index.filter(|_| acknowledged_in == term);
        // A replica that is sent this much is catching up.
        let is_small = (1..MAX_BATCH_BYTES / 2).contains(&append.entries.iter().map(entry_bytes).sum());
        Ok(match self.ask(Request::Append { append, acknowledged }).await? {
            Appended::Upto(last) => {
                if is_small && self.group != GroupId::CONTROL && last <= self.state.last_applied() {
                    *self.resumes_at.lock() = Some(Instant::now() + SPARE_PAUSE);
                }
                self.note_acknowledged(term, last);
                Ok(last)
            }
            Appended::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
    }

    /// After each commit openraft sends an empty append to say so. Nobody reads a shard on a
    /// follower, so there the news waits for the next append or heartbeat, which halves the
    /// messages. A stream's first request is a probe or a heartbeat, and always goes.
    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let read_on_followers = self.group == GroupId::CONTROL;
        // openraft reads a request's entries when it is asked for it.
        let paced = stream::unfold((appends, self.resumes_at.clone()), async |(mut appends, resumes_at)| {
            let pause = resumes_at.lock().take();
            if let Some(end) = pause {
                sleep_until(end).await;
            }
            Some((appends.next().await?, (appends, resumes_at)))
        });
        let needed = Box::pin(paced).enumerate().filter_map(move |(position, append)| {
            ready((read_on_followers || position == 0 || !append.entries.is_empty()).then_some(append))
        });
        stream_append_sequential(self, needed, option)
    }

    async fn vote(&mut self, vote: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(Request::Vote(vote)).await?)
    }

    async fn pre_vote(
        &mut self,
        vote: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(Request::PreVote(vote)).await?)
    }

    async fn transfer_leader(
        &mut self,
        to: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.ask(Request::TransferLeader(to)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let last = snapshot.meta.last_log_id;
        let their_vote = tokio::select! {
            biased;
            closed = cancel => return Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot) => sent?,
        };
        if their_vote == vote {
            self.note_acknowledged(vote.leader_id.term, last);
        }
        Ok(SnapshotResponse::new(their_vote))
    }
}
