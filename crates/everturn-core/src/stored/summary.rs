use serde::{Deserialize, Serialize};

use crate::state::{Reason, TaskKind};
use crate::{Session, SessionUid, Timestamp};

/// What can be known of a session without loading it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub status: Status,
    pub agent: String,
    pub updated_at: Timestamp,
    pub queued: u32,
    pub interrupted_calls: u64,
    /// Crashes in a row that its open work has been through.
    pub crashes: u32,
    pub uid: SessionUid,
    pub created_at: Timestamp,
    /// Approvals and held calls.
    pub asks: u32,
    /// Phased tasks that have not ended.
    pub tasks: u32,
    pub schedules: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Status {
    #[default]
    Idle,
    Busy,
    /// Idle, after a run that ended without an answer.
    Failed {
        reason: Reason,
    },
    /// A copy whose open work waits for an operator.
    Held,
    /// Part of an import, which counts as no session.
    Importing,
    /// Set aside by its owner, which it kept crashing.
    Stopped {
        reason: String,
    },
}

impl Session {
    pub fn summary(&self, now: Timestamp) -> Summary {
        let Some(root) = self.root() else { return Summary::default() };
        // One walk, since each commit has a summary and a queue may have thousands of tasks.
        let (mut crashes, mut tasks, mut schedules) = (0, 0, 0);
        for task in self.tasks.values() {
            crashes = task.crashes.max(crashes);
            tasks += u32::from(task.work.kind() == TaskKind::Phased);
            schedules += u32::from(task.work.kind() == TaskKind::Schedule);
        }
        Summary {
            status: match (&root.run, &root.last_failure) {
                _ if self.held => Status::Held,
                (Some(_), _) => Status::Busy,
                (None, Some(failure)) => Status::Failed { reason: failure.reason },
                (None, None) => Status::Idle,
            },
            agent: root.config.agent.clone(),
            updated_at: now,
            queued: root.queue.len() as u32,
            interrupted_calls: self.interrupted_calls,
            crashes,
            uid: self.uid,
            created_at: self.created_at,
            asks: self.asks.len() as u32,
            tasks,
            schedules,
        }
    }
}
