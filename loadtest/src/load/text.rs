//! What is said in a turn. It all follows from the turn's random key, so a client can check an answer without anyone
//! having kept it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rand::distr::{Alphanumeric, SampleString};

pub const TOKEN_BYTES: usize = 10;
/// A stamped token begins with the time at which it was sent: hexadecimal tens of microseconds, which wrap in 12 hours.
const STAMP_BYTES: usize = 8;
const STAMP_MICROSECONDS: u32 = 10;
const INPUT_BYTES: usize = 200;
const TOOL_RESULT_BYTES: usize = 1024;
/// Begins an input, and is nowhere else in a request.
const KEY_MARK: char = '#';
const KEY_BYTES: usize = 16;
/// Each text is a piece of this much random text, so that a store cannot compress it away.
const NOISE_BYTES: usize = 4 << 20;

static NOISE: LazyLock<String> = LazyLock::new(|| Alphanumeric.sample_string(&mut rand::rng(), NOISE_BYTES));
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn noise(key: u64, bytes: usize) -> &'static str {
    &NOISE[key as usize % (NOISE_BYTES - bytes)..][..bytes]
}

pub fn input(key: u64) -> String {
    format!("{KEY_MARK}{key:016x}{}", noise(key.swap_bytes(), INPUT_BYTES - KEY_BYTES - 1))
}

/// The key of the last input in a model request.
pub fn last_key(request: &[u8]) -> Option<u64> {
    let key = request[memchr::memrchr(KEY_MARK as u8, request)? + 1..].get(..KEY_BYTES)?;
    u64::from_str_radix(str::from_utf8(key).ok()?, 16).ok()
}

pub fn tool_result() -> &'static str {
    noise(rand::random(), TOOL_RESULT_BYTES)
}

/// It depends on how many messages the model was shown, so a history with a gap or a repeat gives another.
pub fn answer(key: u64, messages: u32, tokens: u32) -> impl Iterator<Item = &'static [u8]> {
    noise(key.wrapping_add(messages.into()), tokens as usize * TOKEN_BYTES).as_bytes().chunks(TOKEN_BYTES)
}

/// Of a token, what stamping leaves.
pub fn after_stamp(token: &[u8]) -> &[u8] {
    token.get(STAMP_BYTES..).unwrap_or_default()
}

pub fn stamp() -> String {
    format!("{:08x}", ticks())
}

/// How long ago each stamped token of `text` was sent.
pub fn ages(text: &str) -> impl Iterator<Item = Option<Duration>> {
    let now = ticks();
    (0..text.len()).step_by(TOKEN_BYTES).map(move |at| {
        let sent = u32::from_str_radix(text.get(at..at + STAMP_BYTES)?, 16).ok()?;
        Some(Duration::from_micros(now.wrapping_sub(sent).into()) * STAMP_MICROSECONDS)
    })
}

fn ticks() -> u32 {
    (EPOCH.elapsed().as_micros() / u128::from(STAMP_MICROSECONDS)) as u32
}
