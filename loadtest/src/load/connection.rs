//! The calls that the load makes, by gRPC or by HTTP with JSON.

use std::time::Duration;

use anyhow::{Result, anyhow};
use everturn_client::v1::{Config, WatchResponse};
use everturn_client::{Client, ErrorReason, Options, Submit};
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use reqwest::{Certificate, Response, StatusCode};
use serde_json::{Value, json};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::model::AGENT;
use super::plan::Via;
use crate::servers::Servers;

/// A node that is short of CPU is slow to answer pings, and must not be taken for dead.
const SILENCE: Duration = Duration::from_secs(20);
/// So small that a watcher which does not read holds up its node's writes within a few tokens.
const STALLED_WINDOW_BYTES: u32 = 1024;

pub enum Failure {
    /// The cluster said that it is overloaded.
    Refused,
    Failed(anyhow::Error),
}

impl From<everturn_client::Error> for Failure {
    fn from(error: everturn_client::Error) -> Self {
        if error.reason() == Some(ErrorReason::Overloaded) { Self::Refused } else { Self::Failed(error.into()) }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Failed(error.without_url().into())
    }
}

pub type Updates = BoxStream<'static, Result<WatchResponse, Failure>>;

pub enum Connection {
    Grpc(Client),
    Http(Http),
}

impl Connection {
    /// To the address of that number. With `retry`, gRPC goes on to the others, as the SDK does by default.
    pub fn new(servers: &Servers, number: usize, via: Via, retry: bool) -> Result<Self> {
        if via == Via::Http {
            return Ok(Self::Http(Http::new(servers, number, None)?));
        }
        let options = Options { silence: SILENCE, ..Options::default() };
        let once = Options { retry_for: Duration::ZERO, ..options };
        let (tried, options) = if retry { (servers.addresses.len(), options) } else { (1, once) };
        Ok(Self::Grpc(Client::with_access(servers.from(number).take(tried), options, &servers.access)?))
    }

    /// For watchers that never read. The SDK would go on taking megabytes for them.
    pub fn for_stalling(servers: &Servers) -> Result<Self> {
        Ok(Self::Http(Http::new(servers, 0, Some(STALLED_WINDOW_BYTES))?))
    }

    /// Only the first turn names the agent.
    pub async fn run(&self, session: &str, turn: u32, text: String) -> Result<String, Failure> {
        let (request_id, agent) = (turn.to_string(), (turn == 0).then_some(AGENT));
        match self {
            Self::Grpc(client) => {
                let submit = agent.into_iter().fold(Submit::input(text).request_id(request_id), Submit::agent);
                Ok(client.session(session).run(submit).await?)
            }
            Self::Http(http) => {
                let mut body = json!({ "text": text, "requestId": request_id });
                agent.into_iter().for_each(|agent| body["agent"] = agent.into());
                let reply: Value = http.post(&format!("sessions/{session}/run"), body).await?.json().await?;
                Ok(reply["answer"].as_str().unwrap_or_default().into())
            }
        }
    }

    pub async fn create(&self, session: &str) -> Result<(), Failure> {
        let config = Config { agent: AGENT.into(), ..Config::default() };
        match self {
            Self::Grpc(client) => Ok(client.session(session).create(config, <_>::default()).await.map(drop)?),
            Self::Http(http) => {
                let body = json!({ "sessionId": session, "config": config });
                Ok(http.post("SessionService/CreateSession", body).await?.bytes().await.map(drop)?)
            }
        }
    }

    pub async fn delete(&self, session: &str) -> Result<(), Failure> {
        match self {
            Self::Grpc(client) => Ok(client.session(session).delete().await.map(drop)?),
            Self::Http(http) => {
                let body = json!({ "sessionId": session });
                Ok(http.post("SessionService/DeleteSession", body).await?.bytes().await.map(drop)?)
            }
        }
    }

    pub async fn watch(&self, session: &str) -> Result<Updates, Failure> {
        let http = match self {
            Self::Grpc(client) => return Ok(client.session(session).watch(0).err_into().boxed()),
            Self::Http(http) => http,
        };
        let body = http.post("SessionService/Watch", json!({ "sessionId": session })).await?.bytes_stream();
        let lines = FramedRead::new(StreamReader::new(body.map_err(std::io::Error::other)), LinesCodec::new());
        let updates = lines.err_into().try_filter_map(async |line| {
            let parse = |data| serde_json::from_str(data).map_err(|_| anyhow!("the watch ended with {data}"));
            line.strip_prefix("data: ").map(parse).transpose()
        });
        Ok(updates.map_err(Failure::Failed).boxed())
    }
}

pub struct Http {
    client: reqwest::Client,
    url: String,
    token: Option<String>,
}

impl Http {
    fn new(servers: &Servers, number: usize, window_bytes: Option<u32>) -> Result<Self> {
        let (address, ca_pem) = (&servers.addresses[number % servers.addresses.len()], &servers.access.ca_pem);
        let implied = if ca_pem.is_some() { "https" } else { "http" };
        let (scheme, authority) = address.trim().trim_end_matches('/').split_once("://").unwrap_or((implied, address));
        let mut client = reqwest::Client::builder()
            .no_proxy()
            .http2_prior_knowledge()
            .http2_initial_stream_window_size(window_bytes);
        if ca_pem.is_some() || scheme == "http" {
            client = client.tls_certs_only(Certificate::from_pem_bundle(ca_pem.as_deref().unwrap_or_default())?);
        }
        let token = servers.access.token.as_deref().map(|token| token.trim().into());
        Ok(Self { client: client.build()?, url: format!("{scheme}://{authority}/v1"), token })
    }

    async fn post(&self, path: &str, body: Value) -> Result<Response, Failure> {
        let request = self.client.post(format!("{}/{path}", self.url)).json(&body);
        let response = self.token.iter().fold(request, |request, token| request.bearer_auth(token)).send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // Read even if unused, as a node limits how many streams a connection may reset.
        let text = response.text().await?;
        Err(if status == StatusCode::TOO_MANY_REQUESTS { Failure::Refused } else { Failure::Failed(anyhow!(text)) })
    }
}
