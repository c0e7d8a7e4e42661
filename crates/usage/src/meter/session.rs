//! Meters a Realtime or Responses WebSocket, message by message.

use std::fmt;

use super::scanner::Scanner;
use super::tally::{Document, Stage, Tally};
use crate::text::tokens;
use crate::{Operation, Progress, Report, Request, RequestError, Usage};

/// With more responses open than this, the output of new ones is counted with the latest.
const OPEN_RESPONSES_MAX: usize = 64;

/// Reads the usage of each response in a Realtime or Responses WebSocket session.
///
/// ```
/// use tokenweir_usage::SessionMeter;
///
/// let mut session = SessionMeter::default();
/// session.server_message(br#"{"type":"response.created","response":{"id":"r1"}}"#);
/// session.server_message(br#"{"type":"response.output_text.delta","response_id":"r1","delta":"Hello"}"#);
/// assert!(session.unfinished()[0].usage.output_tokens > 0);
///
/// let done = br#"{"type":"response.done","response":{"id":"r1","usage":{"input_tokens":9,"output_tokens":2}}}"#;
/// assert_eq!(session.server_message(done).unwrap().usage.total_tokens(), 11);
/// assert!(session.unfinished().is_empty());
/// ```
#[derive(Default)]
pub struct SessionMeter {
    open: Vec<OpenResponse>,
    /// The conversation as of the last response, which the next one reads again.
    context_tokens: u64,
    /// What the client has sent since the last response began.
    new_input_weight: u64,
    /// The client asked for a response, which has not begun yet.
    is_requested: bool,
    /// What all of the provider's messages have shown.
    whole_session: Tally,
}

struct OpenResponse {
    tally: Tally,
    input_estimate: u64,
}

impl OpenResponse {
    fn report(&self) -> Report {
        let (usage, estimated) =
            self.tally.usage(&Document::default(), Operation::Realtime, self.input_estimate);
        self.tally.report(usage, estimated)
    }
}

impl SessionMeter {
    /// Reads a whole message from the client. Returns what it asks for;
    /// [`Rewrite`](crate::Rewrite) can change any model that it names.
    ///
    /// # Errors
    ///
    /// As [`Request::inspect`]. Do not forward such a message.
    pub fn client_message(&mut self, message: &[u8]) -> Result<Request, RequestError> {
        let request = Request::inspect_message(message)?;
        self.new_input_weight = self.new_input_weight.saturating_add(request.input_weight);
        self.is_requested |= request.creates_response;
        Ok(request)
    }

    /// Reads a whole message from the provider. If it ends a response or a transcription, returns
    /// what to charge for that.
    pub fn server_message(&mut self, message: &[u8]) -> Option<Report> {
        let mut scanner = Scanner::default();
        scanner.feed(message);
        scanner.end_event();
        let mut tally = scanner.tally;
        self.whole_session.follow(&tally);
        match tally.stage {
            Stage::Other if tally.has_counts() => {
                Some(OpenResponse { tally, input_estimate: 0 }.report())
            }
            Stage::Other => None,
            Stage::Error => {
                self.is_requested = false;
                None
            }
            Stage::Running => {
                match self.position(&tally) {
                    Some(index) => self.open[index].tally.add_output(&tally),
                    None => {
                        let input_estimate = self.begin();
                        self.open.push(OpenResponse { tally, input_estimate });
                    }
                }
                None
            }
            Stage::Ended => {
                let input_estimate =
                    match self.position(&tally).map(|index| self.open.remove(index)) {
                        Some(open) if tally.has_counts() => open.input_estimate,
                        Some(open) => {
                            tally.add_output(&open.tally);
                            open.input_estimate
                        }
                        None => self.begin(),
                    };
                let report = OpenResponse { tally, input_estimate }.report();
                self.context_tokens = report.usage.total_tokens();
                Some(report)
            }
        }
    }

    /// Estimates of the responses that were asked for and have not ended: what to charge if the
    /// session is cut off now.
    pub fn unfinished(&self) -> Vec<Report> {
        let requested = self
            .is_requested
            .then(|| Report { estimated: true, ..Usage::new(self.next_input(), 0).into() });
        self.open.iter().map(OpenResponse::report).chain(requested).collect()
    }

    /// How far the provider's messages have come, taken as one answer. It knows of no counts.
    pub fn progress(&self) -> Progress {
        self.whole_session.progress(&Document::default())
    }

    fn next_input(&self) -> u64 {
        self.context_tokens.saturating_add(tokens(self.new_input_weight))
    }

    /// Notes that a response has begun, and returns its input estimate.
    fn begin(&mut self) -> u64 {
        self.context_tokens = self.next_input();
        self.new_input_weight = 0;
        self.is_requested = false;
        self.context_tokens
    }

    /// The open response that an event belongs to: the one it names, or else the latest.
    fn position(&self, event: &Tally) -> Option<usize> {
        let named = self.open.iter().rposition(|open| {
            event.id.is_none() || open.tally.id.is_none() || open.tally.id == event.id
        });
        named.or((self.open.len() == OPEN_RESPONSES_MAX).then_some(OPEN_RESPONSES_MAX - 1))
    }
}

impl fmt::Debug for SessionMeter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionMeter")
            .field("open_responses", &self.open.len())
            .finish_non_exhaustive()
    }
}
