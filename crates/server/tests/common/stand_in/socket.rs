//! The stand-in's side of a Realtime or Responses WebSocket.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{Seen, State, vendor};

/// Answers each `response.create`. With `"instructions": "hang"` the response never ends, with
/// `"fail"` it never starts, and with `"twice"` a second one follows it. With `"long"` its input
/// is 150,000 tokens, and with `"linger"` its usage comes late. A message of the type `fail` draws
/// an error.
pub(super) async fn converse(state: Arc<State>, handshake: Seen, upgrade: OnUpgrade) {
    let Ok(io) = upgrade.await else { return };
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(io), Role::Server, None).await;
    let is_realtime = handshake.target.contains("/realtime");
    while let Some(Ok(message)) = socket.next().await {
        let Message::Text(text) = message else { continue };
        let seen = Seen { body: text.into(), ..handshake.clone() };
        let asked = seen.json();
        state.seen.lock().unwrap().push(seen);
        if asked["type"] == "content_part_buffer.create" {
            let _ = socket.send(Message::text(r#"{"type":"content_part_buffer.created"}"#)).await;
        } else if asked["type"] == "fail" {
            let _ = socket.send(Message::text(r#"{"type":"error"}"#)).await;
        }
        if asked["type"] != "response.create" {
            continue;
        }
        let mut events = response_events(is_realtime);
        match asked["instructions"].as_str() {
            Some("hang") => events.truncate(2),
            Some("fail") => events = vec![json!({"type": "error", "error": {"message": "no"}})],
            Some("long") => {
                let usage = json!({"input_tokens": 150_000, "output_tokens": 50});
                events.last_mut().unwrap()["response"]["usage"] = usage;
            }
            Some("linger") => events.insert(2, json!({"type": "response.output_text.done"})),
            Some("twice") => events.extend(response_events(is_realtime)),
            _ => {}
        }
        for event in events {
            let _ = socket.send(Message::text(event.to_string())).await;
            if event["type"] == "response.output_text.done" {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn response_events(is_realtime: bool) -> Vec<Value> {
    let mut events = vendor::response_events(&json!("gpt-realtime"));
    if is_realtime {
        events.last_mut().unwrap()["type"] = "response.done".into();
    }
    events
}
