//! The runtime's bounds and timings, each with its reason.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// Calls that one node has taken and not answered, waits included.
pub const CALLS: usize = 32_768;
/// Calls in one session's mailbox, which ractor does not bound.
pub const SESSION_CALLS: usize = 1_024;
/// Open watches on one node.
pub const WATCHERS: usize = 65_536;
/// Attempts on one node, past which it admits no new submissions. Work that was admitted always goes on.
pub const ATTEMPTS: usize = 16_384;
/// The same for a shard whose latest commit was slow. Without it, a node would take on work far faster than it can
/// finish it.
pub const BUSY_ATTEMPTS: usize = 512;
/// The same for one whose commits are usually slow. Every call waits behind the admitted work, refusals too.
pub const STRAINED_ATTEMPTS: usize = 128;
pub const SLOW_COMMIT: Duration = Duration::from_millis(100);

/// How long a call looks for an owner: several elections.
pub const OWNER_SEARCH: Duration = Duration::from_secs(3);
/// A wait is a series of polls of this length, so that one whose caller has gone ends by itself.
pub const POLL: Duration = Duration::from_secs(5);
/// An owner that has not replied for this long, beyond any poll, is asked again.
pub const OWNER_REPLY: Duration = Duration::from_secs(5);

/// How long a submission waits for a new MCP server's tools. It is within [`OWNER_REPLY`].
pub const DISCOVERY: Duration = Duration::from_secs(4);

/// Deltas are merged for this long. Each merge is a commit, so nobody pays for promptness that nobody sees.
pub const MERGE_WATCHED: Duration = Duration::from_millis(25);
pub const MERGE_UNWATCHED: Duration = Duration::from_millis(250);
/// When commits are slow, deltas are merged for as long as this many usually take, up to [`MERGE_UNWATCHED`]. So a
/// busy node streams in larger pieces, and keeps room for other work.
pub const MERGE_COMMITS: u32 = 3;
/// And for this long for each watcher on the owner's node, so that all have had one merge before the next comes.
pub const MERGE_PER_WATCHER: Duration = Duration::from_micros(25);
/// How fast one call's output is journalled while it streams.
pub const OUTPUT_BYTES_PER_SECOND: u32 = 100 << 10;
/// Reports that share one commit, which keeps it well within the journal's limit.
pub const REPORTS_PER_COMMIT: usize = 16;
/// The same for spawns and memos, which are smaller.
pub const COMMANDS_PER_COMMIT: usize = 48;

/// An executor on another node answers at least this often, so that its silence means something.
pub const ROUND_TRIP: Duration = Duration::from_millis(100);
/// Silence after which an unsafe call is given up, which loses its result. Work that can simply be repeated is given
/// up after an election timeout.
pub const SILENCE_UNSAFE: Duration = Duration::from_secs(10);
/// An attempt that no owner has asked about for this long may have been closed without our hearing of it.
pub const UNATTENDED: Duration = Duration::from_secs(1);

/// How long a worker has to bring its jobs to any node.
pub const REATTACH: Duration = Duration::from_secs(10);
/// A worker or a gateway that has been silent for this long is offered no work. It is several pings.
pub const WORKER_SILENCE: Duration = Duration::from_secs(3);
/// How long a gateway waits for the other nodes to hear of its workers.
pub const ANNOUNCING: Duration = Duration::from_millis(250);
/// A hook that takes longer has failed. Longer work belongs in a task.
pub const HOOK_TIME: Duration = Duration::from_secs(120);
/// Workers on one node. Every node hears of each twice a second.
pub const WORKERS: usize = 1_024;
pub const WORKER_CONCURRENCY: u32 = 10_000;
pub const WORKER_EXTENSIONS: usize = 64;
/// Memos and nested calls that one worker's jobs have open.
pub const WORKER_CALLS: usize = 16_384;
/// The extensions of all namespaces, which are replicated as one entry with the catalog.
pub const INSTALLED_BYTES: usize = 16 * MIB;

/// How long a stopping node waits for owners to hear what it cut off.
pub const FAREWELL: Duration = Duration::from_secs(2);

/// How often an owner looks for due sessions and unloads idle ones.
pub const SWEEP: Duration = Duration::from_millis(500);
/// An idle session leaves memory after this long, or sooner if the shard's idle sessions weigh more than this.
pub const IDLE_TIME: Duration = Duration::from_secs(600);
pub const IDLE_BYTES: usize = 4 * MIB;

/// The longest time between two walks through a shard for sessions past their retention.
pub const RETENTION_WALK: Duration = Duration::from_secs(3600);

/// Panics within [`FAULT_WINDOW`] after which a session with open work is stopped.
pub const FAULTS: usize = 3;
pub const FAULT_WINDOW: Duration = Duration::from_secs(60);
/// Crashes after which a session is no longer loaded. Its tasks end sooner, so only one that kills its owner while
/// loading gets this far.
pub const LOAD_CRASHES: u32 = 2 * everturn_core::limits::CRASHES;

pub const SNAPSHOT_ENTRIES: usize = 50;
pub const PAGE_ITEMS: usize = 1_000;
/// Sessions that one page of a listing looks at in a shard, so that a rare filter cannot hold up the owner.
pub const SESSIONS_SCANNED: usize = 4_096;
/// A page of entries or commits stops growing here, which is within gRPC's usual message limit.
pub const PAGE_BYTES: usize = 2 * MIB;
/// A whole context in one reply.
pub const CONTEXT_BYTES: usize = 32 * MIB;
/// A commit up to this size stays in memory until the next, so that watchers need no read of the journal.
pub const KEPT_COMMIT_BYTES: usize = 4 << 10;
/// Batches of commits that a watcher may fall behind before it is given a snapshot instead.
pub const WATCH_LAG: usize = 256;
