//! What a stop does to the proxy's streams and sessions.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_util::sync::CancellationToken;

use crate::common::stand_in::{StandIn, Step, vendor};
use crate::common::{Client, Reply, Server, eventually};

fn start(provider: &StandIn, drain_timeout: Duration) -> Server {
    Server::start(&format!(
        "drain_timeout: {}\nflush_interval: 1h\n\
         providers: [{{ name: openai, api: openai, url: '{}/v1' }}]\n\
         keys: [{{ key: a-key, user_path: /a }}]\n\
         rules: [{{ user_path: /, period: month, max_tokens: 1_000_000 }}]",
        drain_timeout.as_secs_f64(),
        provider.url
    ))
}

/// Starts a stream that the provider pauses at `gate`.
async fn stream(
    server: &Server,
    provider: &StandIn,
    gate: &CancellationToken,
) -> JoinHandle<Reply> {
    let pause = Step::Await(gate.clone());
    provider.behave(move |seen| vendor::answer(seen).interrupted(1, pause.clone()));
    let client = Client::new(server.address, Some("a-key"));
    let body = r#"{"model":"gpt-4o","stream":true,"messages":[{"role":"user","content":"Hi"}]}"#;
    let call = tokio::spawn(async move { client.send("POST", "/v1/chat/completions", body).await });
    eventually("the provider is called", async || provider.calls() == 1).await;
    call
}

async fn begin_to_stop(server: &Server) {
    server.signal(Signal::TERM);
    eventually("the port closes", async || TcpStream::connect(server.address).await.is_err()).await;
}

async fn tokens_after_restart(mut server: Server) -> u64 {
    assert!(server.wait().success());
    server.start_again();
    server.admin.status("").await["tokens_used"].as_u64().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_finishes_and_is_charged_in_full() {
    let (provider, gate) = (StandIn::start(), CancellationToken::new());
    let server = start(&provider, Duration::from_secs(600));
    let call = stream(&server, &provider, &gate).await;
    begin_to_stop(&server).await;
    gate.cancel();
    assert_eq!(call.await.unwrap().status, 200);
    assert_eq!(tokens_after_restart(server).await, 150);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_is_cut_off_is_charged_an_estimate() {
    let (provider, gate) = (StandIn::start(), CancellationToken::new());
    let server = start(&provider, Duration::from_millis(100));
    let _call = stream(&server, &provider, &gate).await;
    begin_to_stop(&server).await;
    assert!((1..150).contains(&tokens_after_restart(server).await));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_session_goes_on_until_it_closes() {
    let provider = StandIn::start();
    let server = start(&provider, Duration::from_secs(600));
    let mut request = "ws://server/v1/realtime?model=gpt-realtime".into_client_request().unwrap();
    request.headers_mut().insert("authorization", "Bearer a-key".parse().unwrap());
    let connection = TcpStream::connect(server.address).await.unwrap();
    let (mut socket, _) = tokio_tungstenite::client_async(request, connection).await.unwrap();

    begin_to_stop(&server).await;
    socket.send(Message::text(r#"{"type":"response.create"}"#)).await.unwrap();
    while !socket.next().await.unwrap().unwrap().to_text().unwrap().contains("response.done") {}
    socket.close(None).await.unwrap();
    drop(socket);
    assert_eq!(tokens_after_restart(server).await, 150);
}
