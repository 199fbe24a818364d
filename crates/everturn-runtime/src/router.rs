//! Gets a call to whichever node owns its shard, and again to the next one after a takeover.

use std::time::Duration;

use everturn_core::check_name;
use everturn_journal::{NoQuorum, NodeId, SessionKey, ShardId};
use tokio::time::{Instant, timeout};

use crate::call::{Call, Reply, Scope, ShardCall};
use crate::error::Unserved;
use crate::node::Node;
use crate::{Error, limits, peer};

/// Between tries, unless a new leader is heard of first.
const PAUSE: Duration = Duration::from_millis(25);

impl Node {
    pub async fn call(&self, session: &SessionKey, call: Call) -> Result<Reply, Error> {
        self.call_in(session, Scope::default(), call).await
    }

    pub async fn call_in(&self, session: &SessionKey, scope: Scope, call: Call) -> Result<Reply, Error> {
        check_name("the session id", &session.id)?;
        self.route(self.journal.shard_of(session), ShardCall::Session(session.clone(), scope, Box::new(call))).await
    }

    /// Until then the node lacks the catalog, and may yet replace it with its own file.
    pub async fn until_started(&self) -> Result<(), Error> {
        if *self.started.borrow() {
            return Ok(());
        }
        let mut started = self.started.subscribe();
        let waited = timeout(limits::OWNER_SEARCH, started.wait_for(|started| *started)).await.is_ok();
        Ok(waited.then_some(()).ok_or(NoQuorum)?)
    }

    pub async fn route(&self, shard: ShardId, call: ShardCall) -> Result<Reply, Error> {
        let _permit = self.calls.try_acquire().map_err(|_| Error::Overloaded("calls on this node".into()))?;
        let no_owner = || Error::NoQuorum(format!("shard {shard}"));
        self.until_started().await?;
        // Only before the first try, which may be admitted even if its reply is lost.
        if call.is_submission() {
            self.refusals.check(shard, Instant::now())?;
        }
        let mut leader = self.journal.leader(shard);
        let mut give_up_at = None;
        loop {
            let (known, tried_at) = (*leader.borrow_and_update(), Instant::now());
            let result = match known {
                Some(node) if node == self.journal.node() => self.serve(shard, &call).await,
                // A frozen owner never replies, so only the news of its successor ends the wait.
                Some(node) => tokio::select! {
                    result = self.forward(node, shard, &call) => result,
                    Ok(()) = leader.changed() => Err(Unserved::NotOwner),
                },
                None => Err(Unserved::NotOwner),
            };
            match result {
                Ok(reply) => return Ok(reply),
                Err(Unserved::Failed(error)) => return Err(error),
                Err(Unserved::NotOwner) => {}
            }
            let now = Instant::now();
            // A try that waited long on an owner, until that was replaced, was no failure to find one.
            if known != *leader.borrow() && now - tried_at > limits::OWNER_SEARCH / 3 {
                give_up_at = None;
            }
            if now >= *give_up_at.get_or_insert(now + limits::OWNER_SEARCH) {
                return Err(no_owner());
            }
            if known == *leader.borrow() {
                let _ = timeout(PAUSE, leader.changed()).await;
            }
        }
    }

    /// Serves a call if this node owns the shard, or is about to.
    pub async fn serve(&self, shard: ShardId, call: &ShardCall) -> Result<Reply, Unserved> {
        let slot = self.owners.get(&shard).ok_or(Unserved::NotOwner)?;
        let mut owner = slot.borrow().clone();
        if owner.is_none() {
            let _ = timeout(PAUSE, slot.subscribe().wait_for(Option::is_some)).await;
            owner = slot.borrow().clone();
        }
        owner.ok_or(Unserved::NotOwner)?.serve(call).await
    }

    async fn forward(&self, node: NodeId, shard: ShardId, call: &ShardCall) -> Result<Reply, Unserved> {
        match timeout(limits::POLL + limits::OWNER_REPLY, peer::forward(self, node, shard, call)).await {
            Ok(Ok(Err(Unserved::Failed(error)))) => {
                self.refusals.note(shard, &error, Instant::now());
                Err(error.into())
            }
            Ok(Ok(result)) => result,
            Ok(Err(_)) | Err(_) => Err(Unserved::NotOwner),
        }
    }
}
