//! The message that is being typed, and the earlier ones.

use std::collections::VecDeque;

use termion::event::Key;
use tui_input::{Input, InputRequest};

/// As far back as anyone goes by arrow key.
const HISTORY: usize = 200;

#[derive(Default)]
pub struct Editor {
    input: Input,
    /// The newest first.
    history: VecDeque<String>,
    /// How many messages back the arrow keys have gone, and what was being typed before that.
    back: usize,
    draft: String,
}

impl Editor {
    pub fn is_empty(&self) -> bool {
        self.input.value().is_empty()
    }

    /// The text before the cursor, and from it on.
    pub fn halves(&self) -> (&str, &str) {
        let text = self.input.value();
        text.split_at(text.char_indices().nth(self.input.cursor()).map_or(text.len(), |(at, _)| at))
    }

    pub fn insert(&mut self, text: &str) {
        let (before, after) = self.halves();
        let cursor = self.input.cursor() + text.chars().count();
        self.input = Input::new([before, text, after].concat()).with_cursor(cursor);
    }

    pub fn take(&mut self) -> String {
        self.back = 0;
        self.input.value_and_reset()
    }

    pub fn remember(&mut self, text: &str) {
        if self.history.front().is_none_or(|last| last != text) {
            self.history.push_front(text.into());
            self.history.truncate(HISTORY);
        }
    }

    /// Readline's keys. Any other is ignored.
    pub fn press(&mut self, key: Key) {
        let request = match key {
            Key::Up | Key::Ctrl('p') => return self.recall(self.back + 1),
            Key::Down | Key::Ctrl('n') => return self.recall(self.back.saturating_sub(1)),
            Key::Char(character) => InputRequest::InsertChar(character),
            Key::Alt('\r' | '\n') => InputRequest::InsertChar('\n'),
            Key::Left | Key::Ctrl('b') => InputRequest::GoToPrevChar,
            Key::Right | Key::Ctrl('f') => InputRequest::GoToNextChar,
            Key::CtrlLeft | Key::Alt('b') => InputRequest::GoToPrevWord,
            Key::CtrlRight | Key::Alt('f') => InputRequest::GoToNextWord,
            Key::Home | Key::Ctrl('a') => InputRequest::GoToStart,
            Key::End | Key::Ctrl('e') => InputRequest::GoToEnd,
            Key::Backspace | Key::Ctrl('h') => InputRequest::DeletePrevChar,
            Key::Delete | Key::Ctrl('d') => InputRequest::DeleteNextChar,
            Key::Ctrl('w') | Key::Alt('\x7f') => InputRequest::DeletePrevWord,
            Key::Alt('d') => InputRequest::DeleteNextWord,
            Key::Ctrl('u') => InputRequest::DeleteFromStart,
            Key::Ctrl('k') => InputRequest::DeleteTillEnd,
            Key::Ctrl('y') => InputRequest::Yank,
            _ => return,
        };
        self.input.handle(request);
    }

    fn recall(&mut self, back: usize) {
        if back == self.back || back > self.history.len() {
            return;
        }
        if self.back == 0 {
            self.draft = self.input.value().into();
        }
        self.back = back;
        self.input = Input::new(back.checked_sub(1).map_or(&self.draft, |index| &self.history[index]).clone());
    }
}
