use std::io::Write;
use std::process::{Command, Stdio};

use crate::common::{SERVICE_TOKEN, Server};
use crate::in_repository;

#[tokio::test]
async fn the_application_settles_successes_and_failures_and_hears_refusals() {
    let Some(python) = std::env::var_os("TOKENWEIR_TEST_PYTHON") else {
        return tokenweir_testkit::skip("Python example", "TOKENWEIR_TEST_PYTHON is not set");
    };
    let server = Server::start("rules: [{ user_path: /app, period: month, max_tokens: 100 }]");
    let mut app = Command::new(python)
        .arg("-B")
        .arg(in_repository("examples/python/app.py"))
        .env_clear()
        .envs([("TOKENWEIR_URL", &*server.url()), ("TOKENWEIR_SERVICE_TOKEN", SERVICE_TOKEN)])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    app.stdin.take().unwrap().write_all(b"one\n\ntwo\nthree\n").unwrap();
    let output = String::from_utf8(app.wait_with_output().unwrap().stdout).unwrap();
    assert!(output.starts_with("ONE\nfailed: the prompt is empty\nTWO\ncome back in "), "{output}");

    let status = server.admin.status("user_path=/app").await;
    assert_eq!([&status["tokens_used"], &status["tokens_held"]], [42 + 10 + 42, 0]);
}
