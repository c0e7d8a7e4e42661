//! Takes the usage-only event out of a stream, and delays no complete event.

use bytes::Bytes;

use super::body::Body;
use super::events::Verdict;

/// An incomplete event longer than this is not the usage chunk, and need not wait.
const HELD_BYTES_MAX: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Stripper {
    /// The start of an event whose verdict is not in.
    held: Vec<u8>,
    /// Part of the current event has gone out, so all of it must.
    passing: bool,
    /// The last event went out, and so must an LF that completes its CRLF.
    kept_last: bool,
}

impl Stripper {
    pub fn forward(&mut self, chunk: Bytes, body: &mut Body) -> Bytes {
        // The output is `copied`, then `chunk[run..judged]`. Mostly nothing needs copying.
        let mut copied = Vec::new();
        let mut run = 0;
        let mut judged = 0;
        body.feed(&chunk, |end, verdict| {
            let is_line_feed = self.held.is_empty() && chunk[judged..end] == *b"\n";
            self.kept_last =
                verdict == Verdict::Keep || self.passing || (is_line_feed && self.kept_last);
            if self.kept_last {
                copied.append(&mut self.held);
            } else {
                self.held.clear();
                copied.extend_from_slice(&chunk[run..judged]);
                run = end;
            }
            self.passing = false;
            judged = end;
        });

        self.passing |= self.held.len() + chunk.len() - judged > HELD_BYTES_MAX;
        if self.passing {
            copied.append(&mut self.held);
            judged = chunk.len();
        }
        self.held.extend_from_slice(&chunk[judged..]);
        if !copied.is_empty() {
            copied.extend_from_slice(&chunk[run..judged]);
            copied.into()
        } else if judged - run == chunk.len() {
            chunk
        } else {
            chunk.slice(run..judged)
        }
    }

    pub fn finish(&mut self, verdict: Verdict) -> Bytes {
        let held = std::mem::take(&mut self.held);
        if verdict == Verdict::Keep { held.into() } else { Bytes::new() }
    }
}
