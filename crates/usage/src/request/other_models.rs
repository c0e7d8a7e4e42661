//! Finds the models that a request names beside its own.

use super::cursor::{Cursor, Quoted, Result};
use super::{RequestError, checked_model};

const MODELS_MAX: usize = 64;

/// The models that a provider may run for a request, beside the one asked for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OtherModels {
    /// Those that may answer in its place.
    pub fallbacks: Vec<String>,
    /// Those that its tools run, such as an advisor.
    pub in_tools: Vec<String>,
    asks_for_fallback: bool,
}

impl OtherModels {
    /// Whether the request leaves it to the provider to pick a fallback.
    pub fn has_unnamed_fallback(&self) -> bool {
        self.asks_for_fallback && self.fallbacks.is_empty()
    }

    /// Reads a list of fallbacks, or Anthropic's `"default"`.
    pub(super) fn read_fallbacks(&mut self, cursor: &mut Cursor) -> Result {
        if cursor.peek() == Some(b'"') && cursor.clone().string()?.raw() == b"default" {
            self.asks_for_fallback = true;
            return cursor.skip();
        }
        self.read_entry(cursor)
    }

    pub(super) fn read_route(&mut self, cursor: &mut Cursor) -> Result {
        if cursor.peek() != Some(b'"') {
            return cursor.skip();
        }
        self.asks_for_fallback |= is(cursor.string()?, "fallback");
        Ok(())
    }

    /// An entry is a name, an object with a `model`, or LiteLLM's map from a model to a list.
    fn read_entry(&mut self, cursor: &mut Cursor) -> Result {
        match cursor.peek() {
            Some(b'"') => add(&mut self.fallbacks, cursor.string()?),
            Some(b'[') => cursor.array(|cursor| self.read_entry(cursor)),
            Some(b'{') => {
                cursor.object(|cursor, key| match is(key, "model") || cursor.peek() == Some(b'[') {
                    true => self.read_entry(cursor),
                    false => cursor.skip(),
                })
            }
            _ => cursor.skip(),
        }
    }
}

/// Adds the model that a member of a tool names, if it names one. The cursor stays at the value.
pub(super) fn note_in_tool(models: &mut Vec<String>, cursor: &mut Cursor, key: Quoted) -> Result {
    if cursor.peek() == Some(b'"') && is(key, "model") {
        add(models, cursor.clone().string()?)?;
    }
    Ok(())
}

/// Compares as the most lenient server would.
fn is(text: Quoted, word: &str) -> bool {
    text.decode().is_some_and(|text| text.eq_ignore_ascii_case(word))
}

fn add(models: &mut Vec<String>, model: Quoted) -> Result {
    if models.len() == MODELS_MAX {
        let expected = "named at most 64 times in fallbacks, and as often in tools";
        return Err(RequestError::WrongType { field: "model", expected });
    }
    models.push(checked_model(model.decode().unwrap_or_default().into_owned())?);
    Ok(())
}
