//! Who may wait and in which order, and what an operator sees of it.

use futures_util::future::join_all;
use http::request::Builder;
use serde_json::{Value, json};

use crate::common::{Server, eventually};
use crate::gateway::{CHAT, Gateway, call, hello, prompt};
use crate::shell::operate;

const ONE_SLOT: &str =
    "rules:\n  - { user_path: /, name: slot, period: concurrent, max_requests: 1 }";

/// Takes the slot, and returns the settle that frees it.
async fn take_slot(server: &Server) -> Value {
    server.admin.post("acquire", json!({})).await.ok()
}

async fn until_waiting(server: &Server, requests: usize) {
    let is_so = async || {
        let flows = server.admin.get("waiting").await.ok();
        let flows = flows["waiting"].as_array().unwrap().iter();
        flows.map(|flow| flow["requests"].as_u64().unwrap()).sum::<u64>() == requests as u64
    };
    eventually("the calls wait", is_so).await;
}

/// Queues named calls one after the other, and returns the order in which the provider gets them.
async fn order_of(gateway: &Gateway, calls: Vec<(&str, Builder)>) -> Vec<Value> {
    let server = &gateway.server;
    let settle = take_slot(server).await;
    let count = calls.len();
    let (turn, _) = tokio::sync::watch::channel(0);
    let turn = &turn;
    let sent = calls.into_iter().enumerate().map(|(index, (name, request))| async move {
        turn.subscribe().wait_for(|turn| *turn >= index).await.unwrap();
        gateway.send(request, prompt(json!({"user": name})).to_string()).await.expect(200);
    });
    let lead = async {
        for waiting in 1..=count {
            until_waiting(server, waiting).await;
            turn.send_replace(waiting);
        }
        server.admin.post("settle", settle).await;
    };
    tokio::join!(join_all(sent), lead);
    gateway.provider.seen().iter().map(|seen| seen.json()["user"].clone()).collect()
}

#[tokio::test]
async fn a_caller_can_lower_its_priority_and_never_raise_it() {
    let gateway = Gateway::start(&format!(
        "max_wait: 1m\n{ONE_SLOT}\nkeys:
  - {{ key: key-of-night, user_path: /night, priority: background, delegate: true }}
  - {{ key: key-of-day, user_path: /day }}"
    ));
    let managed = operate(&gateway.server, "keys create /night/job --priority background").ok();
    let with = |key, priority| call("POST", CHAT, key).header("x-priority", priority);
    let calls = vec![
        ("low", with("key-of-night", "ordinary").header("x-user-path", "/night/job")),
        ("low", with(managed.trim(), "urgent")),
        ("low", with("key-of-day", " Background")),
        ("first", call("POST", CHAT, "key-of-day")),
        ("second", with("key-of-day", "urgent")),
    ];
    assert_eq!(order_of(&gateway, calls).await, ["first", "second", "low", "low", "low"]);
    assert!(!format!("{:?}", gateway.provider.seen()).contains("x-priority"));
}

#[tokio::test]
async fn a_keys_wait_takes_the_place_of_the_servers() {
    let keys = "keys:\n  - { key: key-of-ann, user_path: /ann, max_wait: 0s }";
    let patient = Gateway::start(&format!("max_wait: 1h\n{ONE_SLOT}\n{keys}"));
    take_slot(&patient.server).await;
    patient.send(call("POST", CHAT, "key-of-ann"), hello()).await.expect(429);

    let hasty = Gateway::start(ONE_SLOT);
    let key = operate(&hasty.server, "keys create /batch --max-wait 10m").ok();
    assert!(operate(&hasty.server, "keys list").ok().contains("600 s"));
    assert_eq!(order_of(&hasty, vec![("a", call("POST", CHAT, key.trim()))]).await, ["a"]);
}

#[tokio::test]
async fn a_wrong_priority_or_wait_is_refused() {
    let server = Server::start("");
    for (path, body, field) in [
        ("acquire", json!({"priority": "urgent"}), "priority"),
        ("keys", json!({"user_path": "/a", "priority": 1}), "priority"),
        ("keys", json!({"user_path": "/a", "max_wait": -1}), "max_wait"),
        ("keys", json!({"user_path": "/a", "max_wait": "soon"}), "max_wait"),
    ] {
        let error = server.admin.post(path, body).await.error(400).to_string();
        assert!(error.contains(field), "{error}");
    }
    assert_eq!(server.admin.get("keys").await.ok()["keys"], json!([]));
}

#[tokio::test]
async fn weights_are_set_and_removed_one_path_at_a_time() {
    let server = Server::start("");
    let set = |flags| operate(&server, &format!("rules set --user-path / --period day {flags}"));
    set("--max-requests 9 --weight /a=2 --weight b/=3").ok();
    set("--weight /a=none --weight /c=4").ok();
    set("--weight /d=0").fails(2, "from 1 to 1000000");
    let rules = server.admin.get("rules").await.ok();
    assert_eq!(rules["rules"][0]["weights"], json!({"/b": 3, "/c": 4}));
}

#[tokio::test]
async fn status_commands_and_metrics_tell_who_waits_and_for_how_long() {
    let server = Server::start(ONE_SLOT);
    let settle = take_slot(&server).await;
    let metrics = async || server.admin.send("GET", "/metrics", "").await.text;
    let wait = async |user_path, priority| {
        let ask = json!({"user_path": user_path, "priority": priority, "max_wait_seconds": 60});
        let reservation = server.admin.post("acquire", ask).await.ok();
        server.admin.post("settle", reservation).await;
    };
    let look = async {
        until_waiting(&server, 3).await;
        let status = server.admin.status("").await;
        assert!(status["waiting"] == 3 && status["longest_wait_seconds"].as_f64() > Some(0.0));
        assert!(operate(&server, "status").ok().contains("3, for up to"));
        let listed = operate(&server, "waiting night").ok();
        assert!(listed.contains("background") && !listed.contains("/day"), "{listed}");
        let during = metrics().await;
        let gauge = during.lines().find(|it| it.starts_with("tokenweir_rule_waiting_requests{"));
        assert!(gauge.unwrap().ends_with(" 3"));
        server.admin.post("settle", settle).await;
    };
    let day = || wait("/day", "ordinary");
    tokio::join!(day(), day(), wait("/night", "background"), look);

    let after = metrics().await;
    for line in [
        r#"wait_seconds_count{outcome="admitted",priority="ordinary"} 2"#,
        r#"wait_seconds_bucket{outcome="admitted",priority="background",le="3600"} 1"#,
        r#"wait_seconds_count{outcome="refused",priority="ordinary"} 0"#,
    ] {
        assert!(after.contains(line), "{line} is not in {after}");
    }
    assert_eq!(operate(&server, "waiting").ok(), "Nobody is waiting.\n");
}
