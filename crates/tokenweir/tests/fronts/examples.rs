#![allow(dead_code, reason = "the examples' main functions")]

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

#[path = "../../examples/axum_service.rs"]
mod axum_service;
#[path = "../../examples/batch_job.rs"]
mod batch_job;

#[tokio::test]
async fn the_axum_service_limits_chat_and_leaves_the_rest() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum_service::serve(listener));
    let call = async |line: &str| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let rest = "HTTP/1.1\r\nhost: test\r\nconnection: close\r\ncontent-length: 3\r\n\r\na b";
        stream.write_all(format!("{line} {rest}").as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };
    for _ in 0..3 {
        let answer = call("POST /chat").await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        assert!(answer.contains("x-ratelimit-limit-requests: 3\r\n"), "{answer}");
        assert!(answer.contains("x-ratelimit-limit-tokens: 10000\r\n"), "{answer}");
    }
    let refused = call("POST /chat").await;
    assert!(refused.starts_with("HTTP/1.1 429") && refused.contains("retry-after: "), "{refused}");
    assert!(call("GET /models").await.contains("x-ratelimit-limit-requests: 600\r\n"));
}

#[tokio::test(start_paused = true)]
async fn the_batch_job_keeps_to_the_pace_of_its_token_limit() {
    let start = Instant::now();
    assert_eq!(batch_job::run(crate::options()).await.unwrap(), 20_000);
    // A full bucket, and then three seconds of refill.
    assert!((2.9..3.5).contains(&start.elapsed().as_secs_f64()), "{:?}", start.elapsed());
}
