//! One part of a message, whose members together say what file or reasoning it carries.

use super::cursor::Quoted;
use crate::media::{Allowance, Detail, File, Kind};
use crate::text::TOKEN;

/// Sealed reasoning takes about this many base64 digits for a token.
const SEALED_DIGITS_PER_TOKEN: u64 = 6;

/// What the members of one part have said. They come in any order.
#[derive(Default)]
pub(super) struct Part<'a> {
    pub type_name: &'a [u8],
    pub media_type: Option<Quoted<'a>>,
    /// The kind that a key such as `image_url` implies.
    pub implied_kind: Option<Kind>,
    pub detail: Option<Detail>,
    pub source: Option<Source<'a>>,
    pub sealed: Option<Sealed>,
    /// The weight of the reasoning that is shown beside the sealed one.
    pub shown_reasoning: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// Base64 or a data URL.
    Inline(Quoted<'a>),
    /// A URL or a file's id.
    Link(Quoted<'a>),
}

/// Reasoning that a provider gave out encrypted, and reads again when it is sent back.
#[derive(Clone, Copy)]
pub(super) struct Sealed {
    pub digits: usize,
    /// The digits that it has even with no reasoning in it.
    pub envelope: usize,
}

impl Sealed {
    pub const ANTHROPIC_ENVELOPE: usize = 300;
    pub const GEMINI_ENVELOPE: usize = 100;
    pub const OPENAI_ENVELOPE: usize = 950;

    pub fn weight(self) -> u64 {
        self.digits.saturating_sub(self.envelope) as u64 * TOKEN / SEALED_DIGITS_PER_TOKEN
    }
}

impl Part<'_> {
    /// What the part says that its file is. A media type says it best.
    pub fn kind(&self) -> Option<Kind> {
        let media_type = match self.source {
            Some(Source::Inline(text)) => data_url(text.raw()).map(|(media_type, _)| media_type),
            _ => None,
        };
        let media_type = media_type.or(self.media_type.map(Quoted::raw));
        let kind = media_type.and_then(Kind::named).or(Kind::named(self.type_name));
        match (kind.or(self.implied_kind)?, self.source) {
            (Kind::Document, Some(Source::Link(url))) if media_type.is_none() => {
                Some(linked_kind(url.raw()))
            }
            (kind, _) => Some(kind),
        }
    }
}

/// The kind of a linked file that could be anything.
fn linked_kind(url: &[u8]) -> Kind {
    let path = url.split(|&byte| byte == b'?').next().unwrap_or(url);
    match path.rsplit(|&byte| byte == b'.').next().unwrap_or(path) {
        b"png" | b"jpg" | b"jpeg" | b"webp" | b"gif" => Kind::Image,
        b"mp3" | b"wav" | b"m4a" | b"ogg" | b"flac" => Kind::Audio,
        b"mp4" | b"mov" | b"webm" => Kind::Video,
        _ if memchr::memmem::find(path, b"youtu").is_some() => Kind::Video,
        _ => Kind::Document,
    }
}

/// The file in an [inline](is_inline) string.
pub(super) fn open<'a>(text: Quoted<'a>, allowance: &'a Allowance) -> File<'a> {
    let digits = data_url(text.raw()).map_or(text.raw(), |(_, digits)| digits);
    if text.has_escapes() {
        File::escaped_base64(digits, allowance)
    } else {
        File::base64(digits, allowance)
    }
}

/// Whether the string is a data URL, or starts with a longer run of base64 than any word.
pub(super) fn is_inline(text: &[u8]) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_\\".contains(byte);
    data_url(text).is_some()
        || text.first_chunk::<64>().is_some_and(|start| start.iter().all(is_digit))
}

/// The media type and the content of a data URL.
fn data_url(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let url = text.strip_prefix(b"data:").filter(|url| !url.starts_with(b" "))?;
    let comma = url.iter().take(256).position(|&byte| byte == b',')?;
    Some((&url[..comma], &url[comma + 1..]))
}
