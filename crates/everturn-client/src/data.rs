//! Documents, artifacts and the audit trail.

use everturn_proto::v1::*;
use futures::Stream;

use crate::error::required;
use crate::node::rpc;
use crate::pages::pages;
use crate::watch::latest;
use crate::{Error, Session, random_id};

impl Session {
    /// The document now, or as it was at an entry.
    pub async fn document(&self, address: DocumentAddress, entry_id: Option<u64>) -> Result<Option<Document>, Error> {
        let (address, entry_id) = (Some(address), entry_id.unwrap_or_default());
        let request =
            GetDocumentRequest { session_id: self.id.clone(), conversation_id: self.conversation, address, entry_id };
        Ok(self.retry().call(request, rpc!(data.get_document)).await?.document)
    }

    /// Those of one scope, by kind and key. `task_id` is for a task's.
    pub fn documents(
        &self,
        scope: DocumentScope,
        task_id: u64,
    ) -> impl Stream<Item = Result<Document, Error>> + Unpin + '_ {
        let (session_id, conversation_id) = (self.id.clone(), self.conversation);
        let request =
            ListDocumentsRequest { session_id, conversation_id, scope: scope.into(), task_id, ..Default::default() };
        pages(
            self.retry(),
            request,
            rpc!(data.list_documents),
            |it| &mut it.page_token,
            |page| (page.documents, page.next_page_token),
        )
    }

    /// The document now, and again whenever it changes.
    pub fn watch_document(
        &self,
        address: DocumentAddress,
    ) -> impl Stream<Item = Result<Option<Document>, Error>> + Unpin + '_ {
        let request = WatchDocumentRequest {
            session_id: self.id.clone(),
            conversation_id: self.conversation,
            address: Some(address),
        };
        latest(self.retry(), request, rpc!(data.watch_document), |response| response.document)
    }

    /// One try at a conditional commit, whose ids are filled in. [`transact`](Self::transact) is easier.
    pub async fn commit(&self, mut request: CommitRequest) -> Result<CommitResponse, Error> {
        (request.session_id, request.conversation_id) = (self.id.clone(), self.conversation);
        if request.request_id.is_empty() {
            request.request_id = random_id();
        }
        self.retry().call(request, rpc!(data.commit)).await
    }

    /// Every commit after `sequence` but streamed progress, with its author and time.
    pub fn commits(&self, sequence: u64) -> impl Stream<Item = Result<Commit, Error>> + Unpin + '_ {
        let request = ListCommitsRequest { session_id: self.id.clone(), cursor: sequence, page_size: 0 };
        pages(
            self.retry(),
            request,
            rpc!(data.list_commits),
            |it| &mut it.cursor,
            |page| (page.commits, page.next_cursor),
        )
    }

    /// Adds a version of an artifact. The request's ids are filled in.
    pub async fn publish(&self, mut request: PublishArtifactRequest) -> Result<Artifact, Error> {
        (request.session_id, request.conversation_id) = (self.id.clone(), self.conversation);
        if request.request_id.is_empty() {
            request.request_id = random_id();
        }
        required(self.retry().call(request, rpc!(data.publish_artifact)).await?.artifact, "artifact")
    }

    /// An artifact and its content. Without a version, the newest.
    pub async fn artifact(&self, name: &str, version: Option<u32>) -> Result<(Artifact, Vec<u8>), Error> {
        let (name, version) = (name.into(), version.unwrap_or_default());
        let request =
            GetArtifactRequest { session_id: self.id.clone(), conversation_id: self.conversation, name, version };
        let reply = self.retry().call(request, rpc!(data.get_artifact)).await?;
        Ok((required(reply.artifact, "artifact")?, reply.content))
    }
}
