//! The tie to one other node: keeps a connection to it, and knows when it was last heard.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::connection::{Connection, Observer};
use super::handshake::{self, Answer, HandshakeError, Hello};
use super::{Service, Transport};
use crate::cluster::{Member, NodeId};
use crate::{ByteStream, PeerError};

/// A silent connection is dropped and redialled after this many pings: TCP alone would take
/// minutes to notice that a host is gone.
const MAX_UNANSWERED_PINGS: u32 = 30;

/// Redials start at once, since a refusal is what proves a death, and then slow down. A node that
/// comes back dials us, so the slowest rate delays nothing.
const FIRST_REDIAL_PAUSE: Duration = Duration::from_millis(2);
const LAST_REDIAL_PAUSE: Duration = Duration::from_secs(1);

pub struct Link {
    node: NodeId,
    pub member: Mutex<Member>,
    current: Mutex<Option<Current>>,
    /// When the last failed dial ended, and how. Locked while dialling.
    failed_dial: tokio::sync::Mutex<Option<(Instant, PeerError)>>,
    pub heard: Mutex<Instant>,
    /// Whether the last dial proved the node dead. Also fires for each new connection.
    pub dead: watch::Sender<bool>,
}

struct Current {
    connection: Arc<Connection>,
    dialler: NodeId,
}

impl Link {
    pub fn new(node: NodeId, member: Member, heard: Instant) -> Self {
        let (member, heard, dead) = (Mutex::new(member), Mutex::new(heard), watch::Sender::new(false));
        Self { node, member, current: Mutex::default(), failed_dial: Default::default(), heard, dead }
    }

    pub async fn keep_connected(self: Arc<Self>, transport: Arc<Transport>) {
        let mut pause = FIRST_REDIAL_PAUSE;
        loop {
            if let Ok(connection) = self.connection(&transport).await {
                connection.closed().await;
                pause = FIRST_REDIAL_PAUSE;
            } else if transport.forget_if_unlisted(self.node) {
                return;
            }
            // Cut short if the node dials us, so that the end of that connection is noticed too.
            let mut revived = self.dead.subscribe();
            if self.open_connection().is_none() {
                let _ = timeout(pause, revived.changed()).await;
            }
            pause = LAST_REDIAL_PAUSE.min(pause * 2);
        }
    }

    /// Dials if need be. Callers that wait during a dial share its outcome.
    pub async fn connection(self: &Arc<Self>, transport: &Arc<Transport>) -> Result<Arc<Connection>, PeerError> {
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let asked = Instant::now();
        let mut failed_dial = self.failed_dial.lock().await;
        match (self.open_connection(), *failed_dial) {
            (Some(connection), _) => return Ok(connection),
            (None, Some((ended, error))) if ended > asked => return Err(error),
            _ => {}
        }
        match self.dial(transport).await {
            Ok(stream) => Ok(self.adopt(transport, stream, transport.node)),
            // The node may have started, and dialled us, since it refused.
            Err(error) => self.open_connection().ok_or_else(|| {
                *failed_dial = Some((Instant::now(), error));
                self.dead.send_if_modified(|dead| std::mem::replace(dead, error == PeerError::Dead) != *dead);
                error
            }),
        }
    }

    /// Starts using `stream`. If both nodes dialled at once, both keep the lower id's stream; the
    /// other finishes its calls, falls silent and is dropped.
    pub fn adopt(
        self: &Arc<Self>,
        transport: &Arc<Transport>,
        stream: Box<dyn ByteStream>,
        dialler: NodeId,
    ) -> Arc<Connection> {
        let running = Running {
            connection: Arc::default(),
            link: self.clone(),
            transport: transport.clone(),
            heard: Mutex::new(Instant::now()),
        };
        running.heard();
        let connection = running.connection.clone();
        let mut current = self.current.lock();
        if current.as_ref().is_none_or(|old| old.connection.is_closed() || dialler <= old.dialler) {
            *current = Some(Current { connection: connection.clone(), dialler });
        }
        drop(current);
        self.dead.send_replace(false);
        transport.tasks.spawn(async move {
            tokio::select! {
                biased;
                ended = running.connection.run(stream, &running) => {
                    tracing::debug!(node = %running.link.node, ?ended, "peer stream ended");
                }
                () = running.until_silent() => {}
            }
        });
        connection
    }

    pub fn open_connection(&self) -> Option<Arc<Connection>> {
        let current = self.current.lock();
        current.as_ref().map(|current| current.connection.clone()).filter(|open| !open.is_closed())
    }

    async fn dial(&self, transport: &Transport) -> Result<Box<dyn ByteStream>, PeerError> {
        let cluster = transport.charter.get().ok_or(PeerError::Unreachable)?.cluster;
        let hello = Hello::Link { cluster, from: transport.node, member: transport.member(), wanted: self.node };
        let member = self.member.lock().clone();
        let address = transport.address_of(&member);
        match handshake::dial(&*transport.network, address, &hello).await {
            Ok((Answer::Linked, stream)) => Ok(stream),
            Ok((Answer::SomeoneElse, _)) => Err(PeerError::Dead),
            Err(HandshakeError::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(PeerError::Dead),
            Ok(_) | Err(HandshakeError::Io(_)) => Err(PeerError::Unreachable),
            Err(error) => {
                transport.warn(format_args!("cannot talk to node {} at {address}: {error}", member.name));
                Err(PeerError::Unreachable)
            }
        }
    }
}

/// A connection for as long as its task lives.
struct Running {
    connection: Arc<Connection>,
    link: Arc<Link>,
    transport: Arc<Transport>,
    heard: Mutex<Instant>,
}

impl Running {
    /// Counts pings rather than time, so that a pause of our own condemns nobody.
    async fn until_silent(&self) {
        let interval = 2 * self.transport.settings.heartbeat;
        let mut unanswered = 0;
        while unanswered < MAX_UNANSWERED_PINGS {
            let heard = *self.heard.lock();
            self.transport.tick(interval).await;
            if *self.heard.lock() > heard {
                unanswered = 0;
                continue;
            }
            unanswered += 1;
            let current = self.link.open_connection();
            if current.is_some_and(|current| Arc::ptr_eq(&current, &self.connection))
                || self.connection.has_open_calls()
            {
                self.connection.ping();
            }
        }
    }
}

impl Observer for Running {
    fn heard(&self) {
        let now = Instant::now();
        (*self.heard.lock(), *self.link.heard.lock()) = (now, now);
    }

    fn requested(&self, service: Service, call: u64, request: Bytes) {
        let (transport, connection) = (self.transport.clone(), self.connection.clone());
        self.transport.tasks_of(service).spawn(async move {
            connection.reply(service, call, transport.handle(service, request).await);
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.connection.close();
    }
}
