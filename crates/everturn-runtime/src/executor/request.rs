//! A model request or a summary, with the hooks that run around it.

use std::collections::BTreeMap;
use std::sync::Arc;

use everturn_core::effect::{ModelJob, Summarised};
use everturn_core::hook::{Chain, Fault, Point, Subject};
use everturn_core::transcript::{
    Block, Context, Cut, Delta, Ending, FailureKind, Finish, Message, ModelFailure, Plan, Stop, Tokens,
};
use everturn_models::{Models, Request, Rewrite};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::stream::Stream;
use crate::workers::Hooks;

/// The hooks of one request. Most requests have none.
pub(super) struct Around {
    hooks: Option<(Hooks, BTreeMap<Point, Vec<String>>)>,
    pub faults: Mutex<Vec<Fault>>,
    stream: watch::Sender<Stream>,
}

impl Around {
    pub fn new(job: &mut ModelJob, hooks: Option<Box<Hooks>>, stream: watch::Sender<Stream>) -> Arc<Self> {
        let hooks = hooks.zip(job.hooks.take()).map(|(hooks, wanted)| (*hooks, wanted.extensions));
        Arc::new(Self { hooks, faults: Mutex::default(), stream })
    }

    fn has(&self, point: Point) -> bool {
        self.hooks.as_ref().is_some_and(|(_, extensions)| extensions.contains_key(&point))
    }

    /// If the chain's worker is lost, so is the attempt, and this never returns.
    async fn pass(&self, subject: Subject) -> Chain {
        let Some((hooks, extensions)) = &self.hooks else { return Chain::new([], subject) };
        let chain = Chain::new(extensions.get(&subject.point()).into_iter().flatten().cloned(), subject);
        match Box::pin(hooks.run(chain)).await {
            Ok(mut chain) => {
                self.faults.lock().append(&mut chain.faults);
                chain
            }
            Err(loss) => {
                self.stream.send_replace(Stream::Lost(loss));
                std::future::pending().await
            }
        }
    }

    fn rewrite(self: &Arc<Self>) -> Option<Rewrite> {
        let around = self.has(Point::BeforeProviderRequest).then(|| self.clone())?;
        Some(Rewrite(Arc::new(move |body| {
            let around = around.clone();
            let passed = async move { around.pass(Subject::BeforeProviderRequest(body)).await.subject };
            passed.map(|it| if let Subject::BeforeProviderRequest(body) = it { body } else { unreachable!() }).boxed()
        })))
    }
}

pub(super) async fn generate(models: &dyn Models, job: ModelJob, context: Context, around: &Arc<Around>) -> Ending {
    let passed = around.pass(Subject::BeforeRequest(context.messages())).await;
    let Subject::BeforeRequest(messages) = passed.subject else { unreachable!("a chain keeps its kind of subject") };
    if !Context::awaits_answer(&messages) {
        let message = "the conversation does not end with a user's message or a tool's result; send an input";
        return failure(FailureKind::NothingToAnswer, message);
    }
    let request = Request { rewrite: around.rewrite(), ..request(job, None, messages) };
    let publish = |deltas| _ = around.stream.send_if_modified(|stream| stream.add_deltas(deltas));
    let is_withheld = around.has(Point::AfterResponse);
    if !is_withheld && !around.has(Point::ObserveResponse) {
        return models.generate(request, &mut |deltas| publish(deltas)).await;
    }

    let mut blocks = Vec::new();
    let mut gather = |deltas: Vec<Delta>| {
        deltas.iter().for_each(|delta| delta.add_to(&mut blocks));
        if !is_withheld {
            publish(deltas);
        }
    };
    let ending = models.generate(request, &mut gather).await;
    let stop = match &ending.result {
        Ok(Finish::Complete) => Stop::Complete,
        Ok(Finish::Length) => Stop::Length,
        Err(failure) => Stop::Error { message: failure.message.clone() },
    };
    let passed = around.pass(Subject::AfterResponse(Message::Assistant { blocks, stop })).await;
    let Subject::AfterResponse(response) = passed.subject else { unreachable!("a chain keeps its kind of subject") };
    around.pass(Subject::ObserveResponse(response.clone())).await;
    if let (true, Message::Assistant { blocks, .. }) = (is_withheld, response) {
        publish((0..).zip(blocks).map(|(index, block)| Delta { index, block }).collect());
    }
    ending
}

pub(super) async fn summarise(
    models: &dyn Models,
    job: ModelJob,
    context: &Context,
    plan: &Plan,
    around: &Around,
) -> Option<Summarised> {
    let Cut { head, instructions, message } = context.cut(plan)?;
    let decided = around.pass(Subject::BeforeCompact(message.text())).await.decided;
    if decided.refusal.is_some() {
        return None;
    }
    if let Some(text) = decided.text {
        let ending = Ending { result: Ok(Finish::Complete), tokens: Some(Tokens::default()) };
        return Some(Summarised { head, text, has_calls: false, ending });
    }
    let (mut text, mut has_calls) = (String::new(), false);
    let mut gather = |deltas: Vec<Delta>| {
        for Delta { block, .. } in deltas {
            has_calls |= matches!(block, Block::ToolCall { .. });
            text.extend(matches!(block, Block::Text { .. }).then(|| block.content()));
        }
    };
    let ending = models.generate(request(job, Some(instructions), vec![message]), &mut gather).await;
    Some(Summarised { head, text, has_calls, ending })
}

fn request(job: ModelJob, instructions: Option<String>, messages: Vec<Arc<Message>>) -> Request {
    let ModelJob { provider, provider_name, model, tools, options, hints, .. } = job;
    Request { provider, provider_name, model, instructions, messages, tools, options, hints, rewrite: None }
}

pub(super) fn failure(kind: FailureKind, message: &str) -> Ending {
    Ending { result: Err(ModelFailure { kind, message: message.into() }), tokens: None }
}
