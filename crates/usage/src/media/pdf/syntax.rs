//! Picks values out of PDF's text, without parsing what lies around them.

use memchr::memmem;

/// What follows `key` in a dictionary, up to the dictionary's end and beyond.
pub(super) fn value<'a>(dictionary: &'a [u8], key: &str) -> Option<&'a [u8]> {
    memmem::find_iter(dictionary, key)
        .map(|at| &dictionary[at + key.len()..])
        .find(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
        .map(<[u8]>::trim_ascii_start)
}

/// The whole number with which `text` starts, and what follows it.
pub(super) fn split_number(text: &[u8]) -> Option<(usize, &[u8])> {
    let text = text.trim_ascii_start();
    let (digits, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest.trim_ascii_start()))
}

pub(super) fn number(text: &[u8]) -> Option<usize> {
    split_number(text).map(|(number, _)| number)
}

/// The whole numbers with which `text`, or the array that it opens, starts.
pub(super) fn numbers(text: &[u8]) -> impl Iterator<Item = usize> {
    let first = split_number(text.strip_prefix(b"[").unwrap_or(text));
    std::iter::successors(first, |(_, rest)| split_number(rest)).map(|(number, _)| number)
}

/// The object's number in a leading `12 0 R` or `12 0 obj`, and what follows the `keyword`.
pub(super) fn split_id<'a>(text: &'a [u8], keyword: &str) -> Option<(usize, &'a [u8])> {
    let (id, rest) = split_number(text)?;
    let (_generation, rest) = split_number(rest)?;
    Some((id, rest.strip_prefix(keyword.as_bytes())?.trim_ascii_start()))
}

/// The objects that a reference, or an array of references, names.
pub(super) fn references(text: &[u8]) -> Vec<usize> {
    let first = split_id(text.strip_prefix(b"[").unwrap_or(text), "R");
    std::iter::successors(first, |(_, rest)| split_id(rest, "R")).map(|(id, _)| id).collect()
}

/// How many characters the strings of a content stream hold. Zero bytes are left out, as they are
/// the upper halves of two-byte codes.
pub(super) fn glyphs(content: &[u8]) -> u64 {
    let mut glyphs = 0;
    let mut rest = content;
    while let Some(at) = memchr::memchr2(b'(', b'<', rest) {
        let inside = &rest[at + 1..];
        let (count, length) = match (rest[at], inside.first()) {
            (b'(', _) => literal_string(inside),
            (_, Some(b'<')) => (0, 1),
            _ => hex_string(inside),
        };
        glyphs += count as u64;
        rest = inside.get(length..).unwrap_or_default();
    }
    glyphs
}

/// The characters and the bytes up to the closing parenthesis.
fn literal_string(text: &[u8]) -> (usize, usize) {
    let mut glyphs = 0;
    let mut at = 0;
    loop {
        let (count, length) = match text.get(at..).unwrap_or_default() {
            [] | [b')', ..] => return (glyphs, at),
            [0, ..] => (0, 1),
            [b'\\', b'0', b'0', b'0', ..] => (0, 4),
            [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..] => (1, 4),
            [b'\\', ..] => (1, 2),
            _ => (1, 1),
        };
        glyphs += count;
        at += length;
    }
}

/// The characters and the bytes up to the closing bracket.
fn hex_string(text: &[u8]) -> (usize, usize) {
    let length = memchr::memchr(b'>', text).unwrap_or(text.len());
    (text[..length].chunks(2).filter(|digits| digits != b"00").count(), length)
}
