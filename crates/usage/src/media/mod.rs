//! Finds out what an image, a document or a clip contains, from the few bytes that tell.
//!
//! This module measures, in pixels, pages and seconds. What a model makes of those is in
//! [`Tariff`]. A file is known by its first bytes and not by its label. Whatever it states about
//! itself is held to what a file of its length could contain, and one that cannot be read is
//! judged by its length, so measuring never fails.

mod clip;
mod file;
mod office;
mod pdf;
mod tariff;

use std::io::BufReader;

pub(crate) use file::{Allowance, File};
pub(crate) use tariff::{Detail, Tariff};

use crate::text::weigh;

/// The weight of the text on a page that we cannot read.
const TYPICAL_PAGE: u64 = 500 * crate::text::TOKEN;

/// What a request says that a file is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Image,
    Document,
    Audio,
    Video,
}

impl Kind {
    /// The kind that a media type, or the type of a content part, names.
    pub fn named(label: &[u8]) -> Option<Self> {
        let label = label.strip_prefix(b"input_").unwrap_or(label);
        // JSON may write a media type's slash as an escape.
        match label.split(|byte| br"/\_".contains(byte)).next()? {
            b"image" | b"images" => Some(Self::Image),
            b"audio" => Some(Self::Audio),
            b"video" => Some(Self::Video),
            b"document" | b"application" | b"fileData" => Some(Self::Document),
            b"text" if label != b"text" => Some(Self::Document),
            _ => match label {
                b"computer_screenshot" => Some(Self::Image),
                b"file" | b"file_data" => Some(Self::Document),
                _ => None,
            },
        }
    }
}

/// What a file contains. Text is given by its weight.
#[derive(Clone, Copy)]
pub(crate) enum Media {
    Image { width: u64, height: u64 },
    Pdf { pages: u64, text: u64 },
    Text(u64),
    Audio { seconds: f64 },
    Video { seconds: f64 },
}

impl Media {
    /// A modest file of its kind, for one that we cannot see. Too high a guess could refuse a
    /// request for good.
    pub fn unseen(kind: Kind) -> Self {
        match kind {
            Kind::Image => Self::Image { width: 1024, height: 768 },
            Kind::Document => Self::Pdf { pages: 2, text: 2 * TYPICAL_PAGE },
            Kind::Audio => Self::Audio { seconds: 30.0 },
            Kind::Video => Self::Video { seconds: 15.0 },
        }
    }

    /// Measures a file. There is no answer for one of no known format that has no label either.
    pub fn measure(file: &File, label: Option<Kind>) -> Option<Self> {
        let head = file.read(0, 48);
        if head.starts_with(b"%PDF-") {
            return Some(pdf::measure(file));
        }
        if head.starts_with(b"PK\x03\x04") {
            return Some(office::measure(file));
        }
        image(file).or_else(|| clip::measure(file, &head, label)).or_else(|| match label? {
            Kind::Image => Some(Self::unseen(Kind::Image)),
            // A PDF may have junk before its header.
            Kind::Document => Some(plain_text(file).unwrap_or_else(|| pdf::measure(file))),
            Kind::Audio => Some(clip::raw_audio(file)),
            Kind::Video => Some(clip::unknown_video(file)),
        })
    }
}

fn image(file: &File) -> Option<Media> {
    let size = imagesize::reader_size(BufReader::with_capacity(48, file.reader())).ok()?;
    let media = Media::Image { width: size.width as u64, height: size.height as u64 };
    (size.width > 0 && size.height > 0).then_some(media)
}

/// Judges a text file by evenly spread samples.
fn plain_text(file: &File) -> Option<Media> {
    const SAMPLES: usize = 8;
    let step = file.len().div_ceil(SAMPLES);
    let sample: Vec<u8> =
        (0..SAMPLES).flat_map(|index| file.read(index * step, step.min(192))).collect();
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if sample.is_empty() || sample.iter().any(is_binary) {
        return None;
    }
    Some(Media::Text(weigh(&sample) * file.len() as u64 / sample.len() as u64))
}

/// The number that `bytes` hold, most significant first.
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The number that `bytes` hold, least significant first.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}
