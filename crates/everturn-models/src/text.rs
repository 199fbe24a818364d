//! The JSON of events, and model-written strings in it.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::failure::Failure;

/// A string that borrows from its event where it can. Null reads as empty, a list of parts as their texts joined,
/// and a lone surrogate escape, which `String` would refuse, as U+FFFD.
#[derive(Debug, Default)]
pub struct Text<'a>(pub Cow<'a, str>);

#[derive(serde::Deserialize)]
struct Part<'a> {
    #[serde(default, borrow, alias = "summary")]
    text: Text<'a>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(TextVisitor).map(Text)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok("".into())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_bytes(self)
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(String::from_utf8_lossy(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        // serde_json gives a lone surrogate as three invalid bytes, of which this is the first.
        const SURROGATE: u8 = 0xED;
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            if chunk.invalid().first() == Some(&SURROGATE) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Self::Value, A::Error> {
        let mut text = String::new();
        while let Some(part) = parts.next_element::<Part>()? {
            text.push_str(&part.text.0);
        }
        Ok(text.into())
    }
}

pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Failure> {
    serde_json::from_str(json).map_err(|error| Failure::Malformed(error.to_string()))
}

/// `None` for data that is not JSON, which is a keep-alive or an end marker.
pub fn parse_event<'a, T: Deserialize<'a>>(data: &'a str) -> Result<Option<T>, Failure> {
    match data.as_bytes().first() {
        Some(b'{') => parse(data).map(Some),
        // Only errors come wrapped in an array.
        Some(b'[') if data != "[DONE]" => Err(Failure::reported(data)),
        _ => Ok(None),
    }
}

/// Arguments should be a string that holds JSON, but some servers send the JSON itself.
pub fn arguments(given: Option<&RawValue>) -> Result<Cow<'_, str>, Failure> {
    match given.map_or("", RawValue::get) {
        string if string.starts_with('"') => parse::<Text>(string).map(|text| text.0),
        json => Ok(json.into()),
    }
}

/// Whether every provider would read `arguments` as a JSON object.
pub fn is_json_object(arguments: &str) -> bool {
    if !arguments.trim_ascii_start().starts_with('{') {
        return false;
    }
    // Skipping allocates nothing, but does not notice a lone surrogate.
    if arguments.contains("\\u") {
        return serde_json::from_str::<serde_json::Value>(arguments).is_ok();
    }
    sonic_rs::from_str::<sonic_rs::LazyValue>(arguments).is_ok()
}
