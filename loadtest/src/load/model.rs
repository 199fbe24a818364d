//! The built-in model and its tool. They may share a machine with the nodes, so they parse no JSON and keep nothing.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use memchr::memmem;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep_until};

use super::plan::Pace;
use super::text;

pub const AGENT: &str = "loadtest";
/// The model has no window, so nothing is compacted and every request holds the whole history.
const CATALOG: &str = r#"[providers.loadtest]
api = "openai-chat"
base_url = "URL/v1"

[tools.loadtest_echo]
url = "URL/echo"
description = "Echo"
parameters = { type = "object", properties = { text = { type = "string" } }, required = ["text"] }
replay = "safe"

[agents.loadtest]
model = "loadtest/m"
tools = ["loadtest_echo"]
"#;
/// Room for a session of tens of thousands of turns.
const REQUEST_BYTES: usize = 256 << 20;
/// After a takeover, all of a node's turns connect at once.
const BACKLOG: u32 = 4096;

const ROLE: &[u8] = br#""role":""#;
const DELTA: &[u8] =
    br#"data: {"id":"chatcmpl-load","object":"chat.completion.chunk","created":0,"model":"m","choices":[{"index":0,"delta":"#;
const CALL: &str = r#"{"tool_calls":[{"index":0,"id":"call_ID","type":"function","function":{"name":"loadtest_echo","arguments":"{\"text\":\"ping\"}"}}]},"finish_reason":"tool_calls"}]}

"#;
const STOP: &[u8] = b"{},\"finish_reason\":\"stop\"}]}\n\n";
const END: &[u8] = br#"data: {"choices":[],"usage":{"prompt_tokens":1000,"completion_tokens":100,"total_tokens":1100}}

data: [DONE]

"#;

/// A request's key and its number of messages, which are the same only when it is sent again.
pub type RequestId = (u64, u32);

pub struct Model {
    pub pace: Pace,
    /// Whether tokens carry the time at which they were sent.
    stamped: bool,
    /// Set it, and requests are written in it.
    pub log: Mutex<Option<Vec<(RequestId, Instant)>>>,
}

/// The model has threads of its own, so that it does not queue behind thousands of clients. Dropping this stops it.
pub struct Serving {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Model {
    pub fn new(pace: Pace, stamped: bool) -> Arc<Self> {
        Arc::new(Self { pace, stamped, log: Mutex::default() })
    }

    pub fn serve(self: Arc<Self>, address: SocketAddr) -> Result<Serving> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address}; change --provider-listen"))?;
        let address = socket.local_addr()?;
        let threads = std::thread::available_parallelism()?.get().div_ceil(2);
        let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        let handle = runtime.handle().clone();
        let _entered = handle.enter();
        let serving = Serving { address, runtime: Some(runtime) };
        let listener = socket.listen(BACKLOG)?.tap_io(|stream| drop(stream.set_nodelay(true)));
        let router = Router::new()
            .route("/v1/chat/completions", post(chat))
            .route("/echo", post(async |_: Bytes| text::tool_result()))
            .layer(DefaultBodyLimit::max(REQUEST_BYTES))
            .with_state(self)
            .into_make_service();
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(serving)
    }

    /// Whether `answer` is what the model says in the turn that has this key, and this many before it.
    pub fn said(&self, answer: &str, key: u64, turns_before: u32) -> bool {
        let fixed = |token| if self.stamped { text::after_stamp(token) } else { token };
        // A turn is an input, a call, its result and an answer.
        let expected = text::answer(key, turns_before * 4 + 3, self.pace.tokens);
        answer.len() == self.pace.tokens as usize * text::TOKEN_BYTES
            && answer.as_bytes().chunks(text::TOKEN_BYTES).zip(expected).all(|(got, sent)| fixed(got) == fixed(sent))
    }

    fn write_token(&self, events: &mut Vec<u8>, token: &[u8]) {
        let (stamp, rest) =
            if self.stamped { (text::stamp(), text::after_stamp(token)) } else { (String::new(), token) };
        for piece in [DELTA, br#"{"content":""#, stamp.as_bytes(), rest, b"\"},\"finish_reason\":null}]}\n\n"] {
            events.extend_from_slice(piece);
        }
    }

    fn answer(self: Arc<Self>, (key, messages): RequestId) -> Body {
        let (mut due, gap) = (Instant::now(), self.pace.between_tokens());
        let (mut tokens, mut events) = (text::answer(key, messages, self.pace.tokens).peekable(), Vec::new());
        if gap.is_zero() {
            tokens.for_each(|token| self.write_token(&mut events, token));
            return [&events, DELTA, STOP, END].concat().into();
        }
        Body::from_stream(async_stream::stream! {
            while let Some(token) = tokens.next() {
                sleep_until(due).await;
                due += gap;
                self.write_token(&mut events, token);
                if tokens.peek().is_none() {
                    events.extend([DELTA, STOP, END].concat());
                }
                yield Ok::<_, Infallible>(Bytes::copy_from_slice(&events));
                events.clear();
            }
        })
    }
}

/// The part of an `everturn.toml` for nodes that reach the model at `url`.
pub fn catalog(url: &str) -> String {
    CATALOG.replace("URL", url)
}

/// Calls the tool after an input, and answers after its result.
async fn chat(State(model): State<Arc<Model>>, request: Bytes) -> Response {
    let roles = memmem::find_iter(&request, ROLE).map(|at| &request[at + ROLE.len()..]);
    let said = roles.filter(|role| !role.starts_with(b"system") && !role.starts_with(b"developer"));
    let (Some((last, role)), Some(key)) = (said.enumerate().last(), text::last_key(&request)) else {
        return (StatusCode::BAD_REQUEST, "this model only answers everturn-loadtest's inputs").into_response();
    };
    let (id, now) = ((key, last as u32 + 1), Instant::now());
    if let Some(log) = &mut *model.log.lock() {
        log.push((id, now));
    }
    if model.pace.first_token_ms > 0 {
        sleep_until(now + model.pace.first_token()).await;
    }
    let body = match role.starts_with(b"tool") {
        true => model.answer(id),
        false => [DELTA, CALL.replace("ID", &last.to_string()).as_bytes(), END].concat().into(),
    };
    ([(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_answer_to_the_whole_history_passes() {
        let model = Model::new(Pace::AT_ONCE, false);
        let answer = |key, messages| String::from_utf8(text::answer(key, messages, 40).flatten().copied().collect());
        let right = answer(99, 7).unwrap();
        assert!(model.said(&right, 99, 1));
        let (other_turn, gap) = (answer(1234, 7).unwrap(), answer(99, 3).unwrap());
        for wrong in [&other_turn, &gap, &right[..390], &right.repeat(2), &format!("!{}", &right[1..]), ""] {
            assert!(!model.said(wrong, 99, 1), "{wrong}");
        }
    }
}
