//! The calls of operators: the cluster, its catalog, its backups and its tokens.

use everturn_proto::ErrorReason;
use everturn_proto::v1::*;
use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncSeek};

use crate::node::{Node, rpc};
use crate::transfer::{download, upload};
use crate::{Client, Error, Piece};

impl Client {
    /// The cluster as the first node that answers sees it, with or without a quorum.
    pub async fn status(&self) -> Result<GetStatusResponse, Error> {
        self.retry().call(GetStatusRequest {}, rpc!(cluster.get_status)).await
    }

    /// Replaces the catalog with the text of an `everturn.toml`.
    pub async fn apply(&self, toml: impl Into<String>) -> Result<(), Error> {
        self.retry().call(ApplyConfigRequest { toml: toml.into() }, rpc!(cluster.apply_config)).await.map(drop)
    }

    /// Moves a node's replicas to the others, however long that takes, and takes it out of the cluster. False if it
    /// was no member. Dropping the future leaves the removal going.
    pub async fn remove_node(&self, name: &str) -> Result<bool, Error> {
        let mut was_member = false;
        loop {
            match self.retry().call(RemoveNodeRequest { name: name.into() }, rpc!(cluster.remove_node)).await {
                Err(error) if error.reason() == Some(ErrorReason::InProgress) => was_member = true,
                reply => return Ok(reply?.removed || was_member),
            }
        }
    }

    /// Every session of every namespace, with the catalog and the tokens, as JSON Lines.
    pub fn backup(&self) -> impl Stream<Item = Result<Piece, Error>> + Unpin + '_ {
        download(self.retry(), |node: Node| async { node.cluster().backup(BackupRequest {}).await }, |r| r.chunk)
    }

    /// Loads a backup into a new cluster, and tells `progress` how many bytes it has sent. If a node fails, it seeks
    /// back and starts over; the sessions that had arrived then count as skipped.
    pub async fn restore(
        &self,
        backup: impl AsyncRead + AsyncSeek + Unpin,
        progress: impl FnMut(u64),
    ) -> Result<RestoreResponse, Error> {
        upload(self.retry(), backup, progress, |node, chunks| async {
            node.cluster().restore(chunks.map(|chunk| RestoreRequest { chunk })).await
        })
        .await
    }

    /// Makes a token for this client's namespace. A retry may leave another behind, whose secret nobody has.
    pub async fn create_token(&self, request: CreateTokenRequest) -> Result<CreateTokenResponse, Error> {
        self.retry().call(request, rpc!(tokens.create_token)).await
    }

    pub async fn list_tokens(&self) -> Result<Vec<Token>, Error> {
        Ok(self.retry().call(ListTokensRequest {}, rpc!(tokens.list_tokens)).await?.tokens)
    }

    /// Also ends the calls and watches that the token has open. Safe to repeat.
    pub async fn revoke_token(&self, id: &str) -> Result<(), Error> {
        self.retry().call(RevokeTokenRequest { id: id.into() }, rpc!(tokens.revoke_token)).await.map(drop)
    }
}
