use serde_json::json;

use crate::timed::Timed;

const COUNT_ALL: &str = "rules: [{ user_path: /, period: day, max_requests: 99, max_tokens: 999 }]";

#[tokio::test]
async fn a_wrong_field_is_named_and_nothing_is_charged() {
    let api = Timed::start(COUNT_ALL).await;
    let wrong_anywhere = [
        (json!({"user_pth": "/a"}), "user_pth"),
        (json!({"user_path": 7}), "user_path"),
        (json!({"user_path": "/a/../b"}), "user_path"),
        (json!({"user_path": "/a\nb"}), "user_path"),
        (json!({"user_path": "a".repeat(1025)}), "user_path"),
        (json!({"category": "ai"}), "caller"),
        (json!({"input_tokens": -1}), "input_tokens"),
        (json!({"input_tokens": 1.5}), "input_tokens"),
        (json!({"input_tokens": "10"}), "input_tokens"),
        (json!({"input_tokens": (1_u64 << 53) + 1}), "input_tokens"),
        (json!({"input_tokens": 1e30}), "input_tokens"),
    ];
    let mut cases: Vec<_> = ["acquire", "check", "record"]
        .into_iter()
        .flat_map(|call| wrong_anywhere.clone().map(|(body, field)| (call, body, field)))
        .collect();
    cases.extend([
        ("acquire", json!({"lease_seconds": 0}), "lease_seconds"),
        ("acquire", json!({"lease_seconds": 86_401}), "lease_seconds"),
        ("acquire", json!({"max_wait_seconds": -1}), "max_wait_seconds"),
        ("acquire", json!({"output_tokens": 1}), "output_tokens"),
        ("record", json!({"cost": -0.1}), "cost"),
        ("record", json!({"input_tokens": 1, "cache_read_tokens": 2}), "input_tokens"),
        ("record", json!({"input_tokens": 1, "idempotency_key": ""}), "idempotency_key"),
        ("settle", json!({"input_tokens": 1}), "reservation"),
        ("settle", json!({"reservation": 1}), "reservation"),
        ("renew", json!({}), "reservation"),
    ]);
    for (call, body, field) in cases {
        let reply = api.post(call, body).await;
        assert!(reply.error(400)["message"].as_str().unwrap().contains(field), "{call} {reply:?}");
    }
    let status = api.status("").await;
    assert_eq!([&status["requests_used"], &status["tokens_used"], &status["in_flight"]], [0, 0, 0]);
}

#[tokio::test]
async fn a_body_that_is_not_one_json_object_is_refused() {
    let api = Timed::start(COUNT_ALL).await;
    let nested = format!(r#"{{"user_path":{}"#, "[".repeat(50_000));
    let bodies: [&[u8]; 9] = [
        b"",
        b"null",
        b"[[]]",
        b"{",
        b"{} {}",
        b"user_path=/a",
        b"{\"user_path\":\"/\xFF\"}",
        br#"{"user_path":"/a","user_path":"/b"}"#,
        nested.as_bytes(),
    ];
    for body in bodies {
        api.send("POST", "/api/v1/acquire", body.to_vec()).await.error(400);
        api.send("PUT", "/api/v1/rules", body.to_vec()).await.error(400);
    }
    assert_eq!(api.status("").await["requests_used"], 0);
}

#[tokio::test]
async fn json_as_other_tools_write_it_is_accepted() {
    let api = Timed::start(COUNT_ALL).await;
    let body = "\u{FEFF}\r\n{\"user_path\": \"\\/a\", \"model\": null, \"input_tokens\": 1.0e2, \
                \"lease_seconds\": null}\r\n";
    api.send("POST", "/api/v1/acquire", body).await.ok();
    assert_eq!(api.status("").await["tokens_held"], 100);
}

#[tokio::test]
async fn a_wrong_query_is_refused() {
    let api = Timed::start(COUNT_ALL).await;
    for (call, field) in [
        ("status?path=/a", "path"),
        ("status?user_path=/a/..", "user_path"),
        ("status?user_path=/a&limit=1", "limit"),
        ("rules?limit=0", "limit"),
        ("rules?after=nonsense", "after"),
    ] {
        assert_eq!(api.get(call).await.error(400)["field"], field);
    }
    api.post("acquire?user_path=/a", json!({})).await.error(400);
}
