//! Which of a shard's sessions wait for a person. Consoles ask that every second or so, and the journal's index has
//! them mixed with every session that sleeps on a timer.

use std::collections::BTreeMap;

use everturn_core::stored::{Summary, decode};
use everturn_journal::SessionKey;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::coop::consume_budget;

use super::Owner;
use crate::error::Unserved;
use crate::limits;

#[derive(Default)]
pub(super) struct Asking {
    /// With their due times.
    sessions: Mutex<BTreeMap<SessionKey, u64>>,
    /// Set once those from before this tenure have been found.
    searched: OnceCell<()>,
}

impl Owner {
    /// After a write that may have changed whether `session` has asks.
    pub(super) fn note_asks(&self, session: &SessionKey) -> Result<(), Unserved> {
        // Read under the lock, so that an older reading cannot undo a newer.
        let mut sessions = self.asking.sessions.lock();
        let head = self.tenure.head(session)?;
        let head = head.filter(|head| decode::<Summary>(&head.summary).is_ok_and(|summary| summary.asks > 0));
        match head.and_then(|head| head.due_at) {
            Some(due_at) => sessions.insert(session.clone(), due_at),
            None => sessions.remove(session),
        };
        Ok(())
    }

    /// In the order of their deadlines.
    pub(super) async fn with_asks(&self, namespace: &str) -> Result<Vec<SessionKey>, Unserved> {
        let search = async || {
            for session in self.tenure.due(u64::MAX)? {
                self.note_asks(&session)?;
                consume_budget().await;
            }
            Ok::<_, Unserved>(())
        };
        self.asking.searched.get_or_try_init(search).await?;
        let sessions = self.asking.sessions.lock();
        let mut found: Vec<_> = sessions.iter().filter(|(session, _)| session.namespace == namespace).collect();
        found.sort_by_key(|(_, due_at)| **due_at);
        Ok(found.into_iter().take(limits::PAGE_ITEMS).map(|(session, _)| session.clone()).collect())
    }
}
