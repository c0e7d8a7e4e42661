//! Weighs the parts of a body that the model reads.

use super::cursor::{Cursor, Result};
use crate::Operation;
use crate::text::{TOKEN, weigh_json};

/// An image's or a file's tokens do not follow from its size in bytes. This is about what the
/// smallest image takes, since too high an estimate could refuse a request for good.
const MEDIA: u64 = 256 * TOKEN;
/// The markers around a message.
const MESSAGE: u64 = 4 * TOKEN;
/// The punctuation around a key of a schema.
const SCHEMA_KEY: u64 = TOKEN / 2;

/// The markers that a provider adds once, to start the reply.
pub(super) fn framing(operation: Operation) -> u64 {
    match operation {
        Operation::Chat | Operation::Responses | Operation::Messages => 3 * TOKEN,
        _ => 0,
    }
}

/// Weighs messages, content parts, plain text or token ids.
pub(super) fn content(cursor: &mut Cursor) -> Result<u64> {
    value(cursor, b"text")
}

/// Weighs JSON that the model reads whole, keys included.
pub(super) fn schema(cursor: &mut Cursor) -> Result<u64> {
    let mut weight = 0;
    match cursor.peek() {
        Some(b'{') => cursor.object(|cursor, key| {
            weight += SCHEMA_KEY + weigh_json(key.raw()) + schema(cursor)?;
            Ok(())
        })?,
        Some(b'[') => cursor.array(|cursor| schema(cursor).map(|element| weight += element))?,
        _ => weight = value(cursor, b"")?,
    }
    Ok(weight)
}

fn value(cursor: &mut Cursor, key: &[u8]) -> Result<u64> {
    let mut weight = 0;
    match cursor.peek() {
        Some(b'"') => weight = string(cursor.string()?.raw(), key),
        Some(b'{') if matches!(key, b"input" | b"args" | b"response") => weight = schema(cursor)?,
        Some(b'{') => {
            cursor.object(|cursor, key| value(cursor, key.raw()).map(|member| weight += member))?
        }
        Some(b'[') => cursor.array(|cursor| value(cursor, key).map(|element| weight += element))?,
        _ if cursor.scalar()? == "null" => {}
        _ => weight = TOKEN,
    }
    Ok(weight)
}

fn string(text: &[u8], key: &[u8]) -> u64 {
    match key {
        // Here even base64 is read as text.
        b"text" | b"content" | b"output" | b"arguments" => weigh_json(text),
        b"role" => MESSAGE,
        b"name" => MESSAGE + weigh_json(text),
        b"type" | b"id" | b"call_id" | b"tool_call_id" | b"tool_use_id" | b"status" | b"detail" => {
            0
        }
        b"signature" | b"thoughtSignature" | b"thought_signature" | b"encrypted_content"
        | b"encrypted_index" => 0,
        _ if is_base64(text) => MEDIA,
        _ => weigh_json(text),
    }
}

/// Whether the string is a data URL, or starts with a longer run of base64 than any word.
fn is_base64(text: &[u8]) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_\\".contains(byte);
    text.first_chunk::<64>()
        .is_some_and(|start| start.starts_with(b"data:") || start.iter().all(is_digit))
}
