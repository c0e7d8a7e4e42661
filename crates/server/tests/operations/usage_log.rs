use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{Server, eventually, tokenweir};
use crate::gateway::{ALICE, CHAT, Gateway, MESSAGES};
use crate::shell::run;

fn rows(server: &Server, file: &str) -> Vec<Value> {
    let text = fs::read_to_string(server.folder().join(file)).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn replay(server: &Server, rule: &str, log: &str) -> Vec<bool> {
    fs::write(server.folder().join("trial.yaml"), format!("rules: [{rule}]")).unwrap();
    let args = ["replay", "--config", "trial.yaml", log, "--format", "jsonl"];
    let ran = run(tokenweir(server.folder()).args(args), "");
    assert_eq!(ran.err, "");
    ran.ok().lines().map(|line| line.contains(r#""allowed": true"#)).collect()
}

#[tokio::test]
async fn calls_are_logged_once_as_they_end_and_replayed_as_they_began() {
    let mut gateway =
        Gateway::start("usage_log: usage.jsonl\nprices: { gpt-4o: { input: 10, output: 20 } }");
    let api = gateway.server.admin.clone();
    let ask = json!({"user_path": "/slow", "model": "gpt-4o", "input_tokens": 5});
    let reservation = api.post("acquire", ask).await.ok()["reservation"].take();
    let secret_prompt = json!([{"role": "user", "content": "private words"}]);
    gateway.ask(CHAT, json!({"messages": secret_prompt, "max_tokens": 77})).await.expect(200);
    gateway.ask(MESSAGES, json!({"stream": true, "model": "unpriced"})).await.expect(200);
    eventually("both are written", async || rows(&gateway.server, "usage.jsonl").len() == 2).await;
    for _ in 0..2 {
        let usage = json!({"reservation": reservation, "input_tokens": 9, "cached_tokens": 4});
        api.post("settle", usage).await.ok();
        let record = json!({"user_path": "/job", "cost": 0.25, "idempotency_key": "once"});
        api.post("record", record).await.ok();
    }
    gateway.server.stop();

    let rows = rows(&gateway.server, "usage.jsonl");
    let column = |field: &str| Value::from_iter(rows.iter().map(|row| row[field].clone()));
    assert_eq!(column("user_path"), json!(["/team/alice", "/team/alice", "/slow", "/job"]));
    assert_eq!(column("source"), json!(["proxy", "proxy", "api", "api"]));
    assert_eq!(column("input_tokens"), json!([100, 100, 9, 0]));
    assert_eq!(column("cost"), json!([0.002, null, 0.00009, 0.25]));
    assert_eq!(rows[0]["max_output_tokens"], 77);
    let text = json!(rows).to_string();
    assert!([ALICE, "secret-", "private"].iter().all(|secret| !text.contains(secret)), "{text}");

    let only_one = "{ user_path: /, period: concurrent, max_requests: 1 }";
    assert_eq!(replay(&gateway.server, only_one, "usage.jsonl"), [false, false, true, true]);
}

#[tokio::test]
async fn rows_wait_while_the_file_cannot_be_written_and_follow_a_rotation() {
    let server = Server::start("usage_log: usage.jsonl");
    let (file, old) = (server.folder().join("usage.jsonl"), server.folder().join("old.jsonl"));
    server.admin.post("acquire", json!({"user_path": "/first"})).await.ok();
    eventually("a row is written", async || rows(&server, "usage.jsonl").len() == 1).await;

    fs::rename(&file, old).unwrap();
    fs::create_dir(&file).unwrap();
    server.admin.post("acquire", json!({"user_path": "/second"})).await.ok();
    eventually("it says so", async || server.output().contains("usage rows must wait")).await;
    server.admin.post("acquire", json!({"user_path": "/third"})).await.ok();
    fs::remove_dir(&file).unwrap();
    eventually("both are written", async || rows(&server, "usage.jsonl").len() == 2).await;
    assert_eq!(rows(&server, "usage.jsonl")[0]["user_path"], "/second");
}

#[tokio::test]
async fn a_huge_output_bound_blocks_no_second_call_in_the_api_or_in_replay() {
    let rule = "{ user_path: /, period: day, max_tokens: 1000000 }";
    let server = Server::start(&format!("rules: [{rule}]"));
    for _ in 0..2 {
        server.admin.post("acquire", json!({"max_output_tokens": 999_999_999})).await.ok();
    }
    assert_eq!(server.admin.status("").await["tokens_held"], 2 * 131_072);

    let header = "time,user_path,duration,input_tokens,max_output_tokens\n";
    let log = header.to_owned() + &"0,/a,9,1,999999999\n".repeat(2);
    fs::write(server.folder().join("log.csv"), log).unwrap();
    assert_eq!(replay(&server, rule, "log.csv"), [true, true]);
}

#[tokio::test]
async fn leases_that_lapse_or_are_open_at_a_stop_and_forward_auth_are_logged() {
    let rule = "{ user_path: /, period: month, max_tokens: 1000 }";
    let mut server = Server::start(&format!("usage_log: usage.jsonl\nrules: [{rule}]"));
    let api = server.admin.clone();
    let ask = |user_path, seconds| json!({"user_path": user_path, "model": "gpt-4o", "input_tokens": 4, "lease_seconds": seconds});
    api.post("acquire", ask("/open", 600.0)).await.ok();
    api.post("acquire", ask("/lapsed", 0.01)).await.ok();
    eventually("the lapse is written", async || rows(&server, "usage.jsonl").len() == 1).await;
    api.get("forward-auth?user_path=/passed").await.ok();
    server.stop();

    let rows = rows(&server, "usage.jsonl");
    let column = |field: &str| Value::from_iter(rows.iter().map(|row| row[field].clone()));
    assert_eq!(column("user_path"), json!(["/lapsed", "/passed", "/open"]));
    assert_eq!(column("source"), json!(["api", "forward_auth", "api"]));
    assert_eq!(column("cost"), json!([0.00001, null, 0.00001]));
    assert_eq!(column("estimated"), json!([true, true, true]));
}

#[tokio::test]
async fn the_logs_add_up_to_one_call_when_two_instances_settle_it_in_an_outage() {
    let folder = tempfile::tempdir().unwrap();
    let (file, away) = (folder.path().join("store.db"), folder.path().join("away.db"));
    let rule = "{ user_path: /, period: month, max_tokens: 1000 }";
    let store = file.display();
    let config = format!("store: sqlite://{store}\nusage_log: usage.jsonl\nrules: [{rule}]");
    let [holder, peer] = [(); 2].map(|()| Server::start(&config));
    let ask = json!({"model": "gpt-4o", "input_tokens": 4});
    let reservation = holder.admin.post("acquire", ask).await.ok()["reservation"].take();

    fs::rename(&file, &away).unwrap();
    for server in [&holder, &peer] {
        eventually("it is cut off", async || server.output().contains("cannot sync")).await;
        let usage = json!({"reservation": reservation, "input_tokens": 9, "cost": 0.5});
        server.admin.post("settle", usage).await.ok();
    }
    holder.signal(Signal::STOP);
    fs::rename(&away, &file).unwrap();
    eventually("the peer is first", async || rows(&peer, "usage.jsonl").len() == 1).await;
    holder.signal(Signal::CONT);
    eventually("the holder gives way", async || rows(&holder, "usage.jsonl").len() == 2).await;

    let all = [rows(&holder, "usage.jsonl"), rows(&peer, "usage.jsonl")].concat();
    let sum = |field: &str| all.iter().map(|row| row[field].as_f64().unwrap_or(1.0)).sum::<f64>();
    assert_eq!(["counts_as", "input_tokens", "cost"].map(sum), [1.0, 9.0, 0.5]);
    assert_eq!(replay(&holder, rule, "usage.jsonl"), [true]);
}
