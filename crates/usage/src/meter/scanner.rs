//! Follows JSON that arrives in pieces, keeping only the few values that the layout names.
//!
//! It does not validate: an answer is passed on whatever it holds, and is metered as far as it
//! makes sense.

use smallvec::SmallVec;

use super::layout::{Part, Role};
use super::tally::{Document, Tally};
use crate::search::{array_stop, string_stop};
use crate::text::{unescape, weigh};
use crate::{Operation, Progress, Report, Usage};

/// Nothing that we need lies deeper.
const DEPTH_MAX: usize = 32;
/// No key of the layout is this long.
const KEY_BYTES_MAX: usize = 24;
const CAPTURE_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone, Default)]
pub(super) struct Scanner {
    pub tally: Tally,
    /// The JSON is the whole answer, not one of its events.
    pub is_whole_answer: bool,
    document: Document,
    frames: SmallVec<[Frame; 8]>,
    /// The levels that are open beyond `DEPTH_MAX`.
    excess_depth: usize,
    /// The role of the value that comes next, or is being read.
    role: Role,
    expects_key: bool,
    in_string: bool,
    /// What has come of an unfinished escape, after its backslash.
    escape: Option<SmallVec<[u8; 8]>>,
    /// The start of a key that a chunk left unfinished.
    key: SmallVec<[u8; KEY_BYTES_MAX]>,
    capture: Option<Capture>,
    captured: Vec<u8>,
    usage_only: bool,
}

#[derive(Clone, Copy)]
struct Frame {
    role: Role,
    is_array: bool,
}

/// A member's value that is being kept. It ends at the next comma or brace at its depth.
#[derive(Clone, Copy)]
struct Capture {
    role: Role,
    depth: usize,
    /// Where its unsaved bytes start in the current chunk.
    from: usize,
}

impl Scanner {
    pub fn feed(&mut self, chunk: &[u8]) {
        self.scan(chunk, |_| false);
    }

    /// Whether the answer has described itself and begun its output, and no document is open.
    pub fn may_skip_to_delta(&self) -> bool {
        self.frames.is_empty() && !self.in_string && self.tally.is_under_way()
    }

    /// Reads an event from the value of its `delta` to the end of the object that holds it.
    pub fn feed_from_delta(&mut self, rest: &[u8]) {
        self.frames.push(Frame { role: Role::Choices, is_array: false });
        self.role = Role::Text(Part::Piece);
        self.expects_key = false;
        self.scan(rest, |scanner| scanner.frames.is_empty());
        self.end_event();
    }

    /// Drops whatever a broken event left open. Returns whether the event held only usage.
    pub fn end_event(&mut self) -> bool {
        if !self.frames.is_empty() || self.in_string {
            self.end_document();
            *self = Self { tally: std::mem::take(&mut self.tally), ..Self::default() };
        }
        std::mem::take(&mut self.usage_only)
    }

    /// The counts so far, and whether they are estimated.
    pub fn usage(&self, operation: Operation, input_estimate: u64) -> (Usage, bool) {
        self.tally.usage(&self.document, operation, input_estimate)
    }

    pub fn progress(&self) -> Progress {
        self.tally.progress(&self.document)
    }

    pub fn report(&self, operation: Operation, input_estimate: u64) -> Report {
        let (usage, estimated) = self.usage(operation, input_estimate);
        self.tally.report(usage, estimated)
    }

    #[inline]
    fn scan(&mut self, chunk: &[u8], is_done: impl Fn(&Self) -> bool) {
        let mut at = 0;
        while at < chunk.len() && !is_done(self) {
            if self.in_string {
                at += self.string(&chunk[at..]);
                continue;
            }
            match chunk[at] {
                b'"' => self.open_string(),
                b':' if self.role.is_captured() && self.capture.is_none() => {
                    self.capture =
                        Some(Capture { role: self.role, depth: self.frames.len(), from: at + 1 });
                    self.role = Role::Ignored;
                }
                b'{' => self.open(false),
                b'[' => self.open(true),
                b'}' | b']' => {
                    self.end_capture(&chunk[..at]);
                    self.close();
                    // An object is complete at its own brace, even if nothing follows.
                    self.end_capture(&chunk[..=at]);
                }
                b',' if self.in_object() => {
                    self.end_capture(&chunk[..at]);
                    self.expects_key = true;
                }
                _ if self.in_object() => {}
                _ => at += array_stop(&chunk[at + 1..]).unwrap_or(chunk.len() - at - 1),
            }
            at += 1;
        }
        if let Some(capture) = &mut self.capture {
            keep(&mut self.captured, &chunk[std::mem::take(&mut capture.from)..]);
        }
    }

    fn in_object(&self) -> bool {
        self.frames.last().is_some_and(|frame| !frame.is_array)
    }

    fn open(&mut self, is_array: bool) {
        if self.frames.is_empty() {
            self.role = Role::Root;
        }
        self.document.saw_structure(self.role, is_array);
        if self.frames.len() == DEPTH_MAX {
            self.excess_depth += 1;
            self.role = Role::Ignored;
        } else {
            self.frames.push(Frame { role: self.role, is_array });
            self.expects_key = !is_array;
        }
    }

    fn close(&mut self) {
        if self.excess_depth > 0 {
            self.excess_depth -= 1;
            return;
        }
        let Some(closed) = self.frames.pop() else {
            return;
        };
        self.expects_key = false;
        self.role = self
            .frames
            .last()
            .filter(|frame| frame.is_array)
            .map_or(Role::Ignored, |frame| frame.role);
        if self.frames.is_empty() || closed.role == Role::Root {
            self.end_document();
        }
        if self.frames.is_empty() && self.is_whole_answer {
            self.tally.saw_done();
        }
    }

    fn end_document(&mut self) {
        self.usage_only = self.document.is_usage_only();
        self.tally.absorb(&std::mem::take(&mut self.document));
    }

    /// Reads the captured value if it ends with `chunk`.
    #[inline]
    fn end_capture(&mut self, chunk: &[u8]) {
        let Some(capture) = self.capture.take_if(|capture| capture.depth == self.frames.len())
        else {
            return;
        };
        let mut value = &chunk[capture.from..];
        if !self.captured.is_empty() {
            keep(&mut self.captured, value);
            value = &self.captured;
        }
        if value.len() <= CAPTURE_BYTES_MAX {
            self.tally.saw_value(&mut self.document, capture.role, value.trim_ascii());
        }
        self.captured.clear();
    }

    fn open_string(&mut self) {
        self.in_string = true;
        if !self.expects_key {
            self.document.saw_string(self.role);
        }
    }

    /// Reads on in a string, and returns how many bytes it took.
    #[inline]
    fn string(&mut self, bytes: &[u8]) -> usize {
        if let Some(escape) = &mut self.escape {
            escape.push(bytes[0]);
            if escape[0] != b'u' || escape.len() == 5 {
                let character = unescape(escape);
                self.escape = None;
                self.characters(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            return 1;
        }
        let length = string_stop(bytes).unwrap_or(bytes.len());
        let run = &bytes[..length];
        let stop = bytes.get(length);
        match stop {
            Some(b'"') => self.in_string = false,
            Some(b'\\') => self.escape = Some(SmallVec::new()),
            _ => {}
        }
        self.characters(run);
        length + usize::from(stop.is_some())
    }

    #[inline]
    fn characters(&mut self, run: &[u8]) {
        if self.expects_key {
            self.read_key(run);
        } else {
            self.document.saw_characters(self.role, || weigh(run));
        }
    }

    #[inline]
    fn read_key(&mut self, run: &[u8]) {
        if self.in_string || !self.key.is_empty() {
            self.key.extend_from_slice(&run[..run.len().min(KEY_BYTES_MAX - self.key.len())]);
        }
        if !self.in_string {
            let key = if self.key.is_empty() { run } else { &self.key };
            let object = self.frames.last().filter(|_| self.excess_depth == 0);
            self.role = object.map_or(Role::Ignored, |object| object.role.member(key));
            self.expects_key = false;
            self.key.clear();
        }
    }
}

/// Keeps one byte past the bound, by which a value that was cut is known.
fn keep(captured: &mut Vec<u8>, bytes: &[u8]) {
    captured.extend_from_slice(&bytes[..bytes.len().min(CAPTURE_BYTES_MAX + 1 - captured.len())]);
}
