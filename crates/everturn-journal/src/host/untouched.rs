//! A view of a disk that keeps every change in memory, since redb writes even to open a file.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::Disk;
use super::disk::MemoryDisk;

const BLOCK_BYTES: u64 = 4096;

/// Changes to a file of the disk last as long as its handle.
pub struct Untouched {
    disk: Arc<dyn Disk>,
    added: MemoryDisk,
}

impl Untouched {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, added: MemoryDisk::default() }
    }
}

impl Disk for Untouched {
    fn location(&self) -> String {
        self.disk.location()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn StorageBackend>> {
        if !self.disk.list()?.iter().any(|found| found == name) {
            return self.added.open(name);
        }
        let original = self.disk.open(name)?;
        let len = original.len().map_err(io::Error::other)?;
        Ok(Arc::new(Draft(Mutex::new(Blocks { original, original_len: len, len, changed: BTreeMap::new() }))))
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok([self.disk.list()?, self.added.list()?].concat())
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        self.disk.offload(work);
    }
}

#[derive(Debug)]
struct Draft(Mutex<Blocks>);

#[derive(Debug)]
struct Blocks {
    original: Arc<dyn StorageBackend>,
    /// How much of the original has never been cut off. Zeros follow.
    original_len: u64,
    len: u64,
    changed: BTreeMap<u64, Vec<u8>>,
}

impl Blocks {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let end = offset + out.len() as u64;
        let (kept, zeros) = out.split_at_mut((self.original_len.clamp(offset, end) - offset) as usize);
        if !kept.is_empty() {
            self.original.read(offset, kept)?;
        }
        zeros.fill(0);
        for (start, block) in self.changed.range(offset - offset % BLOCK_BYTES..end) {
            copy_overlap((*start, block), (offset, out));
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        for start in (offset - offset % BLOCK_BYTES..offset + data.len() as u64).step_by(BLOCK_BYTES as usize) {
            let mut block = vec![0; BLOCK_BYTES as usize];
            self.read(start, &mut block)?;
            copy_overlap((offset, data), (start, &mut block));
            self.changed.insert(start, block);
        }
        Ok(())
    }
}

/// Each side is a part of the file and its offset.
fn copy_overlap((from_offset, from): (u64, &[u8]), (to_offset, to): (u64, &mut [u8])) {
    let start = from_offset.max(to_offset);
    let (from, to) = (&from[(start - from_offset) as usize..], &mut to[(start - to_offset) as usize..]);
    let shared = from.len().min(to.len());
    to[..shared].copy_from_slice(&from[..shared]);
}

impl StorageBackend for Draft {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let blocks = self.0.lock();
        if offset + out.len() as u64 > blocks.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        blocks.read(offset, out)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.lock().write(offset, data)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut blocks = self.0.lock();
        (blocks.len, blocks.original_len) = (len, blocks.original_len.min(len));
        blocks.changed.split_off(&len);
        if let Some(last) = blocks.changed.get_mut(&(len - len % BLOCK_BYTES)) {
            last[(len % BLOCK_BYTES) as usize..].fill(0);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }
}
