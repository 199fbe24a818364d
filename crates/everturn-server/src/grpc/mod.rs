//! The gRPC services, with standard health and reflection.

mod asks;
mod cluster;
mod conversations;
mod credentials;
mod data;
mod sessions;
mod tasks;
mod tokens;
mod workers;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post_service};
use everturn_proto::ErrorReason;
use everturn_proto::server::ask_service_server::AskServiceServer;
use everturn_proto::server::cluster_service_server::ClusterServiceServer;
use everturn_proto::server::conversation_service_server::ConversationServiceServer;
use everturn_proto::server::credential_service_server::CredentialServiceServer;
use everturn_proto::server::data_service_server::DataServiceServer;
use everturn_proto::server::session_service_server::SessionServiceServer;
use everturn_proto::server::task_service_server::TaskServiceServer;
use everturn_proto::server::token_service_server::TokenServiceServer;
use everturn_proto::server::worker_service_server::WorkerServiceServer;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tonic::server::NamedService;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::Service;

use crate::Backend;
use crate::error::ApiError;
use crate::gate::Caller;
use crate::limits::{DEFAULT_PAGE, MESSAGE_BYTES, SMALL_BODY_BYTES, WORKER_MESSAGE_BYTES};

const HEALTH_INTERVAL: Duration = Duration::from_millis(500);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Services {
    by_name: HashMap<&'static str, MethodRouter<Backend>>,
    health: HealthReporter,
}

impl Services {
    pub fn new(backend: &Backend) -> Self {
        const VALID: &str = "the descriptors come from the build";
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(everturn_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (reporter, health) = tonic_health::server::health_reporter();
        let by_name = [
            named(SessionServiceServer::new(backend.clone()).max_decoding_message_size(MESSAGE_BYTES)),
            named(ConversationServiceServer::new(backend.clone()).max_decoding_message_size(MESSAGE_BYTES)),
            named(AskServiceServer::new(backend.clone()).max_decoding_message_size(MESSAGE_BYTES)),
            named(DataServiceServer::new(backend.clone()).max_decoding_message_size(MESSAGE_BYTES)),
            named(ClusterServiceServer::new(backend.clone()).max_decoding_message_size(MESSAGE_BYTES)),
            named(TaskServiceServer::new(backend.clone()).max_decoding_message_size(MESSAGE_BYTES)),
            named(WorkerServiceServer::new(backend.clone()).max_decoding_message_size(WORKER_MESSAGE_BYTES)),
            named(TokenServiceServer::new(backend.clone())),
            named(CredentialServiceServer::new(backend.clone())),
            named(health.max_decoding_message_size(SMALL_BODY_BYTES)),
            named(reflection().build_v1().expect(VALID).max_decoding_message_size(SMALL_BODY_BYTES)),
            named(reflection().build_v1alpha().expect(VALID).max_decoding_message_size(SMALL_BODY_BYTES)),
        ];
        Self { by_name: by_name.into(), health: reporter }
    }

    /// The service that `path`, which is `/SERVICE/METHOD`, names.
    pub fn serving(&self, path: &str) -> MethodRouter<Backend> {
        let service = path.split('/').nth(1).and_then(|name| self.by_name.get(name));
        service.expect("the table of routes names only these services").clone()
    }

    /// Keeps the health service in step with `/readyz`.
    pub async fn report_health(&self, backend: &Backend) -> Infallible {
        let mut reported = None;
        loop {
            let status = if backend.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
            if reported.replace(status) != Some(status) {
                for service in self.by_name.keys().chain([&""]) {
                    self.health.set_service_status(service, status).await;
                }
            }
            tokio::time::sleep(HEALTH_INTERVAL).await;
        }
    }
}

fn named<S>(service: S) -> (&'static str, MethodRouter<Backend>)
where
    S: NamedService + Clone + Send + Sync + 'static,
    S: Service<axum::extract::Request, Response: IntoResponse + 'static, Error = Infallible, Future: Send + 'static>,
{
    (S::NAME, post_service(service))
}

/// A request's message, and the caller whom the gate let in.
fn open<T>(mut request: Request<T>) -> Result<(Caller, T), ApiError> {
    let caller = request.extensions_mut().remove();
    let unknown = || ApiError::new(ErrorReason::Internal, "the call has no caller, which is a bug");
    Ok((caller.ok_or_else(unknown)?, request.into_inner()))
}

fn reply<T, R>(result: Result<T, impl Into<ApiError>>, response: impl FnOnce(T) -> R) -> Reply<R> {
    Ok(Response::new(response(result.map_err(Into::into)?)))
}

fn replies<T, R>(
    items: impl Stream<Item = Result<T, everturn_runtime::Error>> + Send + 'static,
    response: impl Fn(T) -> R + Send + 'static,
) -> Reply<Replies<R>> {
    Ok(Response::new(items.map(move |item| Ok(response(item.map_err(ApiError::from)?))).boxed()))
}

/// Reads back a value that a node gave the client.
fn parse<T: std::str::FromStr>(field: &str, text: &str) -> Result<Option<T>, ApiError> {
    (!text.is_empty()).then(|| text.parse().map_err(|_| foreign(field))).transpose()
}

fn foreign(field: &str) -> ApiError {
    ApiError::invalid(format!("{field} is not one that a node gave; copy it whole, or leave it empty"))
}

fn page_limit(page_size: u32) -> usize {
    if page_size == 0 { DEFAULT_PAGE } else { page_size as usize }
}
