//! Seeded mutations of good input.

use fastrand::Rng;
use serde_json::Value;
use tokenweir_usage::{Endpoint, Operation, Request, RequestError, Rewrite, SessionMeter};

use crate::stripping::strip;
use crate::*;

fn mutations(good: &str, count: usize) -> impl Iterator<Item = Vec<u8>> {
    const SYNTAX: &[u8] = b"{}[]\",:\\ \r\n-.0eu/?%\xC3\xA9\x01";
    let mut rng = Rng::with_seed(1);
    (0..count).map(move |_| {
        let mut bytes = good.as_bytes().to_vec();
        for _ in 0..rng.usize(1..5) {
            let at = rng.usize(..=bytes.len());
            let end = (at + rng.usize(..3).pow(3)).min(bytes.len());
            let from = rng.usize(..good.len());
            let insert = match rng.u8(..4) {
                0 => &[],
                1 => &good.as_bytes()[from..(from + 20).min(good.len())],
                _ => &SYNTAX[rng.usize(..SYNTAX.len())..][..1],
            };
            bytes.splice(at..end, insert.iter().copied());
        }
        bytes
    })
}

#[test]
fn inspection_agrees_with_a_full_parser() {
    let good = format!(
        r#"{{"model":"m","stream":true,"stream_options":{{"x":[-1.5,null]}},"n":2,"messages":[{{"content":"é\n\u00e9 {}"}}],"tools":[{{"a":false}}]}}"#,
        "long text ".repeat(60)
    );
    let mut accepted = 0;
    for body in mutations(&good, 2000)
        .chain(mutations(&good.replace("long text ", r#"a\n\"bc\t"#), 3000))
        .chain(mutations(&good.replace("long text ", ""), 10_000))
    {
        let parsed = serde_json::from_slice::<Value>(&body).ok().filter(Value::is_object);
        match inspect(CHAT, &body) {
            Ok(request) => {
                let pieces = Rewrite::new(&request).ask_for_usage().apply(&body.clone().into());
                let mut expected =
                    parsed.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&body)));
                assert_eq!(request.model.as_deref(), expected["model"].as_str());
                if expected["stream"] == true {
                    expected["stream_options"]["include_usage"] = true.into();
                }
                assert_eq!(serde_json::from_slice::<Value>(&pieces.concat()).unwrap(), expected);
                accepted += 1;
            }
            Err(RequestError::Malformed { .. }) => assert_eq!(parsed, None),
            Err(_) => {}
        }
    }
    assert!(accepted > 500);
}

#[test]
fn damaged_answers_meter_and_strip_the_same_under_any_split() {
    let mut rng = Rng::with_seed(2);
    let document = r#"[{"id":"a\u00e9","choices":[{"message":{"content":"a\n\ud83d\ude00"}}],"eval_count":3,"usage":{"prompt_tokens":1,"x":{"y":[1]}}}]"#;
    for answer in mutations(&chat_stream(), 700).chain(mutations(document, 1500)) {
        meter(Operation::Chat, &answer);
        assert_eq!(
            strip(&split(&answer, &mut rng)),
            strip(&[&answer]),
            "{}",
            answer.escape_ascii()
        );
        SessionMeter::default().server_message(&answer);
    }
}

#[test]
fn damaged_paths_and_forms_never_panic() {
    for path in mutations("/v1beta/models/g:generateContent", 2000)
        .chain(mutations("/v1/realtime?model=a&b", 2000))
    {
        let path = String::from_utf8_lossy(&path);
        for endpoint in ["GET", "POST"].iter().flat_map(|method| Endpoint::classify(method, &path))
        {
            assert!(endpoint.path_with_model(&path, "m").starts_with('/'));
        }
    }
    let endpoint = Endpoint::classify("POST", "/v1/images/edits").unwrap();
    for body in mutations(
        "--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nm\r\n--b--\r\n",
        5000,
    ) {
        if let Ok(request) = Request::inspect(&endpoint, "multipart/form-data; boundary=b", &body) {
            assert_eq!(
                request.model_span().map(|span| &body[span]),
                request.model.as_deref().map(str::as_bytes)
            );
        }
    }
}
