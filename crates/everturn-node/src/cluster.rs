//! The flags for a node's place in its cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use everturn_journal::{Network, Settings};
use everturn_security::PeerTls;
use everturn_server::require_loopback_peer;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// This node's name
    #[arg(long, env = "EVERTURN_NODE_ID", value_name = "NAME", default_value_t = Settings::default().name)]
    pub node_id: String,
    /// The nodes that found the cluster; the same on each [default: a cluster of one]
    #[arg(long, env = "EVERTURN_PEERS", value_name = "NAME=HOST:PORT,...", value_delimiter = ',', value_parser = parse_peer)]
    peers: Vec<(String, String)>,
    /// Where the other nodes reach this one, if it is not in --peers: it then joins their cluster
    #[arg(long, env = "EVERTURN_ADVERTISE", value_name = "HOST:PORT", requires = "peers")]
    advertise: Option<String>,
    /// Where to serve the other nodes [default: this node's address in --peers, or --advertise]
    #[arg(long, env = "EVERTURN_PEER_LISTEN", value_name = "HOST:PORT", requires = "peers")]
    peer_listen: Option<String>,
    /// A certificate chain for the DNS name everturn-peer, in PEM; read again when it changes. Peers beyond loopback need it
    #[arg(long, env = "EVERTURN_PEER_CERT", value_name = "FILE", requires_all = ["peer_key", "peer_ca"])]
    peer_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "EVERTURN_PEER_KEY", value_name = "FILE", requires = "peer_cert")]
    peer_key: Option<PathBuf>,
    /// The CAs that sign the nodes' certificates, in PEM
    #[arg(long, env = "EVERTURN_PEER_CA", value_name = "FILE", requires = "peer_cert")]
    peer_ca: Option<PathBuf>,
    /// This node's failure zone; a shard's replicas spread across zones
    #[arg(long, env = "EVERTURN_ZONE", value_name = "NAME")]
    zone: Option<String>,
    /// Raft groups that share the sessions, and so the most nodes that own any; fixed when the cluster is founded
    #[arg(long, env = "EVERTURN_SHARDS", default_value_t = Settings::default().shards)]
    shards: u16,
    /// Between a leader's heartbeats, unless its node is idle
    #[arg(long, env = "EVERTURN_HEARTBEAT", value_name = "TIME", default_value_t = Settings::default().heartbeat.into())]
    heartbeat: humantime::Duration,
    /// The shortest silence after a leader's lease that starts an election
    #[arg(long, env = "EVERTURN_ELECTION_MIN", value_name = "TIME")]
    #[arg(default_value_t = Settings::default().election_min.into())]
    election_min: humantime::Duration,
    /// The longest such silence, and the length of the lease
    #[arg(long, env = "EVERTURN_ELECTION_MAX", value_name = "TIME")]
    #[arg(default_value_t = Settings::default().election_max.into())]
    election_max: humantime::Duration,
    /// Log entries that a group keeps; a replica that is 16 times further behind gets a snapshot
    #[arg(long, env = "EVERTURN_RETAINED_LOG_ENTRIES", value_name = "N")]
    #[arg(default_value_t = Settings::default().retained_log_entries)]
    retained_log_entries: usize,
}

impl ClusterArgs {
    pub async fn settings(&self) -> Result<Settings> {
        let mut peers = BTreeMap::new();
        for (name, address) in &self.peers {
            let is_new = peers.insert(name.clone(), address.clone()).is_none();
            ensure!(is_new, "--peers names {name:?} twice; give each node its own name");
        }
        let own = peers.get(&self.node_id).or(self.advertise.as_ref());
        let peer_listen = self.peer_listen.as_ref().or(own).cloned();
        if self.peer_cert.is_none() {
            for address in peer_listen.iter().chain(&self.advertise).chain(peers.values()) {
                require_loopback_peer(address).await?;
            }
        }
        Ok(Settings {
            name: self.node_id.clone(),
            peer_listen,
            peers,
            advertise: self.advertise.clone(),
            // A pod's zone comes from a label, which may be missing.
            zone: self.zone.clone().filter(|zone| !zone.is_empty()),
            shards: self.shards,
            heartbeat: *self.heartbeat,
            election_min: *self.election_min,
            election_max: *self.election_max,
            retained_log_entries: self.retained_log_entries,
            ..Settings::default()
        })
    }

    /// Adds mutual TLS, if it is asked for.
    pub async fn protect(&self, plain: Arc<dyn Network>) -> Result<Arc<dyn Network>> {
        let (Some(certificate), Some(key), Some(ca)) = (&self.peer_cert, &self.peer_key, &self.peer_ca) else {
            return Ok(plain);
        };
        Ok(Arc::new(PeerTls::load(plain, certificate, key, ca).await?))
    }
}

fn parse_peer(peer: &str) -> Result<(String, String), &'static str> {
    let (name, address) = peer.split_once('=').ok_or("write NAME=HOST:PORT, such as 1=127.0.0.1:7431")?;
    Ok((name.trim().into(), address.trim().into()))
}
