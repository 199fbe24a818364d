use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use everturn_client::v1::GroupStatus;
use everturn_client::{Access, Client, Options};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::Node;

pub(crate) const CONFIG: &str = "everturn.toml";
/// A cluster is ready in about a second; this allows for a machine that is very busy.
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_POLL: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub struct Cluster {
    /// Named "1", "2" and so on. Declared first, so that the processes end before their files are removed.
    pub nodes: Vec<Node>,
    /// What its [clients](Self::client) present, and so must be an administrator's once the nodes ask for a token.
    pub access: Access,
    binary: PathBuf,
    /// The founders, as `--peers` lists them. Empty in a cluster of one.
    peers: String,
    /// How many nodes were ever laid out.
    named: usize,
    dir: PathBuf,
    _temporary: Option<TempDir>,
}

impl Cluster {
    /// Lays out `size` nodes of the `everturn` at `binary`, with `config` as their `everturn.toml`. None is started.
    pub fn new(binary: &Path, config: &str, size: usize) -> Result<Self> {
        let dir = TempDir::with_prefix("everturn-")?;
        let cluster = Self::in_dir(binary, config, size, dir.path())?;
        Ok(Self { _temporary: Some(dir), ..cluster })
    }

    /// The same in a directory that stays. Nodes that were laid out there before have their data again.
    pub fn in_dir(binary: &Path, config: &str, size: usize, dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        fs::write(dir.join(CONFIG), config)?;
        let nodes = (1..=size).map(|number| Node::new(binary, dir, number.to_string()));
        let (mut nodes, mut peers) = (nodes.collect::<Result<Vec<_>>>()?, String::new());
        if size > 1 {
            let listed: Vec<_> = nodes.iter().map(|node| format!("{}={}", node.name, node.peer_address())).collect();
            peers = listed.join(",");
            nodes.iter_mut().for_each(|node| node.join(&peers));
        }
        let (access, binary, dir) = (Access::default(), binary.into(), dir.into());
        Ok(Self { nodes, access, binary, peers, named: size, dir, _temporary: None })
    }

    /// Lays out a node that is not in `--peers`, and joins by `--advertise` once it is started. Arguments and
    /// variables that were added to the other nodes are not copied to it.
    pub fn add_node(&mut self) -> Result<&mut Node> {
        ensure!(!self.peers.is_empty(), "a cluster of one has no peer address to join it by");
        self.named += 1;
        let mut node = Node::new(&self.binary, self.dir(), self.named.to_string())?;
        node.join(&self.peers);
        node.add_arguments(["--advertise", &node.peer_address()]);
        Ok(self.nodes.push_mut(node))
    }

    /// Adds to the arguments of every node's next start.
    pub fn add_arguments(&mut self, arguments: impl IntoIterator<Item = impl Into<OsString>> + Clone) {
        self.nodes.iter_mut().for_each(|node| node.add_arguments(arguments.clone()));
    }

    /// Holds `everturn.toml` and the nodes' data, and is a place for other files that should go with the cluster.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A new client, which tries the node named `first` first.
    pub fn client(&self, first: &str, options: Options) -> Result<Client> {
        Ok(Client::with_access(self.addresses(first), options, &self.access)?)
    }

    /// Starts the nodes that are not started, and waits until the cluster is [ready](Self::ready).
    pub async fn start(&mut self) -> Result<()> {
        self.nodes.iter_mut().filter(|node| node.pid().is_none()).try_for_each(Node::start)?;
        self.ready().await
    }

    /// Waits until each running node says that every group can commit and, in a cluster of three or more with all of
    /// them running, that it could lose any one.
    pub async fn ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + READY_TIMEOUT;
        loop {
            self.check()?;
            match self.probe().await {
                Ok(()) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    bail!("not ready after {READY_TIMEOUT:?}: {error}")
                }
                Err(_) => tokio::time::sleep(READY_POLL).await,
            }
        }
    }

    /// Fails if a node has exited by itself.
    pub fn check(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::check)
    }

    /// Panics if there is no node of that name.
    pub fn node(&mut self, name: &str) -> &mut Node {
        let node = self.nodes.iter_mut().find(|node| node.name == name);
        node.unwrap_or_else(|| panic!("there is no node {name:?}"))
    }

    /// Kills every node at once, as a power cut would.
    pub fn kill_all(&mut self) {
        for node in &self.nodes {
            let _ = node.signal(Signal::SIGKILL);
        }
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Every node's client address, starting with that of the node named `first`.
    pub fn addresses(&self, first: &str) -> Vec<String> {
        let mut addresses: Vec<String> = self.nodes.iter().map(Node::address).collect();
        addresses.rotate_left(self.nodes.iter().position(|node| node.name == first).unwrap_or_default());
        addresses
    }

    async fn probe(&self) -> Result<()> {
        let whole = self.nodes.len() >= 3 && self.nodes.iter().all(Node::is_running);
        let well = |group: &GroupStatus| group.can_commit && (group.replicated || !whole);
        for node in self.nodes.iter().filter(|node| node.is_running()) {
            let once = Options { retry_for: Duration::ZERO, ..Options::default() };
            let status = Client::with_access([node.address()], once, &self.access)?.status().await?;
            let listed = status.nodes.iter().any(|member| member.name == node.name);
            let ready = listed && status.control.as_ref().is_some_and(well) && status.shards.iter().all(well);
            ensure!(ready, "node {} reports {status:?}", node.name);
        }
        Ok(())
    }
}
