//! What an attempt has produced and its session has not yet committed.

use std::collections::VecDeque;

use everturn_core::effect::{Loss, News, Report, ToolEnding};
use everturn_core::hook::Fault;
use everturn_core::transcript::{Delta, Ending, Output};
use everturn_core::worker::{Conclusion, ToolReturn};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Extras, Pace, Polled};

pub(crate) enum Stream {
    Response(Response),
    Output {
        output: Output,
        ending: Option<Box<ToolEnding>>,
    },
    /// Nobody sees it until it is whole.
    Whole(Option<(News, Vec<Fault>)>),
    /// It was stopped before its end.
    Lost(Loss),
}

#[derive(Default)]
pub(crate) struct Response {
    /// How many deltas were committed and dropped.
    committed: u64,
    deltas: VecDeque<Delta>,
    /// How many of `deltas` have been reported. Those may be committed by now, so they must not change.
    reported: usize,
    ending: Option<Ending>,
    faults: Vec<Fault>,
}

impl Stream {
    /// Waits for news. While `changes` lives, the attempt counts as attended.
    pub async fn poll(stream: &watch::Sender<Self>, mut changes: watch::Receiver<Self>, pace: Pace) -> Polled {
        let deadline = Instant::now() + pace.limit;
        let gather = pace.gather.min(pace.limit);
        if gather.is_zero() || timeout(gather, changes.wait_for(Self::has_ended)).await.is_err() {
            let news = changes.wait_for(|stream| stream.has_news(pace.cursor));
            if pace.gather > pace.limit || timeout_at(deadline, news).await.is_err() {
                return Polled::Quiet;
            }
        }
        let mut polled = Polled::Quiet;
        stream.send_if_modified(|stream| {
            polled = match stream {
                Self::Lost(loss) => Polled::Lost(*loss),
                _ => stream.report(pace.cursor).map_or(Polled::Fenced, Polled::Report),
            };
            false
        });
        polled
    }

    /// False if they only lengthen a delta that is waiting already, which is no news to anyone.
    pub fn add_deltas(&mut self, deltas: Vec<Delta>) -> bool {
        let Self::Response(response) = self else { return false };
        let waiting = response.deltas.len();
        for delta in deltas {
            match response.deltas.range_mut(response.reported..).next_back() {
                Some(last) if last.index == delta.index => last.block.extend(&delta.block),
                _ => response.deltas.push_back(delta),
            }
        }
        response.deltas.len() > waiting
    }

    pub fn end_response(&mut self, ending: Ending, faults: Vec<Fault>) {
        if let Self::Response(response) = self {
            (response.ending, response.faults) = (Some(ending), faults);
        }
    }

    pub fn add_output(&mut self, text: &str) {
        if let Self::Output { output, .. } = self {
            output.push(text);
        }
    }

    pub fn end_output(&mut self, result: Result<Extras, String>) {
        let ending = match result {
            Ok(Extras { images, controls }) => ToolEnding { images, controls, ..ToolEnding::default() },
            Err(why) => ToolEnding { failed: true, diagnostics: vec![why], ..ToolEnding::default() },
        };
        self.conclude(Conclusion::Returned(ToolReturn { output: None, ending }));
    }

    pub fn conclude(&mut self, conclusion: Conclusion) {
        match (&mut *self, conclusion) {
            (_, Conclusion::CutOff) => *self = Self::Lost(Loss::CutOff),
            (Self::Output { .. }, Conclusion::Threw(error)) => self.end_output(Err(error)),
            (Self::Output { output, ending: end }, Conclusion::Returned(ToolReturn { output: given, mut ending })) => {
                let dropped;
                (ending.output, dropped) =
                    given.map_or_else(|| output.finish(), |text| Output::bound(output.limit, &text));
                ending.diagnostics.extend(dropped);
                *end = Some(Box::new(ending));
            }
            (_, other) => *self = Self::Whole(Some((News::Concluded(Box::new(other)), Vec::new()))),
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(
            self,
            Self::Response(Response { ending: Some(_), .. })
                | Self::Output { ending: Some(_), .. }
                | Self::Whole(Some(_))
                | Self::Lost(_)
        )
    }

    pub fn has_news(&self, cursor: u64) -> bool {
        self.has_ended() || self.length() > cursor
    }

    fn length(&self) -> u64 {
        match self {
            Self::Whole(_) | Self::Lost(_) => 0,
            Self::Response(response) => response.committed + response.deltas.len() as u64,
            Self::Output { output, .. } => {
                let (start, text) = output.window();
                start + text.len() as u64
            }
        }
    }

    /// All that follows `cursor`. `None` if a newer owner has committed more than that.
    pub fn report(&mut self, cursor: u64) -> Option<Report> {
        let (to, mut faults) = (self.length(), Vec::new());
        let news = match self {
            Self::Response(response) => {
                let committed = cursor.checked_sub(response.committed).filter(|_| cursor <= to)?;
                response.deltas.drain(..committed as usize);
                (response.committed, response.reported) = (cursor, response.deltas.len());
                faults.clone_from(&response.faults);
                News::Response { deltas: response.deltas.iter().cloned().collect(), ending: response.ending.clone() }
            }
            Self::Lost(_) => return None,
            Self::Whole(whole) => {
                let news;
                (news, faults) = whole.clone()?;
                news
            }
            Self::Output { ending: Some(ending), .. } => News::ToolEnded(ending.clone()),
            Self::Output { output, ending: None } => {
                let (start, text) = output.window();
                // A worker that reattaches with only the end of its output has other offsets.
                let from = text.ceil_char_boundary(cursor.saturating_sub(start) as usize);
                News::Output { start, text: text[from..].into() }
            }
        };
        Some(Report { from: cursor, to, news, faults })
    }
}
