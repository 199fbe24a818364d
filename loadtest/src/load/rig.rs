//! A cluster that can reach the built-in model.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use everturn_client::{Access, ErrorReason, Submit, random_id};
use everturn_local::Cluster;
use tokio::time::{sleep, timeout};

use super::model::{self, AGENT, Model, Serving};
use super::plan::{Level, Pace, Plan};
use super::run::{Run, Running};
use super::text;
use super::usage::{Gauge, Process};
use crate::servers::{Provider, Servers};

/// For a cluster to spread its leaders, which takes a second or two unless it is short of CPU.
const BALANCE_PATIENCE: Duration = Duration::from_secs(15);
/// For a cluster to take one turn, even on a machine that is very busy.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Local cluster")]
pub struct Local {
    /// How many nodes to start, with default settings
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub nodes: u8,
    /// The program that they run [default: the `everturn` beside this one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub struct Rig {
    pub servers: Servers,
    pub model: Arc<Model>,
    pub plan: Plan,
    cluster: Option<Cluster>,
    catalog: String,
    _serving: Serving,
}

impl Rig {
    /// Starts the model, with no cluster yet.
    fn new(provider: &Provider, plan: Plan, pace: Pace) -> Result<Self> {
        // Each model request in progress is a connection.
        rlimit::increase_nofile_limit(u64::MAX)?;
        let model = Model::new(pace, plan.watchers > 0);
        let serving = model.clone().serve(provider.provider_listen)?;
        let catalog =
            model::catalog(&provider.url().map_or_else(|| format!("http://{}", serving.address), String::from));
        let servers = Servers { addresses: Vec::new(), access: Access::default() };
        Ok(Self { servers, model, plan, cluster: None, catalog, _serving: serving })
    }

    /// Lays out nodes, whose files stay in `kept` if that is given. [`Self::start`] starts them.
    pub fn lay_out(local: &Local, kept: Option<&Path>, plan: Plan, pace: Pace) -> Result<Self> {
        let mut rig = Self::new(&Provider::LOOPBACK, plan, pace)?;
        let (binary, size) = (crate::binary(local.binary.clone())?, local.nodes.into());
        let cluster = match kept {
            Some(dir) => Cluster::in_dir(&binary, &rig.catalog, size, dir)?,
            None => Cluster::new(&binary, &rig.catalog, size)?,
        };
        rig.servers.addresses = cluster.addresses("1");
        rig.cluster = Some(cluster);
        Ok(rig)
    }

    pub async fn local(local: &Local, plan: Plan, pace: Pace) -> Result<Self> {
        let mut rig = Self::lay_out(local, None, plan, pace)?;
        rig.start().await?;
        Ok(rig)
    }

    /// Takes one turn, so that a cluster which lacks the agent or cannot reach the model is told from a slow one.
    pub async fn remote(servers: Servers, provider: &Provider, apply: bool, plan: Plan, pace: Pace) -> Result<Self> {
        let rig = Self { servers, ..Self::new(provider, plan, pace)? };
        let client = rig.servers.client()?;
        if apply {
            client.apply(&rig.catalog).await.context("cannot install the catalog")?;
        }
        let session = client.session(format!("load-{}", random_id()));
        let turn = timeout(pace.turn() + PATIENCE, session.run(Submit::input(text::input(0)).agent(AGENT))).await;
        let hint = "the nodes cannot use the built-in model; check --provider-listen and --provider-url";
        match turn {
            Ok(Err(error)) if error.reason() == Some(ErrorReason::UnknownAgent) => bail!(
                "the cluster has no agent {AGENT:?}; add this to its everturn.toml and apply that, \
                 or pass --overwrite-catalog\n\n{}",
                rig.catalog
            ),
            Ok(Err(error @ everturn_client::Error::Unanswered(_))) => return Err(error).context(hint),
            turn => turn.context(hint)??,
        };
        session.delete().await?;
        Ok(rig)
    }

    /// Starts the local nodes that are not running. It waits for leaders to be spread, as each move is an election.
    pub async fn start(&mut self) -> Result<()> {
        self.cluster()?.start().await?;
        let client = self.servers.client()?;
        // Kept data holds the address of an earlier run's model.
        client.apply(&self.catalog).await?;
        let balanced = async {
            while !client.status().await?.balanced {
                sleep(POLL).await;
            }
            Ok(())
        };
        timeout(BALANCE_PATIENCE, balanced).await.unwrap_or_else(|_| {
            eprintln!("warning: the cluster has not spread its leaders, so it may be slow and hold elections");
            Ok(())
        })
    }

    pub fn cluster(&mut self) -> Result<&mut Cluster> {
        self.cluster.as_mut().context("this needs a local cluster")
    }

    /// Of the local nodes that are running.
    pub fn gauges(&self) -> Result<Vec<Gauge>> {
        self.cluster.iter().flat_map(|cluster| &cluster.nodes).filter_map(Process::of).map(Gauge::new).collect()
    }

    pub async fn run(&mut self, level: Level) -> Result<Run> {
        let run = Running::warm_up(self, level).await?.measure().await;
        self.cluster.iter_mut().try_for_each(Cluster::check)?;
        Ok(run)
    }
}
