//! Runs sessions on a cluster: the core decides, the journal commits, and executors act.
//!
//! ```text
//! Runtime ─▶ router ─▶ owner (one a shard, on its leader) ─▶ session actor ─▶ journal
//!    │                                                            │ ▲
//!    └─ watch: one feed a session, shared by its watchers   start ▼ │ reports
//!                                                  executor, or a worker's gateway
//! ```

mod api;
mod call;
mod catalog;
mod error;
mod executor;
mod limits;
mod listing;
mod node;
mod observer;
mod owner;
mod peer;
mod refusals;
mod router;
mod transfer;
mod watch;
mod workers;

pub use api::{AuditPage, Runtime, Waiting};
pub use call::{DocumentPage, EntryPage, EntryQuery, Receipt, Scope, Snapshot};
pub use catalog::ConfigFile;
pub use error::Error;
pub use everturn_journal::{ClusterStatus, Control, GroupStatus, MembershipError, SessionKey};
pub use executor::{Extras, HttpTools, ToolRequest, Tools};
pub use listing::{Cursor, Filter, SessionPage, StatusKind};
pub use observer::{Gauges, Observer};
pub use transfer::{CREDENTIALS, Imported, Restored, TOKENS, backup_survivors};
pub use watch::{Published, Update};
pub use workers::{CallReply, Hello, JobCall, JobId, Presence, ToWorker, WorkerLink};
