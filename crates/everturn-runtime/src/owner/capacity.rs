//! Whether there is room for another submission. Work that was admitted always goes on.

use std::time::Duration;

use everturn_core::decide::Submission;
use everturn_core::stored::Archive;
use everturn_journal::SessionKey;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Owner;
use super::history::History;
use crate::call::Scope;
use crate::error::Unserved;
use crate::{Error, limits};

/// How the shard's commits fare. A lack of CPU, a slow disk and a slow network all show here.
#[derive(Default)]
pub(super) struct Strain {
    /// `None` if the latest commit was quick.
    until: Mutex<Option<Instant>>,
}

impl Strain {
    /// It wears off, since refusals make no commit that could end it.
    pub fn note_commit(&self, took: Duration) {
        *self.until.lock() = (took > limits::SLOW_COMMIT).then(|| Instant::now() + 2 * took.min(limits::SWEEP));
    }

    fn is_felt(&self) -> bool {
        self.until.lock().is_some_and(|until| Instant::now() < until)
    }
}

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
        let room = if self.strain.is_felt() { limits::BUSY_ATTEMPTS } else { limits::ATTEMPTS };
        let what = if executor.attempts_of(namespace) >= limit {
            format!("model requests and tool calls in this namespace (its max_running is {limit} a node)")
        } else if executor.attempts() >= room {
            "model requests and tool calls for the session's owner to keep up with".into()
        } else {
            return Ok(());
        };
        let history = History { tenure: &self.tenure, session };
        match &submission.request_id {
            Some(id) if history.request(scope.conversation, id)?.is_some() => Ok(()),
            _ => Err(Error::Overloaded(what).into()),
        }
    }
}
