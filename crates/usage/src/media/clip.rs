//! How long audio and video last, by their containers' headers.

use memchr::memmem;

use super::{File, Kind, Media, big_endian, little_endian};

// Rates, in bytes a second.
/// No clip takes less, so one that states a greater length than this allows is lying.
const RATE_MIN: f64 = 500.0;
/// No clip takes more: 200 megabits a second.
const RATE_MAX: f64 = 25_000_000.0;
const COMPRESSED_AUDIO_RATE: f64 = 16_000.0;
/// 16 bits at 24 kHz, which is what APIs mean by PCM.
const RAW_AUDIO_RATE: f64 = 48_000.0;
const VIDEO_RATE: f64 = 250_000.0;

/// How many chunks or boxes are passed in search of one.
const SECTIONS_MAX: usize = 64;

/// Measures a file whose `head` is that of a known container.
pub(super) fn measure(file: &File, head: &[u8], label: Option<Kind>) -> Option<Media> {
    // MP4 and WebM hold either kind.
    let may_be_video = label != Some(Kind::Audio);
    Some(match head {
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..] => audio(file, wav(file)),
        [b'f', b'L', b'a', b'C', ..] => audio(file, flac(head)),
        [b'O', b'g', b'g', b'S', ..] if label != Some(Kind::Video) => audio(file, ogg(file)),
        [b'I', b'D', b'3', ..] => audio(file, mp3(file, head)),
        [0xFF, 0xE2 | 0xE3 | 0xF0..=0xF3 | 0xF8..=0xFB, ..] => audio(file, mp3(file, head)),
        [_, _, _, _, b'f', b't', b'y', b'p', brand @ ..] if label != Some(Kind::Image) => {
            let is_video = may_be_video && !brand.starts_with(b"M4A");
            if is_video { video(file, mp4(file)) } else { audio(file, mp4(file)) }
        }
        [0x1A, 0x45, 0xDF, 0xA3, ..] if may_be_video => video(file, webm(file)),
        [0x1A, 0x45, 0xDF, 0xA3, ..] => audio(file, webm(file)),
        _ => return None,
    })
}

pub(super) fn raw_audio(file: &File) -> Media {
    Media::Audio { seconds: believed(file, None, RAW_AUDIO_RATE) }
}

pub(super) fn unknown_video(file: &File) -> Media {
    video(file, None)
}

fn audio(file: &File, stated: Option<f64>) -> Media {
    Media::Audio { seconds: believed(file, stated, COMPRESSED_AUDIO_RATE) }
}

fn video(file: &File, stated: Option<f64>) -> Media {
    Media::Video { seconds: believed(file, stated, VIDEO_RATE) }
}

/// The stated seconds if the file could hold them, or else its length at the usual rate.
fn believed(file: &File, stated: Option<f64>, usual_rate: f64) -> f64 {
    let bytes = file.len() as f64;
    let possible = bytes / RATE_MAX..=bytes / RATE_MIN;
    stated.filter(|seconds| possible.contains(seconds)).unwrap_or(bytes / usual_rate)
}

/// Goes by the file's length, since a recorder that streams leaves the stated one blank.
fn wav(file: &File) -> Option<f64> {
    let mut at = 12;
    for _ in 0..SECTIONS_MAX {
        let chunk = file.read(at, 20);
        if chunk.starts_with(b"fmt ") {
            return Some(file.len() as f64 / little_endian(chunk.get(16..20)?) as f64);
        }
        let length = little_endian(chunk.get(4..8)?).next_multiple_of(2);
        at = at.checked_add(usize::try_from(8 + length).ok()?)?;
    }
    None
}

fn flac(head: &[u8]) -> Option<f64> {
    // 20 bits of sample rate, 8 of channels and depth, and 36 of samples.
    let fields = big_endian(head.get(18..26)?);
    Some((fields & ((1 << 36) - 1)) as f64 / (fields >> 44) as f64)
}

/// The last page tells how many samples have passed. Opus counts them at 48 kHz.
fn ogg(file: &File) -> Option<f64> {
    let head = file.read(0, 96);
    let rate = match memmem::find(&head, b"\x01vorbis") {
        Some(at) => little_endian(head.get(at + 12..at + 16)?),
        None => 48_000,
    };
    let samples_in_tail = |length| {
        let tail = file.tail(length);
        let page = memmem::find_iter(&tail, b"OggS\0").last()?;
        tail.get(page + 6..page + 14).map(little_endian)
    };
    let samples = samples_in_tail(8 << 10).or_else(|| samples_in_tail(64 << 10))?;
    Some(samples as f64 / rate as f64)
}

/// The first frame has the bit rate, or else the number of frames if the rate varies.
fn mp3(file: &File, head: &[u8]) -> Option<f64> {
    const MPEG_1_KILOBITS: [u16; 15] =
        [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
    const MPEG_2_KILOBITS: [u16; 15] =
        [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];

    let start = match head.strip_prefix(b"ID3") {
        Some(tag) => 10 + tag.get(3..7)?.iter().fold(0, |size, &byte| size << 7 | byte as usize),
        None => 0,
    };
    let frame = file.read(start, 64);
    let &[0xFF, version, rates, ..] = &frame[..] else { return None };
    let (kilobits, frame_samples, rate_divisor) = match version & 0xFE {
        0xFA => (MPEG_1_KILOBITS, 1152.0, 1.0),
        0xF2 => (MPEG_2_KILOBITS, 576.0, 2.0),
        0xE2 => (MPEG_2_KILOBITS, 576.0, 4.0),
        _ => return None,
    };
    if let Some(at) = memmem::find(&frame, b"Xing")
        && frame.get(at + 7)? & 1 == 1
    {
        let rate = [44_100.0, 48_000.0, 32_000.0].get(usize::from(rates >> 2 & 3))? / rate_divisor;
        return Some(big_endian(frame.get(at + 8..at + 12)?) as f64 * frame_samples / rate);
    }
    let bytes_a_second = f64::from(*kilobits.get(usize::from(rates >> 4))?) * 125.0;
    Some((file.len() - start) as f64 / bytes_a_second)
}

fn mp4(file: &File) -> Option<f64> {
    let movie = find_box(file, 0, b"moov")?;
    let header = file.read(find_box(file, movie, b"mvhd")?, 32);
    let has_long_times = *header.first()? == 1;
    let times = header.get(if has_long_times { 20..32 } else { 12..20 })?;
    let (ticks_a_second, ticks) = times.split_at(4);
    Some(big_endian(ticks) as f64 / big_endian(ticks_a_second) as f64)
}

/// Where the content starts of the first box called `name`, of those from `at` on.
fn find_box(file: &File, mut at: usize, name: &[u8]) -> Option<usize> {
    for _ in 0..SECTIONS_MAX {
        let header = file.read(at, 16);
        let (length, header_length) = match big_endian(header.get(..4)?) {
            1 => (big_endian(header.get(8..16)?), 16),
            length => (length, 8),
        };
        if header.get(4..8)? == name {
            return Some(at + header_length);
        }
        at = at.checked_add(usize::try_from(length).ok()?)?;
    }
    None
}

/// The duration element counts in milliseconds, unless a rarely used scale says otherwise.
fn webm(file: &File) -> Option<f64> {
    let head = file.read(0, 4608);
    let milliseconds = memmem::find_iter(&head, b"\x44\x89").find_map(|at| {
        let (length, value) = head[at + 2..].split_first()?;
        match length {
            0x84 => Some(f64::from(f32::from_be_bytes(*value.first_chunk()?))),
            0x88 => Some(f64::from_be_bytes(*value.first_chunk()?)),
            _ => None,
        }
    })?;
    Some(milliseconds / 1000.0)
}
