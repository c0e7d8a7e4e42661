//! The vendors' own Python packages, unchanged.

use tokio::process::Command;

use crate::gateway::Gateway;

/// Runs a function of `sdks.py`, and returns the requests and tokens that it was charged.
async fn run(check: &str) -> Option<(u64, u64)> {
    let Some(python) = std::env::var_os("TOKENWEIR_TEST_PYTHON") else {
        tokenweir_testkit::skip("Python SDKs", "TOKENWEIR_TEST_PYTHON is not set");
        return None;
    };
    let gateway = Gateway::start(
        "rules:
  - { model: once-a-day, period: day, window: bucket, max_requests: 1 }
  - { model: paced, period: 3, window: bucket, max_requests: 1 }",
    );
    let output = Command::new(python)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proxy/sdks.py"))
        .args([check, &format!("http://{}", gateway.server.address)])
        .env_clear()
        .kill_on_drop(true)
        .output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(gateway.used("all").await)
}

#[tokio::test]
async fn openai_works_plain_streamed_refused_backing_off_and_over_sockets() {
    assert!(run("check_openai").await.is_none_or(|used| used == (12, 11 * 150 + 100)));
}

#[tokio::test]
async fn anthropic_works_plain_streamed_and_refused() {
    assert!(run("check_anthropic").await.is_none_or(|used| used == (3, 3 * 150)));
}

#[tokio::test]
async fn google_genai_works_plain_streamed_and_refused() {
    assert!(run("check_gemini").await.is_none_or(|used| used == (3, 3 * 150)));
}
