//! One stream between two nodes, on which both make any number of calls at once.

use std::collections::BTreeMap;
use std::io;

use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use super::Service;
use super::frame::{self, Inbox, Kind, MAX_PAYLOAD_BYTES, Message, Outbox};
use crate::{ByteStream, PeerError};

/// Each call is a task on the other node.
const MAX_OPEN_CALLS: usize = 1 << 16;

#[derive(Default)]
pub struct Connection {
    outbox: Mutex<Outbox>,
    queued: Notify,
    calls: Mutex<Calls>,
    closed: CancellationToken,
}

#[derive(Default)]
struct Calls {
    last: u64,
    open: BTreeMap<u64, oneshot::Sender<Bytes>>,
}

/// What a connection tells its owner.
pub trait Observer: Sync {
    fn heard(&self);
    fn requested(&self, service: Service, call: u64, request: Bytes);
}

impl Connection {
    pub async fn call(&self, service: Service, payload: Bytes) -> Result<Bytes, PeerError> {
        let (replied, reply) = oneshot::channel();
        let call = {
            let mut calls = self.calls.lock();
            if calls.open.len() >= MAX_OPEN_CALLS || self.is_closed() {
                return Err(PeerError::Unreachable);
            }
            calls.last += 1;
            let call = calls.last;
            calls.open.insert(call, replied);
            call
        };
        let _forget = OpenCall { connection: self, call };
        let kind = match service {
            Service::Journal => Kind::JournalRequest,
            Service::Caller => Kind::CallerRequest,
        };
        if !self.send(kind, call, payload) {
            return Err(PeerError::Unreachable);
        }
        reply.await.map_err(|_| PeerError::Unreachable)
    }

    pub fn reply(&self, service: Service, call: u64, payload: Bytes) {
        let kind = match service {
            Service::Journal => Kind::JournalReply,
            Service::Caller => Kind::CallerReply,
        };
        if !self.send(kind, call, payload) {
            self.send(Kind::Refusal, call, Bytes::new());
        }
    }

    pub fn ping(&self) {
        self.send(Kind::Ping, 0, Bytes::new());
    }

    pub fn has_open_calls(&self) -> bool {
        !self.calls.lock().open.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Moves frames until the stream ends.
    pub async fn run(&self, stream: Box<dyn ByteStream>, observer: &impl Observer) -> io::Result<()> {
        let (reader, writer) = tokio::io::split(stream);
        tokio::select! {
            biased;
            ended = self.read(reader, observer) => ended,
            ended = self.write(writer) => ended,
        }
    }

    /// Fails every call, open or later.
    pub fn close(&self) {
        self.closed.cancel();
        self.calls.lock().open.clear();
    }

    fn send(&self, kind: Kind, call: u64, payload: Bytes) -> bool {
        let queued = self.outbox.lock().push(Message { kind, call, payload });
        self.queued.notify_one();
        queued
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut wire = BytesMut::new();
        loop {
            self.outbox.lock().fill(&mut wire);
            if wire.is_empty() {
                self.queued.notified().await;
                // Lets the tasks that are ready add their messages to this write.
                tokio::task::yield_now().await;
            } else {
                writer.write_all(&wire).await?;
                writer.flush().await?;
                wire.clear();
            }
        }
    }

    async fn read(&self, reader: impl AsyncRead + Unpin, observer: &impl Observer) -> io::Result<()> {
        let mut frames = FramedRead::with_capacity(reader, frame::codec(), MAX_PAYLOAD_BYTES);
        let mut inbox = Inbox::default();
        while let Some(frame) = frames.try_next().await? {
            observer.heard();
            let Some(Message { kind, call, payload }) = inbox.accept(frame)? else { continue };
            match kind {
                Kind::Ping => _ = self.send(Kind::Pong, call, Bytes::new()),
                Kind::Pong => {}
                Kind::JournalRequest => observer.requested(Service::Journal, call, payload),
                Kind::CallerRequest => observer.requested(Service::Caller, call, payload),
                Kind::JournalReply | Kind::CallerReply => {
                    if let Some(replied) = self.calls.lock().open.remove(&call) {
                        let _ = replied.send(payload);
                    }
                }
                Kind::Refusal => drop(self.calls.lock().open.remove(&call)),
            }
        }
        Ok(())
    }
}

struct OpenCall<'a> {
    connection: &'a Connection,
    call: u64,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.connection.calls.lock().open.remove(&self.call);
    }
}
