use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use everturn_proto::v1::*;
use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncSeek};

use crate::access::{Headers, namespace};
use crate::node::{Address, rpc};
use crate::pages::pages;
use crate::retry::Retry;
use crate::transfer::upload;
use crate::{Access, Error, Session};

/// A way into one cluster. Clones share their connections, which are made when first needed.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) addresses: Arc<[Arc<Address>]>,
    pub(crate) headers: Headers,
    pub(crate) options: Options,
    /// The address that new calls go to, until it fails one.
    current: Arc<AtomicUsize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long a call may fail without a break before it is given up. Each address is tried at least once.
    /// Time spent waiting for a run does not count.
    pub retry_for: Duration,
    /// How long a node may be silent, even to pings, before the next one is tried. Raise it on a slow link.
    pub silence: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { retry_for: Duration::from_secs(10), silence: Duration::from_secs(1) }
    }
}

impl Client {
    /// Takes `HOST:PORT` addresses or `http://` and `https://` URLs, of nodes or of load balancers, and tries them in
    /// that order. Must be called inside a tokio runtime.
    pub fn new(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Self::with_options(addresses, Options::default())
    }

    /// Reads `EVERTURN_SERVER`, `EVERTURN_TOKEN` or else `EVERTURN_TOKEN_FILE`, `EVERTURN_NAMESPACE` and
    /// `EVERTURN_CA_FILE`. With none of them, it goes to 127.0.0.1:7420.
    pub fn from_env() -> Result<Self, Error> {
        let text = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let read = |name, path| std::fs::read_to_string(path).map_err(|error| Error::Environment(name, error));
        let file = |name| text(name).map(|path| read(name, path)).transpose();
        let access = Access {
            token: text("EVERTURN_TOKEN").map_or_else(|| file("EVERTURN_TOKEN_FILE"), |token| Ok(Some(token)))?,
            namespace: text("EVERTURN_NAMESPACE"),
            ca_pem: file("EVERTURN_CA_FILE")?.map(String::into_bytes),
        };
        let addresses = text("EVERTURN_SERVER").unwrap_or_else(|| "127.0.0.1:7420".into());
        Self::with_access(addresses.split(','), Options::default(), &access)
    }

    pub fn with_options(addresses: impl IntoIterator<Item = impl AsRef<str>>, options: Options) -> Result<Self, Error> {
        Self::with_access(addresses, options, &Access::default())
    }

    pub fn with_access(
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
        options: Options,
        access: &Access,
    ) -> Result<Self, Error> {
        let parse = |text: &str| Address::new(text.trim(), options.silence, access.ca_pem.as_deref()).map(Arc::new);
        let addresses: Arc<[_]> = addresses.into_iter().map(|text| parse(text.as_ref())).collect::<Result<_, _>>()?;
        if addresses.is_empty() {
            return Err(Error::Address(String::new()));
        }
        Ok(Self { addresses, headers: Headers::new(access)?, options, current: Arc::default() })
    }

    /// A client for another namespace, with the same token and connections.
    pub fn in_namespace(&self, name: &str) -> Result<Self, Error> {
        let mut client = self.clone();
        client.headers.namespace = Some(namespace(name)?);
        Ok(client)
    }

    /// A handle to a session, which need not exist yet: its first input creates it.
    pub fn session(&self, id: impl Into<String>) -> Session {
        Session { client: self.clone(), id: id.into(), conversation: 0 }
    }

    /// One page of sessions, in an order that is stable but has no meaning.
    pub async fn list_sessions(&self, page: ListSessionsRequest) -> Result<ListSessionsResponse, Error> {
        self.retry().call(page, rpc!(sessions.list_sessions)).await
    }

    /// The sessions that `query` selects, fetched a page at a time.
    pub fn sessions(
        &self,
        query: ListSessionsRequest,
    ) -> impl Stream<Item = Result<SessionSummary, Error>> + Unpin + '_ {
        let list = rpc!(sessions.list_sessions);
        pages(self.retry(), query, list, |it| &mut it.page_token, |page| (page.sessions, page.next_page_token))
    }

    /// Makes a new session from an export, under `id` or else the exported one, and tells `progress` how many bytes it
    /// has sent. If a node fails, it seeks back and starts over, and may then find that the session exists.
    pub async fn import(
        &self,
        id: Option<&str>,
        export: impl AsyncRead + AsyncSeek + Unpin,
        progress: impl FnMut(u64),
    ) -> Result<ImportSessionResponse, Error> {
        upload(self.retry(), export, progress, |node, chunks| async move {
            let mut id = id.map(String::from);
            let request = move |chunk| ImportSessionRequest { session_id: id.take().unwrap_or_default(), chunk };
            node.sessions().import_session(chunks.map(request)).await
        })
        .await
    }

    pub(crate) fn retry(&self) -> Retry<'_> {
        Retry::new(self, None)
    }

    pub(crate) fn current(&self) -> usize {
        self.current.load(Ordering::Relaxed)
    }

    /// Returns the address after `failed`. Of many calls that fail on one, only the first moves the client on.
    pub(crate) fn leave(&self, failed: usize) -> usize {
        let next = (failed + 1) % self.addresses.len();
        let _ = self.current.compare_exchange(failed, next, Ordering::Relaxed, Ordering::Relaxed);
        next
    }
}
