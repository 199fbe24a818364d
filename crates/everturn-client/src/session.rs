use std::collections::BTreeMap;

use everturn_proto::v1::*;
use futures::Stream;

use crate::error::required;
use crate::node::{Node, rpc};
use crate::pages::pages;
use crate::retry::Retry;
use crate::transfer::download;
use crate::{Client, Error, Piece, Submit, View, Watch};

/// The calls on one session, and on one of its conversations: at first the root.
///
/// Dropping a call's future leaves the session's work running.
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) client: Client,
    pub(crate) id: String,
    /// 0 is the root.
    pub(crate) conversation: u64,
}

impl Session {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A handle to a fork or a subagent of the same session.
    pub fn conversation(&self, id: u64) -> Self {
        Self { conversation: id, ..self.clone() }
    }

    /// 0 for the root, unless that was named by its id.
    pub fn conversation_id(&self) -> u64 {
        self.conversation
    }

    /// Submits, waits as long as the run takes, and gives the answer's text.
    pub async fn run(&self, submit: impl Into<Submit>) -> Result<String, Error> {
        let submission = self.submit_and_wait(submit).await?;
        submission.failure.map_or(Ok(submission.answer), |failure| Err(Error::Unanswered(failure)))
    }

    /// Returns once the submission is on a quorum's disks.
    pub async fn submit(&self, submit: impl Into<Submit>) -> Result<Submission, Error> {
        let reply = self.retry().call(self.request(submit.into()), rpc!(sessions.submit)).await?;
        required(reply.submission, "submission")
    }

    /// Returns once the submission is done or unanswered. It takes one round trip unless a node fails.
    pub async fn submit_and_wait(&self, submit: impl Into<Submit>) -> Result<Submission, Error> {
        let request = self.request(submit.into());
        let mut retry = self.retry();
        match retry.node().sessions().submit(SubmitRequest { wait: true, ..request.clone() }).await {
            Ok(reply) => return required(reply.into_inner().submission, "submission"),
            Err(status) => retry.failed(status).await?,
        }
        let reply = retry.call(request, rpc!(sessions.submit)).await?;
        self.wait(required(reply.submission, "submission")?.id).await
    }

    /// Returns once the submission is done or unanswered.
    pub async fn wait(&self, submission_id: u64) -> Result<Submission, Error> {
        let request = WaitSubmissionRequest { session_id: self.id.clone(), submission_id };
        required(self.retry().hold(request, rpc!(sessions.wait_submission)).await?.submission, "submission")
    }

    /// Takes a submission out of the queue.
    pub async fn withdraw(&self, submission_id: u64) -> Result<Withdrawal, Error> {
        let request = WithdrawRequest { session_id: self.id.clone(), submission_id };
        Ok(self.retry().call(request, rpc!(sessions.withdraw)).await?.result())
    }

    /// Stops the run with its subagents, and withdraws queued inputs. Returns once they have ended.
    pub async fn abort(&self) -> Result<(), Error> {
        self.stop(AbortRequest::default()).await
    }

    /// Also stops background agents, at any depth.
    pub async fn abort_all(&self) -> Result<(), Error> {
        self.stop(AbortRequest { include_background: true, ..Default::default() }).await
    }

    /// Stops the run, and leaves the queue as it is.
    pub async fn abort_run(&self) -> Result<(), Error> {
        self.stop(AbortRequest { run_only: true, ..Default::default() }).await
    }

    /// Creates the session, with `metadata` for its tools. False if it existed, which a retry can also find.
    pub async fn create(&self, config: Config, metadata: BTreeMap<String, String>) -> Result<bool, Error> {
        let request = CreateSessionRequest { session_id: self.id.clone(), config: Some(config), metadata };
        Ok(self.retry().call(request, rpc!(sessions.create_session)).await?.created)
    }

    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let request = GetSessionRequest { session_id: self.id.clone(), conversation_id: self.conversation };
        required(self.retry().call(request, rpc!(sessions.get_session)).await?.snapshot, "snapshot")
    }

    /// Every commit after `sequence`. With 0, or one that is no longer retained, a snapshot comes first.
    pub fn watch(&self, sequence: u64) -> Watch {
        Watch::new(self.clone(), sequence, String::new())
    }

    /// Every commit after `snapshot`. If the session's id has gone to another session since, its snapshot comes first.
    pub fn watch_from(&self, snapshot: &Snapshot) -> Watch {
        Watch::new(self.clone(), snapshot.sequence, snapshot.uid.clone())
    }

    /// A snapshot that follows the session.
    pub async fn view(&self) -> Result<View, Error> {
        let mut view = self.view_from(Snapshot::default());
        view.next().await?;
        Ok(view)
    }

    /// Goes on from a snapshot that was kept, which may have come from any node.
    pub fn view_from(&self, snapshot: Snapshot) -> View {
        View { watch: self.watch_from(&snapshot), snapshot }
    }

    /// The entries that `query` selects, fetched a page at a time. Its ids are filled in.
    pub fn entries(&self, query: ListEntriesRequest) -> impl Stream<Item = Result<Entry, Error>> + Unpin + '_ {
        let request = ListEntriesRequest { session_id: self.id.clone(), conversation_id: self.conversation, ..query };
        pages(
            self.retry(),
            request,
            rpc!(sessions.list_entries),
            |it| &mut it.cursor,
            |page| (page.entries, page.next_cursor),
        )
    }

    /// The messages that a model would be shown: now, or as of an entry.
    pub async fn context(&self, entry_id: Option<u64>) -> Result<Vec<Message>, Error> {
        let request = GetContextRequest {
            session_id: self.id.clone(),
            entry_id: entry_id.unwrap_or_default(),
            conversation_id: self.conversation,
        };
        Ok(self.retry().call(request, rpc!(sessions.get_context)).await?.messages)
    }

    /// Stops the session's work and removes all that it holds. False if there was none, which a retry can also find.
    pub async fn delete(&self) -> Result<bool, Error> {
        let request = DeleteSessionRequest { session_id: self.id.clone() };
        Ok(self.retry().call(request, rpc!(sessions.delete_session)).await?.deleted)
    }

    /// Lets a held session go on, as after a crash. False if it was not held, which a retry can also find.
    pub async fn resume(&self) -> Result<bool, Error> {
        let request = ResumeSessionRequest { session_id: self.id.clone() };
        Ok(self.retry().call(request, rpc!(sessions.resume_session)).await?.resumed)
    }

    /// The session as it is at one moment, as JSON Lines for [`Client::import`].
    pub fn export(&self) -> impl Stream<Item = Result<Piece, Error>> + Unpin + '_ {
        let open = |node: Node| async {
            node.sessions().export_session(ExportSessionRequest { session_id: self.id.clone() }).await
        };
        download(self.retry(), open, |response| response.chunk)
    }

    async fn stop(&self, reach: AbortRequest) -> Result<(), Error> {
        let request = AbortRequest { session_id: self.id.clone(), conversation_id: self.conversation, ..reach };
        self.retry().hold(request, rpc!(sessions.abort)).await.map(drop)
    }

    fn request(&self, submit: Submit) -> SubmitRequest {
        SubmitRequest { session_id: self.id.clone(), conversation_id: self.conversation, ..submit.0 }
    }

    pub(crate) fn retry(&self) -> Retry<'_> {
        Retry::new(&self.client, Some(&self.id))
    }
}
