//! A redb file as one ordered table of checksummed rows.

use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use redb::{
    AccessGuard, BackendError, Database, ReadOnlyTable, ReadableDatabase, ReadableTable, StorageBackend,
    TableDefinition,
};
use serde::Deserialize;

use super::Fault;
use super::checksum::{seal, unseal};
use crate::Order;
use crate::encoding::{FORMAT, decode};

const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("rows");

/// The empty key holds the format and what the file is for.
const STAMP_KEY: &[u8] = b"";

/// Enough for the upper levels of the tree; the operating system caches the leaves.
const CACHE_BYTES: usize = 2 << 20;

pub type Row = (Vec<u8>, Bytes);

pub fn decode_stored<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T, Fault> {
    decode(value).map_err(Fault::damaged)
}

/// What it costs to open the file after a crash.
#[derive(Clone, Copy, PartialEq)]
pub enum Repair {
    /// Nothing, but each commit syncs twice.
    Quick,
    /// Reading all of it.
    Full,
}

pub struct File {
    db: RwLock<Option<Database>>,
}

impl File {
    pub fn create(backend: Arc<dyn StorageBackend>, purpose: &str) -> Result<Self, Fault> {
        let file = Self::new(backend, false)?;
        file.write([(STAMP_KEY, Some(stamp(purpose)))], Repair::Quick)?;
        Ok(file)
    }

    /// With `verify`, reads the whole file and checks redb's own page checksums.
    pub fn open(backend: Arc<dyn StorageBackend>, purpose: &str, verify: bool) -> Result<Self, Fault> {
        let file = Self::new(backend, verify)?;
        if file.rows()?.get(STAMP_KEY)?.is_none_or(|found| found != stamp(purpose)) {
            return Err(Fault::damaged("it was made for another node, cluster, shard or format"));
        }
        Ok(file)
    }

    fn new(backend: Arc<dyn StorageBackend>, verify: bool) -> Result<Self, Fault> {
        let db = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(verify)
            .create_with_backend(Shared(backend))?;
        Ok(Self { db: RwLock::new(Some(db)) })
    }

    /// Sets or removes rows, atomically and durably.
    pub fn write(
        &self,
        changes: impl IntoIterator<Item = (impl AsRef<[u8]>, Option<impl AsRef<[u8]>>)>,
        repair: Repair,
    ) -> Result<(), Fault> {
        let db = self.db.read();
        let mut transaction = db.as_ref().ok_or(Fault::Closed)?.begin_write()?;
        transaction.set_quick_repair(repair == Repair::Quick);
        let mut table = transaction.open_table(ROWS)?;
        let mut sealed = Vec::new();
        for (key, value) in changes {
            let key = key.as_ref();
            if let Some(value) = value {
                sealed.clear();
                seal(key, value.as_ref(), &mut sealed);
                table.insert(key, sealed.as_slice())?;
            } else {
                table.remove(key)?;
            }
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    pub fn rows(&self) -> Result<Rows, Fault> {
        let db = self.db.read();
        Ok(Rows(db.as_ref().ok_or(Fault::Closed)?.begin_read()?.open_table(ROWS)?))
    }

    pub fn close(&self) -> Result<(), Fault> {
        let db = self.db.write().take();
        Fault::catch(|| Ok(db.map_or(Ok(()), Database::close)?))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // Closing writes to the file, which may panic if it is damaged.
        let _ = self.close();
    }
}

fn stamp(purpose: &str) -> Vec<u8> {
    format!("everturn format {FORMAT}: {purpose}").into_bytes()
}

/// The rows at one moment. Pages freed since cannot be reused until this is dropped.
pub struct Rows(ReadOnlyTable<&'static [u8], &'static [u8]>);

impl Rows {
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Fault> {
        let mut cursor = self.0.lower_bound(Bound::Included(key))?;
        if let Some(row) = cursor.peek_next()?
            && let (found, value) = verified(&row, key, false)?
            && found == key
        {
            return Ok(Some(Bytes::copy_from_slice(value)));
        }
        // As in `range`, an absence counts only between two sound rows.
        cursor.peek_prev()?.map_or(Ok(None), |row| verified(&row, key, true).map(|_| None))
    }

    /// Also verifies the row beyond each end. A damaged key would otherwise mislead the search,
    /// and make rows seem absent.
    pub fn range(&self, keys: Range<Vec<u8>>, order: Order) -> Result<impl Iterator<Item = Result<Row, Fault>>, Fault> {
        let ascending = order == Order::Ascending;
        let origin = if ascending { keys.start.clone() } else { keys.end.clone() };
        let mut cursor = self.0.lower_bound(Bound::Included(origin.as_slice()))?;
        let behind = if ascending { cursor.peek_prev()? } else { cursor.peek_next()? };
        if let Some(row) = behind {
            verified(&row, &origin, ascending)?;
        }
        let mut step = move || {
            let Some(row) = (if ascending { cursor.next()? } else { cursor.prev()? }) else {
                return Ok(None);
            };
            let (key, value) = verified(&row, &origin, !ascending)?;
            let inside = keys.start.as_slice() <= key && key < keys.end.as_slice();
            Ok(inside.then(|| (key.to_vec(), Bytes::copy_from_slice(value))))
        };
        Ok(std::iter::from_fn(move || step().transpose()).fuse())
    }
}

/// The first key after `key`.
pub fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

type Guard<'a> = AccessGuard<'a, &'static [u8]>;

fn verified<'a>(
    (key, sealed): &'a (Guard, Guard),
    origin: &[u8],
    before_origin: bool,
) -> Result<(&'a [u8], &'a [u8]), Fault> {
    let key = key.value();
    if (key < origin) != before_origin {
        return Err(Fault::damaged("its rows are out of order"));
    }
    Ok((key, unseal(key, sealed.value())?))
}

/// Lends a file to redb. It takes no locks, since the whole directory is locked.
#[derive(Debug)]
struct Shared(Arc<dyn StorageBackend>);

impl StorageBackend for Shared {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }
}
