use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Client, SERVICE_TOKEN, Server, eventually, tokenweir};
use crate::shell::{command, operate, run};

const TEAM: &str = "store: memory
rules: [{ user_path: /team, per_child: true, period: month, max_requests: 2, max_tokens: 900 }]";
const RULE: &str = "--user-path /team --period month";

async fn spend(server: &Server, path: &str, requests: u64) {
    server.admin.post("record", json!({"user_path": path, "requests": requests})).await.ok();
}

async fn left(server: &Server, path: &str) -> Value {
    server.admin.status(&format!("user_path={path}")).await["requests_remaining"].take()
}

#[tokio::test]
async fn a_refusal_is_explained_and_lifted_for_a_while_with_the_counts_kept() {
    let server = Server::start(TEAM);
    spend(&server, "/team/ann", 2).await;
    operate(&server, "explain /team/ann").fails(3, "limit of 2 requests per month");

    let raise = format!("rules set {RULE} --max-requests 1_000 --for 8h");
    let shown = operate(&server, &raise).ok();
    assert!(
        shown.contains("1,000 requests, 900 tokens, for each") && shown.contains("h"),
        "{shown}"
    );
    assert!(operate(&server, "explain /team/ann").ok().contains("998"));

    assert!(operate(&server, &format!("rules delete {RULE}")).ok().contains("applies again"));
    assert_eq!(left(&server, "/team/ann").await, 0);
    operate(&server, &format!("rules delete {RULE}")).fails(1, "comes from the config");
    let log = server.output();
    assert_eq!(log.matches("changed the rule for user path /team").count(), 2, "{log}");
}

#[tokio::test]
async fn a_raise_of_a_manual_rule_ends_in_that_rule() {
    let server = Server::start("store: memory");
    operate(&server, &format!("rules set {RULE} --max-requests 5")).ok();
    spend(&server, "/team", 1).await;
    operate(&server, &format!("rules set {RULE} --max-requests 50 --for 1h")).ok();
    operate(&server, &format!("rules delete {RULE}")).ok();
    assert_eq!(left(&server, "/team").await, 4);
    operate(&server, &format!("rules set {RULE} --max-requests 50 --for 1h")).ok();
    operate(&server, &format!("rules set {RULE} --max-requests 60 --for 3s")).ok();
    eventually("the raise ends", async || left(&server, "/team").await == 4).await;
    operate(&server, &format!("rules delete {RULE}")).ok();
    assert_eq!(operate(&server, "rules --json").json()["rules"], json!([]));
}

#[tokio::test]
async fn an_override_keeps_the_caps_and_window_that_it_does_not_change() {
    let server = Server::start(
        "store: memory
rules: [{ user_path: /eng/*, name: each, per_child: true, period: day, time_zone: Asia/Tokyo,
          max_requests: 2, max_tokens: 900 }]",
    );
    let set = "rules set --json --user-path eng/web/ann --period day --max-requests 9 --for 1h";
    operate(&server, &format!("{set} --override")).fails(1, "there is user path /eng/* per day");
    assert!(operate(&server, set).err.contains("still applies"));
    operate(&server, "rules delete --user-path eng/web/ann --period day").ok();

    spend(&server, "/eng/web/ann", 2).await;
    operate(&server, &format!("{set} --override --name each")).ok();
    let status = server.admin.status("user_path=/eng/web/ann").await;
    assert_eq!([&status["requests_remaining"], &status["tokens_remaining"]], [7, 900]);
    assert!(status["window_end"].as_str().unwrap().ends_with("T15:00:00Z"), "{status}");
    operate(&server, "explain /eng/web/ann").ok();
    assert!(operate(&server, "rules export").err.contains("expires_at"));
}

#[tokio::test]
async fn children_are_listed_past_the_end_of_a_page() {
    let server = Server::start(TEAM);
    for number in 0..1_010 {
        spend(&server, &format!("/team/{number}"), 1).await;
    }
    let id = operate(&server, "rules list --json").json()["rules"][0]["id"].take();
    let command = format!("status --children {}", id.as_str().unwrap());
    for (limit, listed) in [("", 50), (" --limit 1005", 1_005), (" --limit 9999", 1_010)] {
        let answer = operate(&server, &format!("{command} --json{limit}")).json();
        let children = answer["children"].as_array().unwrap().iter();
        let names: HashSet<_> = children.map(|status| status["child"].as_str()).collect();
        assert_eq!(names.len(), listed);
    }
}

#[tokio::test]
async fn one_child_is_reset_alone() {
    let server = Server::start(TEAM);
    spend(&server, "/team/ann", 2).await;
    spend(&server, "/team/bob", 2).await;
    let id = operate(&server, "rules list --json").json()["rules"][0]["id"].take();
    operate(&server, &format!("rules reset {} --child /team/ann", id.as_str().unwrap())).ok();
    assert_eq!([left(&server, "/team/ann").await, left(&server, "/team/bob").await], [2, 0]);
    let heaviest = operate(&server, &format!("status --children {}", id.as_str().unwrap())).ok();
    assert!(heaviest.lines().nth(1).unwrap().contains("/team/bob"), "{heaviest}");
    operate(&server, "rules reset").fails(1, "name a rule");
    operate(&server, "rules reset --all").ok();
    assert_eq!(left(&server, "/team/bob").await, 2);
}

#[tokio::test]
async fn an_export_is_a_config_and_a_file_to_set() {
    let config = include_str!("../../../../examples/product.yaml");
    let rules = &config[config.find("\nrules:").unwrap()..];
    let (source, copy) = (Server::start(rules), Server::start("store: memory"));
    let odd = json!({"user_path": "/${HOME}/\"é\u{202e}: #", "period": "day", "max_cost": 0.5});
    source.admin.put_rules(odd).await.ok();
    let export = operate(&source, "rules export").ok();
    run(&mut command(&copy, "rules set --file -"), &export).ok();
    assert_eq!(operate(&copy, "rules export").ok(), export);
    assert_eq!(operate(&Server::start(&export), "rules export").ok(), export);
    assert_eq!(operate(&source, "rules export --source manual").ok().lines().count(), 2);
}

#[tokio::test]
async fn a_file_holds_one_rule_or_a_list_and_is_refused_whole() {
    let server = Server::start("store: memory");
    let set = |text: &str| run(&mut command(&server, "rules set -f - --json"), text);
    set("- { model: a, deny: true }\n- { model: b, deni: true }").fails(1, "line 2");
    set("- { model: a, deny: true }\n- { model: b }").fails(1, "period");
    assert!(operate(&server, "rules").ok().contains("no rules"));
    assert_eq!(set("\u{feff}model: a\r\ndeny: true\r\n").json()["rules"][0]["model"], "a");
    operate(&server, "rules set --model a --period day --max-cost nan").fails(1, "max_cost");
}

#[tokio::test]
async fn a_key_is_created_listed_and_revoked() {
    let server = Server::start("store: memory");
    let key = operate(&server, "keys create /team/ann --name laptop").ok();
    let holder = Client::new(server.address, Some(key.trim()));
    holder.send("GET", "/v1/usage", "").await.ok();
    let listed = operate(&server, "keys").ok();
    assert!(listed.contains("laptop") && !listed.contains(key.trim()), "{listed}");
    operate(&server, &format!("keys revoke {}", &listed.lines().nth(1).unwrap()[..16])).ok();
    assert_eq!(holder.send("GET", "/v1/usage", "").await.status, 401);
}

#[tokio::test]
async fn no_text_of_a_user_acts_on_the_terminal() {
    let server = Server::start("store: memory");
    let path = "/<b>\u{202e}é\u{200b}";
    let rule = json!({"user_path": path, "name": path, "period": "day", "max_requests": 1});
    server.admin.put_rules(rule).await.ok();
    server.admin.post("keys", json!({"user_path": path, "name": path})).await.ok();
    spend(&server, path, 1).await;
    let explain = format!("explain {path}");
    let mut shown = vec![server.output()];
    for line in ["rules", "keys", "status", "rules export", &explain] {
        shown.extend(["", " --json"].map(|json| operate(&server, &format!("{line}{json}")).out));
    }
    for text in shown {
        assert!(text.contains("/<b>\\u") && text.contains('é'), "{text}");
        assert!(!text.contains(['\u{202e}', '\u{200b}']), "{text}");
    }
    let escape = operate(&server, "explain /a\u{1b}[2J");
    assert!(!escape.err.contains('\u{1b}'));
    escape.fails(1, "control character");
    assert_eq!(operate(&server, "rules --json").json()["rules"][0]["name"], path);
}

#[test]
fn a_server_is_found_from_its_folder_or_its_config() {
    let (folder, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut serve = tokenweir(folder.path());
    serve.args(["serve", "--listen", "127.0.0.1:0"]);
    let mut server = Server::run(serve, folder);
    run(tokenweir(server.folder()).arg("status"), "").ok();

    let config = server.folder().join("other.yaml");
    let text =
        format!("listen: {}\nkeys: [{{ key: '${{UNSET}}', user_path: /a }}]", server.address);
    fs::write(&config, text).unwrap();
    let status = |args: &[&str]| run(tokenweir(elsewhere.path()).arg("status").args(args), "");
    status(&["--config", config.to_str().unwrap()]).ok();
    status(&["--url", &server.url()]).fails(5, "found no token");
    status(&["--url", &server.url(), "--token", "wrong"]).fails(5, "does not know this token");

    server.stop();
    assert!(!server.folder().join("tokenweir.token.address").exists());
    status(&["--config", config.to_str().unwrap()]).fails(4, "cannot reach");
}

#[test]
fn the_service_token_may_look_and_not_change() {
    let server = Server::start(TEAM);
    operate(&server, &format!("status --token {SERVICE_TOKEN}")).ok();
    operate(&server, &format!("rules reset --all --token {SERVICE_TOKEN}")).fails(5, "admin token");
}

#[tokio::test]
async fn a_watch_shows_changes_and_ends_when_nobody_reads() {
    let server = Server::start(TEAM);
    let mut watch = command(&server, "status /team/ann --watch --interval 10ms --json");
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(r#""requests_used":0"#));
    spend(&server, "/team/ann", 1).await;
    assert!(lines.by_ref().take(5_000).any(|line| line.contains(r#""requests_used":1"#)));
    drop(lines);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(tokenweir(".".as_ref()).args(["completions", shell]), "").ok();
        assert!(script.contains("max-requests"), "{shell}");
    }
}
