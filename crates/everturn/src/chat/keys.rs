//! The keyboard, read on a thread of its own.
//!
//! termion decodes characters only. It panics on an escape sequence that is malformed, so those are read here.

use std::io::{self, BufRead, Read};

use everturn_core::limits::SUBMISSION_BYTES;
use termion::event::{Event, Key, parse_event};
use tokio::sync::mpsc;

const ESCAPE: u8 = 0x1b;

/// Longer than any sequence that has a meaning here.
const SEQUENCE_BYTES: usize = 8;

/// Past this the thread waits, and the terminal holds the rest.
const UNREAD_KEYS: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Typed {
    Key(Key),
    /// Its line ends are text, and send nothing. One that is too long to send is cut, but stays too long.
    Paste(String),
}

enum Token {
    Key(Key),
    PasteStart,
    PasteEnd,
    Unknown,
}

/// The channel closes with the terminal.
pub fn read() -> mpsc::Receiver<Typed> {
    let (sender, receiver) = mpsc::channel(UNREAD_KEYS);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        while typed(&mut input).is_some_and(|typed| sender.blocking_send(typed).is_ok()) {}
    });
    receiver
}

/// `None` at the end of the input.
fn typed(input: &mut impl BufRead) -> Option<Typed> {
    loop {
        match token(input)? {
            Token::Key(Key::Char('\r')) => return Some(Typed::Key(Key::Char('\n'))),
            Token::Key(key) => return Some(Typed::Key(key)),
            Token::PasteStart => return paste(input).map(Typed::Paste),
            Token::PasteEnd | Token::Unknown => {}
        }
    }
}

fn paste(input: &mut impl BufRead) -> Option<String> {
    let mut text = String::new();
    loop {
        match token(input)? {
            Token::PasteEnd => return Some(text.replace("\r\n", "\n").replace('\r', "\n")),
            Token::Key(Key::Char(character)) if text.len() <= 2 * SUBMISSION_BYTES => text.push(character),
            _ => {}
        }
    }
}

fn token(input: &mut impl BufRead) -> Option<Token> {
    let arrived = input.fill_buf().ok()?;
    let (first, second) = (*arrived.first()?, arrived.get(1).copied());
    input.consume(1);
    Some(match (first, second) {
        (ESCAPE, Some(b'[' | b'O')) => sequence(input),
        // A terminal sends a sequence in one piece, so this is the key itself.
        (ESCAPE, None | Some(ESCAPE)) => Token::Key(Key::Esc),
        (b'\r', _) => Token::Key(Key::Char('\r')),
        _ => match parse_event(first, &mut input.bytes()) {
            Ok(Event::Key(key)) => Token::Key(key),
            _ => Token::Unknown,
        },
    })
}

/// Reads what follows an escape: an introducer, parameters and a final byte. Any other byte is left to be a key.
fn sequence(input: &mut impl BufRead) -> Token {
    let mut take = |range: std::ops::RangeInclusive<u8>| {
        let byte = *input.fill_buf().ok()?.first().filter(|byte| range.contains(byte))?;
        input.consume(1);
        Some(byte)
    };
    take(b'O'..=b'[');
    // The Linux console's function keys have a second bracket.
    let mut body = Vec::from_iter(take(b'['..=b'['));
    while let Some(parameter) = take(b' '..=b'?') {
        body.extend((body.len() < SEQUENCE_BYTES).then_some(parameter));
    }
    body.extend(take(b'@'..=b'~'));
    Token::Key(match &body[..] {
        b"200~" => return Token::PasteStart,
        b"201~" => return Token::PasteEnd,
        b"A" => Key::Up,
        b"B" => Key::Down,
        b"C" => Key::Right,
        b"D" => Key::Left,
        b"1;3C" | b"1;5C" => Key::CtrlRight,
        b"1;3D" | b"1;5D" => Key::CtrlLeft,
        b"H" | b"1~" | b"7~" => Key::Home,
        b"F" | b"4~" | b"8~" => Key::End,
        b"3~" => Key::Delete,
        _ => return Token::Unknown,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(mut input: &[u8]) -> Vec<Typed> {
        std::iter::from_fn(|| typed(&mut input)).collect()
    }

    #[test]
    fn keys_and_pastes_are_told_apart() {
        let keys = [Key::Char('é'), Key::Up, Key::Down, Key::CtrlLeft, Key::Delete, Key::Alt('\r'), Key::Char('\n')];
        assert_eq!(all("é\x1b[A\x1bOB\x1b[1;5D\x1b[3~\x1b\r\r".as_bytes()), keys.map(Typed::Key));
        let pasted = all(b"\x1b[200~a\r\n\x1b[31m\tb\x03\r\x1b\x1b[201~\x1b");
        assert_eq!(pasted, [Typed::Paste("a\n\tb\n".into()), Typed::Key(Key::Esc)]);
    }

    #[test]
    fn a_malformed_sequence_is_passed_over_and_swallows_no_control_key() {
        let long = format!("[{}~", "9".repeat(1_000));
        for sequence in ["[", "O", "[M", "[<M", "[<1;m", "[1M", "[999~", "[1;~", "[1;;A", "[1;", "[[A", &long] {
            assert_eq!(all(format!("\x1b{sequence}").as_bytes()), [], "{sequence}");
            assert_eq!(all(format!("\x1b{sequence}\x03").as_bytes()), [Typed::Key(Key::Ctrl('c'))], "{sequence}");
        }
    }
}
