//! Answers calls. Only commands and reads of live state reach the actor; history and waits go to the journal.

use std::sync::Arc;

use everturn_core::decide::Submission;
use everturn_core::state::Standing;
use everturn_core::stored::{Archive, Status, Summary, decode};
use everturn_core::{ConversationId, Refusal, SessionUid, TaskId};
use everturn_journal::{SessionKey, Stored};
use tokio::time::timeout;

use super::Owner;
use super::actor::{Handle, Latest};
use super::history::History;
use super::live::Live;
use crate::call::{Call, Command, Dump, Query, Receipt, Reply, Scope, ShardCall};
use crate::error::Unserved;
use crate::{Error, limits};

/// A reply, and whether it is known to be current. If not, a newer owner might have made it wrong.
pub(super) struct Answer {
    pub reply: Reply,
    pub current: bool,
}

impl Answer {
    fn unconfirmed(reply: Reply) -> Self {
        Self { reply, current: false }
    }
}

impl Owner {
    pub async fn serve(self: &Arc<Self>, call: &ShardCall) -> Result<Reply, Unserved> {
        let answer = match call {
            ShardCall::Session(session, scope, call) => self.answer(session, scope, call).await,
            ShardCall::Having(what, namespace) => {
                self.having(*what, namespace).await.map(Reply::Having).map(Answer::unconfirmed)
            }
            ShardCall::List { filter, from, limit } => {
                self.list(filter, from, *limit).map(Reply::Sessions).map(Answer::unconfirmed)
            }
        };
        // Still leading after a read shows that it was current when it was made.
        if !matches!(
            answer,
            Ok(Answer { current: true, .. }) | Err(Unserved::NotOwner | Unserved::Failed(Error::Overloaded(_)))
        ) {
            self.tenure.confirm().await?;
        }
        answer.map(|answer| answer.reply)
    }

    async fn answer(self: &Arc<Self>, session: &SessionKey, scope: &Scope, call: &Call) -> Result<Answer, Unserved> {
        let history = History { tenure: &self.tenure, session };
        match call {
            Call::Command(command) if command.may_create() => {
                self.command(&*self.admit(session, scope, command)?, scope, command).await
            }
            Call::SubmitAndWait(submission) => self.submit_and_wait(history, scope, submission).await,
            Call::Replace(replacement) => {
                let changed = self.handle(session)?.replace(replacement.clone()).await?;
                Ok(Answer { reply: Reply::Changed(changed), current: changed })
            }
            // Looking first keeps a mistyped name from costing an actor.
            _ => match (self.find(session)?, call) {
                (Some(found), _) => self.answer_existing(history, found, scope, call).await,
                (None, Call::IsOpen(..)) => Ok(Answer::unconfirmed(Reply::IsOpen(false))),
                (None, _) => Err(Refusal::NoSession.into()),
            },
        }
    }

    /// The session's uid and sequence.
    fn find(&self, session: &SessionKey) -> Result<Option<(SessionUid, u64)>, Unserved> {
        let Some(head) = self.tenure.head(session)? else { return Ok(None) };
        let summary: Summary = decode(&head.summary)?;
        Ok((summary.status != Status::Importing).then_some((summary.uid, head.sequence)))
    }

    async fn answer_existing(
        self: &Arc<Self>,
        history: History<'_>,
        (uid, sequence): (SessionUid, u64),
        scope: &Scope,
        call: &Call,
    ) -> Result<Answer, Unserved> {
        let (session, conversation) = (history.session, scope.conversation);
        history.require(conversation)?;
        let reply = match call {
            Call::Command(command) => return self.command(&*self.handle(session)?, scope, command).await,
            Call::Wait(id) => {
                let handle = self.handle(session)?;
                let id = *id;
                let receipt = handle.read(move |live| live.receipt(id)).await??;
                return self.wait(history, &handle, receipt).await;
            }
            Call::Follow { after, uid: known, .. } if *after > sequence || known.is_some_and(|known| known != uid) => {
                Reply::Commits(None)
            }
            Call::Follow { after, wait, .. } => return self.follow(session, (uid, sequence), *after, *wait).await,
            Call::Dump { after } => {
                Reply::Dump(Dump { uid, sequence, commits: self.tenure.commits(session, *after, limits::PAGE_BYTES)? })
            }
            Call::Query(query) => {
                let query = query.clone();
                self.handle(session)?.read(move |live| live.query(conversation, &query)).await??
            }
            &Call::WaitForTask(id) => {
                self.after_end(session, conversation, move |_| Some(id), Query::Profile(id)).await?
            }
            &Call::WaitForNested(id) => {
                self.after_end(session, conversation, move |_| Some(id), Query::Returned(id)).await?
            }
            Call::WaitForAbort => {
                let aborting = move |live: &Live| live.session.aborting_in(conversation);
                self.after_end(session, conversation, aborting, Query::Aborted).await?
            }
            Call::Entries(query) => Reply::Entries(history.page(conversation, *query)?),
            Call::Context { through } => Reply::Context(history.messages(conversation, *through)?),
            &Call::IsOpen(asked, attempt) => {
                let is_open = move |live: &Live| live.session.open_attempts().any(|(_, open)| open.id == attempt);
                Reply::IsOpen(
                    asked == uid
                        && match self.handle(session)?.read(is_open).await {
                            // Its attempts may yet be collected, and must not look as if they had never started.
                            Err(Unserved::Failed(Error::Stopped(_))) => true,
                            is_open => is_open?,
                        },
                )
            }
            Call::SubmitAndWait(_) | Call::Replace(_) => unreachable!("these need no session"),
        };
        Ok(Answer::unconfirmed(reply))
    }

    /// Waits one poll for a task to end, and then reads.
    async fn after_end(
        self: &Arc<Self>,
        session: &SessionKey,
        conversation: ConversationId,
        task: impl FnOnce(&Live) -> Option<TaskId> + Send + 'static,
        query: Query,
    ) -> Result<Reply, Unserved> {
        let handle = self.handle(session)?;
        if let Some(mut ending) = handle.read(|live| live.ending(task(live)?)).await? {
            self.poll(&handle, ending.changed()).await?;
        }
        Ok(handle.read(move |live| live.query(conversation, &query)).await??)
    }

    /// A refusal for lack of room costs no actor. One that exists judges for itself, in the order of its mailbox.
    fn admit(
        self: &Arc<Self>,
        session: &SessionKey,
        scope: &Scope,
        command: &Command,
    ) -> Result<Arc<Handle>, Unserved> {
        if let Command::Submit(submission) = command
            && !self.is_loaded(session)
        {
            self.check_capacity(session, scope, submission)?;
        }
        self.handle(session)
    }

    async fn command(&self, handle: &Handle, scope: &Scope, command: &Command) -> Result<Answer, Unserved> {
        if let Command::Submit(_) = command {
            self.node.catalog.await_discovery().await;
        }
        match handle.command(scope.clone(), command.clone()).await {
            // It may have been added a moment ago, through another node.
            Err(Unserved::Failed(Error::Refused(
                Refusal::UnknownAgent(_) | Refusal::UnknownModel(_) | Refusal::UnknownExtension(_),
            ))) => {
                self.node.catalog.sync().await.map_err(|_| Unserved::NotOwner)?;
                handle.command(scope.clone(), command.clone()).await
            }
            answer => answer,
        }
    }

    async fn submit_and_wait(
        self: &Arc<Self>,
        history: History<'_>,
        scope: &Scope,
        submission: &Submission,
    ) -> Result<Answer, Unserved> {
        let command = Command::Submit(submission.clone());
        let handle = self.admit(history.session, scope, &command)?;
        match self.command(&handle, scope, &command).await?.reply {
            Reply::Receipt(receipt) => self.wait(history, &handle, receipt).await,
            other => Ok(Answer::unconfirmed(other)),
        }
    }

    /// A settlement never changes, and a receipt without one is only a cue to ask again, so either is current.
    async fn wait(&self, history: History<'_>, handle: &Handle, receipt: Receipt) -> Result<Answer, Unserved> {
        let (id, mut seen, mut settlements) = (receipt.id, receipt.sequence, handle.settlements());
        let settled = async move {
            loop {
                seen = *settlements.wait_for(|at| *at > seen).await.map_err(|_| Unserved::NotOwner)?;
                if let Some((settlement, answer)) = history.answer(id)? {
                    return Ok::<_, Unserved>(Receipt {
                        id,
                        standing: Standing::Settled(settlement),
                        answer,
                        sequence: seen,
                    });
                }
            }
        };
        let settled = if receipt.is_settled() { None } else { self.poll(handle, settled).await?.transpose()? };
        Ok(Answer { reply: Reply::Receipt(settled.unwrap_or(receipt)), current: true })
    }

    async fn follow(
        self: &Arc<Self>,
        session: &SessionKey,
        (uid, head): (SessionUid, u64),
        after: u64,
        wait: bool,
    ) -> Result<Answer, Unserved> {
        if wait {
            let handle = self.handle(session)?;
            let mut commits = handle.follow();
            if after == head {
                self.poll(&handle, async { commits.wait_for(|latest| latest.sequence > after).await.is_ok() }).await?;
            }
            if let Latest { sequence, uid: ours, records: Some(records) } = commits.borrow().clone()
                && (ours, sequence) == (uid, after + 1)
            {
                let commits = vec![Stored { sequence, records }];
                return Ok(Answer { reply: Reply::Commits(Some((uid, commits))), current: true });
            }
        }
        let stored = self.tenure.commits(session, after, limits::PAGE_BYTES)?;
        if self.find(session)?.is_none_or(|(now, _)| now != uid) {
            return Err(Refusal::NoSession.into());
        }
        let found_any = !stored.is_empty();
        let unbroken =
            stored.into_iter().zip(after + 1..).take_while(|(commit, expected)| commit.sequence == *expected);
        let commits: Vec<_> = unbroken.map(|(commit, _)| commit).collect();
        let dropped = commits.is_empty() && (found_any || after < head);
        Ok(Answer { reply: Reply::Commits((!dropped).then_some((uid, commits))), current: true })
    }

    /// Waits for one poll. A cut-off owner never hears of its successor, so its own lapsed lease must end the wait.
    async fn poll<T>(&self, handle: &Handle, event: impl Future<Output = T>) -> Result<Option<T>, Unserved> {
        tokio::select! {
            biased;
            happened = timeout(limits::POLL, event) => Ok(happened.ok()),
            () = handle.seat.deleted.cancelled() => Err(Refusal::NoSession.into()),
            () = self.retired.cancelled() => Err(Unserved::NotOwner),
        }
    }
}
