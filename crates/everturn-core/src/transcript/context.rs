//! What a model is shown of a conversation.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Block, Body, Entry, Extent, Message, Origin, Stop, ToolError, ToolResult};
use crate::stored::encode;
use crate::{EntryId, TaskId, Timestamp};

/// The entries from the newest head on, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Context {
    entries: Vec<Arc<Entry>>,
    bytes: usize,
    /// Entries up to this one are shown without providers' opaque data.
    reasoning_floor: EntryId,
}

impl Context {
    /// Reads no further back than the context reaches.
    pub fn from_newest_first<E>(history: impl IntoIterator<Item = Result<Arc<Entry>, E>>) -> Result<Self, E> {
        let mut entries = Vec::new();
        let mut head = None;
        for entry in history {
            let entry = entry?;
            head = head.or(entry.body.head);
            let reached_head = head.is_some_and(|head| entry.id <= head);
            entries.push(entry);
            if reached_head {
                break;
            }
        }
        Ok(entries.into_iter().rev().collect())
    }

    pub fn push(&mut self, entry: Arc<Entry>) {
        if let Some(head) = entry.body.head {
            *self = self.entries.drain(..).filter(|kept| kept.id >= head).collect();
        }
        self.bytes += entry.body.size();
        self.entries.push(entry);
    }

    /// Bytes of text held.
    pub fn size(&self) -> usize {
        self.bytes
    }

    /// The context of one request.
    pub fn for_request(&self, cutoff: EntryId, reasoning_floor: EntryId) -> Self {
        let later = self.entries.iter().rev().take_while(|entry| entry.id > cutoff);
        let (count, bytes) = later.fold((0, 0), |(count, bytes), entry| (count + 1, bytes + entry.body.size()));
        Self {
            entries: self.entries[..self.entries.len() - count].to_vec(),
            bytes: self.bytes - bytes,
            reasoning_floor,
        }
    }

    /// A history that any provider accepts: every call is directly followed by exactly one result.
    pub fn messages(&self) -> Vec<Arc<Message>> {
        self.shown().into_iter().map(|(_, message)| message).collect()
    }

    /// Makes a valid history of the messages that a hook gave for `old`. Those that it left as they were get back the
    /// opaque data that it was not shown.
    pub(crate) fn mend(new: Vec<Arc<Message>>, old: &[Arc<Message>]) -> Vec<Arc<Message>> {
        let signed: BTreeMap<_, _> = old.iter().filter_map(|it| Some((encode(&it.without_opaque()?), it))).collect();
        let restore = |message: Arc<Message>| signed.get(&encode(&message)).map_or(message, |&whole| whole.clone());
        let messages = if signed.is_empty() { new } else { new.into_iter().map(restore).collect() };
        let body = Body { messages, ..Body::default() };
        let entry =
            Entry { id: EntryId(1), at: Timestamp(0), origin: Origin::Service, body, context: Extent::default() };
        Self::from_iter([Arc::new(entry)]).messages()
    }

    /// The newest entry with a head.
    pub(super) fn leader(&self) -> Option<&Arc<Entry>> {
        self.entries.iter().rfind(|entry| entry.body.head.is_some())
    }

    /// Each message with its entry. A result counts as part of its call's.
    pub(super) fn shown(&self) -> Vec<(EntryId, Arc<Message>)> {
        let edits = self.entries.iter().flat_map(|entry| &entry.body.edits);
        let edits: BTreeMap<_, _> = edits.map(|edit| (edit.target, &edit.messages)).collect();
        let baseline = self.entries.iter().rfind(|entry| entry.body.prompt.as_ref().is_some_and(|it| it.baseline));
        let is_superseded = |entry: &Entry| entry.body.prompt.is_some() && baseline.is_some_and(|it| entry.id <= it.id);
        let rest = self.entries.iter().filter(|entry| entry.body.head.is_none() && !is_superseded(entry));
        let visible = baseline.into_iter().chain(self.leader()).chain(rest).flat_map(|entry| {
            edits.get(&entry.id).copied().unwrap_or(&entry.body.messages).iter().map(|message| (entry.id, message))
        });

        let results: BTreeMap<TaskId, &Arc<Message>> = (visible.clone())
            .filter_map(|(_, message)| match &**message {
                Message::ToolResult(result) => Some((result.call, message)),
                _ => None,
            })
            .collect();

        let mut shown = Vec::with_capacity(self.entries.len());
        for (entry, message) in visible {
            match &**message {
                Message::ToolResult(_) | Message::Assistant { stop: Stop::Aborted | Stop::Error { .. }, .. } => {}
                Message::System { .. } | Message::User { .. } => shown.push((entry, message.clone())),
                Message::Assistant { blocks, .. } => {
                    let stripped = if entry <= self.reasoning_floor { message.without_opaque() } else { None };
                    shown.push((entry, stripped.map_or_else(|| message.clone(), Arc::new)));
                    for block in blocks {
                        if let Block::ToolCall { id: Some(call), name, .. } = block {
                            shown.push((
                                entry,
                                results.get(call).map_or_else(|| missing(*call, name), |&it| it.clone()),
                            ));
                        }
                    }
                }
            }
        }
        shown
    }

    /// Whether a model has anything to answer: the last word, system messages aside, is not its own.
    pub fn awaits_answer(messages: &[Arc<Message>]) -> bool {
        let last = messages.iter().rfind(|message| !matches!(***message, Message::System { .. }));
        last.is_some_and(|message| !matches!(**message, Message::Assistant { .. }))
    }
}

impl FromIterator<Arc<Entry>> for Context {
    fn from_iter<I: IntoIterator<Item = Arc<Entry>>>(entries: I) -> Self {
        let entries: Vec<_> = entries.into_iter().collect();
        Self {
            bytes: entries.iter().map(|entry| entry.body.size()).sum(),
            entries,
            reasoning_floor: EntryId::default(),
        }
    }
}

fn missing(call: TaskId, tool: &str) -> Arc<Message> {
    Arc::new(Message::ToolResult(ToolResult {
        call,
        tool: tool.into(),
        output: String::new(),
        images: Vec::new(),
        error: Some(ToolError::Abandoned),
        diagnostics: vec!["The result of this call is not available.".into()],
    }))
}
