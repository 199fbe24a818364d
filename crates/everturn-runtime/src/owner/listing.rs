//! Walks a shard's sessions: for a caller's listing, and to delete those whose retention has run out.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use everturn_core::record::{Change, Commit};
use everturn_core::stored::{Status, Summary, decode};
use everturn_journal::SessionKey;
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::Owner;
use super::replace::Replacement;
use crate::call::Having;
use crate::error::Unserved;
use crate::limits;
use crate::listing::{Cursor, Filter, Position, SessionPage};

const HEADS_PER_READ: usize = 256;
const DELETIONS_AT_ONCE: usize = 32;

impl Owner {
    /// Stops at `limit` matches, or at the end of the slot in which it has looked at enough sessions.
    pub(super) fn list(&self, filter: &Filter, from: &Position, limit: usize) -> Result<SessionPage, Unserved> {
        let mut heads = match from {
            Position::Slot(slot) => self.tenure.list_from_slot(*slot, HEADS_PER_READ)?,
            Position::After(session) => self.tenure.list(Some(session), HEADS_PER_READ)?,
        };
        let mut sessions: Vec<(SessionKey, Summary)> = Vec::new();
        let (mut seen, mut slot) = (0, 0);
        while let Some((last, _)) = heads.last().cloned() {
            for (session, head) in heads {
                let summary = decode(&head.summary)?;
                let matches = filter.admits(&session, &summary) && self.has_labels(&session, &filter.labels)?;
                if (matches && sessions.len() == limit) || (seen >= limits::SESSIONS_SCANNED && session.slot() != slot)
                {
                    let listed = sessions.last().filter(|(last, _)| last.slot() == session.slot());
                    let next = listed.map_or(Position::Slot(session.slot()), |(last, _)| Position::After(last.clone()));
                    return Ok(SessionPage { sessions, next: Some(Cursor(self.tenure.shard(), next)) });
                }
                (seen, slot) = (seen + 1, session.slot());
                sessions.extend(matches.then_some((session, summary)));
            }
            heads = self.tenure.list(Some(&last), HEADS_PER_READ)?;
        }
        Ok(SessionPage { sessions, next: None })
    }

    pub(super) async fn having(&self, what: Having, namespace: &str) -> Result<Vec<SessionKey>, Unserved> {
        if what == Having::Asks { self.with_asks(namespace).await } else { self.with_schedules(namespace).await }
    }

    /// It looks only at sessions with open work, in the order of their deadlines.
    async fn with_schedules(&self, namespace: &str) -> Result<Vec<SessionKey>, Unserved> {
        let mut found = Vec::new();
        for session in self.tenure.due(u64::MAX)?.into_iter().filter(|session| session.namespace == namespace) {
            let summary = self.tenure.head(&session)?.map(|head| decode::<Summary>(&head.summary)).transpose()?;
            found.extend(summary.is_some_and(|summary| summary.schedules > 0).then_some(session));
            if found.len() == limits::PAGE_ITEMS {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(found)
    }

    /// Metadata never changes, so it is read from the first commit rather than repeated in every summary.
    fn has_labels(&self, session: &SessionKey, labels: &BTreeMap<String, String>) -> Result<bool, Unserved> {
        if labels.is_empty() {
            return Ok(true);
        }
        let Some(first) = self.tenure.commits(session, 0, 0)?.into_iter().next() else { return Ok(false) };
        Ok(decode::<Commit>(&first.records)?.changes().any(|change| {
            matches!(change, Change::SessionCreated { metadata, .. }
                if labels.iter().all(|(key, value)| metadata.get(key) == Some(value)))
        }))
    }

    pub(super) async fn enforce_retention(self: &Arc<Self>) -> Infallible {
        let mut walked_at = None;
        loop {
            sleep(limits::SWEEP).await;
            let catalog = self.node.catalog.current();
            let Some(shortest) = catalog.namespaces.values().filter_map(|namespace| namespace.retention).min() else {
                continue;
            };
            if walked_at.is_none_or(|at: Instant| at.elapsed() > (shortest / 10).min(limits::RETENTION_WALK)) {
                // A copy of the catalog that lags could delete what has since been given longer.
                if self.node.catalog.sync().await.is_ok() {
                    let _ = self.delete_expired().await;
                    walked_at = Some(Instant::now());
                }
            }
        }
    }

    async fn delete_expired(self: &Arc<Self>) -> Result<(), Unserved> {
        let mut next = Some(Position::START);
        while let Some(from) = next {
            let page = self.list(&Filter::default(), &from, limits::PAGE_ITEMS)?;
            let (catalog, now) = (self.node.catalog.current(), self.node.now());
            let expired = page.sessions.into_iter().filter(|(session, summary)| {
                let is_at_rest = matches!(summary.status, Status::Idle | Status::Failed { .. })
                    && summary.tasks + summary.schedules == 0;
                let retention = catalog.namespace(&session.namespace).retention;
                is_at_rest && retention.is_some_and(|retention| summary.updated_at + retention < now)
            });
            let delete = |(session, summary): (SessionKey, Summary)| async move {
                if let Ok(handle) = self.handle(&session) {
                    let _ = handle.replace(Replacement::Delete { only_if: Some(summary) }).await;
                }
            };
            stream::iter(expired.collect::<Vec<_>>()).for_each_concurrent(DELETIONS_AT_ONCE, delete).await;
            next = page.next.map(|Cursor(_, position)| position);
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
