//! Reranking, as vLLM, Jina, Voyage and Cohere offer it.

use serde_json::json;
use tokenweir_usage::Operation;

use crate::{INPUT_ESTIMATE, estimated, exact, inspect, meter};

#[test]
fn a_request_holds_its_query_and_documents_and_no_output() {
    let text = "some words ".repeat(100);
    let body = json!({"model": "m", "query": text, "documents": [text, {"text": text}]});
    for path in ["/rerank", "/v1/rerank", "/v2/rerank"] {
        let request = inspect(path, body.to_string()).unwrap();
        assert!((500..700).contains(&request.input_estimate), "{path}");
        assert_eq!(request.output_bound, Some(0));
    }
}

#[test]
fn an_answer_is_charged_as_input_and_its_documents_are_no_output() {
    for answer in [
        r#"{"results":[{"document":{"text":"a b c"}}],"usage":{"total_tokens":90}}"#,
        r#"{"data":[{"index":0,"document":"a b c"}],"usage":{"total_tokens":90}}"#,
        r#"{"results":[],"meta":{"tokens":{"input_tokens":90}}}"#,
    ] {
        assert_eq!(exact(&meter(Operation::Rerank, answer)), (90, 0), "{answer}");
    }
    let uncounted = r#"{"results":[],"meta":{"billed_units":{"search_units":1}}}"#;
    assert_eq!(estimated(&meter(Operation::Rerank, uncounted)), (INPUT_ESTIMATE, 0));
}
