//! A group's applied state. Commits change it in memory, and its file is written behind them: the
//! log replays what a crash loses.

mod digest;
mod keys;
mod layers;
mod machine;
mod read;
mod snapshot;
mod sweep;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

pub use layers::Layers;
pub use machine::Machine;
pub use snapshot::{SnapshotData, Spool};
pub use write::{Change, Outcome};

use super::file::{File, Repair, Rows, decode_stored};
use super::{Directory, Fault};
use crate::StorageError;
use crate::cluster::ClusterId;
use crate::encoding::encode;
use crate::raft::{Applied, GroupId, LogId};
use layers::Overlay;

/// A flush starts early at this much unflushed state, which keeps each one short.
const FLUSH_BYTES: usize = 1 << 20;

/// Past this, applying waits for the flush, and so do commits.
const MAX_UNFLUSHED_BYTES: usize = 4 * FLUSH_BYTES;

/// Rows that a sweep removes before it lets commits through.
const SWEEP_ROWS: usize = 512;

/// Steps of a sweep between two flushes. They stay well below what would make commits wait.
const SWEEP_STEPS: usize = 8;

/// A file up to this size is verified whole at start, which takes a moment. In a larger one,
/// damage is found by the read that meets it.
const VERIFIED_FILE_BYTES: u64 = 32 << 20;

pub struct State {
    dir: Arc<Directory>,
    name: String,
    purpose: String,
    /// Locked for a whole flush or installation.
    file: Mutex<File>,
    current: RwLock<Current>,
    flush_wanted: Notify,
    changed: watch::Sender<()>,
    /// Each [`Machine`] holds a receiver.
    machines: watch::Sender<()>,
}

struct Current {
    layers: Layers,
    applied: Applied,
    /// How far the file is.
    flushed: Applied,
}

impl Current {
    fn of(file: &File) -> Result<Self, Fault> {
        let rows = file.rows()?;
        let applied = applied_in(&rows)?;
        Ok(Self { layers: Layers::over(rows), flushed: applied.clone(), applied })
    }

    fn is_flushed(&self) -> bool {
        self.layers.unflushed_bytes() == 0 && self.applied == self.flushed
    }
}

fn applied_in(rows: &Rows) -> Result<Applied, Fault> {
    rows.get(keys::APPLIED)?.map_or(Ok(Applied::default()), |value| decode_stored(&value))
}

fn name_and_purpose(cluster: ClusterId, group: GroupId) -> (String, String) {
    (format!("{group}.redb"), format!("{group} of cluster {cluster}"))
}

impl State {
    pub fn create(dir: &Directory, cluster: ClusterId, group: GroupId) -> Result<(), StorageError> {
        let (name, purpose) = name_and_purpose(cluster, group);
        dir.guard(&name, || File::create(dir.emptied(&name)?, &purpose)?.close())
    }

    pub fn open(dir: &Arc<Directory>, cluster: ClusterId, group: GroupId) -> Result<Arc<Self>, StorageError> {
        let (name, purpose) = name_and_purpose(cluster, group);
        let (current, file) = dir.guard(&name, || {
            let backend = dir.existing(&name)?;
            let verify = backend.len()? <= VERIFIED_FILE_BYTES;
            let file = File::open(backend, &purpose, verify)?;
            Ok((Current::of(&file)?, file))
        })?;
        Ok(Arc::new(Self {
            dir: dir.clone(),
            name,
            purpose,
            file: Mutex::new(file),
            current: RwLock::new(current),
            flush_wanted: Notify::new(),
            changed: watch::Sender::new(()),
            machines: watch::Sender::new(()),
        }))
    }

    pub fn read<T>(&self, query: impl FnOnce(&Layers) -> Result<T, Fault>) -> Result<T, StorageError> {
        self.dir.guard(&self.name, || query(&self.current.read().layers))
    }

    pub fn applied(&self) -> Applied {
        self.current.read().applied.clone()
    }

    pub fn last_applied(&self) -> Option<LogId> {
        self.current.read().applied.last_log_id
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Resolves when enough has changed to be worth a flush ahead of time.
    pub async fn flush_wanted(&self) {
        self.flush_wanted.notified().await;
    }

    /// Makes everything applied so far durable.
    pub async fn flush(self: &Arc<Self>) -> Result<(), StorageError> {
        if self.current.read().is_flushed() {
            return Ok(());
        }
        self.offload(|state| {
            let file = state.file.lock();
            let (changes, applied) = {
                let mut current = state.current.write();
                (current.layers.begin_flush(), current.applied.clone())
            };
            // A fault may have left half a change behind while this waited for the lock.
            state.dir.check().map_err(|_| Fault::Closed)?;
            state.finish_flush(&file, &changes, applied)
        })
        .await
    }

    /// Removes some expired and deleted rows. If more are left, asks for a flush and another call.
    pub async fn sweep(self: &Arc<Self>, now_ms: u64) -> Result<(), StorageError> {
        for _ in 0..SWEEP_STEPS {
            if !self.change(|current| current.layers.sweep(now_ms, SWEEP_ROWS)).await? {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
        self.flush_wanted.notify_one();
        Ok(())
    }

    pub async fn close(self: &Arc<Self>) -> Result<(), StorageError> {
        let flushed = self.flush().await;
        let state = self.clone();
        let close = move || state.file.lock().close().map_err(|fault| state.fail(fault));
        flushed.and(self.dir.offload(close).await)
    }

    pub fn fail(&self, fault: Fault) -> StorageError {
        self.dir.fail(&self.name, fault)
    }

    fn finish_flush(&self, file: &File, changes: &Overlay, applied: Applied) -> Result<(), Fault> {
        let position = encode(&applied);
        let rows = changes.iter().map(|(key, value)| (key.as_slice(), value.as_ref()));
        file.write(rows.chain([(keys::APPLIED, Some(&position))]), Repair::Quick)?;
        let rows = file.rows()?;
        let mut current = self.current.write();
        current.layers.end_flush(rows);
        current.flushed = applied;
        Ok(())
    }

    async fn change<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Current) -> Result<T, Fault>,
    ) -> Result<T, StorageError> {
        if self.current.read().layers.unflushed_bytes() > MAX_UNFLUSHED_BYTES {
            self.flush().await?;
        }
        // A fault is recorded before the lock is released, so half a change is never flushed.
        let mut current = self.current.write();
        let was_small = current.layers.unflushed_bytes() <= FLUSH_BYTES;
        let outcome = self.dir.guard(&self.name, || change(&mut current));
        if was_small && current.layers.unflushed_bytes() > FLUSH_BYTES {
            self.flush_wanted.notify_one();
        }
        outcome
    }

    async fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&State) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StorageError> {
        let state = self.clone();
        self.dir.offload(move || state.dir.guard(&state.name, || work(&state))).await
    }
}
