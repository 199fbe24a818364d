//! The cluster's own tokens: one document in the control group, of which each node keeps a parsed copy.
//!
//! A secret is `evt_<id>_<random>`. The id finds its record, and the record holds only a hash.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use everturn_core::{Refusal, Timestamp};
use everturn_journal::Control;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::refresh::Refresh;
use super::{AuthError, Credential, Hash, hex, now};
use crate::{Grant, limits};

/// Lets secret scanners recognise one.
const PREFIX: &str = "evt_";

/// A revoked token's record stays a while, expired and with this before its id, so that revoking can be repeated.
const REVOKED: &str = "revoked ";

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub grant: Arc<Grant>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    hash: Hash,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Invalid(#[from] Refusal),
    #[error("there is no token with that id; `everturn token list` shows them")]
    NotFound,
    #[error("the cluster has its limit of {} tokens; revoke some, or use JWTs", limits::TOKENS)]
    TooMany,
    #[error("the tokens cannot be read or changed without a quorum; check `everturn cluster status`, and retry")]
    NoQuorum,
    #[error("too many changes to the tokens at once; retry shortly")]
    Contended,
    #[error("the tokens were written by a newer version of Everturn; upgrade this node")]
    Unreadable,
}

/// By id.
type Document = BTreeMap<String, Token>;

pub struct Tokens {
    control: Control,
    document: &'static str,
    copy: RwLock<LocalCopy>,
    /// When a quorum last vouched for the copy.
    confirmed: Mutex<Option<Instant>>,
    refresh: Refresh,
    /// This node's changes take turns, so that they contend only with other nodes'.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct LocalCopy {
    version: u64,
    document: Document,
    is_unreadable: bool,
    /// By id, cancelled when the token leaves the document.
    revoked: HashMap<String, CancellationToken>,
}

pub(super) fn id_in(secret: &str) -> Option<&str> {
    Some(secret.strip_prefix(PREFIX)?.split_once('_')?.0)
}

impl Tokens {
    /// `document` names where in `control` they are kept.
    pub fn new(control: Control, document: &'static str) -> Self {
        let refresh = Refresh::at_most_every(limits::TOKEN_SYNC_PAUSE);
        Self { control, document, copy: <_>::default(), confirmed: <_>::default(), refresh, writing: <_>::default() }
    }

    /// Keeps the copy current, which is what ends a revoked token's open calls.
    pub async fn follow(&self) -> Infallible {
        let mut changes = self.control.changes();
        loop {
            self.reread();
            if changes.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Returns the token's id, its record and its secret.
    pub async fn create(&self, grant: Grant, lifetime: Duration) -> Result<(String, Token, String), TokenError> {
        grant.check()?;
        if lifetime.is_zero() || lifetime > limits::TOKEN_LIFETIME_MAX {
            return Err(Refusal::Invalid("a token's lifetime must be above zero and at most 3,650 days".into()).into());
        }
        let id = random_hex::<8>();
        let secret = format!("{PREFIX}{id}_{}", random_hex::<32>());
        let created_at = now();
        let expires_at = created_at + lifetime;
        let token = Token { grant: grant.into(), created_at, expires_at, hash: Hash::of(&secret) };
        self.change(|document| {
            document.insert(id.clone(), token.clone());
            let live = document.keys().filter(|id| !id.starts_with(REVOKED)).count();
            if live > limits::TOKENS { Err(TokenError::TooMany) } else { Ok(()) }
        })
        .await?;
        Ok((id, token, secret))
    }

    /// An unknown id is an error, since a mistyped one leaves the token that was meant at work.
    pub async fn revoke(&self, id: &str) -> Result<(), TokenError> {
        let mark = format!("{REVOKED}{id}");
        self.change(|document| {
            let Some(token) = document.remove(id) else {
                return if document.contains_key(&mark) { Ok(()) } else { Err(TokenError::NotFound) };
            };
            let marks = document.iter().filter(|(id, _)| id.starts_with(REVOKED));
            if marks.clone().count() >= limits::REVOCATIONS
                && let Some(oldest) = marks.min_by_key(|(_, mark)| mark.created_at).map(|(id, _)| id.clone())
            {
                document.remove(&oldest);
            }
            document.insert(mark.clone(), Token { created_at: now(), expires_at: Timestamp(0), ..token });
            Ok(())
        })
        .await
    }

    /// Those that have not expired, by id.
    pub async fn list(&self) -> Result<BTreeMap<String, Token>, TokenError> {
        self.sync().await.map_err(|_| TokenError::NoQuorum)?;
        Ok(self.pruned()?.1.into_iter().filter(|(id, _)| !id.starts_with(REVOKED)).collect())
    }

    /// A token is refused only on a quorum's word, so one that another node has just made works here too.
    pub(super) async fn check(&self, id: &str, hash: &Hash) -> Result<Credential, AuthError> {
        let is_trusted = self.confirmed.lock().is_some_and(|at| at.elapsed() < limits::TOKEN_TRUST);
        if is_trusted && let Some(credential) = self.find(id, hash) {
            return Ok(credential);
        }
        self.refresh.share(self.sync()).await?;
        self.find(id, hash).ok_or(AuthError::Unknown)
    }

    fn find(&self, id: &str, hash: &Hash) -> Option<Credential> {
        let copy = self.copy.read();
        let token = copy.document.get(id).filter(|token| token.hash.matches(hash))?;
        let revoked = copy.revoked.get(id)?.clone();
        Some(Credential { grant: token.grant.clone(), expires_at: Some(token.expires_at), revoked })
    }

    async fn change(&self, edit: impl Fn(&mut Document) -> Result<(), TokenError>) -> Result<(), TokenError> {
        let _turn = self.writing.lock().await;
        for _ in 0..limits::TOKEN_WRITES {
            self.sync().await.map_err(|_| TokenError::NoQuorum)?;
            let (version, mut document) = self.pruned()?;
            edit(&mut document)?;
            let json = serde_json::to_vec(&document).expect("tokens are plain data");
            if self.control.write(self.document, version, json.into()).await.map_err(|_| TokenError::NoQuorum)? {
                self.reread();
                return Ok(());
            }
        }
        Err(TokenError::Contended)
    }

    /// The version, and the document without the tokens that ran out.
    fn pruned(&self) -> Result<(u64, Document), TokenError> {
        let (copy, now) = (self.copy.read(), now());
        let mut document = copy.document.clone();
        document.retain(|id, token| token.expires_at > now || id.starts_with(REVOKED));
        if copy.is_unreadable { Err(TokenError::Unreadable) } else { Ok((copy.version, document)) }
    }

    async fn sync(&self) -> Result<(), AuthError> {
        let asked = Instant::now();
        self.control.sync().await.map_err(|_| AuthError::NoQuorum)?;
        self.reread().ok_or(AuthError::NoQuorum)?;
        *self.confirmed.lock() = Some(asked);
        Ok(())
    }

    /// `None` after a storage error, which is already stopping the node.
    fn reread(&self) -> Option<()> {
        let stored = self.control.read(self.document).ok()?;
        if let Some((version, json)) = stored.filter(|(version, _)| *version > self.copy.read().version) {
            let document = serde_json::from_slice(&json).ok();
            self.copy.write().advance(version, document);
        }
        Some(())
    }
}

impl LocalCopy {
    /// A document that cannot be read admits nobody, since it may hold revocations.
    fn advance(&mut self, version: u64, document: Option<Document>) {
        if version <= self.version {
            return;
        }
        if document.is_none() {
            tracing::error!("{}", TokenError::Unreadable);
        }
        (self.version, self.is_unreadable, self.document) = (version, document.is_none(), document.unwrap_or_default());
        let mut gone = std::mem::take(&mut self.revoked);
        self.revoked = self.document.keys().map(|id| (id.clone(), gone.remove(id).unwrap_or_default())).collect();
        gone.values().for_each(CancellationToken::cancel);
    }
}

fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex(&bytes)
}
