//! What answers are charged.

use std::io::Write;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::common::stand_in::{Script, Step, vendor};
use crate::gateway::{ALICE, CHAT, GENERATE, Gateway, MESSAGES, RESPONSES, call, post, prompt};

#[tokio::test]
async fn every_api_is_charged_its_usage_streamed_or_not() {
    let gateway = Gateway::start("");
    let mut expected = 0;
    for (path, tokens) in [
        (CHAT, 150),
        ("/chat/completions", 150),
        ("/v1/completions", 150),
        (RESPONSES, 150),
        ("/v1/responses/compact", 150),
        ("/v1/embeddings", 100),
        ("/v1/audio/speech", 150),
        ("/v1/images/generations", 150),
        ("/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21", 150),
        ("/openai/v1/responses", 150),
        ("/v1/messages?beta=true", 150),
        (GENERATE, 150),
        ("/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse", 150),
        ("/v1beta/models/gemini-embedding-001:batchEmbedContents", 100),
        ("/v1/responses/input_tokens", 0),
        ("/v1/messages/count_tokens", 0),
        ("/v1beta/models/gemini-2.5-flash:countTokens", 0),
    ] {
        for stream in [false, true] {
            gateway.ask(path, json!({"stream": stream})).await.expect(200);
            expected += tokens;
            assert_eq!(gateway.tokens().await, expected, "{path}, stream: {stream}");
        }
    }
    gateway.send(call("GET", "/v1/models", ALICE), "").await.expect(200);
    assert_eq!(gateway.used("all").await, (28, expected));
}

#[tokio::test]
async fn a_form_upload_is_metered_and_loses_only_its_prefix() {
    let gateway = Gateway::start("");
    let form = |model: &str| {
        let field = "--b\r\nContent-Disposition: form-data; name=";
        format!(
            "{field}\"model\"\r\n\r\n{model}\r\n{field}\"file\"; filename=\"a.wav\"\r\n\r\nRIFF\r\n--b--\r\n"
        )
    };
    let request = call("POST", "/v1/audio/transcriptions", ALICE)
        .header("content-type", "multipart/form-data; boundary=b");
    gateway.send(request, form("openai/gpt-4o-transcribe")).await.expect(200);
    let seen = gateway.provider.last();
    assert_eq!(seen.body, form("gpt-4o-transcribe"));
    assert_eq!(seen.headers["content-type"], "multipart/form-data; boundary=b");
    assert_eq!(gateway.tokens().await, 150);
}

#[tokio::test]
async fn usage_is_asked_for_and_shown_only_to_clients_that_asked() {
    let gateway = Gateway::start("");
    let options =
        [Value::Null, json!({}), json!({"include_usage": false}), json!({"include_usage": true})];
    for (index, options) in options.into_iter().enumerate() {
        let mut body = prompt(json!({"stream": true}));
        if !options.is_null() {
            body["stream_options"] = options;
        }
        let answer = gateway.send(post(CHAT), body.to_string()).await.expect(200);
        let mut seen = gateway.provider.last();
        assert_eq!(seen.json()["stream_options"]["include_usage"], true);
        seen.body = body.to_string().into();
        assert_eq!(answer.body, vendor::answer(&seen).bytes(), "as with no proxy: {body}");
        assert_eq!(gateway.tokens().await, 150 * (index as u64 + 1));
    }
}

#[tokio::test]
async fn a_provider_that_refuses_stream_options_is_not_sent_them() {
    let gateway =
        Gateway::start("providers: [{ name: old, api: openai, url: $URL, ask_for_usage: false }]");
    gateway.ask(CHAT, json!({"stream": true})).await.expect(200);
    assert_eq!(gateway.provider.last().json(), prompt(json!({"stream": true})));
    assert!((5..50).contains(&gateway.tokens().await));
}

#[tokio::test]
async fn anthropic_counts_are_replaced_by_later_ones_and_caches_are_added() {
    let gateway = Gateway::start("");
    let repeated =
        |output| json!({"input_tokens": 9, "cache_read_input_tokens": 1, "output_tokens": output});
    gateway.provider.always(vendor::message_stream(&json!("m"), repeated(1), repeated(16)));
    gateway.ask(MESSAGES, json!({"stream": true})).await.expect(200);
    assert_eq!(gateway.tokens().await, 26);

    let last =
        json!({"input_tokens": 4522, "cache_creation_input_tokens": 4511, "output_tokens": 5});
    let first = json!({"input_tokens": 0, "output_tokens": 0});
    gateway.provider.always(vendor::message_stream(&json!("m"), first, last));
    gateway.ask(MESSAGES, json!({"stream": true})).await.expect(200);
    assert_eq!(gateway.tokens().await, 26 + 9038);
}

#[tokio::test]
async fn cache_reads_can_be_left_out_of_a_cap() {
    for (count_cached, passing) in [(true, 1), (false, 5)] {
        let gateway = Gateway::start(&format!(
            "rules:\n  - {{ user_path: /team, period: $LONG, max_tokens: 10000, count_cached: {count_cached} }}"
        ));
        let mut answer = vendor::chat(&json!("gpt-4o"), 9_900, 100);
        answer["usage"]["prompt_tokens_details"] = json!({"cached_tokens": 8_000});
        gateway.provider.always(Script::json(200, &answer));
        for call in 0..7 {
            gateway.ask(CHAT, json!({})).await.expect(if call < passing { 200 } else { 429 });
        }
    }
}

#[tokio::test]
async fn cost_is_charged_and_a_model_with_no_price_is_never_free() {
    let gateway = Gateway::start(
        "prices: { house: { input: 1000, output: 2000 } }
rules:
  - { user_path: /team, name: money, period: $LONG, max_cost: 0.4 }",
    );
    let refusal = gateway.ask(CHAT, json!({"model": "unheard-of"})).await.expect(403);
    assert!(refusal.text().contains("fallback_price"));
    gateway.send(post("/v1/images/generations"), r#"{"prompt":"a cat"}"#).await.expect(403);
    gateway.ask("/v1/responses/input_tokens", json!({"model": "unheard-of"})).await.expect(200);

    for _ in 0..2 {
        gateway.ask(CHAT, json!({"model": "openai/House"})).await.expect(200);
    }
    assert_eq!(gateway.status("money").await["cost_used"], 0.4);
    gateway.ask(CHAT, json!({"model": "house"})).await.expect(429);
}

#[tokio::test]
async fn a_success_with_no_usage_is_relayed_and_estimated() {
    let gateway = Gateway::start("");
    let mut bare = vendor::chat(&json!("gpt-4o"), 0, 0);
    bare["usage"].take();
    let mut before = 0;
    for script in [
        Script::json(200, &bare),
        Script::new(200, "application/json", ["<html>", "not JSON"]),
        Script::new(200, "application/json", [&b"\xff\x00"[..]]).header("content-encoding", "odd"),
    ] {
        gateway.provider.always(script.clone());
        let answer = gateway.ask(CHAT, json!({"max_tokens": 9_000})).await.expect(200);
        assert_eq!(answer.body, script.bytes());
        let now = gateway.tokens().await;
        assert!((5..50).contains(&(now - before)), "{now} after {before}");
        before = now;
    }
}

#[tokio::test]
async fn any_other_answer_is_relayed_and_costs_no_tokens() {
    let gateway = Gateway::start("");
    for status in [400, 404, 429, 500, 529] {
        let script =
            Script::json(status, &vendor::chat(&json!("m"), 9, 9)).header("retry-after", "7");
        gateway.provider.always(script.clone());
        let answer = gateway.ask(CHAT, json!({"stream": true})).await.expect(status);
        assert_eq!((answer.header("retry-after"), &answer.body), ("7", &script.bytes()));
    }
    assert_eq!(gateway.used("all").await, (2, 0), "a budget gets back those that were not served");
}

#[tokio::test]
async fn a_stream_that_the_provider_cuts_is_cut_for_the_client_and_charged_what_came() {
    let gateway = Gateway::start("");
    gateway.provider.behave(|seen| vendor::answer(seen).interrupted(3, Step::Break));
    let answer = gateway.ask(MESSAGES, json!({"stream": true, "max_tokens": 9_000})).await;
    assert!(!answer.is_whole && answer.text().contains("Hello there"));
    assert!((101..110).contains(&gateway.tokens().await));
}

#[tokio::test]
async fn compressed_requests_and_answers_are_read() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let gateway = Gateway::start("max_body: 100000");
    let packed = gzip(vendor::chat(&json!("m"), 100, 50).to_string().as_bytes());
    let script = Script::new(200, "application/json", [packed.clone()]);
    gateway.provider.always(script.header("content-encoding", "gzip"));
    let send = |encoding, body| gateway.send(post(CHAT).header("content-encoding", encoding), body);

    let body = prompt(json!({})).to_string().into_bytes();
    for (encoding, sent) in
        [("gzip", gzip(&body)), ("zstd", zstd::encode_all(&body[..], 0).unwrap())]
    {
        assert_eq!(send(encoding, sent).await.expect(200).body, packed);
        let seen = gateway.provider.last();
        assert!(seen.body == body && !seen.headers.contains_key("content-encoding"));
    }
    send("gzip", gzip(&[b' '; 200_000])).await.expect(413);
    send("gzip", body.clone()).await.expect(400);
    send("lzma", body).await.expect(415);
    assert_eq!(gateway.used("all").await, (2, 300));
}

#[tokio::test]
async fn recorded_exchanges_pass_unchanged_and_are_charged_exactly() {
    let Some(folder) = std::env::var_os("TOKENWEIR_TEST_DATA") else {
        return tokenweir_testkit::skip("proxy recordings", "TOKENWEIR_TEST_DATA is not set");
    };
    let lines =
        std::fs::read_to_string(std::path::Path::new(&folder).join("recordings.jsonl")).unwrap();
    let (gateway, mut random) = (Gateway::start(""), fastrand::Rng::with_seed(7));
    let (mut input, mut output) = (0, 0);
    for (index, line) in lines.lines().enumerate() {
        let recording: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| recording[field].as_str().unwrap();
        let mut request = recording["request"].clone();
        // Such a prefix would name one of the providers here.
        if let Some(model) = request["model"].as_str().filter(|model| model.contains('/')) {
            request["model"] = format!("{}/{model}", text("api")).into();
        }
        let lacks_usage = text("path") == CHAT
            && request["stream"] == true
            && request["stream_options"]["include_usage"] != true;
        let expected = if lacks_usage {
            without_usage_chunk(text("response"))
        } else {
            text("response").into()
        };
        for largest in [text("response").len(), 2_000, 60] {
            let (mut rest, mut pieces) = (Bytes::from(text("response").to_owned()), Vec::new());
            while !rest.is_empty() {
                pieces.push(rest.split_to(random.usize(1..=largest).min(rest.len())));
            }
            gateway.provider.always(Script::new(200, text("content_type"), pieces));
            let answer = gateway.send(post(text("path")), request.to_string()).await.expect(200);
            assert!(answer.body == expected.as_bytes(), "line {}", index + 1);

            input += recording["input_tokens"].as_u64().unwrap();
            output += recording["output_tokens"].as_u64().unwrap();
            let status = gateway.status("all").await;
            let charged = (&status["input_tokens_used"], &status["output_tokens_used"]);
            assert_eq!(charged, (&input.into(), &output.into()), "line {}", index + 1);
        }
    }
    assert!(gateway.provider.calls() > 0);
}

fn without_usage_chunk(stream: &str) -> String {
    let is_usage = |event: &str| {
        let chunk: Value =
            serde_json::from_str(event.trim_start_matches("data:")).unwrap_or_default();
        chunk["choices"] == json!([]) && !chunk["usage"].is_null()
    };
    stream.split_inclusive("\n\n").filter(|event| !is_usage(event)).collect()
}
