use bytes::Bytes;
use serde_json::{Value, json};
use tokenweir_fuzz::Rng;
use tokenweir_usage::{Meter, Operation, Report, SessionMeter};

use super::json::{members, valid};

pub const EXAMPLES: &[&str] = &[
    r#"{"id":"a\u00e9","choices":[{"message":{"content":"a\n\ud83d\ude00","usage":{"prompt_tokens":1}}}],"x":[1,"]"],"usage":{"prompt_tokens":12,"completion_tokens":5},"y":{}}"#,
    r#"{"usage":null,"usages":{"prompt_tokens":3},"usage":{"prompt_tokens":7,"completion_tokens":1e1},"model":"m"}"#,
    r#"[{"candidates":[{"content":{"parts":[{"text":"a"}]}}],"usageMetadata":{"promptTokenCount":3,"totalTokenCount":9}},{"eval_count":3}]"#,
    r#"{"type":"response.done","response":{"id":"r","status":"completed","output":[{"type":"web_search_call","svg_usage":{"input_tokens":1}}],"tool_usage":{"image_gen":{"output_tokens":2}},"usage":{"input_tokens":3}}}"#,
    concat!(
        "data: {\"model\":\"m\",\"choices\":[{\"delta\":{\"content\":\"one\"}}],\"usage\":null}\n\n",
        ": ping\r\n\r\n",
        "data: {\"choices\":[{\"delta\":{\"content\":\"two\"},\"finish_reason\":\"stop\"}]}\n\n",
        "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":2}}\r\n\r\n",
        "data: [DONE]\n\n",
    ),
    concat!(
        "event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":5,\"output_tokens\":1}}}\n\n",
        "event: content_block_delta\ndata: {\"delta\":{\"text\":\"a\"}}\n\n",
        "data: {\"usage\":{\"output_tokens\":8,\ndata: \"iterations\":[{\"type\":\"compaction\",\"input_tokens\":2}]}}\n\n",
    ),
];

/// The report and the bytes for the client, if the answer comes in pieces of up to `longest`.
fn relay(operation: Operation, mut answer: &[u8], longest: Option<usize>) -> (Report, Vec<u8>) {
    let (mut meter, mut sent) = (Meter::new(operation, 7, ""), Vec::new());
    let mut rng = Rng::with_seed(answer.len() as u64);
    meter.strip_usage_chunk();
    while !answer.is_empty() {
        let length = longest.map_or(usize::MAX, |longest| rng.usize(..=longest));
        let (piece, rest) = answer.split_at(length.min(answer.len()));
        sent.extend_from_slice(&meter.forward(Bytes::copy_from_slice(piece)));
        answer = rest;
    }
    sent.extend_from_slice(&meter.finish());
    assert_eq!(meter.usage(), meter.report().usage);
    (meter.report(), sent)
}

fn counts(answer: &[u8]) -> (u64, u64) {
    let Report { usage, .. } = relay(Operation::Chat, answer, Some(64)).0;
    (usage.input_tokens, usage.output_tokens)
}

pub fn splits_change_nothing(answer: &[u8]) -> bool {
    let operations = [Operation::Chat, Operation::Responses, Operation::Transcription];
    let operation = operations[answer.len() % operations.len()];
    let (report, sent) = relay(operation, answer, None);
    for longest in [1, 16, 2000] {
        let split = relay(operation, answer, Some(longest));
        assert_eq!(split.0, report);
        assert!(split.1 == sent, "{}\n{}", split.1.escape_ascii(), sent.escape_ascii());
    }
    let mut left = answer.iter();
    assert!(sent.iter().all(|byte| left.any(|other| other == byte)), "bytes were made up");
    if !answer.windows(5).any(|word| word == b"data:") {
        assert!(sent == answer, "only events are left out");
    }
    SessionMeter::default().server_message(answer);
    true
}

/// Compares answers whose only counts are a prompt's and a completion's.
pub fn usage_agrees(answer: &[u8]) -> bool {
    const OTHER_COUNTS: [&str; 9] = [
        "usageMetadata",
        "eval_count",
        "prompt_eval_count",
        "response",
        "x_groq",
        "message",
        "tool_usage",
        "svg_usage",
        "output",
    ];
    let expected = || {
        let members = members(valid(answer)?)?;
        let is_plain = |(key, value): &(String, &str)| {
            !OTHER_COUNTS.contains(&key.as_str()) && key != "status" && !value.contains("svg")
        };
        let mut usages = members.iter().filter(|(key, value)| key == "usage" && *value != "null");
        let usage: Value = serde_json::from_str(usages.next()?.1).ok()?;
        let count = |name| {
            usage[name].as_f64().filter(|count| (1.0..1e9).contains(count) && count.fract() == 0.0)
        };
        let counts = (count("prompt_tokens")? as u64, count("completion_tokens")? as u64);
        let is_alone = usages.next().is_none() && usage.as_object()?.len() == 2;
        (is_alone && members.iter().all(is_plain)).then_some(counts)
    };
    expected().inspect(|expected| assert_eq!(counts(answer), *expected)).is_some()
}

/// Puts the bytes in an answer as text and, if they are JSON, as values that mean nothing.
pub fn usage_outlasts(bytes: &[u8]) -> bool {
    let text = json!(String::from_utf8_lossy(bytes));
    let value = valid(bytes).unwrap_or("0").replace(['\r', '\n'], " ");
    let usage = r#""usage":{"prompt_tokens":12,"completion_tokens":5}"#;
    let choice = format!(
        r#"{{"x":{value},"delta":{{"content":{text},"args":{value}}},"finish_reason":"stop"}}"#
    );
    let whole = format!(r#"{{"model":"m","x":{value},"choices":[{choice}],{usage},"y":{value}}}"#);
    let delta = format!(r#"data: {{"model":"m","choices":[{choice}]}}"#);
    for answer in [format!("{delta}\n\n{delta}\n\ndata: {whole}\n\n"), whole] {
        assert_eq!(counts(answer.as_bytes()), (12, 5));
    }
    valid(bytes).is_some()
}
