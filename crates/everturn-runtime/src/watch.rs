//! Watching a session from any node. One feed follows the owner and shares each commit among the node's watchers.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use async_stream::try_stream;
use bytes::Bytes;
use everturn_core::record::Commit;
use everturn_core::stored::decode;
use everturn_core::{Refusal, SessionUid};
use everturn_journal::{SessionKey, Stored};
use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast};

use crate::call::{Call, Snapshot, reply};
use crate::node::Node;
use crate::{Error, Runtime, limits};

pub enum Update {
    /// With `resynced`, it stands in for commits that the watcher missed.
    Snapshot {
        snapshot: Box<Snapshot>,
        resynced: bool,
    },
    Commit(Arc<Published>),
}

/// A commit that is on a quorum's disks.
pub struct Published {
    pub uid: SessionUid,
    pub sequence: u64,
    pub commit: Commit,
    /// For the transport to keep its encoding in, so that all watchers share one.
    pub encoded: OnceLock<Bytes>,
}

/// Consecutive commits and whose they are, or `None` if the next one is not retained.
type Fetched = Result<Option<(SessionUid, Arc<[Arc<Published>]>)>, Error>;

/// One session, rather than any that has its name.
type FeedKey = (SessionKey, SessionUid);

pub(crate) fn updates(
    runtime: Runtime,
    session: SessionKey,
    after: u64,
    mut uid: Option<SessionUid>,
) -> impl Stream<Item = Result<Update, Error>> {
    try_stream! {
        let node = runtime.node.clone();
        let _permit = node.feeds.watchers.try_acquire().map_err(|_| Error::Overloaded("watchers on this node".into()))?;
        let mut cursor = after;
        let mut needs_snapshot = after == 0;
        loop {
            if needs_snapshot {
                let snapshot = runtime.snapshot(&session).await?;
                uid = Some(snapshot.session.uid);
                let resynced = std::mem::replace(&mut cursor, snapshot.sequence) != 0;
                yield Update::Snapshot { snapshot, resynced };
            }
            let mut watcher = Watcher { node: &node, session: &session, feed: None };
            while let Some((of, commits)) = watcher.next(cursor, uid).await? {
                uid = Some(of);
                for published in commits.iter() {
                    if published.sequence > cursor {
                        cursor = published.sequence;
                        yield Update::Commit(published.clone());
                    }
                }
            }
            needs_snapshot = true;
        }
    }
}

/// Reads from the owner at its own pace until it has caught up, and from the feed after that.
struct Watcher<'a> {
    node: &'a Arc<Node>,
    session: &'a SessionKey,
    /// With the last sequence that the feed had sent when we joined it.
    feed: Option<(broadcast::Receiver<Fetched>, u64)>,
}

impl Watcher<'_> {
    /// Commits that leave no gap after `cursor`, or `None` if only a snapshot can take the watcher further.
    async fn next(&mut self, cursor: u64, uid: Option<SessionUid>) -> Fetched {
        match &mut self.feed {
            // The receiver fails when the watcher has fallen too far behind.
            Some((feed, joined_at)) if cursor >= *joined_at => feed.recv().await.unwrap_or(Ok(None)),
            Some(_) => fetch(self.node, self.session, cursor, uid, true).await,
            None => {
                let fetched = fetch(self.node, self.session, cursor, uid, false).await?;
                if let Some((uid, _)) = fetched.as_ref().filter(|(_, commits)| commits.is_empty()) {
                    self.feed = Some(Feeds::join(self.node, (self.session.clone(), *uid), cursor));
                }
                Ok(fetched)
            }
        }
    }
}

pub(crate) struct Feeds {
    feeds: Mutex<HashMap<FeedKey, Feed>>,
    watchers: Semaphore,
}

struct Feed {
    sender: broadcast::Sender<Fetched>,
    /// The last sequence sent.
    position: u64,
}

impl Default for Feeds {
    fn default() -> Self {
        Self { feeds: Mutex::default(), watchers: Semaphore::new(limits::WATCHERS) }
    }
}

impl Feeds {
    pub fn watchers(&self) -> usize {
        limits::WATCHERS - self.watchers.available_permits()
    }

    /// On this node.
    pub fn watchers_of(&self, session: &SessionKey, uid: SessionUid) -> usize {
        self.feeds.lock().get(&(session.clone(), uid)).map_or(0, |feed| feed.sender.receiver_count())
    }

    /// Subscribes to the session's feed, starting one at `position` if there is none. Returns where the feed is.
    fn join(node: &Arc<Node>, session: FeedKey, position: u64) -> (broadcast::Receiver<Fetched>, u64) {
        let mut feeds = node.feeds.feeds.lock();
        let feed = feeds.entry(session.clone()).or_insert_with(|| {
            tokio::spawn(Self::follow(node.clone(), session, position));
            Feed { sender: broadcast::Sender::new(limits::WATCH_LAG), position }
        });
        (feed.sender.subscribe(), feed.position)
    }

    /// Ends with its last watcher, or with the first fetch that fails.
    async fn follow(node: Arc<Node>, session: FeedKey, mut position: u64) {
        loop {
            let fetched = fetch(&node, &session.0, position, Some(session.1), true).await;
            let reached = match &fetched {
                Ok(Some((_, commits))) => Some(commits.last().map_or(position, |last| last.sequence)),
                Ok(None) | Err(_) => None,
            };
            let mut feeds = node.feeds.feeds.lock();
            let feed = feeds.get_mut(&session).expect("only its own task removes a feed");
            if reached != Some(position) {
                let _ = feed.sender.send(fetched);
            }
            match reached.filter(|_| feed.sender.receiver_count() > 0) {
                Some(reached) => (position, feed.position) = (reached, reached),
                None => return drop(feeds.remove(&session)),
            }
        }
    }
}

async fn fetch(node: &Node, session: &SessionKey, after: u64, uid: Option<SessionUid>, wait: bool) -> Fetched {
    let publish = |uid, Stored { sequence, records }| {
        let commit = decode(&records).map_err(Refusal::from)?;
        Ok(Arc::new(Published { uid, sequence, commit, encoded: OnceLock::new() }))
    };
    let stored = reply!(Commits, node.call(session, Call::Follow { after, wait, uid }))?;
    stored
        .map(|(uid, stored)| {
            Ok((uid, stored.into_iter().map(|stored| publish(uid, stored)).collect::<Result<_, Error>>()?))
        })
        .transpose()
}
