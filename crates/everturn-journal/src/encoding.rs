//! How values become bytes, on disk and between nodes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The version of everything encoded: files, log entries and peer messages. The encoding is
/// positional, so any change to an encoded type needs a new version.
pub const FORMAT: u32 = 1;

const ENCODABLE: &str = "postcard encodes every type used here";

pub fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, Vec::with_capacity(encoded_size(value))).expect(ENCODABLE).into()
}

pub fn encoded_size(value: &impl Serialize) -> usize {
    postcard::experimental::serialized_size(value).expect(ENCODABLE)
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> postcard::Result<T> {
    postcard::from_bytes(bytes)
}
