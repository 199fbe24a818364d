//! The cluster's catalog: one document in the control group, of which each node keeps a parsed copy.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use everturn_core::Refusal;
use everturn_core::catalog::{Catalog, Discovered, Extension, Extensions};
use everturn_journal::{Control, NoQuorum};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Error, limits};

pub(crate) const DOCUMENT: &str = "catalog";
const RETRY: Duration = Duration::from_millis(50);

/// The configuration that a node was started with.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    pub catalog: Catalog,
    hash: u64,
}

impl ConfigFile {
    /// `source` is the text that `catalog` was read from.
    pub fn new(catalog: Catalog, source: &str) -> Self {
        Self { catalog, hash: xxhash_rust::xxh3::xxh3_64(source.as_bytes()) }
    }
}

/// Stored as JSON, whose named fields suit the catalog's many defaults.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Document {
    catalog: Arc<Catalog>,
    /// By node name, the hash of the file that it last started with.
    files: BTreeMap<String, u64>,
    /// By MCP server, the tools that it last declared.
    #[serde(default)]
    discovered: Arc<BTreeMap<String, Vec<Discovered>>>,
    /// By namespace.
    #[serde(default)]
    extensions: Arc<BTreeMap<String, Extensions>>,
    /// The catalog of each namespace that has extensions.
    #[serde(skip)]
    extended: Arc<BTreeMap<String, Arc<Catalog>>>,
    /// The cluster has a later one, which this release cannot read.
    #[serde(skip)]
    is_outdated: bool,
}

impl Document {
    /// `None` if there is nothing to change. A file is applied only if it is news, so that neither a restart nor a
    /// new node undoes a later change.
    fn offered(mut self, node: &str, file: &ConfigFile) -> Option<Self> {
        let is_news = match self.files.get(node) {
            Some(hash) if *hash == file.hash => return None,
            Some(_) => true,
            None => !self.files.values().any(|hash| *hash == file.hash),
        };
        if is_news {
            self.catalog = Arc::new(file.catalog.clone());
        }
        self.files.insert(node.into(), file.hash);
        Some(self)
    }
}

pub(crate) struct SharedCatalog {
    control: Control,
    /// The document and its version.
    copy: RwLock<(u64, Document)>,
    changed: watch::Sender<()>,
}

impl SharedCatalog {
    pub fn new(control: Control) -> Self {
        Self { control, copy: RwLock::default(), changed: watch::Sender::new(()) }
    }

    pub fn current(&self) -> Arc<Catalog> {
        self.copy.read().1.catalog.clone()
    }

    /// With the namespace's extensions.
    pub fn of(&self, namespace: &str) -> Arc<Catalog> {
        let (_, document) = &*self.copy.read();
        document.extended.get(namespace).unwrap_or(&document.catalog).clone()
    }

    pub fn version(&self) -> u64 {
        self.copy.read().0
    }

    /// All or none. Each replaces its namesake.
    pub async fn install(&self, namespace: &str, extensions: &[Arc<Extension>]) -> Result<(), Error> {
        self.change_extensions(namespace, |installed| {
            let mut is_news = false;
            for extension in extensions {
                let old = installed.insert(extension.name().into(), Some(extension.clone())).flatten();
                is_news |= old.is_none_or(|old| old.digest != extension.digest);
            }
            extensions.iter().try_for_each(|extension| extension.check(installed)).map(|()| is_news)
        })
        .await
    }

    /// False if it was not installed. Even so, agents that name it stop waiting for it.
    pub async fn uninstall(&self, namespace: &str, name: &str) -> Result<bool, Error> {
        let mut was_installed = false;
        self.change_extensions(namespace, |installed| {
            let old = installed.insert(name.into(), None);
            was_installed = matches!(old, Some(Some(_)));
            Ok(was_installed || old.is_none())
        })
        .await?;
        Ok(was_installed)
    }

    /// `change` returns whether it changed anything.
    async fn change_extensions(
        &self,
        namespace: &str,
        mut change: impl FnMut(&mut Extensions) -> Result<bool, String>,
    ) -> Result<(), Error> {
        let mut checked = Ok(false);
        self.update(|mut document| {
            checked = change(Arc::make_mut(&mut document.extensions).entry(namespace.into()).or_default());
            let bytes: usize =
                document.extensions.values().flat_map(|it| it.values().flatten()).map(|it| it.bytes).sum();
            if bytes > limits::INSTALLED_BYTES {
                checked = Err(format!(
                    "a cluster's extensions take {} bytes at most; uninstall some",
                    limits::INSTALLED_BYTES
                ));
            }
            (checked == Ok(true)).then_some(document)
        })
        .await?;
        Ok(checked.map(drop).map_err(Refusal::Invalid)?)
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub async fn discovered(&self, server: &str, tools: Option<Vec<Discovered>>) -> Result<(), NoQuorum> {
        self.update(|mut document| {
            let known = document.discovered.get(server);
            if known.is_some() && (tools.is_none() || tools.as_ref() == known) {
                return None;
            }
            let discovered = Arc::make_mut(&mut document.discovered);
            discovered.retain(|server, _| document.catalog.mcp.contains_key(server));
            discovered.insert(server.into(), tools.clone().unwrap_or_default());
            Some(document)
        })
        .await
    }

    /// So that a run which starts just after a server was configured is not left without its tools.
    pub async fn await_discovery(&self) {
        let is_pending = || {
            let (_, document) = &*self.copy.read();
            document.catalog.mcp.keys().any(|server| !document.discovered.contains_key(server))
        };
        if is_pending() {
            let _ = tokio::time::timeout(limits::DISCOVERY, self.changes().wait_for(|()| !is_pending())).await;
        }
    }

    /// Makes [`current`](Self::current) include every change committed so far.
    pub async fn sync(&self) -> Result<(), NoQuorum> {
        self.control.sync().await?;
        self.refresh();
        Ok(())
    }

    /// Waits for a quorum as long as it takes.
    pub async fn sync_eventually(&self) {
        while self.sync().await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
    }

    pub async fn start_with(&self, node: &str, file: Option<&ConfigFile>) {
        while self.update(|document| document.offered(node, file?)).await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
    }

    pub async fn apply(&self, catalog: Arc<Catalog>) -> Result<(), NoQuorum> {
        self.update(|document| Some(Document { catalog: catalog.clone(), ..document })).await
    }

    /// Takes the catalog from another cluster's document. Which files this cluster's nodes have had stays as it is.
    pub async fn restore(&self, json: &str) -> Result<(), Error> {
        let theirs: Document = serde_json::from_str(json).map_err(|error| {
            Refusal::Invalid(format!("the backup's catalog cannot be read ({error}); upgrade the nodes"))
        })?;
        let restore = |mut document: Document| {
            Arc::make_mut(&mut document.extensions).extend((*theirs.extensions).clone());
            Some(Document { catalog: theirs.catalog.clone(), ..document })
        };
        Ok(self.update(restore).await?)
    }

    async fn update(&self, mut change: impl FnMut(Document) -> Option<Document>) -> Result<(), NoQuorum> {
        self.sync().await?;
        loop {
            let (version, document) = self.copy.read().clone();
            let Some(changed) = change(document) else { return Ok(()) };
            if changed.is_outdated {
                // Writing would undo the later one. The caller tries again, on a node that can read it.
                return Err(NoQuorum);
            }
            let json = serde_json::to_vec(&changed).expect("a catalog is plain data");
            let written = self.control.write(DOCUMENT, version, json.into()).await?;
            self.refresh();
            if written {
                return Ok(());
            }
        }
    }

    pub async fn follow(&self) -> Infallible {
        let mut changes = self.control.changes();
        loop {
            self.refresh();
            if changes.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    fn refresh(&self) {
        // A storage error is already stopping the node.
        let Ok(Some((version, json))) = self.control.read(DOCUMENT) else { return };
        if version <= self.copy.read().0 {
            return;
        }
        let parsed = serde_json::from_slice(&json).map(|document: Document| {
            let catalog = Arc::new(Arc::unwrap_or_clone(document.catalog).with_discovered(&document.discovered));
            let extend = |(namespace, extensions): (&String, &Extensions)| {
                (namespace.clone(), Arc::new(Catalog::clone(&catalog).with_extensions(extensions.clone())))
            };
            let extended = Arc::new(document.extensions.iter().map(extend).collect());
            Document { catalog, extended, ..document }
        });
        let mut copy = self.copy.write();
        if version > copy.0 {
            copy.0 = version;
            match parsed {
                Ok(document) => copy.1 = document,
                Err(error) => {
                    copy.1.is_outdated = true;
                    tracing::error!(%error, "keeping the last catalog: upgrade this node to read or change the new one")
                }
            }
            drop(copy);
            self.changed.send_replace(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(agent: &str) -> ConfigFile {
        ConfigFile::new(Catalog { agents: [(agent.into(), Arc::default())].into(), ..Catalog::default() }, agent)
    }

    #[test]
    fn a_file_is_applied_only_when_it_is_news() {
        let mut document = Document::default();
        let starts = [
            ("1", "old", "old"),
            ("2", "old", "old"),
            ("1", "new", "new"),
            ("2", "old", "new"), // a restart
            ("3", "old", "new"), // a new node, with a file that another has had
            ("1", "old", "old"), // a deliberate step back
        ];
        for (node, started_with, expected) in starts {
            document = document.clone().offered(node, &file(started_with)).unwrap_or(document);
            assert_eq!(document.catalog.agents.keys().collect::<Vec<_>>(), [expected], "{node} with {started_with}");
        }
    }
}
