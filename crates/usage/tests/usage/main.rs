//! Tests of the public API.

mod answers;
mod compression;
mod endings;
mod endpoints;
mod feedback;
mod guesses;
mod interactions;
mod media;
mod prices;
mod recordings;
mod requests;
mod rerank;
mod sessions;
mod stated_costs;
mod stripping;

use fastrand::Rng;
use tokenweir_usage::{Endpoint, Meter, Operation, Report, Request, RequestError};

const CHAT: &str = "/v1/chat/completions";
const INPUT_ESTIMATE: u64 = 7;

fn inspect(path: &str, body: impl AsRef<[u8]>) -> Result<Request, RequestError> {
    Request::inspect(&Endpoint::classify("POST", path).unwrap(), "application/json", body.as_ref())
}

/// Cuts `bytes` into pieces whose usual size varies from call to call, down to single bytes.
fn split<'a>(mut bytes: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    let longest = 1 << rng.u32(0..13);
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        let (piece, rest) = bytes.split_at(rng.usize(0..=longest).min(bytes.len()));
        pieces.push(piece);
        bytes = rest;
    }
    pieces
}

/// Meters an answer, and checks that splitting it changes nothing.
fn meter_as(operation: Operation, content_type: &str, answer: impl AsRef<[u8]>) -> Report {
    let run = |pieces: &[&[u8]]| {
        let mut meter = Meter::new(operation, INPUT_ESTIMATE, content_type);
        pieces.iter().for_each(|piece| meter.feed(piece));
        meter.finish();
        assert_eq!(meter.usage(), meter.report().usage);
        meter.report()
    };
    let answer = answer.as_ref();
    let whole = run(&[answer]);
    let mut rng = Rng::with_seed(answer.len() as u64);
    for _ in 0..8 {
        assert_eq!(run(&split(answer, &mut rng)), whole, "{}", String::from_utf8_lossy(answer));
    }
    whole
}

fn meter(operation: Operation, answer: impl AsRef<[u8]>) -> Report {
    meter_as(operation, "", answer)
}

fn events(data: &[&str]) -> String {
    data.iter().map(|data| format!("data: {data}\n\n")).collect()
}

/// Input and output, which the provider must have reported.
#[track_caller]
fn exact(report: &Report) -> (u64, u64) {
    assert!(!report.estimated, "{report:?}");
    (report.usage.input_tokens, report.usage.output_tokens)
}

/// Input and output, which must be marked as an estimate.
#[track_caller]
fn estimated(report: &Report) -> (u64, u64) {
    assert!(report.estimated, "{report:?}");
    (report.usage.input_tokens, report.usage.output_tokens)
}

const CHAT_DELTA: &str = r#"{"id":"c1","model":"gpt-4o","choices":[{"index":0,"delta":{"content":"one two three four five "},"finish_reason":null}],"usage":null}"#;
const CHAT_STOP: &str = r#"{"id":"c1","model":"gpt-4o","choices":[{"index":0,"delta":{},"finish_reason":"stop"}],"usage":null}"#;
const CHAT_USAGE: &str = r#"{"id":"c1","model":"gpt-4o","service_tier":"flex","choices":[],"usage":{"prompt_tokens":100,"completion_tokens":50,"total_tokens":150}}"#;

fn chat_stream() -> String {
    events(&[CHAT_DELTA, CHAT_DELTA, CHAT_STOP, CHAT_USAGE, "[DONE]"])
}
