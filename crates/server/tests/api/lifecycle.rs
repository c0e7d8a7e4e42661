use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::common::{Client, Server, eventually, tokenweir};
use crate::docs::{README, examples};

const MONTHLY: &str = "rules: [{ user_path: /a, period: month, max_requests: 3, max_tokens: 99 }]";

fn start_with_no_config() -> Server {
    let folder = TempDir::new().unwrap();
    let mut command = tokenweir(folder.path());
    command.args(["serve", "--listen", "127.0.0.1:0"]);
    Server::run(command, folder)
}

/// What `serve` says as it fails to start.
fn failure(folder: &Path, args: &[&str]) -> String {
    let output = tokenweir(folder).arg("serve").args(args).output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn the_admin_token_is_generated_once_and_kept_private() {
    let mut server = start_with_no_config();
    let file = server.folder().join("tokenweir.token");
    let token = fs::read_to_string(&file).unwrap().trim().to_owned();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(token.len() > 40 && !server.output().contains(&token));
    assert!(server.folder().join("tokenweir.db").exists());

    server.stop();
    server.start_again();
    Client::new(server.address, Some(&token)).get("rules").await.ok();
    Client::new(server.address, Some("")).get("status").await.error(401);
}

#[test]
fn the_commands_of_a_first_start_and_of_the_readme_show_a_refusal() {
    if Command::new("curl").arg("--version").output().is_err() {
        return tokenweir_testkit::skip("first start", "curl is not installed");
    }
    let server = start_with_no_config();
    let output = server.output();
    let suggested: Vec<_> = output.lines().filter(|line| line.starts_with("  ")).collect();
    let readme = examples(README, "sh")[0].replace("127.0.0.1:8787", &server.address.to_string());
    for script in [suggested.join("\n"), readme] {
        let mut shell = Command::new("sh");
        let run =
            shell.current_dir(server.folder()).env("no_proxy", "*").args(["-c", &script]).output();
        let shown = String::from_utf8(run.unwrap().stdout).unwrap();
        let counts = ["200 OK", "429 Too"].map(|status| shown.matches(status).count());
        assert_eq!(counts, [2, 1], "{shown}");
    }
}

#[tokio::test]
async fn counts_survive_a_restart() {
    let mut server = Server::start(MONTHLY);
    let ask = json!({"user_path": "/a", "input_tokens": 5});
    for _ in 0..3 {
        let reservation =
            server.admin.post("acquire", ask.clone()).await.ok()["reservation"].take();
        server
            .admin
            .post("settle", json!({"reservation": reservation, "input_tokens": 7}))
            .await
            .ok();
    }
    server.stop();
    server.start_again();
    server.admin.post("acquire", ask).await.error(429);
    let status = server.admin.status("").await;
    assert_eq!([&status["requests_used"], &status["tokens_used"]], [3, 21]);
}

#[tokio::test]
async fn a_reservation_is_settled_once_after_a_restart() {
    let mut server = Server::start(MONTHLY);
    let ask = json!({"user_path": "/a", "input_tokens": 5});
    let reservation = server.admin.post("acquire", ask).await.ok()["reservation"].take();
    server.stop();
    server.start_again();
    for _ in 0..2 {
        server
            .admin
            .post("settle", json!({"reservation": reservation, "input_tokens": 7}))
            .await
            .ok();
    }
    eventually("it is charged", async || server.admin.status("").await["tokens_used"] == 7).await;
}

#[tokio::test]
async fn an_acknowledged_rule_survives_a_kill_and_is_said_to_win_over_the_file() {
    let mut server = Server::start(MONTHLY);
    let rule = json!({"user_path": "/a", "period": "month", "max_requests": 50});
    let written = server.admin.put_rules(rule).await.ok();
    server.kill();
    server.start_again();
    assert_eq!(server.admin.get("rules").await.ok(), written);
    assert!(server.output().contains("user path /a per month wins over the config file"));
}

#[tokio::test]
async fn a_hangup_reloads_the_config_unless_it_is_wrong() {
    let server = Server::start(MONTHLY);
    server.admin.post("acquire", json!({"user_path": "/a"})).await.ok();
    for (cap, message) in [("10", "reloaded the config"), ("ten", "was not reloaded")] {
        fs::write(server.folder().join("config.yaml"), MONTHLY.replace('3', cap)).unwrap();
        server.signal(Signal::HUP);
        eventually(message, async || server.output().contains(message)).await;
        assert_eq!(server.admin.status("").await["requests_remaining"], 9);
    }
}

#[test]
fn a_damaged_or_newer_store_is_refused_and_left_as_it_is() {
    let mut server = Server::start(MONTHLY);
    server.stop();
    let file = server.folder().join("tokenweir.db");
    let newer = "UPDATE tokenweir_version SET version = 999";
    rusqlite::Connection::open(&file).unwrap().execute_batch(newer).unwrap();
    let newer = fs::read(&file).unwrap();
    let cut_short = &newer[..1000];
    for (content, cause) in [(&*newer, "upgrade"), (cut_short, "damaged"), (&[7; 5000], "damaged")]
    {
        fs::write(&file, content).unwrap();
        let said = failure(server.folder(), &["--listen", "127.0.0.1:0"]);
        assert!(said.contains("tokenweir.db") && said.contains(cause), "{said}");
        assert_eq!(fs::read(&file).unwrap(), content);
    }
}

#[test]
fn a_wrong_store_url_is_named_without_its_password() {
    let folder = TempDir::new().unwrap();
    let store = "mysql://app:hunter2@127.0.0.1/limits";
    let said = failure(folder.path(), &["--listen", "127.0.0.1:0", "--store", store]);
    assert!(said.contains("mysql://app:***@") && !said.contains("hunter2"), "{said}");
}

#[tokio::test]
async fn a_second_server_on_the_same_port_leaves_the_rules_alone() {
    let mut server = Server::start(MONTHLY);
    server.admin.post("acquire", json!({"user_path": "/a"})).await.ok();
    let said = failure(server.folder(), &["--listen", &server.address.to_string()]);
    assert!(said.contains("cannot listen on"), "{said}");
    server.stop();
    server.start_again();
    assert_eq!(server.admin.status("").await["requests_used"], 1);
}
