use bytes::Bytes;
use serde_json::{Value, json};
use tokenweir_usage::RequestError::*;
use tokenweir_usage::{Endpoint, Request, RequestError, Rewrite, SessionMeter};

use crate::{CHAT, inspect};

const GEMINI: &str = "/v1beta/models/g:generateContent";

fn estimate(content: Value) -> u64 {
    inspect(CHAT, json!({"messages": [{"role": "user", "content": content}]}).to_string())
        .unwrap()
        .input_estimate
}

#[test]
fn the_bound_is_the_loosest_one_times_the_choices() {
    for (path, body, bound) in [
        (CHAT, "{}", None),
        (CHAT, r#"{"max_tokens":null,"n":null}"#, None),
        (CHAT, r#"{"max_completion_tokens":100,"n":3}"#, Some(300)),
        (CHAT, r#"{"max_completion_tokens":1,"max_tokens":1e2}"#, Some(100)),
        (CHAT, r#"{"max_tokens":1,"n_predict":500.0,"n":1,"n_cmpl":2}"#, Some(1000)),
        (CHAT, r#"{"max_tokens":1,"n_predict":-1}"#, None),
        (CHAT, r#"{"max_tokens":99999999999999999999999,"n":9}"#, Some(u64::MAX)),
        (CHAT, r#"{"metadata":{"max_tokens":1}}"#, None),
        ("/v1/completions", r#"{"prompt":["a","b"],"max_tokens":10,"n":2,"best_of":3}"#, Some(60)),
        ("/v1/completions", r#"{"prompt":[1,2,3],"max_tokens":10}"#, Some(10)),
        ("/v1/responses", r#"{"max_output_tokens":16}"#, Some(16)),
        ("/v1/messages", r#"{"max_tokens":0}"#, Some(0)),
        ("/v1/embeddings", r#"{"input":"a"}"#, Some(0)),
        (GEMINI, r#"{"generationConfig":{"maxOutputTokens":8,"candidateCount":2}}"#, Some(16)),
        (GEMINI, r#"{"generation_config":{"max_output_tokens":8}}"#, Some(8)),
    ] {
        assert_eq!(inspect(path, body).unwrap().output_bound, bound, "{body}");
    }
}

#[test]
fn ambiguous_fields_are_refused_by_name() {
    for (path, body, error) in [
        (CHAT, r#"{"model":"a","model":"b"}"#, Repeated("model")),
        (CHAT, r#"{"model":"a","MODEL":"b"}"#, Repeated("model")),
        (CHAT, r#"{"model":"a","m\u006fdel":"b"}"#, Repeated("model")),
        (CHAT, r#"{"stream":false,"ſtream":true}"#, Repeated("stream")),
        (CHAT, r#"{"max_to\u212Aens":1}"#, LetterCase("max_tokens")),
        (CHAT, r#"{"Model":"b"}"#, LetterCase("model")),
        (
            CHAT,
            r#"{"stream_options":{"include_usage":true,"include_usage":false}}"#,
            Repeated("include_usage"),
        ),
        (
            GEMINI,
            r#"{"generationConfig":{},"generation_config":{}}"#,
            Repeated("generation_config"),
        ),
    ] {
        assert_eq!(inspect(path, body), Err(error), "{body}");
    }
    assert!(inspect(CHAT, r#"{"user":"a","user":"b","metadata":{"model":1,"model":2}}"#).is_ok());
}

#[test]
fn wrong_types_name_the_field_and_quote_nothing() {
    for (field, value) in [
        ("model", json!(["secret"])),
        ("model", json!("secret\n")),
        ("model", json!("")),
        ("stream", json!("secret")),
        ("stream", json!(1)),
        ("stream_options", json!("secret")),
        ("max_tokens", json!("100")),
        ("max_tokens", json!(1.5)),
        ("n", json!(-1)),
    ] {
        let error = inspect(CHAT, json!({field: value}).to_string()).unwrap_err();
        assert_eq!(error.field(), Some(field));
        assert!(error.to_string().contains(field) && !error.to_string().contains("secret"));
    }
}

#[test]
fn malformed_json_is_refused_with_its_offset() {
    for (body, at) in [
        ("", 0),
        ("[]", 0),
        (r#"{"a":1,}"#, 7),
        ("{}{}", 2),
        (r#"{"a":"\x"}"#, 6),
        ("{\"a\":\"\n\"}", 6),
        (r#"{"a":01}"#, 6),
    ] {
        assert!(
            matches!(inspect(CHAT, body), Err(Malformed { offset, .. }) if offset == at),
            "{body}"
        );
    }
    assert!(matches!(inspect(CHAT, b"{\"a\":\"\xff\"}"), Err(Malformed { offset: 6, .. })));
    assert_eq!(inspect(CHAT, format!(r#"{{"messages":{}"#, "[".repeat(1 << 20))), Err(TooDeep));
}

#[test]
fn the_estimate_counts_text_and_not_base64() {
    let base64 = "iVBORw0KGgo+/9j4".repeat(60_000);
    let url = format!("data:image/png;base64,{base64}");
    for part in [
        json!({"image_url": {"url": url}}),
        json!({"source": {"data": base64}}),
        json!({"encrypted_index": base64}),
    ] {
        assert!(estimate(json!([part])) < 1000);
    }
    assert!(estimate(json!(base64)) > 200_000, "pasted into the text, it is text");
}

#[test]
fn the_estimate_follows_the_kind_of_text() {
    // Each sample with about the tokens that current tokenisers make of it.
    for (sample, tokens) in [
        ("The quick brown fox jumps over the lazy dog. ", 10),
        ("今天天气很好，我们去公园散步吧。", 12),
        ("for (i = 0; i < n; i++) {\n    sum += a[i];\n}\n", 22),
    ] {
        let ratio = estimate(json!(sample.repeat(1000))) as f64 / (tokens * 1000) as f64;
        assert!((0.7..1.3).contains(&ratio), "{sample}: {ratio}");
    }
    let input = |text: &str| {
        inspect("/v1/embeddings", format!(r#"{{"input":{text}}}"#)).unwrap().input_estimate
    };
    let repeated = |text: &str| input(&format!("\"{}\"", text.repeat(5000)));
    assert_eq!(repeated(r"\u4eca").abs_diff(repeated("今")) / 100, 0);
    assert_eq!(input("[[1,2,3],[4,5]]"), 5);
}

#[test]
fn the_estimate_includes_a_familys_instructions_for_tools() {
    let estimate = |model, tools| {
        inspect(CHAT, json!({"model": model, "tools": tools}).to_string()).unwrap().input_estimate
    };
    assert!(estimate("Claude-x", json!([{"name": "f"}])) > 300);
    assert!(estimate("Claude-x", json!([])) < 10);
    assert!(estimate("gpt-x", json!([{"name": "f"}])) < 30);
}

#[test]
fn counting_tokens_holds_none() {
    let request =
        inspect("/v1/messages/count_tokens", r#"{"model":"m","system":"Be brief."}"#).unwrap();
    assert_eq!((request.input_estimate, request.output_bound), (0, Some(0)));
}

fn rewritten(path: &str, body: String) -> Value {
    let request = inspect(path, &body).unwrap();
    let pieces = Rewrite::new(&request).set_model("new\"").ask_for_usage().apply(&body.into());
    assert!(!inspect(path, pieces.concat()).unwrap().lacks_usage());
    serde_json::from_slice(&pieces.concat()).unwrap()
}

#[test]
fn streams_are_asked_for_usage_however_their_options_are_written() {
    for options in [
        "null",
        "{}",
        "{ }",
        r#"{"include_usage":false}"#,
        r#"{ "include_usage" : null }"#,
        r#"{"include_usage":true}"#,
    ] {
        let body = format!(r#" {{"stream_options": {options},"model":"old","stream":true}}"#);
        assert_eq!(inspect(CHAT, &body).unwrap().lacks_usage(), !options.contains("true"));
        assert_eq!(
            rewritten(CHAT, body),
            json!({"stream_options": {"include_usage": true}, "model": "new\"", "stream": true})
        );
    }
    let others = rewritten(CHAT, r#"{"stream":true,"stream_options":{"x":1}}"#.into());
    assert_eq!(others["stream_options"], json!({"include_usage": true, "x": 1}));
    assert_eq!(
        rewritten("/v1/completions", r#"{"stream":true}"#.into())["stream_options"],
        json!({"include_usage": true})
    );
}

#[test]
fn other_requests_are_not_asked_for_usage() {
    for (path, stream) in [(CHAT, false), ("/v1/responses", true), ("/v1/messages", true)] {
        let body = json!({"stream": stream});
        assert_eq!(rewritten(path, body.to_string()), body);
    }
}

#[test]
fn a_rewrite_shares_the_prompts_memory() {
    let body = Bytes::from(format!(r#"{{"model":"old","input":"{}"}}"#, "a ".repeat(100_000)));
    let request = inspect("/v1/responses", &body).unwrap();
    assert_eq!(&body[request.model_span().unwrap()], b"\"old\"");
    let pieces = Rewrite::new(&request).set_model("new").apply(&body);
    assert_eq!(pieces.last().unwrap().as_ptr(), body[14..].as_ptr());
}

#[test]
fn the_paths_model_wins_and_the_body_follows_a_rewrite() {
    let path = "/v1beta/models/g:batchEmbedContents";
    let body = json!({"requests": [{"model": "models/a"}, {"model": "models/b"}]}).to_string();
    assert_eq!(inspect(path, &body).unwrap().model.as_deref(), Some("g"));
    assert_eq!(
        rewritten(path, body),
        json!({"requests": [{"model": "models/new\""}, {"model": "models/new\""}]})
    );
}

fn form(parts: &[(&str, &str)]) -> String {
    let part = |(name, value): &(&str, &str)| {
        format!("--XyZ\r\nContent-Disposition: form-data; {name}\r\n\r\n{value}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--XyZ--\r\n"
}

fn inspect_form(body: &str) -> Result<Request, RequestError> {
    let endpoint = Endpoint::classify("POST", "/v1/audio/transcriptions").unwrap();
    Request::inspect(&endpoint, "Multipart/Form-Data; boundary=\"XyZ\"", body.as_bytes())
}

#[test]
fn a_form_gives_its_model_and_takes_another() {
    let with_model = |model| {
        form(&[
            (r#"name="file"; filename="model""#, "name=\"model\"\r\n\r\nx"),
            (r#"name="model""#, model),
            ("name=stream", "true"),
        ])
    };
    let body = with_model("openai/whisper-1");
    let request = inspect_form(&body).unwrap();
    assert_eq!((request.model.as_deref(), request.stream), (Some("openai/whisper-1"), true));
    assert_eq!(
        Rewrite::new(&request).set_model("whisper-1").apply(&body.into()).concat(),
        with_model("whisper-1").as_bytes()
    );
}

#[test]
fn ambiguous_forms_are_refused() {
    assert_eq!(
        inspect_form(&form(&[("name=model", "a"), ("name=\"Model\"", "b")])),
        Err(Repeated("model"))
    );
    let plain = form(&[("name=model", "a")]);
    for body in [
        form(&[("name=x; name*=UTF-8''model", "a")]),
        form(&[(r#"name="mod\el""#, "a")]),
        form(&[("name=model\r\nContent-Transfer-Encoding: base64", "YQ==")]),
        plain.replace("\r\n", "\n"),
        plain.replace("--XyZ--", ""),
        plain.repeat(2),
        "--XyZ\r\n--XyZ--".to_owned(),
    ] {
        assert!(matches!(inspect_form(&body), Err(Multipart(_))), "{body}");
    }
}

#[test]
fn models_that_do_a_part_of_the_work_are_found() {
    for (path, body, models) in [
        ("/v1/images/generations", r#"{"svg":{"model":"a"}}"#, &["a"][..]),
        (
            "/v1/responses",
            r#"{"tools":[{"type":"image_generation"}]}"#,
            &["gpt-image-2.6-sunburst"],
        ),
        ("/v1/responses", r#"{"tools":[{"model":"a","type":"image_generation"}]}"#, &["a"]),
        ("/v1/responses", r#"{"input":[{"t\u006fols":[{"model":"a"}]}]}"#, &["a"]),
        (CHAT, r#"{"audio":"alloy"}"#, &[]),
    ] {
        assert_eq!(inspect(path, body).unwrap().other_models.in_tools, models, "{body}");
    }
    for session in [
        json!({"input_audio_transcription": {"model": "a"}}),
        json!({"audio": {"input": {"transcription": {"model": "a"}}}}),
    ] {
        let message = json!({"type": "session.update", "session": session}).to_string();
        let request = SessionMeter::default().client_message(message.as_bytes()).unwrap();
        assert_eq!((request.model, request.other_models.in_tools), (None, vec!["a".to_owned()]));
    }
}

#[test]
fn a_fallback_may_raise_the_bound() {
    let body = r#"{"max_tokens":1,"fallbacks":[{"model":"a","max_tokens":900}]}"#;
    assert_eq!(inspect("/v1/messages", body).unwrap().output_bound, Some(900));
}

#[test]
fn a_batch_cannot_name_its_model_without_end() {
    let batch = |size| {
        let body = json!({"requests": vec![json!({"model": "m"}); size]});
        inspect("/v1beta/models/g:batchEmbedContents", body.to_string())
    };
    assert!(batch(4096).is_ok());
    assert_eq!(batch(4097).unwrap_err().field(), Some("model"));
}

#[test]
fn a_form_whose_names_a_server_could_read_otherwise_is_refused() {
    let endpoint = Endpoint::classify("POST", "/v1/images/edits").unwrap();
    let form = |charset: &str, parameters: &str| {
        let body = format!("--b\r\nContent-Disposition: form-data; {parameters}\r\n\r\nm\r\n--b--");
        let content_type = format!("multipart/form-data; boundary=b; charset={charset}");
        Request::inspect(&endpoint, &content_type, body.as_bytes())
    };
    assert_eq!(form("UTF-8", r#"name="svg[model]""#).unwrap().other_models.in_tools, ["m"]);
    assert!(matches!(form("utf-7", "name=+AG0-odel"), Err(Multipart(_))));
    assert!(matches!(form("utf-8", r#"filename="a; name=model; b""#), Err(Multipart(_))));
}
