//! The log file that all groups share, and its one group-committing writer.
//!
//! Rows are numbered in order of arrival, whatever their group, so a commit touches only the
//! tree's right edge. Every commit adds a row, so the highest number tells how far the log got.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use redb::StorageBackend;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::intake::{self, Change, Intake};
use super::{GroupLog, Index, Marks, lost_entries};
use crate::cluster::NodeId;
use crate::encoding::encode;
use crate::raft::{Entry, GroupId, Types};
use crate::storage::checksum::{CHECKSUM_BYTES, seal, unseal};
use crate::storage::file::{File, Repair, Rows, decode_stored};
use crate::storage::{Directory, Fault};
use crate::{Order, StorageError};

const FILE: &str = "log.redb";

/// For a fault in work that touches both.
const EITHER_FILE: &str = "log.intake or log.redb";

/// The highest durable row, written after each sync and never synced itself. A damaged last commit
/// looks like a torn one, which is rightly dropped; this file tells them apart without a second sync.
const WITNESS: &str = "log.witness";

#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    Entry(GroupId, Entry),
    Marks(GroupId, Marks),
}

pub struct LogFile {
    dir: Arc<Directory>,
    file: File,
    witness: Arc<dyn StorageBackend>,
    /// `None` once closed.
    intake: Mutex<Option<Intake>>,
    /// The highest row in `file`.
    stored_row: AtomicU64,
    next: Mutex<Commit>,
}

/// What has been submitted since the writer last looked.
#[derive(Default)]
pub(super) struct Commit {
    changes: Vec<(u64, Option<Record>)>,
    waiting: Vec<IOFlushed<Types>>,
    last_row: u64,
    writer_running: bool,
}

impl Commit {
    pub fn add(&mut self, record: Record) -> u64 {
        self.last_row += 1;
        self.changes.push((self.last_row, Some(record)));
        self.last_row
    }

    pub fn remove(&mut self, row: u64) {
        self.changes.push((row, None));
    }
}

impl LogFile {
    pub fn create(dir: &Directory, node: NodeId) -> Result<(), StorageError> {
        dir.guard(FILE, || {
            let witness = dir.emptied(WITNESS)?;
            witness.set_len((size_of::<u64>() + CHECKSUM_BYTES) as u64)?;
            write_witness(&*witness, 0)?;
            witness.sync_data()?;
            File::create(dir.emptied(FILE)?, &purpose(node))?.close()
        })?;
        Self::add_intake(dir)
    }

    pub fn add_intake(dir: &Directory) -> Result<(), StorageError> {
        dir.guard(intake::FILE, || Intake::create(dir))
    }

    pub fn open(
        dir: &Arc<Directory>,
        node: NodeId,
        groups: impl Iterator<Item = GroupId>,
    ) -> Result<(Arc<Self>, Vec<GroupLog>), StorageError> {
        let witness = dir.guard(WITNESS, || dir.existing(WITNESS))?;
        let witnessed = dir.guard(WITNESS, || read_witness(&*witness))?;
        let file = dir.guard(FILE, || File::open(dir.existing(FILE)?, &purpose(node), true))?;
        let stored_row = dir.guard(FILE, || highest_row(&file.rows()?))?;
        let intake = dir.guard(EITHER_FILE, || {
            let mut intake = Intake::open(dir, purpose(node), stored_row)?;
            intake.drain(&[], |changes| store(&file, changes))?;
            Ok(intake)
        })?;
        let (mut indexes, last_row) = (dir.guard(FILE, || replay(&file.rows()?))?, intake.last_row);
        if last_row < witnessed {
            return Err(dir.fail(EITHER_FILE, lost_entries()));
        }
        let next = Mutex::new(Commit { last_row, ..Commit::default() });
        let (intake, stored_row) = (Mutex::new(Some(intake)), last_row.into());
        let file = Arc::new(Self { dir: dir.clone(), file, witness, intake, stored_row, next });
        let logs = groups.map(|group| {
            let index = Arc::new(Mutex::new(indexes.remove(&group).unwrap_or_default()));
            GroupLog { group, file: file.clone(), index }
        });
        let logs = logs.collect();
        Ok((file, logs))
    }

    pub async fn close(self: &Arc<Self>) -> Result<(), StorageError> {
        let log = self.clone();
        let close = move || {
            log.intake.lock().take();
            log.file.close().map_err(|fault| log.dir.fail(FILE, fault))
        };
        self.dir.offload(close).await
    }

    /// Adds to the next commit, and reports to `flushed` once that is durable.
    pub(super) fn submit(self: &Arc<Self>, flushed: IOFlushed<Types>, fill: impl FnOnce(&mut Commit)) {
        let mut next = self.next.lock();
        fill(&mut next);
        next.waiting.push(flushed);
        if !mem::replace(&mut next.writer_running, true) {
            drop(next);
            let log = self.clone();
            self.dir.disk.offload(Box::new(move || while log.write_next() {}));
        }
    }

    /// False, and the writer stops, if nothing was waiting.
    fn write_next(&self) -> bool {
        let mut next = self.next.lock();
        if next.waiting.is_empty() {
            next.writer_running = false;
            return false;
        }
        let (changes, waiting) = (mem::take(&mut next.changes), mem::take(&mut next.waiting));
        drop(next);

        let started = Instant::now();
        let outcome = self.dir.guard(EITHER_FILE, || self.write(&changes));
        if let Some(meter) = self.dir.meter.get() {
            meter.log_sync(started.elapsed());
        }
        for flushed in waiting {
            flushed.io_completed(outcome.clone().map_err(Into::into));
        }
        true
    }

    fn write(&self, records: &[(u64, Option<Record>)]) -> Result<(), Fault> {
        let mut intake = self.intake.lock();
        let intake = intake.as_mut().ok_or(Fault::Closed)?;
        let encoded: Vec<_> = records.iter().map(|(row, record)| (*row, record.as_ref().map(encode))).collect();
        let changes: Vec<_> = encoded.iter().map(|(row, value)| (*row, value.as_deref().map(Into::into))).collect();
        if !changes.is_empty() && !intake.take(&changes)? {
            intake.drain(&changes, |all| store(&self.file, all))?;
            self.stored_row.store(intake.last_row, Ordering::Release);
        }
        write_witness(&*self.witness, intake.last_row)
    }

    pub(super) fn last_row(&self) -> u64 {
        self.next.lock().last_row
    }

    /// Whether [`rows`](Self::rows) has it.
    pub(super) fn can_read(&self, row: u64) -> bool {
        row <= self.stored_row.load(Ordering::Acquire)
    }

    pub(super) fn rows(&self) -> Result<Rows, StorageError> {
        self.dir.guard(FILE, || self.file.rows())
    }

    pub(super) async fn entries(&self, stored: Rows, rows: Vec<u64>) -> Result<Vec<Entry>, StorageError> {
        let entry = move |row: u64| {
            let value = stored.get(&row.to_be_bytes())?;
            match value.as_deref().map(decode_stored).transpose()? {
                Some(Record::Entry(_, entry)) => Ok(entry),
                _ => Err(lost_entries()),
            }
        };
        let dir = self.dir.clone();
        self.dir.offload(move || dir.guard(FILE, || rows.into_iter().map(entry).collect())).await
    }

    pub(super) fn report_lost_entries(&self) {
        self.dir.fail(FILE, lost_entries());
    }
}

fn purpose(node: NodeId) -> String {
    format!("log of node {node}")
}

fn store(file: &File, changes: &[Change]) -> Result<(), Fault> {
    file.write(changes.iter().map(|(row, value)| (row.to_be_bytes(), *value)), Repair::Full)
}

fn every_row() -> Range<Vec<u8>> {
    vec![0]..vec![u8::MAX]
}

fn highest_row(rows: &Rows) -> Result<u64, Fault> {
    rows.range(every_row(), Order::Descending)?.next().map_or(Ok(0), |row| row_number(&row?.0))
}

fn replay(rows: &Rows) -> Result<BTreeMap<GroupId, Index>, Fault> {
    let mut indexes = BTreeMap::<_, Index>::new();
    for row in rows.range(every_row(), Order::Ascending)? {
        let (key, value) = row?;
        let row = row_number(&key)?;
        match decode_stored(&value)? {
            Record::Entry(group, entry) => indexes.entry(group).or_default().place(&entry, row),
            Record::Marks(group, marks) => {
                let index = indexes.entry(group).or_default();
                (index.marks, index.marks_row) = (marks, Some(row));
            }
        }
    }
    Ok(indexes)
}

fn row_number(bytes: &[u8]) -> Result<u64, Fault> {
    Ok(u64::from_be_bytes(bytes.try_into().map_err(Fault::damaged)?))
}

fn write_witness(witness: &dyn StorageBackend, row: u64) -> Result<(), Fault> {
    let mut sealed = Vec::new();
    seal(WITNESS.as_bytes(), &row.to_be_bytes(), &mut sealed);
    Ok(witness.write(0, &sealed)?)
}

fn read_witness(witness: &dyn StorageBackend) -> Result<u64, Fault> {
    let mut sealed = [0; size_of::<u64>() + CHECKSUM_BYTES];
    witness.read(0, &mut sealed)?;
    row_number(unseal(WITNESS.as_bytes(), &sealed)?)
}
