//! Calls between nodes.

mod connection;
mod frame;
pub mod handshake;
mod link;
mod members;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::{BoxFuture, pending};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::cluster::{Charter, Member, NodeId, Roster};
use crate::tasks::Tasks;
use crate::{ByteStream, Listener, Network, PeerError, Settings};
use handshake::{Answer, HandshakeError, Hello, Introduction};
use link::Link;

/// Accepting fails when the process is out of descriptors, which takes a while to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A misconfigured peer redials many times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

type Handler = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// Request and reply for the layer above, on the same streams as Raft's traffic.
#[derive(Clone)]
pub struct Peers(pub(crate) Arc<Transport>);

impl Peers {
    /// Sets what answers other nodes' calls. Requests that came earlier have waited for it. It
    /// runs concurrently on this runtime, and to its end even if the caller has gone.
    pub fn serve(&self, handler: Handler) {
        let _ = self.0.caller_tasks.set(self.0.tasks.also_here());
        self.0.serve(Service::Caller, Some(handler));
    }

    /// Cancel-safe, and with no timeout of its own. Up to 64 MiB each way.
    pub async fn call(&self, node: NodeId, request: Bytes) -> Result<Bytes, PeerError> {
        self.0.call(Service::Caller, node, request).await
    }

    /// The cluster's members as this node knows them, itself included.
    pub fn members(&self) -> std::collections::BTreeSet<NodeId> {
        self.0.roster().members.into_keys().chain([self.0.node]).collect()
    }

    /// The time since any frame came from `node`, or since our start. A healthy node is never
    /// silent for much more than four heartbeats.
    pub fn silence(&self, node: NodeId) -> Duration {
        self.0.silence(node)
    }
}

/// Whose request it is.
#[derive(Clone, Copy)]
pub enum Service {
    Journal,
    Caller,
}

pub struct Transport {
    pub node: NodeId,
    pub settings: Settings,
    pub tasks: Tasks,
    /// Where the layer above answers its calls.
    caller_tasks: OnceLock<Tasks>,
    network: Arc<dyn Network>,
    charter: OnceLock<Charter>,
    roster: Mutex<Roster>,
    links: Mutex<BTreeMap<NodeId, Arc<Link>>>,
    /// The last node that asked for another Raft id at our address.
    last_caller: Mutex<Option<Member>>,
    handlers: [watch::Sender<Option<Handler>>; 2],
    started: Instant,
    warned: Mutex<Option<Instant>>,
}

impl Transport {
    pub fn new(node: NodeId, settings: Settings, network: Arc<dyn Network>) -> Arc<Self> {
        Arc::new(Self {
            node,
            settings,
            tasks: Tasks::here(),
            caller_tasks: OnceLock::new(),
            network,
            charter: OnceLock::new(),
            roster: Mutex::default(),
            links: Mutex::default(),
            last_caller: Mutex::default(),
            handlers: Default::default(),
            started: Instant::now(),
            warned: Mutex::default(),
        })
    }

    pub fn listen(self: &Arc<Self>, mut listener: Listener) {
        let transport = self.clone();
        self.tasks.spawn(async move {
            while let Some(accepted) = listener.next().await {
                match accepted {
                    Ok(stream) => {
                        let greeting = transport.clone().greet(stream);
                        transport.tasks.spawn(timeout(handshake::TIMEOUT, greeting));
                    }
                    Err(error) => {
                        transport.warn(format_args!("cannot accept a peer's connection: {error}"));
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        });
    }

    pub fn serve(&self, service: Service, handler: Option<Handler>) {
        self.handlers[service as usize].send_replace(handler);
    }

    pub async fn call(self: &Arc<Self>, service: Service, node: NodeId, request: Bytes) -> Result<Bytes, PeerError> {
        if self.tasks.token().is_cancelled() {
            Err(PeerError::Unreachable)
        } else if node == self.node {
            let (transport, (replied, reply)) = (self.clone(), oneshot::channel());
            self.tasks_of(service).spawn(async move { replied.send(transport.handle(service, request).await) });
            reply.await.map_err(|_| PeerError::Unreachable)
        } else {
            let link = self.link(node).ok_or(PeerError::Dead)?;
            link.connection(self).await?.call(service, request).await
        }
    }

    /// Whether there is a connection to `node`, or one can be made now.
    pub async fn reach(self: &Arc<Self>, node: NodeId) -> Result<(), PeerError> {
        self.link(node).ok_or(PeerError::Dead)?.connection(self).await.map(drop)
    }

    /// Resolves once there is a connection to `node`.
    pub async fn linked(&self, node: NodeId) {
        if let Some(link) = self.link(node) {
            let _ = link.dead.subscribe().wait_for(|_| link.open_connection().is_some()).await;
        }
    }

    /// Resolves while the last dial found `node` dead.
    pub async fn known_dead(&self, node: NodeId) {
        match self.link(node) {
            Some(link) => _ = link.dead.subscribe().wait_for(|dead| *dead).await,
            None => pending().await,
        }
    }

    pub async fn who_is_at(&self, address: &str) -> Result<Introduction, HandshakeError> {
        handshake::who_is_at(&*self.network, address).await
    }

    pub fn silence(&self, node: NodeId) -> Duration {
        if node == self.node {
            return Duration::ZERO;
        }
        self.link(node).map_or(self.started, |link| *link.heard.lock()).elapsed()
    }

    /// Sleeps until the node's age is a multiple of `period`, so that its periodic work shares a few wake-ups.
    pub async fn tick(&self, period: Duration) {
        let now = Instant::now();
        let since_last = Duration::from_nanos(((now - self.started).as_nanos() % period.as_nanos()) as u64);
        sleep_until(now + period - since_last).await;
    }

    /// Ends every task of the node, and lets go of the handlers, which refer back to it.
    pub async fn stop(&self) {
        self.tasks.stop().await;
        self.serve(Service::Journal, None);
        self.serve(Service::Caller, None);
    }

    /// Logs `warning`, unless one was logged lately.
    pub fn warn(&self, warning: std::fmt::Arguments) {
        let mut warned = self.warned.lock();
        if warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            tracing::warn!("{warning}");
        }
    }

    fn tasks_of(&self, service: Service) -> &Tasks {
        self.caller_tasks.get().filter(|_| matches!(service, Service::Caller)).unwrap_or(&self.tasks)
    }

    fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.links.lock().get(&node).cloned()
    }

    async fn handle(&self, service: Service, request: Bytes) -> Bytes {
        let mut handlers = self.handlers[service as usize].subscribe();
        let handler = handlers.wait_for(Option::is_some).await.ok().and_then(|set| set.clone());
        match handler {
            Some(handler) => handler(request).await,
            None => pending().await,
        }
    }

    async fn greet(self: Arc<Self>, mut stream: Box<dyn ByteStream>) -> Result<(), HandshakeError> {
        let charter = || self.charter.get();
        let answer = match handshake::receive(&mut stream).await {
            Ok(Hello::WhoAreYou) => Answer::Introduction(Box::new(Introduction {
                node: self.node,
                member: self.member(),
                peers: self.settings.peers.clone(),
                shards: self.settings.shards,
                charter: charter().cloned(),
                roster: self.roster(),
            })),
            Ok(Hello::Link { wanted, member, .. }) if wanted != self.node => {
                *self.last_caller.lock() = Some(member);
                Answer::SomeoneElse
            }
            Ok(Hello::Link { cluster, from, member, .. }) => match charter() {
                None => Answer::NotReady,
                Some(charter) if charter.cluster != cluster => Answer::SomeoneElse,
                Some(_) => {
                    handshake::send(&mut stream, &Answer::Linked).await?;
                    let link = self.learn(from, &member).ok_or(HandshakeError::Foreign)?;
                    *link.member.lock() = member;
                    link.adopt(&self, stream, from);
                    return Ok(());
                }
            },
            Err(error @ HandshakeError::Format(_)) => {
                self.warn(format_args!("refused a node that called: {error}"));
                // Any answer tells the dialler our format, and it reports the mismatch too.
                Answer::NotReady
            }
            Err(error) => return Err(error),
        };
        Ok(handshake::send(&mut stream, &answer).await?)
    }
}
