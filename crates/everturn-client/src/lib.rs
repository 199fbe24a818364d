//! The Rust SDK of Everturn: a client, and a [`worker`] that runs your own code.
//!
//! Give a [`Client`] the addresses of some nodes. It moves on from a dead or frozen one within about a second, and
//! retries by itself, so a takeover is only a pause. An [`Access`] adds a token, a namespace and a CA.
//!
//! ```no_run
//! use everturn_client::{Client, Submit};
//!
//! # async fn example() -> Result<(), everturn_client::Error> {
//! let client = Client::new(["a.example.com:7420", "b.example.com:7420", "c.example.com:7420"])?;
//! let session = client.session("trip-42");
//! println!("{}", session.run("Find me a flight to Lisbon").await?);
//!
//! // With a request id of your own, another process can repeat the call and it still runs once.
//! session.submit(Submit::input("Book it").request_id("order-7")).await?;
//! let mut view = session.view().await?;
//! while view.snapshot().run.is_some() {
//!     view.next().await?;
//!     for call in &view.snapshot().tool_calls {
//!         println!("{}: {}", call.tool, call.output);
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod access;
mod admin;
mod asks;
mod client;
mod conversations;
mod credentials;
mod data;
mod error;
mod json;
mod node;
mod pages;
mod queue;
mod retry;
mod session;
mod submit;
mod transaction;
mod transfer;
mod view;
mod watch;
pub mod worker;

pub use access::Access;
pub use client::{Client, Options};
pub use error::Error;
pub use everturn_proto::{ErrorReason, v1};
pub use queue::{Queue, Spawn};
pub use session::Session;
pub use submit::{Submit, random_id};
pub use transaction::{Shape, Transaction};
pub use transfer::Piece;
pub use view::View;
pub use watch::Watch;
