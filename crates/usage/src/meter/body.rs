//! Tells what kind of body an answer has, and hands its bytes to the right reader.

use std::io;

use super::events::{Events, Verdict};
use super::scanner::Scanner;
use crate::Operation;
use crate::text::TOKEN;

/// Speech takes about 20 tokens a second: of 24 kHz PCM, or of audio compressed to 128 kbit/s.
const PCM_BYTES_PER_TOKEN: u64 = 2400;
const COMPRESSED_BYTES_PER_TOKEN: u64 = 800;

#[derive(Clone)]
pub(super) struct Body {
    format: Format,
    pub scanner: Scanner,
}

#[derive(Clone)]
enum Format {
    /// Servers mislabel their streams, so the first byte decides.
    Unknown,
    Json,
    /// Server-sent events, or plain text.
    Lines(Events),
    Audio {
        bytes: u64,
        bytes_per_token: u64,
    },
}

impl Body {
    pub fn new(operation: Operation, content_type: &str) -> Self {
        let is = |kind: &str| {
            content_type.get(..kind.len()).is_some_and(|start| start.eq_ignore_ascii_case(kind))
        };
        let format = match operation {
            Operation::Speech if is("audio/pcm") || is("audio/wav") => {
                Format::Audio { bytes: 0, bytes_per_token: PCM_BYTES_PER_TOKEN }
            }
            Operation::Speech if !is("text/") && !is("application/json") => {
                Format::Audio { bytes: 0, bytes_per_token: COMPRESSED_BYTES_PER_TOKEN }
            }
            // A transcript may start with a bracket.
            Operation::Transcription if is("text/plain") => Format::Lines(Events::default()),
            _ => Format::Unknown,
        };
        Self { format, scanner: Scanner::default() }
    }

    /// Reads `chunk`, and calls `boundary` with each offset up to which its fate is known.
    pub fn feed(&mut self, chunk: &[u8], mut boundary: impl FnMut(usize, Verdict)) {
        let mut start = 0;
        if matches!(self.format, Format::Unknown) {
            let is_padding =
                |byte: &&u8| byte.is_ascii_whitespace() || "\u{FEFF}".as_bytes().contains(byte);
            start = chunk.iter().take_while(is_padding).count();
            self.format = match chunk.get(start) {
                None => Format::Unknown,
                Some(b'{' | b'[') => Format::Json,
                Some(_) => Format::Lines(Events::default()),
            };
            self.scanner.is_whole_answer = matches!(self.format, Format::Json);
            boundary(start, Verdict::Keep);
        }
        match &mut self.format {
            Format::Lines(events) => {
                return events.feed(&chunk[start..], &mut self.scanner, |end, verdict| {
                    boundary(start + end, verdict)
                });
            }
            Format::Json => self.scanner.feed(&chunk[start..]),
            Format::Audio { bytes, bytes_per_token } => {
                *bytes += chunk.len() as u64;
                self.scanner.tally.saw_audio(*bytes * TOKEN / *bytes_per_token);
            }
            Format::Unknown => {}
        }
        boundary(chunk.len(), Verdict::Keep);
    }

    /// Reads a last event that lacks its line ending.
    pub fn finish(&mut self) -> Verdict {
        match &mut self.format {
            Format::Lines(events) => events.finish(&mut self.scanner),
            _ => Verdict::Keep,
        }
    }
}

impl io::Write for Body {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.feed(chunk, |_, _| {});
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
