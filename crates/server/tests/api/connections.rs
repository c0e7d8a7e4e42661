use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::common::{ADMIN_TOKEN, PATIENCE, Server, eventually};

const HEALTH: &str = "GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n";

fn open(server: &Server, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn post(call: &str, headers: &str) -> String {
    format!(
        "POST /api/v1/{call} HTTP/1.1\r\nauthorization: bearer {ADMIN_TOKEN}\r\n{headers}\r\n\r\n"
    )
}

fn read_all(stream: TcpStream) -> String {
    std::io::read_to_string(stream).unwrap()
}

/// Starts a call whose body the server is known to be waiting for.
fn begin(server: &Server, call: &str, body: &str) -> TcpStream {
    let headers = format!("expect: 100-continue\r\ncontent-length: {}", body.len());
    let mut stream = open(server, &post(call, &headers));
    let mut go_on = *b"HTTP/1.1 100 Continue\r\n\r\n";
    stream.read_exact(&mut go_on).unwrap();
    assert!(go_on.starts_with(b"HTTP/1.1 100"));
    stream
}

#[test]
fn a_request_with_no_token_is_refused_before_its_body_is_sent() {
    let server = Server::start("");
    let head = "PUT /api/v1/rules HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 1000\r\n\r\n";
    assert!(read_all(open(&server, head)).starts_with("HTTP/1.1 401"));
}

#[test]
fn a_client_that_sends_too_much_hears_why() {
    let server = Server::start("");
    let spaces = " ".repeat(8 << 20);
    let sized = post("acquire", &format!("content-length: {}", spaces.len())) + &spaces;
    let chunk = format!("{:x}\r\n{spaces}\r\n0\r\n\r\n", spaces.len());
    let chunked = post("acquire", "transfer-encoding: chunked") + &chunk;
    for request in [sized, chunked] {
        let answer = read_all(open(&server, &request));
        assert!(
            answer.starts_with("HTTP/1.1 413") && answer.contains("body_too_large"),
            "{answer}"
        );
    }
    let long_head = post("acquire", &format!("x-padding: {}", "a".repeat(100_000)));
    assert!(read_all(open(&server, &long_head)).starts_with("HTTP/1.1 431"));
}

#[test]
fn a_client_that_stalls_is_cut_off() {
    let server = Server::start("read_timeout: 300ms");
    let stalled = ["", "GET /healthz HT", &(post("acquire", "content-length: 9") + "{")];
    let [silent, in_head, in_body] = stalled.map(|text| open(&server, text)).map(read_all);
    assert_eq!([silent, in_head], ["", ""]);
    assert!(in_body.starts_with("HTTP/1.1 408"), "{in_body}");
}

#[test]
fn a_connection_past_the_limit_waits_for_a_place() {
    let server = Server::start("max_connections: 1\nread_timeout: 300ms");
    let mut first = open(&server, "");
    assert!(read_all(open(&server, HEALTH)).starts_with("HTTP/1.1 200"));
    first.set_nonblocking(true).unwrap();
    assert_eq!(first.read(&mut [0]).ok(), Some(0), "the first must have been closed by then");
}

#[tokio::test]
async fn running_out_of_file_descriptors_passes() {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new("sh");
    command.current_dir(&folder).args([
        "-c",
        r#"ulimit -n 40 && exec "$0" serve --listen 127.0.0.1:0 --store memory"#,
        env!("CARGO_BIN_EXE_tokenweir"),
    ]);
    let server = Server::run(command, folder);
    let crowd: Vec<_> = (0..60).map(|_| open(&server, "")).collect();
    eventually("accepting fails", async || server.output().contains("cannot accept")).await;
    drop(crowd);
    assert!(read_all(open(&server, HEALTH)).starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_stop_lets_a_request_finish_and_saves_what_it_counted() {
    let mut server = Server::start(
        "flush_interval: 1h\nrules: [{ user_path: /, period: month, max_tokens: 99 }]",
    );
    let body = r#"{"input_tokens":7}"#;
    let (mut busy, _idle) = (begin(&server, "record", body), open(&server, ""));
    server.signal(Signal::INT);
    eventually("the port closes", async || TcpStream::connect(server.address).is_err()).await;
    busy.write_all(body.as_bytes()).unwrap();
    assert!(read_all(busy).starts_with("HTTP/1.1 200"));
    assert!(server.wait().success());

    server.start_again();
    assert_eq!(server.admin.status("").await["tokens_used"], 7);
}

#[tokio::test]
async fn a_stop_gives_up_after_the_drain_timeout_or_a_second_signal() {
    let mut server = Server::start("drain_timeout: 100ms\nread_timeout: 1h");
    let _stuck = begin(&server, "record", "{}");
    server.stop();

    let mut server = Server::start("read_timeout: 1h");
    let _stuck = begin(&server, "record", "{}");
    server.signal(Signal::TERM);
    eventually("it begins to stop", async || server.output().contains("stopping")).await;
    server.stop();
}

#[tokio::test]
async fn a_stop_sends_waiters_elsewhere() {
    let server = Server::start("rules: [{ user_path: /, period: concurrent, max_requests: 1 }]");
    server.admin.post("acquire", json!({})).await.ok();
    let body = r#"{"max_wait_seconds":600}"#;
    let mut waiter = begin(&server, "acquire", body);
    waiter.write_all(body.as_bytes()).unwrap();
    server.signal(Signal::TERM);
    assert!(read_all(waiter).starts_with("HTTP/1.1 503"));
}
