//! What reaches the provider, and over which connection.

use serde_json::json;
use tokenweir_testkit::{Certificates, free_port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::common::stand_in::{Script, StandIn, Step, vendor};
use crate::gateway::{ALICE, CHAT, GENERATE, Gateway, MESSAGES, call, hello, post};

#[tokio::test]
async fn each_provider_gets_its_own_key_in_its_own_header() {
    let gateway = Gateway::start("");
    for (path, header, value) in [
        (CHAT, "authorization", "Bearer secret-openai"),
        (MESSAGES, "x-api-key", "secret-anthropic"),
        (GENERATE, "x-goog-api-key", "secret-gemini"),
    ] {
        gateway.send(post(path), hello()).await.expect(200);
        let seen = gateway.provider.last();
        assert_eq!((seen.target.as_str(), seen.headers[header].to_str().unwrap()), (path, value));
        assert_eq!(format!("{seen:?}").matches("secret").count(), 1);
        assert_eq!(seen.headers["host"], gateway.provider.url["http://".len()..]);
    }
}

#[tokio::test]
async fn a_clients_path_is_joined_to_the_providers_url() {
    let gateway = Gateway::start(
        "providers:
  - { name: plain, api: openai, url: $URL/api/v1/ }
  - { name: azure, api: openai, url: $URL/openai/v1, key: secret-azure }
  - { name: pinned, api: openai, url: '$URL/v1?api-version=2' }
  - { name: claude, api: anthropic, url: $URL/v1 }
  - { name: google, api: gemini, url: $URL/google }
routes: { east: [azure/prod], flash: [google/gemini-2.5-flash] }",
    );
    for (path, model, reached) in [
        (CHAT, "m", "/api/v1/chat/completions"),
        ("/chat/completions", "m", "/api/v1/chat/completions"),
        (CHAT, "azure/m", "/openai/v1/chat/completions"),
        ("/v1/responses?api-version=1&a=b", "pinned/m", "/v1/responses?api-version=2&a=b"),
        (
            "/openai/deployments/east/embeddings?api-version=1",
            "m",
            "/openai/deployments/prod/embeddings?api-version=1",
        ),
        ("/openai/deployments/m/embeddings", "m", "/api/v1/embeddings"),
        ("/v1/messages?beta=true", "m", "/v1/messages?beta=true"),
        (
            "/v1beta/models/flash:generateContent?fields=candidates",
            "m",
            "/google/v1beta/models/gemini-2.5-flash:generateContent",
        ),
    ] {
        gateway.ask(path, json!({"model": model})).await.expect(200);
        let seen = gateway.provider.last();
        assert_eq!(seen.target, reached);
        assert_eq!(seen.headers.contains_key("api-key"), reached.starts_with("/openai"));
    }
    gateway.send(post("/openai/deployments/m/embeddings"), r#" {"input":"a"}"#).await.expect(200);
    assert_eq!(gateway.provider.last().json(), json!({"model": "m", "input": "a"}));
}

#[tokio::test]
async fn models_are_listed_by_the_provider_whose_sdk_asks() {
    let gateway = Gateway::start("");
    for (hint, key) in [
        ("x-other", "authorization"),
        ("anthropic-version", "x-api-key"),
        ("x-goog-api-key", "x-goog-api-key"),
    ] {
        gateway.send(call("GET", "/v1/models", ALICE).header(hint, "1"), "").await.expect(200);
        assert!(gateway.provider.last().headers[key].to_str().unwrap().contains("secret"));
    }
}

#[tokio::test]
async fn agents_headers_cross_both_ways_and_private_ones_do_not() {
    let gateway = Gateway::start(
        "providers: [{ name: p, api: openai, url: $URL, headers: { OpenAI-Project: ours } }]",
    );
    gateway.provider.behave(|seen| {
        let answer =
            vendor::answer(seen).header("x-codex-turn-state", "t").header("set-cookie", "c");
        answer.header("x-ratelimit-limit-requests", "5")
    });
    let passed = [
        "anthropic-beta",
        "anthropic-version",
        "openai-beta",
        "x-claude-code-session-id",
        "session_id",
        "user-agent",
    ];
    let kept = [
        "cookie",
        "openai-organization",
        "x-forwarded-for",
        "x-http-method-override",
        "proxy-authorization",
    ];
    let names = passed.iter().chain(&kept).chain(&["openai-project", "anthropic-beta"]);
    let request = names.fold(post(CHAT), |request, name| request.header(*name, "theirs"));
    let answer = gateway.send(request, hello()).await.expect(200);

    let seen = gateway.provider.last();
    assert!(passed.iter().all(|name| seen.headers[*name] == "theirs"), "{seen:?}");
    assert_eq!(seen.headers.get_all("anthropic-beta").iter().count(), 2);
    assert!(!kept.iter().any(|name| seen.headers.contains_key(*name)), "{seen:?}");
    assert!(seen.headers["openai-project"] == "ours" && seen.body == hello());
    assert_eq!((answer.header("x-codex-turn-state"), answer.header("set-cookie")), ("t", ""));
    assert_eq!(answer.header("x-ratelimit-limit-requests"), "1000000");
}

#[tokio::test]
async fn a_body_that_was_read_as_json_is_sent_as_json() {
    let gateway = Gateway::start("");
    let request = call("POST", "/v1/audio/transcriptions", ALICE)
        .header("content-type", "application/x-www-form-urlencoded");
    gateway.send(request, r#"{"model":"cheap","a":"&model=dear&"}"#).await.expect(200);
    assert_eq!(gateway.provider.last().headers["content-type"], "application/json");
}

#[tokio::test]
async fn a_redirect_is_followed_by_nobody() {
    let (gateway, elsewhere) = (Gateway::start(""), StandIn::start());
    gateway
        .provider
        .always(Script::new(307, "text/plain", [""]).header("location", &elsewhere.url));
    assert_eq!(gateway.send(post(CHAT), hello()).await.expect(307).header("location"), "");
    assert_eq!(elsewhere.connections_accepted(), 0);
}

#[tokio::test]
async fn a_provider_that_quotes_its_key_does_not_show_it_to_the_caller() {
    let gateway = Gateway::start("");
    for status in [400, 401, 403, 500, 429] {
        gateway.provider.always(Script::new(status, "text/plain", ["bad key: secret-", "openai."]));
        assert_eq!(gateway.send(post(CHAT), hello()).await.expect(status).text(), "bad key: ***.");
    }
}

#[tokio::test]
async fn a_long_error_is_relayed_whole() {
    let (gateway, piece) = (Gateway::start(""), "x".repeat(50_000));
    gateway.provider.always(Script::new(400, "text/plain", vec![piece; 8]));
    assert_eq!(gateway.send(post(CHAT), hello()).await.expect(400).body.len(), 400_000);
}

#[tokio::test]
async fn a_model_in_a_path_may_have_escaped_slashes() {
    let gateway = Gateway::start("rules:\n  - { model: 'org/banned:8b', deny: true }");
    for path in ["/v1/models/org%2Fllama:8b", "/v1/models/openai%2Forg%2Fllama%3A8b"] {
        gateway.send(call("GET", path, ALICE), "").await.expect(200);
        assert_eq!(gateway.provider.last().target, "/v1/models/org%2Fllama:8b");
    }
    let deployment = |name: &str| post(&format!("/openai/deployments/{name}/chat/completions"));
    for name in ["org%2Fllama:8b", "openai%2Forg%2Fllama:8b"] {
        gateway.send(deployment(name), hello()).await.expect(200);
        let seen = gateway.provider.last();
        assert_eq!((seen.target.as_str(), &seen.json()["model"]), (CHAT, &"org/llama:8b".into()));
    }
    gateway.send(deployment("org%2fbanned%3A8b"), hello()).await.expect(403);
}

#[tokio::test]
async fn gemini_cannot_be_asked_for_a_format_that_hides_its_usage() {
    let gateway = Gateway::start("");
    for (query, kept) in [("alt=proto&callback=f", ""), ("%24alt=proto&alt=json", "?alt=json")] {
        gateway.send(post(&format!("{GENERATE}?{query}")), hello()).await.expect(200);
        assert_eq!(gateway.provider.last().target, format!("{GENERATE}{kept}"));
    }
}

#[tokio::test]
async fn tls_needs_a_certificate_that_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let certificates = Certificates::create(folder.path());
    let config = format!(
        "providers:
  - {{ name: trusted, api: openai, url: $URL/v1, ca_file: {:?} }}
  - {{ name: unknown, api: openai, url: $URL/v1, key: secret }}",
        certificates.authority
    );
    let gateway = Gateway::before(StandIn::start_tls(&certificates), &config);
    for stream in [false, true] {
        gateway.ask(CHAT, json!({"stream": stream})).await.expect(200);
    }
    gateway.ask(CHAT, json!({"model": "unknown/gpt-4o"})).await.expect(502);
    assert_eq!((gateway.provider.calls(), gateway.used("all").await), (2, (2, 300)));
}

#[tokio::test]
async fn connections_are_reused() {
    let gateway = Gateway::start("");
    for stream in [false, true, false, true] {
        gateway.ask(CHAT, json!({"stream": stream})).await.expect(200);
    }
    assert_eq!(gateway.provider.connections_accepted(), 1);
}

#[tokio::test]
async fn a_provider_that_reads_a_call_and_hangs_up_does_not_get_it_again() {
    let gateway = Gateway::start("");
    gateway.send(post(CHAT), hello()).await.expect(200);

    gateway.provider.behave(|seen| vendor::answer(seen).after(Step::Break));
    gateway.send(post(CHAT), hello()).await.expect(502);
    assert_eq!((gateway.provider.calls(), gateway.provider.connections_accepted()), (2, 1));

    gateway.provider.behave(vendor::answer);
    gateway.send(post(CHAT), hello()).await.expect(200);
    assert_eq!(gateway.provider.calls(), 3);
}

#[tokio::test]
async fn a_connection_that_the_provider_closed_while_idle_fails_no_call() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let gateway = Gateway::start(&format!(
        "providers: [{{ name: p, api: openai, url: 'http://{address}' }}]"
    ));
    let answer_one_call = async || {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(hello().as_bytes()) {
            assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").await.unwrap();
        stream
    };
    for _ in 0..20 {
        let call = async { gateway.send(post(CHAT), hello()).await.expect(200) };
        let (_, idle_connection) = tokio::join!(call, answer_one_call());
        drop(idle_connection);
    }
    assert_eq!(gateway.used("all").await.0, 20);
}

#[tokio::test]
async fn a_new_connection_that_breaks_is_not_tried_again() {
    let gateway = Gateway::start("");
    gateway.provider.behave(|seen| vendor::answer(seen).after(Step::Break));
    gateway.send(post(CHAT), hello()).await.expect(502);
    assert_eq!(gateway.provider.calls(), 1);
}

#[tokio::test]
async fn an_unreachable_provider_costs_no_tokens_and_no_secret_is_logged() {
    let gateway = Gateway::start(&format!(
        "providers: [{{ name: down, api: openai, url: 'http://127.0.0.1:{}', key: secret-down }}]",
        free_port()
    ));
    let answer = gateway.ask(&format!("{CHAT}?key={ALICE}"), json!({"user": "secret words"})).await;
    assert_eq!(answer.expect(502).json()["error"]["code"], "provider_unreachable");
    assert_eq!(gateway.used("all").await, (0, 0));
    let log = gateway.server.output();
    assert!(log.contains("down could not be reached"), "{log}");
    assert!(!log.contains("secret") && !log.contains(ALICE), "{log}");
}
