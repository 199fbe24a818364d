//! Writes a request, borrowing its texts from the history.

use std::borrow::Cow;

use everturn_core::catalog::{Profile, Thinking, ThinkingStyle};
use serde::Serialize;
use serde_json::{Value, json};
use sonic_rs::LazyValue;

use super::REDACTED;
use crate::exchange::Payload;
use crate::history::{Content, History, Said, Turn};
use crate::names::CallId;
use crate::settings::{Declaration, Settings};

const VERSION: (&str, &str) = ("anthropic-version", "2023-06-01");
const BINDING_BETA: (&str, &str) = ("anthropic-beta", "thinking-binding-controls-2026-08-01");
/// The format demands a limit, and this one is within that of any model in service.
const UNKNOWN_OUTPUT_LIMIT: u64 = 8_192;
/// The API refuses a smaller thinking budget.
const LEAST_BUDGET: u64 = 1_024;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    max_tokens: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    system: Vec<Cacheable<'a>>,
    messages: Vec<Message<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offer<'a>>,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
}

#[derive(Serialize)]
struct Message<'a> {
    role: Role,
    content: Vec<Cacheable<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    User,
    Assistant,
}

#[derive(Serialize)]
struct Cacheable<'a> {
    #[serde(flatten)]
    part: Part<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Ephemeral>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
struct Ephemeral {}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: Cow<'a, str> },
    Image { source: Source<'a> },
    Thinking { thinking: &'a str, signature: &'a str },
    RedactedThinking { data: &'a str },
    ToolUse { id: CallId, name: Cow<'a, str>, input: LazyValue<'a> },
    ToolResult { tool_use_id: CallId, content: Vec<Part<'a>>, is_error: bool },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: &'a str,
}

#[derive(Serialize)]
struct Offer<'a> {
    name: Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'a str,
    input_schema: Cow<'a, Value>,
}

/// How the model is asked to think.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// As it does when it is not told.
    Unset,
    Off,
    Budget(u64),
    Effort(Thinking),
}

pub fn payload(settings: &Settings, mut history: History) -> Payload {
    let most = settings.model.max_output_tokens.unwrap_or(UNKNOWN_OUTPUT_LIMIT);
    let max_tokens = settings.output_limit().unwrap_or_else(|| settings.clamp(most));
    let mode = mode(settings, &history, max_tokens);
    let mut thinking = match mode {
        Mode::Unset => None,
        Mode::Off => Some(json!({ "type": "disabled" })),
        Mode::Budget(tokens) => Some(json!({ "type": "enabled", "budget_tokens": tokens })),
        // Otherwise the thinking comes without its text.
        Mode::Effort(_) => Some(json!({ "type": "adaptive", "display": "summarized" })),
    };
    let mut headers = vec![VERSION];
    // The newest models bind thinking to all that came before it, and refuse it after an edit unless told to drop it.
    let may_bind = settings.profile == Profile::Anthropic && style(settings) != ThinkingStyle::Budget;
    if may_bind && mode != Mode::Off && settings.request.hints.rewritten && history.has_opaque() {
        let thinking = thinking.get_or_insert_with(|| json!({ "type": "adaptive" }));
        thinking["block_binding"] = json!({ "prefix_mismatch_behavior": "drop_block" });
        headers.push(BINDING_BETA);
    }

    history.give_notices_to_user();
    let mut system: Vec<_> = history.system.into_iter().map(|text| Part::Text { text }.into()).collect();
    let mut messages = messages(history.turns, mode);
    if settings.cache_id().is_some() {
        // The user's turn before last ended the previous request, and a cache is looked for only near a mark.
        let turns = messages.iter_mut().rev().filter(|message| message.role == Role::User).take(2);
        for part in turns.map(|message| &mut message.content).chain([&mut system]).filter_map(|parts| parts.last_mut())
        {
            part.cache_control = Some(Ephemeral {});
        }
    }
    let offer = |Declaration { name, description, parameters }| Offer { name, description, input_schema: parameters };
    let body = settings.encode(&Body {
        model: &settings.request.model,
        max_tokens,
        system,
        messages,
        tools: settings.tools().map(offer).collect(),
        stream: true,
        temperature: settings.temperature().filter(|_| thinking.is_none() || mode == Mode::Off),
        thinking,
        output_config: if let Mode::Effort(effort) = mode { Some(json!({ "effort": effort })) } else { None },
    });
    Payload { body, headers }
}

/// Anthropic's later models take only a level, and most other servers only a budget.
fn style(settings: &Settings) -> ThinkingStyle {
    let usual = if settings.profile == Profile::Anthropic { ThinkingStyle::Effort } else { ThinkingStyle::Budget };
    settings.model.thinking.unwrap_or(usual)
}

fn mode(settings: &Settings, history: &History, max_tokens: u64) -> Mode {
    let budget = match settings.thinking() {
        None => return Mode::Unset,
        Some(Thinking::None) => return Mode::Off,
        Some(effort) if style(settings) != ThinkingStyle::Budget => return Mode::Effort(effort),
        Some(Thinking::Low) => 2_048,
        Some(Thinking::Medium) => 8_192,
        Some(Thinking::High) => 24_576,
    };
    // The budget is part of the output limit, and the answer needs the rest.
    let budget = u64::min(budget, max_tokens / 2);
    // With a budget, the calls since the user last spoke must have begun with thinking that this model signed.
    let since_user = history.turns.iter().rev().take_while(|turn| !matches!(turn, Turn::User(_)));
    let began_unsigned = matches!(since_user.filter(|turn| matches!(turn, Turn::Assistant(_))).last(),
        Some(Turn::Assistant(said)) if !said.iter().any(Said::is_opaque));
    let is_claude = settings.profile == Profile::Anthropic || settings.request.model.contains("claude");
    if budget < LEAST_BUDGET || (is_claude && began_unsigned) { Mode::Off } else { Mode::Budget(budget) }
}

/// The roles take turns, and the user's is first.
fn messages(turns: Vec<Turn>, mode: Mode) -> Vec<Message> {
    let mut messages: Vec<Message> = Vec::new();
    if matches!(turns.first(), Some(Turn::Assistant(_))) {
        let text = "(The conversation begins.)".into();
        messages.push(Message { role: Role::User, content: vec![Part::Text { text }.into()] });
    }
    for turn in turns {
        let (role, parts) = match turn {
            Turn::Notice(_) => unreachable!("the user was given the notices"),
            Turn::User(content) => (Role::User, parts(content)),
            Turn::Result { call, content, failed } => {
                (Role::User, vec![Part::ToolResult { tool_use_id: call, content: parts(content), is_error: failed }])
            }
            Turn::Assistant(said) => (Role::Assistant, said.into_iter().filter_map(|said| part(said, mode)).collect()),
        };
        let content = parts.into_iter().map(Cacheable::from);
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.extend(content),
            _ => messages.push(Message { role, content: content.collect() }),
        }
    }
    messages
}

fn parts(Content { text, images }: Content) -> Vec<Part> {
    let sources = images.into_iter().map(|image| Source { media_type: &image.media_type, data: &image.data });
    let text = (!text.is_empty()).then_some(Part::Text { text });
    text.into_iter().chain(sources.map(|source| Part::Image { source })).collect()
}

fn part(said: Said, mode: Mode) -> Option<Part> {
    Some(match said {
        Said::Text(text) => Part::Text { text: text.into() },
        Said::Thinking { text, opaque } => {
            let opaque = opaque.filter(|_| mode != Mode::Off)?;
            match opaque.strip_prefix(REDACTED) {
                Some(data) => Part::RedactedThinking { data },
                None => Part::Thinking { thinking: text, signature: opaque },
            }
        }
        Said::Call { id, name, arguments, .. } => {
            let input = sonic_rs::from_str(arguments).expect("a history's arguments are JSON");
            Part::ToolUse { id, name, input }
        }
    })
}

impl<'a> From<Part<'a>> for Cacheable<'a> {
    fn from(part: Part<'a>) -> Self {
        Self { part, cache_control: None }
    }
}
