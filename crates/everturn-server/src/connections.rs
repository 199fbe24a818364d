//! Accepts connections, and speaks HTTP/1 or HTTP/2 on each.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::Request;
use axum::serve::Listener;
use everturn_security::ClientTls;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

use crate::gathering::Gathering;
use crate::limits::{CONNECTIONS, HEADER_BYTES, HEADER_TIME, KEEP_ALIVE, WINDOW_BYTES};

/// The connections of one port.
pub struct Connections {
    protocols: Arc<Protocols>,
    open: GracefulShutdown,
}

struct Protocols {
    tls: Option<ClientTls>,
    http: Builder<TokioExecutor>,
    routes: Router,
}

impl Connections {
    pub fn new(routes: Router, tls: Option<ClientTls>) -> Self {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(HEADER_BYTES);
        http.http2().timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE).max_header_list_size(HEADER_BYTES as u32);
        http.http2().initial_connection_window_size(WINDOW_BYTES);
        // Past a limit on streams a client waits in silence. The gate bounds calls, and says so.
        http.http2().max_concurrent_streams(None);
        Self { protocols: Arc::new(Protocols { tls, http, routes }), open: GracefulShutdown::new() }
    }

    /// Dropping the future stops listening, and leaves the connections open.
    pub async fn accept(&self, mut listener: TcpListener) -> Infallible {
        loop {
            // This `accept` rides out errors such as running out of file descriptors.
            let (socket, _) = Listener::accept(&mut listener).await;
            if self.open.count() < CONNECTIONS {
                tokio::spawn(self.protocols.clone().serve(socket, self.open.watcher()));
            }
        }
    }

    /// Tells each client to make no further calls here, and returns once all have hung up.
    pub async fn close(self) {
        self.open.shutdown().await;
    }
}

impl Protocols {
    async fn serve(self: Arc<Self>, socket: TcpStream, watcher: Watcher) {
        let _ = socket.set_nodelay(true);
        // HTTP/1 has no pings.
        let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE));
        let Some(tls) = &self.tls else { return self.speak_http(socket, watcher).await };
        // Boxed, so that a plain connection does not carry the room for it.
        let encrypted = Box::pin(async {
            match tls.accept(socket).await {
                Ok(stream) => self.speak_http(stream, watcher).await,
                Err(error) => tracing::debug!(%error, "a client's TLS handshake failed"),
            }
        });
        encrypted.await;
    }

    async fn speak_http(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, watcher: Watcher) {
        // hyper's own timers start only once it knows which protocol the client speaks.
        let is_used = Arc::new(AtomicBool::new(false));
        let mark = is_used.clone();
        let routes = self.routes.clone().map_request(move |request: Request<_>| {
            mark.store(true, Ordering::Relaxed);
            request
        });
        let connection =
            self.http.serve_connection(TokioIo::new(Gathering::new(stream)), TowerToHyperService::new(routes));
        let mut connection = std::pin::pin!(watcher.watch(connection));
        if tokio::time::timeout(HEADER_TIME, &mut connection).await.is_err() && is_used.load(Ordering::Relaxed) {
            let _ = connection.await;
        }
    }
}
