//! The default target: three `everturn serve` processes and two workers on loopback, looked after as an operator would.

mod disk;
mod faults;
mod network;
mod replicas;
mod workers;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use everturn_client::{Client, Options};
use everturn_local::{Cluster, Node};

use super::target::{Injected, Scene, Target, require_replicated};
use crate::servers::Servers;
use faults::Fault;
use network::Network;
use workers::Workers;

const NODES: usize = 3;
/// For whatever a node should do at once. It allows for a machine that is very busy.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
/// With the default, a replica would have to be down for many minutes to need a snapshot.
const RETAINED_LOG_ENTRIES: usize = 16;
/// What a node with a damaged disk must tell its operator.
const DAMAGE_REMEDY: &str = "empty the directory";

pub struct Local {
    binary: PathBuf,
    cluster: Cluster,
    network: Network,
    workers: Workers,
    /// A node that has not noticed the damage to its disk. It may stop when it does, and no other loses data meanwhile.
    suspect: Option<usize>,
    /// Where the output of each node's latest start begins in its log.
    log_starts: [usize; NODES],
}

impl Local {
    /// Must be called, and its result used, on one thread: the nodes inherit that thread's signal mask.
    pub async fn start(binary: Option<PathBuf>, catalog: &str, tools_url: String) -> Result<Self> {
        let binary = crate::binary(binary)?;
        disk::survive_size_limits()?;
        let mut cluster = Cluster::new(&binary, catalog, NODES)?;
        cluster.add_arguments(["--retained-log-entries", &RETAINED_LOG_ENTRIES.to_string()]);
        // Founders must agree on --peers. Afterwards each can have its own, which leads through its own relays.
        cluster.start().await?;
        cluster.kill_all();
        let listeners = cluster.nodes.iter_mut().map(|node| argument(node, "--peer-listen").display().to_string());
        let network = Network::start(&listeners.collect::<Vec<_>>())?;
        let names: Vec<_> = cluster.nodes.iter().map(|node| node.name.clone()).collect();
        for (from, node) in cluster.nodes.iter_mut().enumerate() {
            let peers = names.iter().zip(network.routes(from)).map(|(name, route)| format!("{name}={route}"));
            *argument(node, "--peers") = peers.collect::<Vec<_>>().join(",").into();
        }
        cluster.start().await?;
        let workers = Workers::start(tools_url, cluster.addresses("1"))?;
        Ok(Self { binary, cluster, network, workers, suspect: None, log_starts: [0; NODES] })
    }

    /// Stops the nodes, and keeps their logs and data.
    pub fn move_files_to(mut self, kept: &Path) -> Result<()> {
        self.cluster.kill_all();
        for node in &self.cluster.nodes {
            for path in [&node.log_path(), &node.data_dir] {
                fs::rename(path, kept.join(path.file_name().unwrap_or_default()))?;
            }
        }
        Ok(())
    }

    fn node(&mut self, node: usize) -> &mut Node {
        &mut self.cluster.nodes[node]
    }

    fn restart(&mut self, node: usize) -> Result<()> {
        self.log_starts[node] = read_log(&self.node(node).log_path())?.len();
        self.node(node).start()
    }

    /// What a node has written since its latest start.
    fn output(&self, node: usize) -> Result<String> {
        let log = read_log(&self.cluster.nodes[node].log_path())?;
        Ok(String::from_utf8_lossy(&log[self.log_starts[node]..]).into())
    }

    fn replace_disk(&mut self, node: usize) -> Result<()> {
        self.node(node).kill();
        disk::wipe(&self.node(node).data_dir)?;
        self.suspect = None;
        self.restart(node)
    }

    /// Fails if a node has stopped for no good reason. True if the suspect has found its damage, and got a new disk.
    fn tend(&mut self) -> Result<bool> {
        self.workers.check()?;
        let mut replaced = false;
        for node in 0..NODES {
            if let Err(ended) = self.node(node).check() {
                ensure!(self.suspect == Some(node), ended);
                ensure!(self.output(node)?.contains(DAMAGE_REMEDY), ended.context("a damaged node gave no remedy"));
                self.replace_disk(node)?;
                replaced = true;
            }
        }
        Ok(replaced)
    }

    /// Waits for a node to exit by itself, and says whether it reported success.
    async fn await_exit(&mut self, node: usize) -> Result<bool> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(status) = self.node(node).exited()? {
                return Ok(status.success());
            }
            ensure!(Instant::now() < deadline, "node {} is still running after {PATIENCE:?}", self.node(node).name);
            tokio::time::sleep(POLL).await;
        }
    }

    async fn ask_each_if_whole(&self) -> Result<()> {
        let ask = async |node: &Node| {
            let once = Options { retry_for: Duration::ZERO, ..Options::default() };
            let status = Client::with_options([node.address()], once)?.status().await?;
            require_replicated(&status).with_context(|| format!("as node {} sees it", node.name))
        };
        futures::future::try_join_all(self.cluster.nodes.iter().map(ask)).await.map(drop)
    }
}

impl Target for Local {
    type Fault = Fault;

    fn deck(&self) -> Vec<Fault> {
        Fault::deck()
    }

    fn servers(&self) -> Servers {
        Servers { addresses: self.cluster.nodes.iter().map(Node::address).collect(), access: <_>::default() }
    }

    async fn inject(&mut self, fault: Fault, scene: Scene) -> Result<Injected> {
        self.cause(fault, scene).await
    }

    async fn await_whole(&mut self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.tend()?;
            match self.ask_each_if_whole().await {
                Ok(()) => return Ok(()),
                Err(error) if Instant::now() > deadline => bail!("not whole after {PATIENCE:?}: {error:#}"),
                Err(_) => tokio::time::sleep(POLL).await,
            }
        }
    }
}

fn read_log(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The value of a flag that every member of a cluster has.
fn argument<'a>(node: &'a mut Node, flag: &str) -> &'a mut OsString {
    let mut from_flag = node.arguments.iter_mut().skip_while(|argument| *argument != flag);
    from_flag.nth(1).unwrap_or_else(|| panic!("the node has no {flag}"))
}
