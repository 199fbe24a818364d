//! What the agent asks for, cut down to what the model accepts.

use std::borrow::Cow;

use everturn_core::catalog::{Model, Profile, Thinking, ThinkingStyle};
use serde::Serialize;
use serde_json::Value;

use crate::Request;
use crate::names::alias;

/// The room left is an estimate. Below this, an overflow and the compaction that follows beat a stump of an answer.
const LEAST_ROOM: u64 = 256;

pub struct Settings<'a> {
    pub request: &'a Request,
    pub profile: Profile,
    pub model: Model,
}

/// A tool as a model is told of it.
#[derive(Serialize)]
pub struct Declaration<'a> {
    pub name: Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub description: &'a str,
    pub parameters: Cow<'a, Value>,
}

impl<'a> Settings<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self { request, profile: request.provider.profile(), model: request.provider.model(&request.model) }
    }

    pub fn reads_images(&self) -> bool {
        self.model.images.unwrap_or(self.profile != Profile::DeepSeek)
    }

    pub fn thinking(&self) -> Option<Thinking> {
        match (self.request.options.thinking?, self.model.thinking) {
            (_, Some(ThinkingStyle::Never)) => None,
            (Thinking::None, Some(ThinkingStyle::Always)) => Some(Thinking::Low),
            (thinking, _) => Some(thinking),
        }
    }

    pub fn temperature(&self) -> Option<f64> {
        self.request.options.temperature.filter(|_| self.model.temperature != Some(false))
    }

    /// `None` unless someone chose one. A model's built-in maximum would count against rate limits in full.
    pub fn output_limit(&self) -> Option<u64> {
        let Request { options, provider, model, .. } = self.request;
        let asked = options.max_output_tokens.map(|limit| limit.get().into());
        asked.or_else(|| provider.models.get(model)?.max_output_tokens).map(|limit| self.clamp(limit))
    }

    /// Some servers count the limit against the window, whatever the model then writes.
    pub fn clamp(&self, limit: u64) -> u64 {
        let room = self.request.hints.room.map(|room| room.max(LEAST_ROOM));
        [self.model.max_output_tokens, room].into_iter().flatten().fold(limit, u64::min)
    }

    pub fn cache_id(&self) -> Option<&'a str> {
        self.request.hints.cache_id.as_deref()
    }

    pub fn tools(&self) -> impl Iterator<Item = Declaration<'a>> {
        self.request.tools.iter().map(|(name, tool)| {
            let mut parameters = Cow::Borrowed(tool.parameters.json());
            if parameters.is_object() && parameters.get("type").is_none() {
                parameters.to_mut()["type"] = "object".into();
            }
            Declaration { name: alias(name), description: &tool.description, parameters }
        })
    }

    pub fn encode(&self, body: &impl Serialize) -> Vec<u8> {
        // A guess at the size, so that a long history is not copied as the buffer grows.
        let size: usize = self.request.messages.iter().map(|message| message.size() + 128).sum();
        let mut json = Vec::with_capacity(size + size / 8 + 1024);
        // It escapes text several times faster than serde_json, and a long history is nearly all text.
        sonic_rs::to_writer(&mut json, body).expect("a body has only string keys, and memory takes every write");
        json
    }
}
