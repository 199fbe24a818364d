//! A node's background tasks, which end together.

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub struct Tasks {
    stop: CancellationToken,
    tracker: TaskTracker,
    runtime: Handle,
}

impl Tasks {
    /// They run on the caller's runtime, whoever spawns them later.
    pub fn here() -> Self {
        Self { stop: CancellationToken::new(), tracker: TaskTracker::new(), runtime: Handle::current() }
    }

    /// The same set of tasks, for spawning on the caller's runtime.
    pub fn also_here(&self) -> Self {
        Self { runtime: Handle::current(), ..self.clone() }
    }

    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.tracker.spawn_on(task, &self.runtime);
    }

    /// Cancels every task, and any spawned later.
    pub fn cancel(&self) {
        self.stop.cancel();
        self.tracker.close();
    }

    /// Cancels every task and waits until all have been dropped.
    pub async fn stop(&self) {
        self.cancel();
        self.tracker.wait().await;
    }

    pub fn token(&self) -> &CancellationToken {
        &self.stop
    }
}
