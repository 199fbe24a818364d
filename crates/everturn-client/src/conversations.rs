//! Configuring, forking and compacting a conversation, and seeing what work goes on in a session.

use everturn_proto::v1::*;
use futures::Stream;

use crate::error::required;
use crate::node::rpc;
use crate::pages::pages;
use crate::watch::latest;
use crate::{Error, Session, random_id};

impl Session {
    /// What is in neither `set` nor `clear` stays as it is.
    pub async fn configure(&self, set: Config, clear: &[Setting]) -> Result<Config, Error> {
        let clear = clear.iter().map(|setting| i32::from(*setting)).collect();
        let request =
            ConfigureRequest { session_id: self.id.clone(), conversation_id: self.conversation, set: Some(set), clear };
        required(self.retry().call(request, rpc!(conversations.configure)).await?.config, "config")
    }

    /// A new conversation with this one's history through an entry, by default the newest.
    pub async fn fork(&self, entry_id: Option<u64>) -> Result<Session, Error> {
        self.fork_once(entry_id, random_id()).await
    }

    /// A known request id gives the fork that it made.
    pub async fn fork_once(&self, entry_id: Option<u64>, request_id: String) -> Result<Session, Error> {
        let entry_id = entry_id.unwrap_or_default();
        let request =
            ForkRequest { session_id: self.id.clone(), conversation_id: self.conversation, request_id, entry_id };
        Ok(self.conversation(self.retry().call(request, rpc!(conversations.fork)).await?.conversation_id))
    }

    /// Returns once the summary is in place. False if there was nothing to compact.
    pub async fn compact(&self, focus: impl Into<String>) -> Result<bool, Error> {
        match self.submit_and_wait(Compact { focus: focus.into() }).await?.failure {
            // A stale summary was overtaken by another, or by a reset.
            Some(failure) if matches!(failure.reason(), Reason::NothingToCompact | Reason::Stale) => Ok(false),
            Some(failure) => Err(Error::Unanswered(failure)),
            None => Ok(true),
        }
    }

    /// All of the session's, oldest first.
    pub fn conversations(&self) -> impl Stream<Item = Result<ConversationSummary, Error>> + Unpin + '_ {
        let request = ListConversationsRequest { session_id: self.id.clone(), ..Default::default() };
        pages(
            self.retry(),
            request,
            rpc!(conversations.list_conversations),
            |it| &mut it.cursor,
            |page| (page.conversations, page.next_cursor),
        )
    }

    /// The session's live tasks, and what each waits for.
    pub async fn tasks(&self) -> Result<TaskTree, Error> {
        let request = GetTasksRequest { session_id: self.id.clone() };
        required(self.retry().call(request, rpc!(conversations.get_tasks)).await?.tree, "tree")
    }

    /// The tasks now, and again whenever they change.
    pub fn watch_tasks(&self) -> impl Stream<Item = Result<TaskTree, Error>> + Unpin + '_ {
        let request = WatchTasksRequest { session_id: self.id.clone() };
        latest(self.retry(), request, rpc!(conversations.watch_tasks), |response| response.tree.unwrap_or_default())
    }
}
