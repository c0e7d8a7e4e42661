//! Gemini's Interactions API.

use serde_json::{Value, json};
use tokenweir_usage::{Api, Endpoint, Operation, Rewrite};

use crate::{INPUT_ESTIMATE, estimated, events, exact, inspect, meter};

const PATH: &str = "/v1beta/interactions";

fn finished() -> Value {
    let usage = json!({
        "total_input_tokens": 100,
        "total_cached_tokens": 40,
        "total_tool_use_tokens": 5,
        "total_output_tokens": 20,
        "total_thought_tokens": 300,
        "total_tokens": 425,
        "input_tokens_by_modality": [{"modality": "audio", "tokens": 64}],
    });
    json!({"id": "v1_a", "model": "gemini-3-pro", "status": "completed", "usage": usage})
}

#[test]
fn interactions_are_made_fetched_and_cancelled_as_responses_are() {
    for (method, path, operation, id) in [
        ("POST", PATH, Operation::Responses, None),
        ("GET", "/v1beta/interactions/v1_a?stream=true", Operation::FetchResponse, Some("v1_a")),
        ("POST", "/v1/interactions/v1_a/cancel", Operation::CancelResponse, Some("v1_a")),
    ] {
        let endpoint = Endpoint::classify(method, path).unwrap();
        assert_eq!((endpoint.api, endpoint.operation), (Api::Gemini, operation));
        assert_eq!(endpoint.response_id.as_deref(), id);
    }
}

#[test]
fn a_request_gives_its_fields_and_takes_another_model() {
    let mut body = json!({
        "model": "gemini-3-pro",
        "input": [{"type": "image", "uri": "https://example.com/a", "resolution": "low"}],
        "stream": true,
        "background": true,
        "previous_interaction_id": "v1_a",
        "generation_config": {"max_output_tokens": 50},
    });
    let request = inspect(PATH, body.to_string()).unwrap();
    assert_eq!((request.input_estimate, request.output_bound), (280, Some(50)));
    assert!(request.stream && request.background);
    assert_eq!(request.previous_response_id.as_deref(), Some("v1_a"));

    let sent =
        Rewrite::new(&request).set_model("g").ask_for_usage().apply(&body.to_string().into());
    body["model"] = json!("g");
    assert_eq!(sent.concat(), body.to_string().as_bytes());
}

#[test]
fn an_answer_is_charged_its_thoughts_and_its_tools_input() {
    let report = meter(Operation::Responses, finished().to_string());
    assert_eq!(exact(&report), (105, 320));
    assert_eq!((report.usage.cache_read_tokens, report.usage.input_audio_tokens), (40, 64));
    assert_eq!(report.usage.reasoning_tokens, 300);
}

#[test]
fn a_stream_is_estimated_until_it_completes() {
    let created = r#"{"interaction":{"id":"v1_a","status":"in_progress"},"event_type":"interaction.created"}"#;
    let delta =
        r#"{"delta":{"type":"text","text":"one two three four five"},"event_type":"step.delta"}"#;
    let completed = json!({"interaction": finished(), "event_type": "interaction.completed"});

    let cut = meter(Operation::Responses, events(&[created, delta]));
    assert_eq!(estimated(&cut), (INPUT_ESTIMATE, 5));
    assert_eq!(cut.response_id.as_deref(), Some("v1_a"));
    let whole = events(&[created, delta, &completed.to_string(), "[DONE]"]);
    assert_eq!(exact(&meter(Operation::Responses, whole)), (105, 320));
}
