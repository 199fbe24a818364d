//! One group's Raft log: an index and a short tail in memory, over the shared log file.

mod file;
mod intake;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::vote::RaftLeaderId;
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use file::LogFile;

use crate::raft::{Entry, GroupId, LogId, MAX_BATCH_BYTES, Membership, Types, Vote};
use crate::storage::Fault;
use crate::{NodeId, StorageError};
use file::Record;

/// Recent entries kept in memory, beside any that are only in the intake, so that replicating and applying them reads no file.
const TAIL_BYTES: usize = 256 << 10;

/// What an entry costs beside its commands.
const ENTRY_OVERHEAD_BYTES: usize = 128;

#[derive(Clone)]
pub struct GroupLog {
    group: GroupId,
    file: Arc<LogFile>,
    index: Arc<Mutex<Index>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Marks {
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// Set when the replica was last given up.
    floor: Option<LogId>,
}

#[derive(Default)]
struct Index {
    marks: Marks,
    marks_row: Option<u64>,
    places: BTreeMap<u64, Place>,
    tail: BTreeMap<u64, Entry>,
    tail_bytes: usize,
}

#[derive(Clone, Copy)]
struct Place {
    id: LogId,
    row: u64,
    bytes: usize,
}

impl Index {
    fn place(&mut self, entry: &Entry, row: u64) {
        self.places.insert(entry.log_id.index, Place { id: entry.log_id, row, bytes: entry_bytes(entry) });
    }

    fn uncache(&mut self, index: u64) {
        self.tail_bytes -= self.tail.remove(&index).as_ref().map_or(0, entry_bytes);
    }
}

pub fn entry_bytes(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(batch) => ENTRY_OVERHEAD_BYTES + batch.0.len(),
        _ => ENTRY_OVERHEAD_BYTES,
    }
}

fn lost_entries() -> Fault {
    Fault::damaged("it has lost entries that this node acknowledged")
}

fn storage_error(error: io::Error) -> StorageError {
    error.downcast().unwrap_or(StorageError::Closed)
}

impl GroupLog {
    pub fn purged(&self) -> Option<LogId> {
        self.index.lock().marks.purged
    }

    pub fn floor(&self) -> Option<LogId> {
        self.index.lock().marks.floor
    }

    /// Rises with each write to any group's log.
    pub fn written_by_all(&self) -> u64 {
        self.file.last_row()
    }

    pub fn has_voted(&self) -> bool {
        self.index.lock().marks.vote.is_some()
    }

    /// Writes the entry of term 0 that every replica's log starts with, unless this one has had entries.
    pub async fn begin(&self, membership: Membership) -> Result<(), StorageError> {
        if self.purged().or(self.floor()).is_some() || !self.index.lock().places.is_empty() {
            return Ok(());
        }
        let log_id = LogId::new(Vote::new(0, NodeId::default()).leader_id.to_committed(), 0);
        let (first, (flushed, outcome)) =
            (Entry { log_id, payload: EntryPayload::Membership(membership) }, Types::oneshot());
        self.clone().append([first], IOFlushed::signal(flushed)).await.map_err(storage_error)?;
        outcome.await.map_err(|_| StorageError::Closed)?.map_err(storage_error)
    }

    /// Empties the log, but for the vote.
    pub async fn forget(&self, floor: LogId) -> Result<(), StorageError> {
        let forget = |marks: &mut Marks| (marks.purged, marks.floor) = (None, marks.floor.max(Some(floor)));
        self.amend_durably(forget, ..).await.map_err(storage_error)
    }

    /// The newest entry that does not fit if only so much of the log is kept.
    pub fn last_beyond(&self, bytes: usize, entries: usize) -> Option<u64> {
        let mut total = 0;
        let index = self.index.lock();
        let beyond = index.places.values().rev().enumerate().find(|(newer, place)| {
            total += place.bytes;
            total > bytes || *newer >= entries
        });
        beyond.map(|(_, place)| place.id.index)
    }

    /// Fails the node: a leader has proof that this log once held more than it does.
    pub fn report_lost_entries(&self) {
        self.file.report_lost_entries();
    }

    /// Changes the marks and removes the entries in `removed`, in one commit.
    fn amend(&self, change: impl FnOnce(&mut Marks), removed: impl RangeBounds<u64>, flushed: IOFlushed<Types>) {
        let mut index = self.index.lock();
        change(&mut index.marks);
        let removed: Vec<_> = index.places.extract_if(removed, |_, _| true).collect();
        self.file.submit(flushed, |commit| {
            for (position, place) in removed {
                index.uncache(position);
                commit.remove(place.row);
            }
            let row = commit.add(Record::Marks(self.group, index.marks));
            if let Some(old) = index.marks_row.replace(row) {
                commit.remove(old);
            }
        });
    }

    async fn amend_durably(&self, change: impl FnOnce(&mut Marks), removed: impl RangeBounds<u64>) -> io::Result<()> {
        let (flushed, outcome) = Types::oneshot();
        self.amend(change, removed, IOFlushed::signal(flushed));
        outcome.await.map_err(io::Error::other)?
    }

    /// The entries in `range` that fit in `max_bytes`, and at least one.
    async fn read(&self, range: (Bound<u64>, Bound<u64>), max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (rows, recent, stored) = {
            let index = self.index.lock();
            let (mut rows, mut recent, mut total) = (Vec::new(), Vec::new(), 0);
            for (position, place) in index.places.range((range.0, Bound::Unbounded)) {
                if !range.contains(position) || (total > 0 && total + place.bytes > max_bytes) {
                    break;
                }
                total += place.bytes;
                match index.tail.get(position) {
                    Some(entry) => recent.push(entry.clone()),
                    None => rows.push(place.row),
                }
            }
            if rows.is_empty() {
                return Ok(recent);
            }
            // Taken under the lock, so that no purge can remove these rows first.
            (rows, recent, self.file.rows()?)
        };
        let mut entries = self.file.entries(stored, rows).await?;
        entries.extend(recent);
        Ok(entries)
    }
}

impl RaftLogReader<Types> for GroupLog {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        self.read(range, usize::MAX).await
    }

    /// Reads a page at a time, since a backlog to apply may be far larger than memory should be.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (log, end) = (&*self, range.end_bound().cloned());
        let pages = stream::try_unfold(range.start_bound().cloned(), move |start| async move {
            let page = log.read((start, end), MAX_BATCH_BYTES).await?;
            let rest = page.last().map(|last| Bound::Excluded(last.log_id.index));
            io::Result::Ok(rest.map(|rest| (stream::iter(page.into_iter().map(Ok)), rest)))
        });
        pages.try_flatten()
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read((Bound::Included(start), Bound::Excluded(end)), MAX_BATCH_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.index.lock().marks.vote)
    }
}

impl RaftLogStorage<Types> for GroupLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = self.index.lock();
        let last = index.places.last_key_value().map(|(_, place)| place.id);
        let purged = index.marks.purged;
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.amend_durably(|marks| marks.vote = Some(*vote), 0..0).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut index = self.index.lock();
        while index.tail_bytes > TAIL_BYTES
            && let Some((&oldest, _)) = index.tail.first_key_value()
            && self.file.can_read(index.places[&oldest].row)
        {
            index.uncache(oldest);
        }
        self.file.submit(flushed, |commit| {
            for entry in entries {
                index.place(&entry, commit.add(Record::Entry(self.group, entry.clone())));
                index.tail_bytes += entry_bytes(&entry);
                index.tail.insert(entry.log_id.index, entry);
            }
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.amend_durably(|_| (), last.map_or(0, |last| last.index + 1)..).await
    }

    /// Does not wait for the disk: a purge that a crash undoes is simply done again.
    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.amend(|marks| marks.purged = Some(upto), ..=upto.index, IOFlushed::noop());
        Ok(())
    }
}
