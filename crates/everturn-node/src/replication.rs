//! Replication has threads of its own, so that however busy the sessions are, they delay no heartbeat.

use std::io;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Replication does less than a third of a busy node's work.
const CORES_PER_THREAD: usize = 3;

pub struct Threads(Option<Runtime>);

impl Threads {
    pub fn start() -> io::Result<Self> {
        let count = available_parallelism().map_or(1, NonZero::get).div_ceil(CORES_PER_THREAD);
        let runtime = Builder::new_multi_thread().worker_threads(count).thread_name("replication").enable_all().build();
        Ok(Self(Some(runtime?)))
    }

    /// What `work` spawns stays on these threads.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let runtime = self.0.as_ref().expect("only `drop` takes it");
        AbortOnDropHandle::new(runtime.spawn(work)).await.unwrap_or_else(|failed| resume_unwind(failed.into_panic()))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop would block, which is not allowed in a task.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
