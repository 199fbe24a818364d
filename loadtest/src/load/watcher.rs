//! A watcher, which times each token and checks that what was streamed is what was stored.

use anyhow::{Context, Result};
use everturn_client::v1::event::Kind;
use everturn_client::v1::watch_response::Update;
use everturn_client::v1::{Partial, WatchResponse};

use super::tally::Tally;
use super::text;

#[derive(Default)]
pub struct Watcher {
    /// Of the response in progress.
    streamed: String,
    pub runs_ended: u32,
}

impl Watcher {
    /// Takes any update after the first snapshot.
    pub fn see(&mut self, response: WatchResponse, tally: &mut Tally) -> Result<()> {
        match response.update {
            Some(Update::Commit(commit)) => commit.kinds().try_for_each(|event| self.apply(event, tally)),
            Some(Update::Snapshot(snapshot)) => {
                tally.resyncs += 1;
                let text = snapshot.partial.as_ref().map(Partial::text).unwrap_or_default();
                if !text.starts_with(&self.streamed) {
                    self.streamed.clear();
                }
                self.extend(&text[self.streamed.len()..], tally)
            }
            None => Ok(()),
        }
    }

    fn apply(&mut self, event: &Kind, tally: &mut Tally) -> Result<()> {
        match event {
            Kind::MessageStarted(partial) => {
                self.streamed.clear();
                self.extend(&partial.text(), tally)?;
            }
            Kind::MessageDelta(delta) => self.extend(delta.block.as_ref().map_or("", |block| block.text()), tally)?,
            // The last tokens of a response come only with its entry.
            Kind::EntryAppended(entry) if let Some(message) = entry.assistant() => {
                let text = message.text();
                let rest = text.strip_prefix(&self.streamed).context("a watcher saw text that was not stored")?;
                self.extend(rest, tally)?;
                self.streamed.clear();
            }
            Kind::RunEnded(_) => self.runs_ended += 1,
            _ => {}
        }
        Ok(())
    }

    fn extend(&mut self, tokens: &str, tally: &mut Tally) -> Result<()> {
        for age in text::ages(tokens) {
            tally.watched.record(age.context("a watcher saw text that the model did not send")?);
        }
        self.streamed.push_str(tokens);
        Ok(())
    }
}
