//! The file that says whose directory this is.

use serde::{Deserialize, Serialize};

use super::checksum::{seal, unseal};
use super::log::LogFile;
use super::{Directory, Fault};
use crate::cluster::{Charter, Member, NodeId, Roster};
use crate::encoding::{decode, encode};
use crate::{OpenError, StorageError};

const FILE: &str = "identity";

/// The version of the directory as a whole. The first had no intake.
const FORMAT: u32 = 2;

/// Far more than any list of founders; a longer file is not ours.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub name: String,
    /// Saved last when founding or joining, so from then on every other file must exist.
    pub charter: Option<Charter>,
    /// The index of an entry of control that lists this node, once it knows of one.
    pub admitted: Option<u64>,
    /// From the node's removal until it has joined again, the members that it left behind.
    pub former: Vec<Member>,
}

impl Identity {
    pub fn new(node: NodeId, name: String) -> Self {
        Self { node, name, charter: None, admitted: None, former: Vec::new() }
    }

    pub fn note_removal(&mut self, roster: Roster) {
        self.former = roster.members.into_values().collect();
    }

    /// `None` in a new directory. One of an earlier format is upgraded.
    pub fn load(dir: &Directory) -> Result<Option<Self>, OpenError> {
        let Some(content) = dir.guard(FILE, || read(dir))? else { return Ok(None) };
        let damaged = |error| dir.fail(FILE, Fault::damaged(error));
        let (found, rest) = postcard::take_from_bytes(&content).map_err(damaged)?;
        if !(1..=FORMAT).contains(&found) {
            let holder = dir.disk.location();
            return Err(OpenError::UnsupportedFormat { holder, found, supported: FORMAT });
        }
        let identity: Self = decode(rest).map_err(damaged)?;
        if found == 1 {
            LogFile::add_intake(dir)?;
            identity.save(dir)?;
        }
        Ok(Some(identity))
    }

    pub fn save(&self, dir: &Directory) -> Result<(), StorageError> {
        let mut sealed = Vec::new();
        seal(FILE.as_bytes(), &encode(&(FORMAT, self)), &mut sealed);
        dir.guard(FILE, || {
            let partial = dir.partial(FILE)?;
            partial.file.set_len(sealed.len() as u64)?;
            partial.file.write(0, &sealed)?;
            partial.install(FILE)
        })
    }
}

fn read(dir: &Directory) -> Result<Option<Vec<u8>>, Fault> {
    let ours = |name: &String| name == FILE || name.ends_with(".redb");
    if !dir.disk.list()?.iter().any(ours) {
        return Ok(None);
    }
    let file = dir.existing(FILE)?;
    let mut sealed = vec![0; file.len()?.min(MAX_FILE_BYTES) as usize];
    file.read(0, &mut sealed)?;
    Ok(Some(unseal(FILE.as_bytes(), &sealed)?.to_vec()))
}
