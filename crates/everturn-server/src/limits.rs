//! The bounds and timings of a node's ports, each with its reason.

use std::time::Duration;

use everturn_core::limits::SUBMISSION_BYTES;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Open connections on one port. Further ones are closed at once.
pub const CONNECTIONS: usize = 32_768;
/// A request's headers: room for a large JWT.
pub const HEADER_BYTES: usize = 64 * KIB;
/// For a request's headers to arrive. It also ends an idle HTTP/1 connection, so it is above the 60 s after which
/// load balancers do.
pub const HEADER_TIME: Duration = Duration::from_secs(75);
/// What an HTTP/2 connection may have sent and not had read. The library also hangs up on more unread small requests
/// than fit in half of it, so it leaves room for a burst of 16,000.
pub const WINDOW_BYTES: u32 = 8 << 20;
/// Pings find a client that vanished, whose watches would otherwise stay open.
pub const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Between the comments in a quiet stream of events: well within the time after which proxies hang up.
pub const SSE_KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Calls and streams in progress. The runtime's own limits on calls and watches add up to less, and speak first.
pub const CALLS: usize = 131_072;
/// Requests without a token whose bodies are still arriving.
pub const ANONYMOUS_READS: usize = 1_024;

/// Above the largest submission, so that a caller meets the core's clearer refusal first. No more than that, since a
/// message of many empty parts takes far more memory than wire.
pub const MESSAGE_BYTES: usize = SUBMISSION_BYTES + MIB;
/// The same for JSON, which may spend six bytes on one.
pub const JSON_BYTES: usize = 6 * SUBMISSION_BYTES + MIB;
/// In one JSON request. A parsed value takes up to some hundred bytes, however few it took to write.
pub const JSON_VALUES: usize = 131_072;
/// A request this small is not counted towards [`BODY_BYTES`], so that large ones cannot crowd it out. Health and
/// reflection take no larger.
pub const SMALL_BODY_BYTES: usize = 8 * KIB;
/// The larger requests that a node is reading or has not answered, together.
pub const BODY_BYTES: usize = 256 * MIB;
/// For a body to arrive, so that a stalled one gives its share back.
pub const BODY_TIME: Duration = Duration::from_secs(60);

/// One message from a worker: room for a whole context, which a hook may send back.
pub const WORKER_MESSAGE_BYTES: usize = 40 * MIB;
/// The details that a running call sets. Each change is a commit.
pub const DETAILS_BYTES: usize = 64 * KIB;
/// Of a worker that names none.
pub const DEFAULT_CONCURRENCY: u32 = 64;

/// Items in a page whose caller names no size.
pub const DEFAULT_PAGE: usize = 100;
/// One list of asks: more than people can work through, and room for the largest call.
pub const ASKS: usize = 1_000;
pub const ASKS_BYTES: usize = 16 * MIB;
/// Watches of a whole namespace's asks, on one node. Each change wakes them all.
pub const ASK_WATCHERS: usize = 4_096;
/// The pause between two looks at a watched namespace's asks. Each look asks every shard.
pub const ASK_POLL: Duration = Duration::from_millis(500);
/// Commits that make one message of a watched document or task tree, when they are all waiting.
pub const MERGED_COMMITS: usize = 256;

/// The newest entries that an AG-UI run sends to a front end that lacks them. It sends them all back with each run.
pub const AG_UI_HISTORY: usize = 1_000;
pub const AG_UI_HISTORY_BYTES: usize = 8 * MIB;

/// The hint for an overload whose end nobody knows. Most turns take longer, and most bursts do not.
pub const RETRY_AFTER: Duration = Duration::from_millis(250);
/// After its last call has ended, how long a stopping node lets clients read their replies and hang up.
pub const LINGER: Duration = Duration::from_secs(1);
/// How long a browser may remember that its origin is allowed.
pub const PREFLIGHT_SECONDS: u32 = 600;
