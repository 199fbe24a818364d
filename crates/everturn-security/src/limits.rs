//! The bounds and timings of this crate, each with its reason.

use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// As a Kubernetes namespace, so that the same names serve both.
pub const NAMESPACE_BYTES: usize = 63;

/// Tokens that have not expired. They are one document, which each change rewrites and each node holds in memory.
pub const TOKENS: usize = 5_000;
/// The latest revocations, which are remembered so that a retry finds its own.
pub const REVOCATIONS: usize = 100;
pub const TOKEN_LIFETIME_DEFAULT: Duration = DAY.saturating_mul(90);
pub const TOKEN_LIFETIME_MAX: Duration = DAY.saturating_mul(3650);
/// Tries at a change of the tokens. Each one that fails is another node's success.
pub const TOKEN_WRITES: usize = 32;
/// How long a node trusts its copy of the tokens without a quorum's word, and so how long a node that is cut off
/// can admit a revoked one.
pub const TOKEN_TRUST: Duration = Duration::from_secs(5);
/// Between a node's questions to the quorum, which anyone can prompt with a made-up token.
pub const TOKEN_SYNC_PAUSE: Duration = Duration::from_millis(10);

/// 128 bits in hexadecimal. Guesses are not throttled, so they must be hopeless.
pub const ADMIN_TOKEN_LENGTH: usize = 32;
/// Catches a long token that is only a repeated word.
pub const ADMIN_TOKEN_VARIETY: usize = 9;

/// How soon a key that the issuer has withdrawn stops working.
pub const KEYS_REFRESH: Duration = Duration::from_secs(300);
/// Between fetches of the issuer's keys, which anyone can prompt with a made-up key id.
pub const KEYS_PAUSE: Duration = Duration::from_secs(1);
pub const ISSUER_TIMEOUT: Duration = Duration::from_secs(5);
/// Hundreds of keys.
pub const ISSUER_DOCUMENT_BYTES: usize = 1 << 20;
/// How far the issuer's clock may be ahead of ours.
pub const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Calls that wait for one refresh of the tokens or keys. They are not authenticated yet.
pub const REFRESH_WAITERS: usize = 4_096;

/// How often files of certificates and secrets are read again. Polling sees a swapped symbolic link too.
pub const RELOAD: Duration = Duration::from_secs(1);
pub const CLIENT_HANDSHAKE: Duration = Duration::from_secs(10);
/// The node that dials gives up sooner.
pub const PEER_HANDSHAKE: Duration = Duration::from_secs(2);
/// Peers' handshakes at once. Further connections wait in the kernel's backlog.
pub const PEER_HANDSHAKES: usize = 1_024;

/// A namespace may spend this much of its request rate at once. A meter that was idle so long is as good as new.
pub const BURST: Duration = Duration::from_secs(1);
