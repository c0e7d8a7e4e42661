use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::common::stand_in::{Step, vendor};
use crate::common::{ADMIN_TOKEN, Server, eventually, tokenweir};
use crate::gateway::{CHAT, Gateway, hello, post, prompt};

pub const RELOADED: &str = "reloaded the config";

fn capped(cap: u64) -> String {
    format!("rules: [{{ user_path: /a, period: month, max_requests: {cap} }}]\n")
}

/// Makes a change, and waits for the log to have this message once more.
pub async fn after(server: &Server, message: &str, change: impl FnOnce()) {
    let before = server.output().matches(message).count();
    change();
    eventually(message, async || server.output().matches(message).count() > before).await;
}

pub async fn save(server: &Server, text: &str, message: &str) {
    after(server, message, || fs::write(server.folder().join("config.yaml"), text).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn edits_under_load_keep_the_counts_and_drop_no_request_or_stream() {
    const QUIET: &str = "  - { user_path: /quiet, period: month, max_requests: 100 }\n";
    const OTHER: &str = "  - { user_path: /other, period: day, max_requests: 1 }\n";
    let gateway = Arc::new(Gateway::start(&format!("rules:\n{QUIET}{OTHER}")));
    let (server, release) = (&gateway.server, CancellationToken::new());
    let held = release.clone();
    gateway.provider.behave(move |seen| match seen.json()["stream"] == true {
        true => vendor::answer(seen).interrupted(1, Step::Await(held.clone())),
        false => vendor::answer(seen),
    });
    let stream = gateway.open(post(CHAT), prompt(json!({"stream": true})).to_string()).await;
    server.admin.post("record", json!({"user_path": "/quiet", "requests": 8})).await.ok();
    let is_done = Arc::new(AtomicBool::new(false));
    let load = [(); 8].map(|()| {
        let (gateway, is_done) = (gateway.clone(), is_done.clone());
        tokio::spawn(async move {
            let mut calls = 0;
            while !is_done.load(Ordering::Relaxed) {
                assert!(gateway.send(post(CHAT), hello()).await.expect(200).is_whole);
                calls += 1;
            }
            calls
        })
    });

    let file = fs::read_to_string(server.folder().join("config.yaml")).unwrap();
    let reordered = file.replace(&format!("{QUIET}{OTHER}"), &format!("{OTHER}{QUIET}"));
    assert_ne!(file, reordered);
    let cap = |cap: &str| file.replace("requests: 100 ", &format!("requests: {cap} "));
    for (text, left) in
        [(cap("100"), 92), (reordered, 92), (cap("10"), 2), (cap("5"), 0), (cap("100"), 92)]
    {
        save(server, &text, RELOADED).await;
        after(server, RELOADED, || server.signal(Signal::HUP)).await;
        let statuses = server.admin.get("status?user_path=/quiet").await.ok();
        let mut statuses = statuses["statuses"].as_array().unwrap().iter();
        let status = statuses.find(|status| status["rule"]["subject"] == "/quiet").unwrap();
        assert_eq!(status["requests_remaining"], left);
    }

    is_done.store(true, Ordering::Relaxed);
    release.cancel();
    assert!(stream.finish().await.text().ends_with("[DONE]\n\n"));
    let mut calls = 1;
    for worker in load {
        calls += worker.await.unwrap();
    }
    println!("{calls} calls through ten reloads");
    assert_eq!(gateway.used("all").await, (8 + calls, 150 * calls));
}

#[tokio::test]
async fn a_wrong_empty_or_missing_file_is_reported_and_changes_nothing() {
    let server = Server::start(&capped(3));
    server.admin.post("acquire", json!({"user_path": "/a"})).await.ok();
    save(&server, "rulez: []", "line 1").await;
    for nothing in ["", "\u{FEFF} \n# to do\n"] {
        save(&server, nothing, "the file is empty").await;
        after(&server, "the file is empty", || server.signal(Signal::HUP)).await;
    }
    let remove = || fs::remove_file(server.folder().join("config.yaml")).unwrap();
    after(&server, "cannot read the file", remove).await;
    assert_eq!(server.admin.status("").await["requests_remaining"], 2);
    save(&server, &capped(9), RELOADED).await;
    assert_eq!(server.admin.status("").await["requests_remaining"], 8);
}

#[tokio::test]
async fn a_swap_of_a_link_as_kubernetes_makes_it_is_a_change() {
    let folder = TempDir::new().unwrap();
    let root = folder.path().to_owned();
    for (version, cap) in [("..old", 3), ("..new", 7)] {
        fs::create_dir(root.join(version)).unwrap();
        fs::write(root.join(version).join("config.yaml"), capped(cap)).unwrap();
    }
    for (target, link) in [("..old", "..data"), ("..new", "..next"), ("..data/config.yaml", "c")] {
        symlink(target, root.join(link)).unwrap();
    }
    let mut serve = tokenweir(&root);
    serve.args(["serve", "-c", "c", "--listen", "127.0.0.1:0"]);
    serve.env("TOKENWEIR_ADMIN_TOKEN", ADMIN_TOKEN);
    let server = Server::run(serve, folder);
    after(&server, RELOADED, || fs::rename(root.join("..next"), root.join("..data")).unwrap())
        .await;
    assert_eq!(server.admin.status("").await["requests_remaining"], 7);
}

#[tokio::test]
async fn a_change_of_the_price_file_is_loaded() {
    let server = Server::start("");
    let write_prices = |dollars: u64| {
        let prices = json!({"input_mtok": dollars});
        let model = json!({"id": "m", "match": {"equals": "m"}, "prices": prices});
        let table = json!([{"id": "p", "name": "p", "api_pattern": "p", "models": [model]}]);
        fs::write(server.folder().join("prices.json"), table.to_string()).unwrap();
    };
    write_prices(1);
    let config = "prices_file: prices.json\nrules: [{ user_path: /, period: month, max_cost: 99 }]";
    save(&server, config, RELOADED).await;
    after(&server, RELOADED, || write_prices(5)).await;
    server.admin.post("record", json!({"model": "p/m", "input_tokens": 1_000_000})).await.ok();
    assert_eq!(server.admin.status("").await["cost_used"], 5.0);
}

#[tokio::test]
async fn settings_that_need_a_restart_are_named_without_their_values() {
    let server = Server::start("");
    save(&server, "store: sqlite://hush.db\nflush_interval: 5s\nmax_keys: 9", RELOADED).await;
    let log = server.output();
    assert!(log.contains("change of store, flush_interval\n") && !log.contains("hush"), "{log}");
}
