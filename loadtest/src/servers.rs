//! How clients reach a cluster, and how its nodes reach the model.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use everturn_client::{Access, Client, Error, Options};

/// Half the SDK's default. The chaos workload leaves a call after 10 s, and a failure must show before that.
const RETRY_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Servers {
    pub addresses: Vec<String>,
    pub access: Access,
}

impl Servers {
    /// With new connections, as are all of these.
    pub fn client(&self) -> Result<Client, Error> {
        Client::with_access(&self.addresses, Options::default(), &self.access)
    }

    /// For each address, a client that tries it first.
    pub fn clients(&self) -> Result<Vec<Client>, Error> {
        let count = self.addresses.len();
        let options = Options { retry_for: RETRY_FOR, ..Options::default() };
        (0..count).map(|first| Client::with_access(self.from(first), options, &self.access)).collect()
    }

    /// Every address, beginning with that of this number.
    pub fn from(&self, first: usize) -> impl Iterator<Item = &String> {
        self.addresses.iter().cycle().skip(first).take(self.addresses.len())
    }
}

#[derive(clap::Args)]
pub struct AccessArgs {
    /// An administrator's token
    #[arg(long, env = "EVERTURN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds it
    #[arg(long, env = "EVERTURN_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority that signed the nodes' certificate, as PEM
    #[arg(long, env = "EVERTURN_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl AccessArgs {
    pub fn to(self, addresses: Vec<String>) -> anyhow::Result<Servers> {
        let read = |path: PathBuf| std::fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"));
        let token = self.token.map(Ok).or_else(|| self.token_file.map(read)).transpose()?;
        let ca_pem = self.ca_file.map(read).transpose()?.map(Into::into);
        Ok(Servers { addresses, access: Access { token, ca_pem, ..Access::default() } })
    }
}

#[derive(clap::Args)]
pub struct Provider {
    /// Where the built-in model and tools listen, with no authentication
    #[arg(long, value_name = "IP:PORT", default_value_t = Provider::LOOPBACK.provider_listen)]
    pub provider_listen: SocketAddr,
    /// Where the nodes reach them [default: http:// and that address]
    #[arg(long, value_name = "URL")]
    provider_url: Option<url::Url>,
}

impl Provider {
    pub const LOOPBACK: Self =
        Self { provider_listen: SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0), provider_url: None };

    pub fn url(&self) -> Option<&str> {
        self.provider_url.as_ref().map(|url| url.as_str().trim_end_matches('/'))
    }
}
