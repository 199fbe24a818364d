//! A node's ports: gRPC and HTTP on one listener, turned into calls on the runtime.
//!
//! ```text
//! connections ─▶ routes (who may call what) ─▶ grpc_web ─▶ gate ─▶ json, ag_ui ─▶ grpc ─▶ backend
//! ```

mod ag_ui;
mod backend;
mod connections;
mod console;
pub mod convert;
mod error;
mod exposure;
mod gate;
mod gathering;
mod grpc;
mod grpc_web;
mod http;
mod json;
pub mod limits;
pub mod routes;
mod sse;
mod stopping;
mod watches;

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use everturn_security::{Authenticator, ClientTls};
use everturn_telemetry::Recorder;
use tokio::net::TcpListener;

pub use crate::backend::Backend;
use crate::connections::Connections;
use crate::exposure::Address;
pub use crate::exposure::{AddressError, require_loopback_peer};
pub use crate::gate::Origin;
use crate::gate::{Gate, Sites};

pub struct Options {
    /// `HOST:PORT` for clients.
    pub listen: String,
    /// `HOST:PORT` for probes and Prometheus.
    pub ops_listen: Option<String>,
    pub public_url: Option<Origin>,
    pub allowed_origins: Vec<Origin>,
    /// `None` lets any caller do anything, which is refused beyond loopback.
    pub authenticator: Option<Authenticator>,
    pub tls: Option<ClientTls>,
}

/// Bound ports. They answer from the start, with "not ready" until the [`Backend`] is connected.
pub struct Server {
    backend: Backend,
    services: grpc::Services,
    clients: (TcpListener, Connections),
    operations: Option<(TcpListener, Connections)>,
}

impl Server {
    pub async fn bind(options: Options, recorder: Recorder) -> Result<Self, AddressError> {
        let Options { listen, ops_listen, public_url, allowed_origins, authenticator, tls } = options;
        let address = Address::resolve("--listen", &listen).await?;
        let any_host = !address.is_loopback();
        match authenticator {
            None if any_host => return Err(AddressError::NoAuthentication(format!("--listen {listen}"))),
            None if public_url.is_some() => return Err(AddressError::NoAuthentication("--public-url".into())),
            Some(_) if any_host && tls.is_none() => {
                tracing::warn!("tokens reach this node unencrypted; add --tls-cert, unless a proxy or mesh does TLS");
            }
            _ => {}
        }
        let backend = Backend::new(recorder);
        let services = grpc::Services::new(&backend);
        let port = async |address: Address, routes, sites, authenticator, tls| {
            let router = routes::router(routes, &Gate::new(backend.clone(), sites, authenticator), &services);
            Ok((address.bind().await?, Connections::new(router, tls)))
        };

        let sites = Sites { any_host, public_url, allowed: allowed_origins };
        let clients = port(address, routes::clients(), sites, authenticator, tls).await?;
        let mut operations = None;
        if let Some(listen) = ops_listen {
            let address = Address::resolve("--ops-listen", &listen).await?;
            let sites = Sites { any_host: !address.is_loopback(), ..Sites::default() };
            operations = Some(port(address, routes::OPERATIONS, sites, None, None).await?);
        }
        Ok(Self { backend, services, clients, operations })
    }

    pub fn address(&self) -> std::io::Result<std::net::SocketAddr> {
        self.clients.0.local_addr()
    }

    pub fn backend(&self) -> Backend {
        self.backend.clone()
    }

    /// Serves until `stop` resolves. Then it takes no more calls, sends watches and waits elsewhere, and gives the
    /// other calls the time that `stop` gave.
    pub async fn run(self, stop: impl Future<Output = Duration>) {
        let Self { backend, services, clients: (listener, connections), operations } = self;
        let clients = async {
            let grace = tokio::select! {
                never = connections.accept(listener) => match never {},
                grace = stop => grace,
            };
            let calls_ended = async {
                backend.stopping().close(grace).await;
                tokio::time::sleep(limits::LINGER).await;
            };
            // Connections go first, so that a client whose watch ends does not try this one again.
            tokio::select! {
                biased;
                () = connections.close() => {}
                () = calls_ended => {}
            }
        };
        let operations = async {
            let Some((listener, connections)) = operations else { return pending::<Infallible>().await };
            connections.accept(listener).await
        };
        tokio::select! {
            () = clients => {}
            never = operations => match never {},
            never = services.report_health(&backend) => match never {},
        }
    }
}
