//! Reads any part of a file, without decoding the rest of its base64.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// What a read costs at least, so that many small ones are bounded too.
const READ_COST_MIN: usize = 32;

/// The bytes that may still be decoded or inflated for one request.
///
/// It grows by the length of each file, so the time that files can take, however they loop or
/// expand, is in proportion to the body.
pub(crate) struct Allowance(Cell<usize>);

impl Default for Allowance {
    fn default() -> Self {
        Self(Cell::new(512 << 10))
    }
}

/// A file in a request's body.
pub(crate) struct File<'a> {
    data: Cow<'a, [u8]>,
    is_base64: bool,
    allowance: &'a Allowance,
}

impl<'a> File<'a> {
    pub fn raw(bytes: &'a [u8], allowance: &'a Allowance) -> Self {
        allowance.0.update(|left| left + bytes.len());
        Self { data: Cow::Borrowed(bytes), is_base64: false, allowance }
    }

    /// A file in base64 of either alphabet, with nothing between its digits.
    pub fn base64(digits: &'a [u8], allowance: &'a Allowance) -> Self {
        let digits = digits.strip_suffix(b"=").unwrap_or(digits);
        let digits = digits.strip_suffix(b"=").unwrap_or(digits);
        Self { is_base64: true, ..Self::raw(digits, allowance) }
    }

    /// A file in base64 that has JSON escapes, for its line breaks or for some of its digits.
    /// They hide where each byte lies, so the digits are copied.
    pub fn escaped_base64(text: &'a [u8], allowance: &'a Allowance) -> Self {
        let mut digits = Vec::with_capacity(text.len());
        let mut rest = text;
        while let Some(at) = memchr::memchr(b'\\', rest) {
            digits.extend_from_slice(&rest[..at]);
            let length = if rest.get(at + 1) == Some(&b'u') { 6 } else { 2 };
            let escape = rest.get(at + 1..at + length).unwrap_or_default();
            let digit = if escape == b"/" { '/' } else { crate::text::unescape(escape) };
            if digit.is_ascii_graphic() {
                digits.push(digit as u8);
            }
            rest = rest.get(at + length..).unwrap_or_default();
        }
        digits.extend_from_slice(rest);
        while digits.pop_if(|digit| *digit == b'=').is_some() {}
        Self { data: Cow::Owned(digits), ..Self::base64(text, allowance) }
    }

    pub fn len(&self) -> usize {
        if self.is_base64 { self.data.len() * 3 / 4 } else { self.data.len() }
    }

    /// Up to `length` bytes from `start`. There are none if the base64 there is damaged, or the
    /// allowance is spent.
    pub fn read(&self, start: usize, length: usize) -> Vec<u8> {
        let end = start.saturating_add(length).min(self.len());
        if start >= end || self.spend((end - start).max(READ_COST_MIN)).is_none() {
            return Vec::new();
        }
        if !self.is_base64 {
            return self.data[start..end].to_vec();
        }
        let digits = &self.data[start / 3 * 4..self.data.len().min(end.div_ceil(3) * 4)];
        let standard = |digit: &u8| match digit {
            b'-' => b'+',
            b'_' => b'/',
            other => *other,
        };
        let digits: Vec<u8> = digits.iter().map(standard).collect();
        let Ok(mut bytes) = STANDARD_NO_PAD.decode(digits) else { return Vec::new() };
        bytes.drain(..start % 3);
        bytes.truncate(end - start);
        bytes
    }

    /// The last `length` bytes, or all if there are fewer.
    pub fn tail(&self, length: usize) -> Vec<u8> {
        self.read(self.len().saturating_sub(length), length)
    }

    /// What is left of the allowance.
    pub fn allowed(&self) -> usize {
        self.allowance.0.get()
    }

    /// Takes `bytes` from the allowance, if it has that many.
    pub fn spend(&self, bytes: usize) -> Option<()> {
        self.allowance.0.set(self.allowance.0.get().checked_sub(bytes)?);
        Some(())
    }

    pub fn reader(&self) -> impl Read + Seek {
        Reader { file: self, at: 0 }
    }
}

struct Reader<'a> {
    file: &'a File<'a>,
    at: usize,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.file.read(self.at, buffer.len());
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.at += bytes.len();
        Ok(bytes.len())
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::Current(step) => (self.at as u64).checked_add_signed(step),
            SeekFrom::End(step) => (self.file.len() as u64).checked_add_signed(step),
        };
        self.at = at.and_then(|at| at.try_into().ok()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at as u64)
    }
}
