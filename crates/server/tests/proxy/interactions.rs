//! Gemini's interactions, which are kept and charged as responses are.

use serde_json::json;

use crate::common::stand_in::Script;
use crate::gateway::{ALICE, BOB, Gateway, call};

#[tokio::test]
async fn an_interaction_is_charged_once_and_is_its_callers_alone() {
    const CREATE: &str = "/v1beta/interactions";
    const FETCH: &str = "/v1beta/interactions/v1_a";
    let gateway = Gateway::start("");
    let usage =
        json!({"total_input_tokens": 100, "total_output_tokens": 20, "total_thought_tokens": 30});
    let answer = json!({"id": "v1_a", "status": "completed", "usage": usage});
    gateway.provider.always(Script::json(200, &answer));

    gateway.ask(CREATE, json!({"model": "gemini-2.5-flash", "input": "Hi"})).await.expect(200);
    assert_eq!(gateway.provider.last().target, CREATE);
    gateway.send(call("GET", FETCH, ALICE), "").await.expect(200);
    assert_eq!(gateway.tokens().await, 150);

    gateway.send(call("GET", FETCH, BOB), "").await.expect(404);
    let continued = json!({"model": "gemini-2.5-flash", "previous_interaction_id": "v1_a"});
    gateway.send(call("POST", CREATE, BOB), continued.to_string()).await.expect(404);
}
