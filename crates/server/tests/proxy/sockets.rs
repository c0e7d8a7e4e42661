//! Realtime and Responses over WebSockets.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::agents::{CODEX, after_spending};
use crate::common::stand_in::{Script, vendor};
use crate::common::{PATIENCE, eventually};
use crate::gateway::{ALICE, Gateway, RESPONSES, call};

const REALTIME: &str = "/v1/realtime?model=gpt-realtime";
const ONE_SLOT: &str =
    "rules:\n  - { user_path: /team, name: slot, period: concurrent, max_requests: 1 }";

struct Socket(WebSocketStream<TcpStream>);

/// Alice's socket, or the status that refused it.
async fn connect(gateway: &Gateway, path: &str) -> Result<Socket, u16> {
    connect_as("an SDK", gateway, path).await
}

async fn connect_as(user_agent: &str, gateway: &Gateway, path: &str) -> Result<Socket, u16> {
    let mut request = format!("ws://gateway{path}").into_client_request().unwrap();
    request.headers_mut().insert("authorization", format!("Bearer {ALICE}").parse().unwrap());
    request.headers_mut().insert("user-agent", user_agent.parse().unwrap());
    let stream = TcpStream::connect(gateway.server.address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    match client_async(request, stream).await {
        Ok((socket, _)) => Ok(Socket(socket)),
        Err(Error::Http(answer)) => Err(answer.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

impl Socket {
    async fn create(&mut self, mut event: Value) {
        event["type"] = "response.create".into();
        self.0.send(Message::text(event.to_string())).await.unwrap();
    }

    /// The next event of one of these types.
    async fn until(&mut self, types: &[&str]) -> Value {
        loop {
            let text = self.0.next().await.unwrap().unwrap().into_text().unwrap();
            let event: Value = serde_json::from_str(&text).unwrap();
            if types.contains(&event["type"].as_str().unwrap()) {
                return event;
            }
        }
    }

    async fn outcome(&mut self) -> Value {
        self.until(&["response.done", "response.completed", "error"]).await
    }

    async fn respond(&mut self, event: Value) -> Value {
        self.create(event).await;
        self.outcome().await
    }
}

#[tokio::test]
async fn a_realtime_session_is_one_request_and_one_slot_with_tokens_for_each_response() {
    let gateway = Gateway::start(ONE_SLOT);
    let mut socket = connect(&gateway, "/v1/realtime?model=openai%2Fgpt-realtime").await.unwrap();
    let handshake = gateway.provider.last();
    assert!(
        handshake.target == REALTIME
            && handshake.headers["authorization"] == "Bearer secret-openai"
    );
    for round in 1..=3 {
        assert_eq!(socket.respond(json!({})).await["type"], "response.done");
        assert_eq!(gateway.status("all").await["tokens_used"], 150 * round);
    }
    assert_eq!(connect(&gateway, REALTIME).await.err(), Some(429));
    socket.0.close(None).await.unwrap();
    assert_eq!(gateway.used("all").await, (1, 450));
}

#[tokio::test]
async fn a_spent_cap_ends_a_realtime_session_with_an_error_event() {
    let gateway =
        Gateway::start("rules:\n  - { user_path: /team, period: $LONG, max_tokens: 200 }");
    let mut idle = connect(&gateway, REALTIME).await.unwrap();
    let mut socket = connect(&gateway, REALTIME).await.unwrap();
    for _ in 0..2 {
        assert_eq!(socket.respond(json!({})).await["type"], "response.done");
    }
    assert_eq!(socket.outcome().await["error"]["code"], "rate_limit_exceeded");
    assert!(socket.0.next().await.unwrap().unwrap().is_close());
    assert_eq!(idle.respond(json!({})).await["error"]["code"], "rate_limit_exceeded");
    assert_eq!(gateway.used("all").await, (2, 300));
}

#[tokio::test]
async fn the_slot_comes_back_however_a_socket_is_left_and_a_cut_response_is_estimated() {
    let gateway = Gateway::start(ONE_SLOT);
    for path in (0..100).flat_map(|_| [REALTIME, RESPONSES]) {
        let before = gateway.tokens().await;
        drop(connect(&gateway, path).await.unwrap());
        assert_eq!(gateway.tokens().await, before);

        let mut socket = connect(&gateway, path).await.unwrap();
        socket.create(json!({"model": "gpt-4o", "instructions": "hang"})).await;
        socket.until(&["response.output_text.delta"]).await;
        assert_eq!(gateway.status("slot").await["in_flight"], 1);
        drop(socket);
        assert!((2..30).contains(&(gateway.tokens().await - before)));
    }
}

#[tokio::test]
async fn a_turn_that_is_cut_is_charged_for_the_conversation_that_it_continues() {
    let gateway = Gateway::start("");
    let mut socket = connect(&gateway, RESPONSES).await.unwrap();
    let first = socket.respond(json!({"model": "gpt-4o", "instructions": "long"})).await;
    let id = &first["response"]["id"];
    socket
        .create(json!({"model": "gpt-4o", "instructions": "hang", "previous_response_id": id}))
        .await;
    socket.until(&["response.output_text.delta"]).await;
    drop(socket);
    let second = gateway.tokens().await - 150_050;
    assert!((150_050..151_000).contains(&second), "{second}");
}

#[tokio::test]
async fn a_socket_that_is_left_after_the_text_is_charged_the_usage_that_follows() {
    let gateway = Gateway::start("");
    let mut socket = connect(&gateway, RESPONSES).await.unwrap();
    socket.create(json!({"model": "gpt-4o", "instructions": "linger"})).await;
    socket.until(&["response.output_text.done"]).await;
    drop(socket);
    assert_eq!(gateway.tokens().await, 150);
}

#[tokio::test]
async fn a_browsers_key_is_taken_from_its_subprotocols() {
    let gateway = Gateway::start("");
    gateway
        .provider
        .behave(|seen| vendor::answer(seen).header("sec-websocket-protocol", "realtime"));
    let mut request = format!("ws://gateway{REALTIME}").into_client_request().unwrap();
    let protocols = format!("realtime, openai-insecure-api-key.{ALICE}");
    request.headers_mut().insert("sec-websocket-protocol", protocols.parse().unwrap());
    client_async(request, TcpStream::connect(gateway.server.address).await.unwrap()).await.unwrap();
    assert_eq!(gateway.provider.last().headers["sec-websocket-protocol"], "realtime");
}

#[tokio::test]
async fn a_handshake_fails_over_and_otherwise_gets_the_providers_answer() {
    let gateway = Gateway::start("routes: { voice: [openai/busy, openai/gpt-realtime] }");
    gateway.provider.behave(|seen| match seen.target.contains("busy") {
        true => Script::json(503, &json!({})),
        false => vendor::answer(seen),
    });
    drop(connect(&gateway, "/v1/realtime?model=voice").await.unwrap());
    assert_eq!(connect(&gateway, "/v1/realtime?model=busy").await.err(), Some(503));
    assert_eq!(connect(&gateway, "/v1/realtime?call_id=rtc_1").await.err(), Some(400));
    gateway.send(call("GET", REALTIME, ALICE), "").await.expect(426);
    assert_eq!(gateway.used("all").await, (1, 0));
}

#[tokio::test]
async fn each_response_on_a_responses_socket_is_a_call_under_its_own_models_rules() {
    let gateway = Gateway::start(
        "providers: [{ name: a, api: openai, url: $URL/a }, { name: b, api: openai, url: $URL/b }]
rules:
  - { model: rare, name: rare, period: $LONG, max_requests: 1, max_tokens: 9000 }
  - { user_path: /team, only_model: banned, deny: true }",
    );
    let mut socket = connect(&gateway, RESPONSES).await.unwrap();
    assert_eq!(socket.respond(json!({"model": "gpt-4o"})).await["type"], "response.completed");
    let refusal = socket.respond(json!({"model": "banned", "stream_id": "lane"})).await;
    assert_eq!((&refusal["status"], &refusal["stream_id"]), (&json!(403), &json!("lane")));
    assert_eq!(socket.respond(json!({"model": "b/rare"})).await["type"], "response.completed");
    let seen = gateway.provider.last();
    assert!(seen.target == "/b/responses" && seen.json()["model"] == "rare");
    assert_eq!(socket.respond(json!({"model": "b/rare"})).await["status"], 429);
    assert_eq!(
        socket.respond(json!({"model": "m", "instructions": "fail"})).await["type"],
        "error"
    );

    for _ in 0..3 {
        socket.create(json!({"model": "gpt-4o"})).await;
    }
    for _ in 0..3 {
        assert_eq!(socket.outcome().await["type"], "response.completed");
    }
    assert_eq!((gateway.used("all").await, gateway.used("rare").await), ((6, 750), (1, 150)));
}

#[tokio::test]
async fn a_response_that_the_provider_starts_by_itself_is_charged() {
    let gateway =
        Gateway::start("rules:\n  - { user_path: /team, period: $LONG, max_tokens: 200 }");
    let mut socket = connect(&gateway, RESPONSES).await.unwrap();
    socket.create(json!({"model": "gpt-4o", "instructions": "twice"})).await;
    assert_eq!(socket.until(&["error"]).await["status"], 429);
    eventually("both are charged", async || gateway.tokens().await == 300).await;
}

#[tokio::test]
async fn a_message_that_could_be_read_in_two_ways_is_not_forwarded() {
    let gateway = Gateway::start("");
    for path in [REALTIME, RESPONSES] {
        let mut socket = connect(&gateway, path).await.unwrap();
        let twofold = r#"{"type":"x","type":"response.create","model":"m"}"#;
        socket.0.send(Message::text(twofold)).await.unwrap();
        assert_eq!(socket.outcome().await["status"], 400);
        assert!(gateway.provider.last().body.is_empty());
    }
}

#[tokio::test]
async fn messages_are_bounded_in_size_and_never_logged() {
    let gateway = Gateway::start("max_body: 10KB\nmax_body_memory: 20KB");
    let mut socket = connect(&gateway, REALTIME).await.unwrap();
    for _ in 0..5 {
        let event = json!({"instructions": "hush ".repeat(1_500)});
        assert_eq!(socket.respond(event).await["type"], "response.done");
    }
    socket.create(json!({"instructions": "hush ".repeat(2_500)})).await;
    let Some(Ok(Message::Close(Some(frame)))) = socket.0.next().await else { panic!("still open") };
    assert_eq!(u16::from(frame.code), 1009);
    let log = gateway.server.output();
    assert!(log.contains("charged") && !log.contains("hush") && !log.contains("Hello"), "{log}");
}

#[tokio::test]
async fn a_large_message_of_responses_is_counted_only_once() {
    let gateway = Gateway::start("max_body: 2MB\nmax_body_memory: 2MB");
    let large = json!({"model": "gpt-5", "input": "x".repeat(1_200_000)});
    let mut socket = connect(&gateway, RESPONSES).await.unwrap();
    for _ in 0..2 {
        assert_eq!(socket.respond(large.clone()).await["type"], "response.completed");
    }
}

#[tokio::test]
async fn a_large_message_counts_as_body_memory_until_its_session_ends() {
    let gateway = Gateway::start("max_body: 2MB\nmax_body_memory: 2MB");
    let large = json!({"instructions": "x".repeat(1_200_000)});
    let mut socket = connect(&gateway, REALTIME).await.unwrap();
    for _ in 0..2 {
        assert_eq!(socket.respond(large.clone()).await["type"], "response.done");
    }
    let status = async || gateway.ask(crate::gateway::CHAT, large.clone()).await.status;
    assert_eq!(status().await, 503);
    drop(socket);
    eventually("the memory is free", async || status().await == 200).await;
}

#[tokio::test]
async fn a_message_counts_as_body_memory_from_its_header_on() {
    let gateway = Gateway::start("max_body: 2MB\nmax_body_memory: 2MB");
    let announce = async |length: u64| {
        let mut socket = connect(&gateway, REALTIME).await.unwrap();
        socket.respond(json!({})).await;
        let masked_text = [&[0x81, 0xff][..], &length.to_be_bytes(), &[0; 4]].concat();
        socket.0.get_mut().write_all(&masked_text).await.unwrap();
        socket
    };
    let close_code = async |socket: &mut Socket| match socket.0.next().await {
        Some(Ok(Message::Close(Some(frame)))) => u16::from(frame.code),
        other => panic!("{other:?}"),
    };
    assert_eq!(close_code(&mut announce(3_000_000).await).await, 1009);

    let (mut one, mut other) = (announce(1_200_000).await, announce(1_200_000).await);
    let first_closed = tokio::select! {
        code = close_code(&mut one) => code,
        code = close_code(&mut other) => code,
        () = tokio::time::sleep(PATIENCE) => panic!("both have room"),
    };
    assert_eq!(first_closed, 1013);
}

#[tokio::test]
async fn a_realtime_session_keeps_the_model_that_it_was_admitted_for() {
    let gateway = Gateway::start("");
    let mut socket = connect(&gateway, REALTIME).await.unwrap();
    let update = json!({"type": "session.update", "session": {"model": "dearer"}});
    socket.0.send(Message::text(update.to_string())).await.unwrap();
    socket.respond(json!({})).await;
    assert_eq!(gateway.provider.seen()[1].json()["session"]["model"], "gpt-realtime");
}

#[tokio::test]
async fn a_realtime_session_cannot_transcribe_with_a_banned_model() {
    let gateway =
        Gateway::start("rules:\n  - { user_path: /team, only_model: banned, deny: true }");
    let mut socket = connect(&gateway, REALTIME).await.unwrap();
    let session = json!({"audio": {"input": {"transcription": {"model": "banned"}}}});
    let update = json!({"type": "session.update", "session": session});
    socket.0.send(Message::text(update.to_string())).await.unwrap();
    assert_eq!(socket.outcome().await["status"], 403);
    assert!(gateway.provider.last().body.is_empty());
}

#[tokio::test]
async fn an_error_ends_a_response_once_every_other_message_has_had_its_reply() {
    let gateway = Gateway::start(ONE_SLOT);
    let mut socket = connect(&gateway, RESPONSES).await.unwrap();
    socket.create(json!({"model": "gpt-4o", "instructions": "hang"})).await;
    socket.0.send(Message::text(r#"{"type":"content_part_buffer.create"}"#)).await.unwrap();
    socket.until(&["content_part_buffer.created"]).await;
    socket.0.send(Message::text(r#"{"type":"fail"}"#)).await.unwrap();
    socket.until(&["error"]).await;
    assert_eq!(gateway.status("slot").await["in_flight"], 1, "that error was the message's");
    drop(socket);
    gateway.tokens().await;

    let mut socket = connect(&gateway, RESPONSES).await.unwrap();
    socket.create(json!({"model": "gpt-4o", "instructions": "fail"})).await;
    socket.0.send(Message::text(r#"{"type":"content_part_buffer.create"}"#)).await.unwrap();
    socket.until(&["content_part_buffer.created"]).await;
    assert_eq!(gateway.status("slot").await["in_flight"], 0);
}

#[tokio::test]
async fn pings_are_answered_while_a_response_waits_for_room() {
    let gateway = Gateway::start(&format!("max_wait: 10m\n{ONE_SLOT}"));
    let mut first = connect(&gateway, RESPONSES).await.unwrap();
    first.create(json!({"model": "gpt-4o", "instructions": "hang"})).await;
    first.until(&["response.created"]).await;

    let mut waiting = connect(&gateway, RESPONSES).await.unwrap();
    for _ in 0..2 {
        waiting.create(json!({"model": "gpt-4o"})).await;
        waiting.0.send(Message::Ping("there?".into())).await.unwrap();
        let answer = tokio::time::timeout(crate::common::PATIENCE, waiting.0.next()).await;
        assert_eq!(answer.unwrap().unwrap().unwrap(), Message::Pong("there?".into()));
    }
    drop(first);
    for _ in 0..2 {
        assert_eq!(waiting.outcome().await["type"], "response.completed");
    }
}

#[tokio::test]
async fn codex_hears_on_its_socket_whether_to_pause_or_to_stop() {
    let refusal = async |caps| {
        let gateway = after_spending(caps, json!({"cost": 3})).await;
        let mut socket = connect_as(CODEX.0, &gateway, RESPONSES).await.unwrap();
        socket.respond(json!({"model": "gpt-4o"})).await
    };
    let pause = refusal("period: minute, window: bucket, max_cost: 1").await;
    let wait: u64 = pause["error"]["headers"]["retry-after"].as_str().unwrap().parse().unwrap();
    assert!(pause["status"] == 429 && (60..=121).contains(&wait), "{pause}");
    assert_eq!(pause["error"]["type"], "requests");

    let stop = refusal("period: $LONG, max_cost: 1").await;
    assert_eq!(stop["error"]["type"], "usage_limit_reached");
    assert!(stop["error"]["resets_at"].is_u64());
    assert_eq!(stop["headers"]["x-codex-promo-message"], stop["error"]["message"]);
}
