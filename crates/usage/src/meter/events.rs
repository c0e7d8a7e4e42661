//! Splits server-sent events, and passes their data to the scanner.

use std::sync::LazyLock;

use memchr::memchr2;
use memchr::memmem::Finder;

use super::scanner::Scanner;
use crate::text::weigh;

/// A line up to this long is read whole. A longer one streams through the scanner.
const SHORT_LINE: usize = 1024;

static DELTA: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""delta":"#));
/// Part of every count's name, be it `input_tokens` or `promptTokenCount`.
static COUNT: LazyLock<Finder> = LazyLock::new(|| Finder::new("oken"));
static FINISH: LazyLock<Finder> = LazyLock::new(|| Finder::new("finish_reason"));

/// What a client that did not ask for usage should get of an event.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Verdict {
    #[default]
    Keep,
    UsageOnly,
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Data,
    OtherField,
    Comment,
    /// No part of an event: the answer is plain text.
    Text,
}

#[derive(Clone, Default)]
pub(super) struct Events {
    /// The start of a line that a chunk left unfinished.
    partial: Vec<u8>,
    /// The kind of the unfinished line, once it has outgrown `partial`.
    long_line: Option<Line>,
    in_event: bool,
    /// The last chunk ended in a CR, which an LF may yet follow.
    after_cr: bool,
    /// The verdict on the last line, if it ended an event.
    verdict: Option<Verdict>,
}

impl Events {
    /// Reads `chunk`, and calls `boundary` with the offset at which each event ends.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        scanner: &mut Scanner,
        mut boundary: impl FnMut(usize, Verdict),
    ) {
        let mut at = 0;
        while at < chunk.len() {
            if std::mem::take(&mut self.after_cr) && chunk[at] == b'\n' {
                at += 1;
            } else {
                let rest = &chunk[at..];
                let end = if rest[0] == b'\n' { Some(0) } else { memchr2(b'\n', b'\r', rest) };
                let Some(end) = end else {
                    return self.extend_line(rest, scanner);
                };
                self.verdict = self.end_line(&rest[..end], scanner);
                self.after_cr = rest[end] == b'\r';
                at += end + 1;
            }
            if let Some(verdict) = self.verdict {
                boundary(at, verdict);
            }
        }
    }

    pub fn finish(&mut self, scanner: &mut Scanner) -> Verdict {
        self.end_line(b"", scanner).or_else(|| self.end_line(b"", scanner)).unwrap_or_default()
    }

    fn extend_line(&mut self, mut bytes: &[u8], scanner: &mut Scanner) {
        if self.long_line.is_none() {
            let (head, tail) = bytes.split_at(bytes.len().min(SHORT_LINE - self.partial.len()));
            self.partial.extend_from_slice(head);
            if tail.is_empty() {
                return;
            }
            let (kind, value) = parse(&self.partial);
            stream(kind, value, scanner);
            self.partial.clear();
            self.long_line = Some(kind);
            bytes = tail;
        }
        if let Some(kind) = self.long_line {
            stream(kind, bytes, scanner);
        }
    }

    /// Takes the last bytes of a line. Gives a verdict unless an event is still open.
    fn end_line(&mut self, bytes: &[u8], scanner: &mut Scanner) -> Option<Verdict> {
        let is_whole =
            self.partial.is_empty() && self.long_line.is_none() && bytes.len() <= SHORT_LINE;
        if !is_whole {
            self.extend_line(bytes, scanner);
        }
        let line = if is_whole { bytes } else { &self.partial };
        let kind = match self.long_line.take() {
            Some(kind) => kind,
            None if line.is_empty() => {
                self.in_event = false;
                return Some(if scanner.end_event() { Verdict::UsageOnly } else { Verdict::Keep });
            }
            None => read_short(line, scanner),
        };
        self.partial.clear();
        self.in_event |= matches!(kind, Line::Data | Line::OtherField);
        (!self.in_event).then_some(Verdict::Keep)
    }
}

fn parse(line: &[u8]) -> (Line, &[u8]) {
    if let Some(data) = line.strip_prefix(b"data:") {
        (Line::Data, data)
    } else if line.starts_with(b"event:") || line.starts_with(b"id:") || line.starts_with(b"retry:")
    {
        (Line::OtherField, line)
    } else if line.starts_with(b":") {
        (Line::Comment, line)
    } else {
        (Line::Text, line)
    }
}

fn stream(kind: Line, bytes: &[u8], scanner: &mut Scanner) {
    match kind {
        Line::Data => scanner.feed(bytes),
        Line::Text => scanner.tally.saw_text(weigh(bytes)),
        Line::OtherField | Line::Comment => {}
    }
}

fn read_short(line: &[u8], scanner: &mut Scanner) -> Line {
    let (kind, value) = parse(line);
    let value = if kind == Line::Data { value.trim_ascii() } else { value };
    match (kind, value) {
        (Line::Data, b"[DONE]") => scanner.tally.saw_done(),
        // Nearly every event is a delta with no counts, and repeats what the first one said about
        // the answer. All before the delta can then go unread.
        (Line::Data, [b'{', .., b'}'])
            if scanner.may_skip_to_delta()
                && let Some(delta) = DELTA.find(value)
                && COUNT.find(value).is_none()
                && FINISH.find(&value[..delta]).is_none() =>
        {
            scanner.feed_from_delta(&value[delta + DELTA.needle().len()..]);
        }
        _ => stream(kind, value, scanner),
    }
    kind
}
