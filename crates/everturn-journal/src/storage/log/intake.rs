//! The file that takes each of the log's commits with one write and one sync. A redb commit costs several times
//! that, so redb gets a whole intake at once, which then starts again from its beginning.
//!
//! A frame is a length and a commit's changes. Its checksum also covers the highest row before it, so what is left of
//! an earlier round never passes for the next frame.

use std::sync::Arc;

use redb::StorageBackend;

use crate::encoding::{encode, encoded_size};
use crate::storage::checksum::{CHECKSUM_BYTES, seal, unseal};
use crate::storage::file::decode_stored;
use crate::storage::{Directory, Fault};

pub const FILE: &str = "log.intake";

/// Commits wait while this much is moved to redb, and their entries stay in memory until then.
const FILE_BYTES: usize = 1 << 20;

/// A frame has its blocks to itself, so a torn write cannot harm the one before.
const BLOCK_BYTES: usize = 4096;

const LENGTH_BYTES: usize = size_of::<u32>();

/// A row's number and its value. `None` removes the row.
pub type Change<'a> = (u64, Option<Value<'a>>);

/// Encoded in one piece, where a plain slice would go byte by byte.
pub type Value<'a> = &'a serde_bytes::Bytes;

pub struct Intake {
    file: Arc<dyn StorageBackend>,
    purpose: String,
    /// The highest row that was in redb when this round began.
    base_row: u64,
    /// The highest row of all.
    pub last_row: u64,
    end: usize,
}

impl Intake {
    pub fn create(dir: &Directory) -> Result<(), Fault> {
        let file = dir.emptied(FILE)?;
        file.set_len(FILE_BYTES as u64)?;
        Ok(file.sync_data()?)
    }

    /// Where its frames end is unknown until it has been [drained](Self::drain), so it counts as full.
    pub fn open(dir: &Directory, purpose: String, base_row: u64) -> Result<Self, Fault> {
        Ok(Self { file: dir.existing(FILE)?, purpose, base_row, last_row: base_row, end: FILE_BYTES })
    }

    /// Makes `changes` durable, unless there is no room for them.
    pub fn take(&mut self, changes: &[Change]) -> Result<bool, Fault> {
        let length = encoded_size(&changes) + CHECKSUM_BYTES;
        let bytes = (LENGTH_BYTES + length).next_multiple_of(BLOCK_BYTES);
        if self.end + bytes > FILE_BYTES {
            return Ok(false);
        }
        let mut frame = Vec::with_capacity(bytes);
        frame.extend((length as u32).to_le_bytes());
        seal(&self.key(self.last_row), &encode(&changes), &mut frame);
        frame.resize(bytes, 0);
        self.file.write(self.end as u64, &frame)?;
        self.file.sync_data()?;
        (self.end, self.last_row) = (self.end + bytes, highest(self.last_row, changes));
        Ok(true)
    }

    /// Has `store` make all of its changes durable, followed by `more`, and starts again.
    pub fn drain(&mut self, more: &[Change], store: impl FnOnce(&[Change]) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut content = vec![0; self.end];
        self.file.read(0, &mut content)?;
        let (mut changes, mut rest, mut row) = (Vec::new(), &content[..], self.base_row);
        while let Some((frame, bytes)) = self.frame(rest, row) {
            let found: Vec<Change> = decode_stored(frame)?;
            (row, rest) = (highest(row, &found), &rest[bytes..]);
            changes.extend(found);
        }
        if row < self.last_row {
            return Err(super::lost_entries());
        }
        changes.extend(more);
        if !changes.is_empty() {
            store(&changes)?;
        }
        let row = highest(row, more);
        (self.base_row, self.last_row, self.end) = (row, row, 0);
        Ok(())
    }

    /// The frame that follows `row`, if `content` starts with it, and the room that it takes.
    fn frame<'a>(&self, content: &'a [u8], row: u64) -> Option<(&'a [u8], usize)> {
        let (length, rest) = content.split_first_chunk()?;
        let sealed = rest.get(..u32::from_le_bytes(*length) as usize)?;
        Some((unseal(&self.key(row), sealed).ok()?, (LENGTH_BYTES + sealed.len()).next_multiple_of(BLOCK_BYTES)))
    }

    fn key(&self, row: u64) -> Vec<u8> {
        [self.purpose.as_bytes(), &row.to_be_bytes()].concat()
    }
}

fn highest(row: u64, changes: &[Change]) -> u64 {
    changes.iter().map(|(row, _)| *row).fold(row, u64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::new_directory;

    fn recovered(dir: &Directory, base_row: u64) -> (Intake, Vec<u64>) {
        let (mut intake, mut rows) = (Intake::open(dir, "test".into(), base_row).unwrap(), Vec::new());
        let note = |changes: &[Change]| {
            rows.extend(changes.iter().map(|(row, _)| *row));
            Ok(())
        };
        intake.drain(&[], note).unwrap();
        (intake, rows)
    }

    #[test]
    fn neither_an_earlier_round_nor_a_torn_frame_is_recovered() {
        let dir = new_directory();
        let take = |intake: &mut Intake, row| assert!(intake.take(&[(row, Some(Value::default()))]).unwrap());
        let (mut intake, _) = recovered(&dir, 0);
        (1..=4).for_each(|row| take(&mut intake, row));
        let (mut intake, rows) = recovered(&dir, 0);
        assert_eq!(rows, [1, 2, 3, 4]);
        assert!(recovered(&dir, 4).1.is_empty());

        (5..=6).for_each(|row| take(&mut intake, row));
        assert_eq!(recovered(&dir, 4).1, [5, 6]);
        intake.file.write((BLOCK_BYTES + LENGTH_BYTES) as u64, &[0xff]).unwrap();
        assert_eq!(recovered(&dir, 4).1, [5]);
        // It was synced, so to the running node this is damage.
        assert!(matches!(intake.drain(&[], |_| Ok(())), Err(Fault::Damaged(_))));
    }
}
