//! Puts a node together: for `everturn serve`, or inside another program as a [`Node`].

mod cluster;
mod embedded;
mod ports;
mod replication;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use everturn_credentials::{Credentials, Key};
use everturn_journal::{Host, Journal};
use everturn_mcp::McpTools;
use everturn_models::{HttpModels, http_client};
use everturn_runtime::{ConfigFile, HttpTools, Runtime};
use everturn_security::Tokens;
use everturn_server::Server;
use everturn_server::limits::LINGER;
use everturn_telemetry::Telemetry;
use tokio::sync::oneshot;

pub use self::embedded::Node;

#[derive(clap::Args)]
pub struct Flags {
    /// Where this node keeps its data
    #[arg(long, env = "EVERTURN_DATA_DIR", value_name = "DIR", default_value = "everturn-data")]
    data_dir: PathBuf,
    /// Keep everything in memory, and lose it on exit
    #[arg(long, env = "EVERTURN_EPHEMERAL", conflicts_with_all = ["data_dir", "peers"])]
    ephemeral: bool,
    /// A secret, the same on every node, that encrypts what `everturn login` stores; keep it out of the data directory
    #[arg(long, env = "EVERTURN_CREDENTIALS_KEY_FILE", value_name = "FILE")]
    credentials_key_file: Option<PathBuf>,
    /// How long to wait for another process to let go of the data directory
    #[arg(long, env = "EVERTURN_LOCK_WAIT", value_name = "TIME", default_value = "0s")]
    lock_wait: humantime::Duration,
    /// After SIGTERM, how long the model requests, tool calls and clients' calls in progress have to end
    #[arg(long, env = "EVERTURN_GRACE", value_name = "TIME", default_value = "30s")]
    grace: humantime::Duration,
    #[command(flatten)]
    ports: ports::PortArgs,
    #[command(flatten)]
    cluster: cluster::ClusterArgs,
}

/// Runs a node until `stop` is ready and it has drained, or its disk fails. `ready` is told where clients are served,
/// once the node has opened its data.
pub async fn run(
    flags: Flags,
    file: Option<ConfigFile>,
    telemetry: &Telemetry,
    ready: impl FnOnce(SocketAddr),
    stop: impl AsyncFn(),
) -> Result<()> {
    let client = http_client().context("cannot set up the HTTP client")?;
    let settings = flags.cluster.settings().await?;
    let data_dir = (!flags.ephemeral).then_some(&*flags.data_dir);
    let key = flags.credentials_key_file.as_deref().map(|path| Key::read(path, data_dir)).transpose()?;
    let is_alone = settings.peers.is_empty();
    let server = Server::bind(flags.ports.options(&client).await?, telemetry.recorder()).await?;
    let (backend, address) = (server.backend(), server.address()?);
    tracing::info!(node = settings.name, "listening on {address}");
    if file.is_none() {
        tracing::info!(
            "no everturn.toml, OPENAI_API_KEY or ANTHROPIC_API_KEY: this node has only its cluster's agents"
        );
    }
    let (close, closed) = oneshot::channel();
    let mut serving = tokio::spawn(server.run(async { closed.await.unwrap_or(Duration::ZERO) }));

    let replication = replication::Threads::start().context("cannot start the threads that replicate")?;
    let join = async {
        let mut host = flags.host().await?;
        host.network = flags.cluster.protect(host.network).await?;
        anyhow::Ok((replication.run(Journal::open(settings, host.clone())).await?, host))
    };
    let (journal, host) = tokio::select! {
        joined = join => joined?,
        () = stop() => return Ok(()),
    };
    ready(address);
    let control = journal.control().clone();
    let credentials = Arc::new(Credentials::new(control, everturn_runtime::CREDENTIALS, key, client.clone()));
    let models = HttpModels::new(client.clone()).with_secrets(credentials.clone());
    let tools = Arc::new(McpTools::new(HttpTools::new(client.clone()), client));
    let runtime = Runtime::new(journal.clone(), &host, Arc::new(models), tools.clone());
    let tokens = Arc::new(Tokens::new(runtime.control().clone(), everturn_runtime::TOKENS));
    telemetry.attach(&journal, &runtime);
    backend.connect(runtime.clone(), tokens.clone(), credentials);

    let drain = async {
        stop().await;
        tracing::info!("stopping, within {}; a second signal stops at once", flags.grace);
        let began = Instant::now();
        runtime.drain(*flags.grace).await;
        let left = flags.grace.saturating_sub(began.elapsed());
        // With no other node to carry a run on, only answers that are on their way are worth waiting for.
        let _ = close.send(if is_alone { left.min(LINGER) } else { left });
        std::future::pending().await
    };
    tokio::select! {
        never = runtime.run(file) => match never {},
        never = tokens.follow() => match never {},
        never = tools.follow(&runtime) => match never {},
        () = drain => {}
        failure = journal.failed() => return Err(failure.into()),
        served = &mut serving => served.context("cannot serve clients")?,
    }
    journal.shutdown().await;
    tracing::info!("stopped");
    Ok(())
}

impl Flags {
    pub fn node_id(&self) -> &str {
        &self.cluster.node_id
    }

    async fn host(&self) -> Result<Host> {
        Ok(if self.ephemeral {
            Host::in_memory()
        } else {
            Host::on_disk_when_free(&self.data_dir, *self.lock_wait).await?
        })
    }
}
