//! Answers in the vendors' formats. Each says "Hello there" and uses 100 tokens in and 50 out,
//! or 100 in all where there is no output.

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{Script, Seen};

pub fn answer(seen: &Seen) -> Script {
    if let Some(key) = seen.headers.get("sec-websocket-key") {
        return Script::new(101, "text/plain", [""])
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-accept", &derive_accept_key(key.as_bytes()));
    }
    let (path, asked) = (seen.target.split('?').next().unwrap(), seen.json());
    let (model, streams) = (&asked["model"], asked["stream"] == true);
    let usage = json!({"input_tokens": 100, "output_tokens": 50, "total_tokens": 150});
    let whole = match path.rsplit(['/', ':']).next().unwrap() {
        "completions" if streams => return chat_stream(&asked),
        "completions" => chat(model, 100, 50),
        "responses" if streams => return events(response_events(model)),
        "responses" | "compact" => response(model, "completed"),
        "messages" if streams => {
            let start = json!({"input_tokens": 100, "output_tokens": 1});
            return message_stream(model, start, json!({"output_tokens": 50}));
        }
        "messages" => message(model, json!({"input_tokens": 100, "output_tokens": 50})),
        "generateContent" => generated("Hello there", true),
        "streamGenerateContent" => {
            let chunks = [generated("Hello", false), generated(" there", true)];
            return Script::new(200, SSE, chunks.map(|chunk| format!("data: {chunk}\r\n\r\n")));
        }
        "embeddings" => json!({
            "object": "list", "model": model, "usage": {"prompt_tokens": 100, "total_tokens": 100},
            "data": [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}],
        }),
        "embedContent" | "batchEmbedContents" => {
            json!({"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": 100}})
        }
        "transcriptions" | "translations" => json!({"text": "Hello there", "usage": usage}),
        "generations" | "edits" => json!({"data": [{"b64_json": "AAAA"}], "usage": usage}),
        "speech" => {
            let delta = json!({"type": "speech.audio.delta", "audio": "AAAA"});
            return events([delta, json!({"type": "speech.audio.done", "usage": usage})]);
        }
        "count_tokens" | "input_tokens" => json!({"input_tokens": 100}),
        "countTokens" => json!({"totalTokens": 100}),
        _ => json!({"object": "list", "data": []}),
    };
    Script::json(200, &whole)
}

const SSE: &str = "text/event-stream";

pub fn chat(model: &Value, input: u64, output: u64) -> Value {
    let message = json!({"role": "assistant", "content": "Hello there"});
    json!({
        "id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output},
    })
}

/// Three chunks, the usage if it is asked for, and `[DONE]`.
fn chat_stream(asked: &Value) -> Script {
    let chunk = |choices: Value, usage: &Value| {
        let chunk = json!({
            "id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1,
            "model": asked["model"], "choices": choices, "usage": usage,
        });
        format!("data: {chunk}\n\n")
    };
    let choice = |delta: Value, reason: Option<&str>| {
        chunk(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), &Value::Null)
    };
    let mut chunks = vec![
        choice(json!({"role": "assistant", "content": "Hello"}), None),
        choice(json!({"content": " there"}), None),
        choice(json!({}), Some("stop")),
    ];
    if asked["stream_options"]["include_usage"] == true {
        chunks.push(chunk(json!([]), &chat(&Value::Null, 100, 50)["usage"]));
    }
    chunks.push("data: [DONE]\n\n".to_owned());
    Script::new(200, SSE, chunks)
}

/// The response `resp_1`, which has output and usage once it is completed.
pub fn response(model: &Value, status: &str) -> Value {
    let mut response = json!({
        "id": "resp_1", "object": "response", "created_at": 1, "model": model, "status": status,
        "output": [], "usage": null,
    });
    if status == "completed" {
        let content = json!([{"type": "output_text", "text": "Hello there", "annotations": []}]);
        response["output"] =
            json!([{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]);
        response["usage"] = json!({"input_tokens": 100, "output_tokens": 50, "total_tokens": 150});
    }
    response
}

pub fn response_events(model: &Value) -> Vec<Value> {
    vec![
        json!({"type": "response.created", "response": response(model, "in_progress")}),
        json!({"type": "response.output_text.delta", "delta": "Hello there"}),
        json!({"type": "response.completed", "response": response(model, "completed")}),
    ]
}

pub fn message(model: &Value, usage: Value) -> Value {
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": model, "usage": usage,
        "content": [{"type": "text", "text": "Hello there"}], "stop_reason": "end_turn",
    })
}

pub fn message_stream(model: &Value, first_usage: Value, last_usage: Value) -> Script {
    let mut start = message(model, first_usage);
    (start["content"], start["stop_reason"]) = (json!([]), Value::Null);
    events([
        json!({"type": "message_start", "message": start}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello there"}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last_usage}),
        json!({"type": "message_stop"}),
    ])
}

fn generated(text: &str, is_last: bool) -> Value {
    let content = json!({"role": "model", "parts": [{"text": text}]});
    let output = if is_last { 50 } else { 1 };
    json!({
        "candidates": [{"content": content, "finishReason": is_last.then_some("STOP")}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": output, "totalTokenCount": 100 + output},
    })
}

/// Server-sent events that are named by their `type`.
pub fn events(events: impl IntoIterator<Item = Value>) -> Script {
    let frame =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    Script::new(200, SSE, events.into_iter().map(frame))
}
