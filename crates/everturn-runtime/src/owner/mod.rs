//! A shard's owner for one tenure: it loads sessions as actors, wakes those that are due, and unloads idle ones.

mod actor;
mod asking;
mod capacity;
mod command;
mod dispatch;
mod history;
mod listing;
mod live;
mod log;
mod query;
mod replace;
mod reporter;
mod serve;
mod shed;
mod strain;
mod suspects;

use std::collections::BTreeMap;
use std::sync::Arc;

use everturn_journal::{SessionKey, Tenure};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::error::Unserved;
use crate::executor::Fence;
use crate::limits;
use crate::node::Node;
use actor::Handle;
pub(crate) use log::Log;
pub(crate) use replace::Replacement;
use strain::Strain;
pub(crate) use suspects::Suspects;

pub(crate) struct Owner {
    node: Arc<Node>,
    tenure: Tenure,
    retired: CancellationToken,
    strain: Strain,
    asking: asking::Asking,
    /// `None` once retired. A session has one actor at a time, which is what orders its commits and effects.
    sessions: Mutex<Option<BTreeMap<SessionKey, Arc<Handle>>>>,
}

impl Owner {
    pub fn new(node: Arc<Node>, tenure: Tenure) -> Arc<Self> {
        let (retired, sessions) = (CancellationToken::new(), Mutex::new(Some(BTreeMap::new())));
        Arc::new(Self {
            node,
            tenure,
            retired,
            strain: Strain::new(Instant::now()),
            asking: Default::default(),
            sessions,
        })
    }

    /// Returns when the tenure ends.
    pub async fn run(self: &Arc<Self>) {
        let sweep = async {
            loop {
                self.load_due();
                self.unload_idle();
                sleep(limits::SWEEP).await;
            }
        };
        tokio::select! {
            biased;
            () = self.tenure.ended() => {}
            () = sweep => {}
            never = self.enforce_retention() => match never {},
        }
    }

    pub fn loaded_sessions(&self) -> usize {
        self.sessions.lock().as_ref().map_or(0, BTreeMap::len)
    }

    /// Stops every actor. Attempts go on in the executor, for the next owner to collect.
    pub fn retire(&self) {
        self.retired.cancel();
        let sessions = self.sessions.lock().take();
        sessions.into_iter().flatten().for_each(|(_, handle)| handle.kill());
    }

    fn is_loaded(&self, session: &SessionKey) -> bool {
        self.sessions.lock().as_ref().is_some_and(|sessions| sessions.contains_key(session))
    }

    fn fence(&self) -> Fence {
        Fence(self.tenure.shard(), self.tenure.epoch())
    }

    /// The session stays loaded while the handle is held.
    fn handle(self: &Arc<Self>, session: &SessionKey) -> Result<Arc<Handle>, Unserved> {
        let mut sessions = self.sessions.lock();
        let sessions = sessions.as_mut().ok_or(Unserved::NotOwner)?;
        if let Some(handle) = sessions.get(session) {
            return Ok(handle.clone());
        }
        Ok(sessions.entry(session.clone()).or_insert(Arc::new(Handle::spawn(self.clone(), session.clone()))).clone())
    }

    /// Loads sessions a little ahead of their time; each then keeps its own, exact timer.
    fn load_due(self: &Arc<Self>) {
        let horizon = self.node.now() + 2 * limits::SWEEP;
        for session in self.tenure.due(horizon.0).unwrap_or_default() {
            if let Ok(handle) = self.handle(&session) {
                handle.load();
            }
        }
    }

    fn unload_idle(&self) {
        let sessions = self.sessions.lock();
        let unused =
            sessions.iter().flatten().map(|(_, handle)| handle).filter(|handle| Arc::strong_count(handle) == 1);
        let mut resting: Vec<_> = unused.filter_map(|handle| Some((handle.rest()?, handle))).collect();
        resting.sort_by_key(|(rest, _)| std::cmp::Reverse(rest.since));
        let mut bytes = 0;
        for (rest, handle) in resting {
            bytes += rest.bytes;
            let idle = rest.since.elapsed();
            if idle > limits::IDLE_TIME || (bytes > limits::IDLE_BYTES && idle > limits::SWEEP) {
                handle.ask_to_unload();
            }
        }
    }

    /// Called by the session's actor, which must do nothing more if this returns true.
    fn forget(&self, session: &SessionKey, even_in_use: bool) -> bool {
        let mut sessions = self.sessions.lock();
        let Some(sessions) = sessions.as_mut() else { return true };
        let unused = sessions.get(session).is_some_and(|handle| Arc::strong_count(handle) == 1);
        (unused || even_in_use) && sessions.remove(session).is_some()
    }
}
