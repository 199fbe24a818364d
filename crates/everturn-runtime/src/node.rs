//! What the parts of one node share, and the loops that keep it going.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use everturn_core::{NodeLife, SessionUid, Timestamp};
use everturn_journal::{Clock, Entropy, Host, Journal, ShardId};
use everturn_models::Models;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::catalog::{ConfigFile, SharedCatalog};
use crate::executor::{self, Executor, Tools};
use crate::owner::{Owner, Suspects};
use crate::refusals::Refusals;
use crate::watch::Feeds;
use crate::workers::{self, Gateway, Roster};
use crate::{Observer, limits, peer};

pub(crate) struct Node {
    pub journal: Journal,
    pub catalog: SharedCatalog,
    pub executor: Executor,
    pub gateway: Gateway,
    pub roster: Arc<Roster>,
    /// `Some` for each shard that this node owns now.
    pub owners: BTreeMap<ShardId, watch::Sender<Option<Arc<Owner>>>>,
    pub suspects: Suspects,
    pub feeds: Feeds,
    pub calls: Semaphore,
    pub refusals: Refusals,
    /// Set once the catalog is current.
    pub started: watch::Sender<bool>,
    pub observer: OnceLock<Arc<dyn Observer>>,
    /// Cancelled at the end of a drain, after which the node owns nothing.
    drained: CancellationToken,
    clock: Arc<dyn Clock>,
    entropy: Arc<dyn Entropy>,
}

impl Node {
    pub fn new(journal: Journal, host: &Host, models: Arc<dyn Models>, tools: Arc<dyn Tools>) -> Arc<Self> {
        let executor = NodeLife { node: journal.node().0, incarnation: journal.incarnation() };
        let node = Arc::new(Self {
            catalog: SharedCatalog::new(journal.control().clone()),
            executor: Executor::new(executor, models, tools),
            owners: journal.shards().into_iter().map(|shard| (shard, watch::Sender::new(None))).collect(),
            gateway: Gateway::default(),
            roster: Arc::default(),
            suspects: Suspects::default(),
            feeds: Feeds::default(),
            calls: Semaphore::new(limits::CALLS),
            refusals: Refusals::default(),
            started: watch::Sender::new(false),
            observer: OnceLock::new(),
            drained: CancellationToken::new(),
            clock: host.clock.clone(),
            entropy: host.entropy.clone(),
            journal,
        });
        peer::serve(&node);
        node
    }

    pub async fn run(self: &Arc<Self>, file: Option<ConfigFile>) -> Infallible {
        self.catalog.start_with(self.journal.name(), file.as_ref()).await;
        self.started.send_replace(true);

        let mut loops = JoinSet::new();
        for &shard in self.owners.keys() {
            let (node, drained) = (self.clone(), self.drained.clone());
            loops.spawn(async move {
                drained.run_until_cancelled(node.own_when_elected(shard)).await;
                std::future::pending().await
            });
        }
        loops.spawn(executor::release_orphans(self.clone()));
        loops.spawn(workers::tend(self.clone()));
        tokio::select! {
            never = self.catalog.follow() => never,
            Some(Err(failed)) = loops.join_next() => std::panic::resume_unwind(failed.into_panic()),
        }
    }

    pub async fn drain(&self, grace: Duration) {
        // First, so that nothing starts here between the hand-over and the count below.
        self.executor.close();
        let finish = async {
            self.journal.hand_over().await;
            self.executor.emptied().await;
        };
        if tokio::time::timeout(grace, finish).await.is_err() {
            tracing::warn!(
                attempts = self.executor.attempts(),
                "the grace period is over; cutting off what still runs"
            );
            self.executor.cut_off();
            let _ = tokio::time::timeout(limits::FAREWELL, self.executor.emptied()).await;
        }
        self.drained.cancel();
    }

    async fn own_when_elected(self: Arc<Self>, shard: ShardId) -> Infallible {
        loop {
            let tenure = self.journal.next_tenure(shard).await;
            tracing::info!(%shard, term = tenure.epoch().term, "owning shard");
            let owner = Owner::new(self.clone(), tenure);
            let _published = Published::new(&self.owners[&shard], owner.clone());
            owner.run().await;
            tracing::info!(%shard, "no longer owning shard");
        }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.clock.now_ms())
    }

    pub fn random_uid(&self) -> SessionUid {
        SessionUid(self.entropy.next_u64(), self.entropy.next_u64())
    }
}

/// Sends a shard's calls to its owner, and retires that owner however its tenure ends.
struct Published<'a>(&'a watch::Sender<Option<Arc<Owner>>>);

impl<'a> Published<'a> {
    fn new(slot: &'a watch::Sender<Option<Arc<Owner>>>, owner: Arc<Owner>) -> Self {
        slot.send_replace(Some(owner));
        Self(slot)
    }
}

impl Drop for Published<'_> {
    fn drop(&mut self) {
        if let Some(owner) = self.0.send_replace(None) {
            owner.retire();
        }
    }
}
