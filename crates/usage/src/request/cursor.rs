//! A validating pull parser over a whole JSON text, which knows its byte offsets.

use std::borrow::Cow;

use super::RequestError;
use crate::search::{skip_common_escapes, string_stop};

pub(super) const DEPTH_MAX: usize = 128;

pub(super) type Result<T = ()> = std::result::Result<T, RequestError>;

/// A string as it is written, quotes and escapes included.
#[derive(Clone, Copy)]
pub(super) struct Quoted<'a> {
    text: &'a str,
    has_escapes: bool,
}

impl<'a> Quoted<'a> {
    pub fn raw(self) -> &'a [u8] {
        &self.text.as_bytes()[1..self.text.len() - 1]
    }

    pub fn has_escapes(self) -> bool {
        self.has_escapes
    }

    /// The text, unless it holds half a surrogate pair.
    pub fn decode(self) -> Option<Cow<'a, str>> {
        if self.has_escapes {
            serde_json::from_str(self.text).ok().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(&self.text[1..self.text.len() - 1]))
        }
    }
}

#[derive(Clone)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(body: &'a [u8]) -> Result<Self> {
        let text = simdutf8::compat::from_utf8(body).map_err(|error| RequestError::Malformed {
            expected: "UTF-8",
            offset: error.valid_up_to(),
        })?;
        let at = text.len() - text.strip_prefix('\u{FEFF}').unwrap_or(text).len();
        Ok(Self { text, at, depth: 0 })
    }

    pub fn offset(&self) -> usize {
        self.at
    }

    /// Moves to the next token and returns its first byte.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte() {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                other => return other,
            }
        }
    }

    pub fn at_empty_object(&self) -> bool {
        let inside = self.text[self.at..].strip_prefix('{');
        inside.is_some_and(|inside| inside.trim_ascii_start().starts_with('}'))
    }

    pub fn end(&mut self) -> Result {
        self.peek().map_or(Ok(()), |_| Err(self.expected("the end of the body")))
    }

    /// Calls `member` with each key, and the cursor at its value, which it must consume.
    #[inline]
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, Quoted<'a>) -> Result) -> Result {
        self.require(b'{', "an object")?;
        self.items(b'}', "`,` or `}`", |cursor| {
            let key = cursor.string()?;
            cursor.require(b':', "`:`")?;
            member(cursor, key)
        })
    }

    /// Calls `element` with the cursor at each value, which it must consume.
    #[inline]
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Result) -> Result {
        self.require(b'[', "an array")?;
        self.items(b']', "`,` or `]`", element)
    }

    #[inline]
    pub fn string(&mut self) -> Result<Quoted<'a>> {
        self.require(b'"', "a string")?;
        let start = self.at - 1;
        let mut has_escapes = false;
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            let stop = string_stop(rest).unwrap_or(rest.len());
            self.at += stop;
            match &rest[stop..] {
                [b'"', ..] => break,
                [b'\\', b'n' | b'"' | b't' | b'r', ..] => {
                    self.at += skip_common_escapes(&rest[stop..]).max(2)
                }
                [b'\\', b'\\' | b'/' | b'b' | b'f', ..] => self.at += 2,
                [b'\\', b'u', a, b, c, d, ..]
                    if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) =>
                {
                    self.at += 6
                }
                [b'\\', ..] => return Err(self.expected("a valid escape")),
                _ => {
                    return Err(
                        self.expected("a closing quote, or an escape for the control character")
                    );
                }
            }
            has_escapes = true;
        }
        self.at += 1;
        Ok(Quoted { text: &self.text[start..self.at], has_escapes })
    }

    /// Reads a number, `true`, `false` or `null`, as it is written.
    pub fn scalar(&mut self) -> Result<&'a str> {
        self.peek();
        let start = self.at;
        if let Some(word) =
            ["true", "false", "null"].into_iter().find(|word| self.text[start..].starts_with(word))
        {
            self.at += word.len();
            return Ok(word);
        }
        self.take(b'-');
        if !self.take(b'0') {
            self.digits("a value")?;
        }
        if self.take(b'.') {
            self.digits("a digit")?;
        }
        if self.take(b'e') || self.take(b'E') {
            let _signed = self.take(b'+') || self.take(b'-');
            self.digits("a digit")?;
        }
        Ok(&self.text[start..self.at])
    }

    pub fn skip(&mut self) -> Result {
        match self.peek() {
            Some(b'{') => self.object(|cursor, _| cursor.skip()),
            Some(b'[') => self.array(Self::skip),
            Some(b'"') => self.string().map(drop),
            _ => self.scalar().map(drop),
        }
    }

    #[inline]
    fn items(
        &mut self,
        close: u8,
        expected: &'static str,
        mut item: impl FnMut(&mut Self) -> Result,
    ) -> Result {
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(RequestError::TooDeep);
        }
        let mut more = self.peek() != Some(close);
        while more {
            item(self)?;
            self.peek();
            more = self.take(b',');
        }
        self.depth -= 1;
        self.require(close, expected)
    }

    fn digits(&mut self, expected: &'static str) -> Result {
        let count = self.text[self.at..].bytes().take_while(u8::is_ascii_digit).count();
        self.at += count;
        if count == 0 { Err(self.expected(expected)) } else { Ok(()) }
    }

    #[inline]
    fn require(&mut self, byte: u8, expected: &'static str) -> Result {
        self.peek();
        if self.take(byte) { Ok(()) } else { Err(self.expected(expected)) }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.byte() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[cold]
    fn expected(&self, expected: &'static str) -> RequestError {
        RequestError::Malformed { expected, offset: self.at }
    }
}
