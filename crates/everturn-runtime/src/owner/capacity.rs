//! Whether there is room for another submission. Work that was admitted always goes on.

use everturn_core::decide::Submission;
use everturn_core::stored::Archive;
use everturn_journal::SessionKey;
use tokio::time::Instant;

use super::Owner;
use super::history::History;
use crate::call::Scope;
use crate::error::Unserved;
use crate::{Error, refusals};

impl Owner {
    /// A repeat of a submission that was admitted is always let through: it adds no work.
    pub(super) fn check_capacity(
        &self,
        session: &SessionKey,
        scope: &Scope,
        submission: &Submission,
    ) -> Result<(), Unserved> {
        let (executor, namespace) = (&self.node.executor, &session.namespace);
        let limit = self.node.catalog.current().namespace(namespace).max_running.get();
        let error = if executor.attempts_of(namespace) >= limit {
            Error::Overloaded(format!(
                "model requests and tool calls in this namespace (its max_running is {limit} a node)"
            ))
        } else if executor.attempts() >= self.strain.room(Instant::now()) {
            refusals::busy()
        } else {
            return Ok(());
        };
        let history = History { tenure: &self.tenure, session };
        match &submission.request_id {
            Some(id) if history.request(scope.conversation, id)?.is_some() => Ok(()),
            _ => Err(error.into()),
        }
    }
}
