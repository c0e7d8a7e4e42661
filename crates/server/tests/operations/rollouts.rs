//! Instances with different config files, or with none.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{ADMIN_TOKEN, Client, Server, eventually, tokenweir};
use crate::gateway::{CHAT, Gateway, call};
use crate::reload::{RELOADED, after, save};
use crate::shell::{operate, run};
use crate::spending::{admits, spend, spent};

const BUDGET: &str = "  - { user_path: /team, period: month, max_cost: 500 }\n";
const NEWER_RULES: &str = "  - { user_path: /team, period: month, max_cost: 600 }
  - { user_path: /app, period: month, max_cost: 90, plans: { pro: { max_requests: 900 } } }
  - { model: banned, deny: true }\n";

/// A SQLite file for several instances.
struct Shared(TempDir);

impl Shared {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn url(&self) -> String {
        format!("sqlite://{}/shared.db", self.0.path().display())
    }

    fn config(&self, rules: &str) -> String {
        format!("store: {}\nrules:\n{rules}", self.url())
    }

    fn serve(&self, rules: &str) -> Server {
        Server::start(&self.config(rules))
    }
}

async fn overview(server: &Server) -> Value {
    server.admin.get("overview").await.ok()
}

/// Waits until an instance has this many rules, from this many different files.
async fn settles_on(server: &Server, rules: usize, files: usize) {
    eventually(&format!("there are {rules} rules from {files} files"), async || {
        let overview = overview(server).await;
        overview["rules"] == rules && overview["config_files"].as_array().unwrap().len() == files
    })
    .await;
    let metrics = server.admin.send("GET", "/metrics", "").await.text;
    assert!(metrics.contains(&format!("\ntokenweir_config_files {files}\n")), "{metrics}");
}

async fn shows_spent(server: &Server, path: &str, used: f64, cap: f64) {
    let is_so = async || spent(&server.admin, path).await == (used, Some(cap));
    eventually(&format!("{path} has used {used} of {cap}"), is_so).await;
}

fn lines_about(server: &Server, text: &str) -> usize {
    server.output().lines().filter(|line| line.contains(text)).count()
}

#[tokio::test]
async fn an_instance_with_no_config_file_changes_nothing() {
    let store = Shared::new();
    let mut servers = [store.serve(BUDGET), store.serve(BUDGET)];
    spend(&servers[0].admin, "/team", 500.0).await;
    shows_spent(&servers[1], "/team", 500.0, 500.0).await;

    let mut stray = Server::start_without_config(&store.url());
    after(&stray, RELOADED, || stray.signal(Signal::HUP)).await;
    settles_on(&stray, 1, 1).await;
    shows_spent(&stray, "/team", 500.0, 500.0).await;
    stray.stop();
    for server in &mut servers {
        assert!(!admits(&server.admin, json!({"user_path": "/team"})).await);
        server.stop();
    }

    stray.start_again();
    assert_eq!(spent(&stray.admin, "/team").await, (500.0, Some(500.0)));
}

#[tokio::test]
async fn a_rollout_and_its_rollback_lose_no_rule_and_no_count() {
    let store = Shared::new();
    let mut old = store.serve(BUDGET);
    spend(&old.admin, "/team", 480.0).await;
    settles_on(&old, 1, 1).await;

    let mut new = store.serve(NEWER_RULES);
    spend(&new.admin, "/app", 70.0).await;
    for server in [&old, &new] {
        settles_on(server, 3, 2).await;
        assert_eq!(lines_about(server, "model banned"), 1, "{}", server.output());
    }
    assert_eq!(lines_about(&old, "user path /team"), 2, "{}", old.output());

    old.stop();
    old.start_again();
    for (server, is_newer) in [(&old, false), (&new, true)] {
        settles_on(server, 3, 2).await;
        shows_spent(server, "/team", 480.0, 600.0).await;
        assert!(admits(&server.admin, json!({"user_path": "/app", "plan": "pro"})).await);
        server.admin.post("acquire", json!({"model": "banned"})).await.error(403);
        let winner = overview(server).await["config_files"][0].take();
        let about = [&winner["rules"], &winner["instances"], &winner["this"]];
        assert_eq!(json!(about), json!([3, 1, is_newer]));
    }

    let mentions = lines_about(&old, "model banned");
    new.stop();
    settles_on(&old, 1, 1).await;
    assert_eq!(spent(&old.admin, "/team").await, (480.0, Some(500.0)));
    assert_eq!(lines_about(&old, "model banned"), mentions + 1, "{}", old.output());
    assert!(admits(&old.admin, json!({"user_path": "/app", "plan": "pro"})).await);

    save(&old, &store.config(NEWER_RULES), RELOADED).await;
    settles_on(&old, 3, 1).await;
    shows_spent(&old, "/app", 70.0, 90.0).await;
}

#[tokio::test]
async fn a_command_finds_a_rule_that_another_instance_has_just_written() {
    let store = Shared::new();
    let [first, second] = [(); 2].map(|()| store.serve(BUDGET));
    let rule = "--user-path /new --period day";
    operate(&first, &format!("rules set {rule} --max-requests 1")).ok();
    operate(&second, &format!("rules reset {rule}")).ok();
    operate(&first, &format!("rules set {rule} --max-requests 2 --for 1h")).ok();
    assert!(operate(&second, &format!("rules delete {rule}")).ok().contains("day: 1 request"));
}

#[tokio::test]
async fn a_rule_that_was_missing_from_the_file_comes_back_with_its_spend() {
    let config = format!("rules:\n{BUDGET}");
    let mut server = Server::start(&config);
    spend(&server.admin, "/team", 480.0).await;
    for restarts_meanwhile in [false, true] {
        save(&server, "rules: []", RELOADED).await;
        if restarts_meanwhile {
            server.stop();
            server.start_again();
        }
        assert_eq!(overview(&server).await["rules"], 0);
        save(&server, &config, RELOADED).await;
        shows_spent(&server, "/team", 480.0, 500.0).await;
    }
}

#[tokio::test]
async fn a_managed_key_works_on_when_an_edit_drops_its_plan() {
    let gateway = Gateway::start("");
    let api = &gateway.server.admin;
    let mut rule = json!({"user_path": "/app", "period": "month", "max_requests": 1});
    let without_plans = rule.clone();
    rule["plans"] = json!({"pro": {"max_requests": 100}});
    api.put_rule(rule).await;
    let key = api.post("keys", json!({"user_path": "/app", "plan": "pro"})).await.ok();

    api.put_rule(without_plans).await;
    for status in [200, 429] {
        let request = call("POST", CHAT, key["key"].as_str().unwrap());
        gateway.send(request, crate::gateway::hello()).await.expect(status);
    }
    assert!(gateway.server.output().lines().any(|it| it.contains("plan") && it.contains("pro")));
    api.post("acquire", json!({"plan": "gold"})).await.error(400);
}

#[tokio::test]
async fn a_config_key_outlives_its_plan_but_a_plan_that_no_rule_ever_named_is_refused() {
    let config = |plans: &str, plan: &str| {
        format!(
            "rules: [{{ user_path: /app, period: month, max_requests: 7, plans: {{ {plans} }} }}]
keys: [{{ key: key-of-the-app, user_path: /app, plan: {plan} }}]"
        )
    };
    let cap = async |server: &Server| {
        let holder = Client::new(server.address, Some("key-of-the-app"));
        holder.send("GET", "/v1/usage", "").await.ok()["statuses"][0]["requests_remaining"].take()
    };
    let mut server = Server::start(&config("pro: { max_requests: 70 }", "pro"));
    assert_eq!(cap(&server).await, 70);
    save(&server, &config("", "pro"), RELOADED).await;
    assert_eq!(cap(&server).await, 7);
    server.stop();
    server.start_again();
    assert_eq!(cap(&server).await, 7);

    save(&server, &config("", "gold").replace('7', "9"), "line 2: keys[0].plan").await;
    assert_eq!(cap(&server).await, 7);
}

#[test]
fn a_wrong_config_stops_the_start_on_its_line() {
    for (config, cause) in [
        ("", "the file is empty"),
        ("\u{FEFF}\r\n# rules to follow\r\n", "the file is empty"),
        ("store: memory\nanonymous: { user_path: /a, plan: gold }", "line 2: anonymous.plan: "),
        ("keys:\n  - { key: k, user_path: /a, plan: gold }", "line 2: keys[0].plan: "),
        (
            "rules:\n  - user_path: /a/b\n    period: day\n    override: true",
            "line 4: rules[0].override: ",
        ),
        (
            "rules:\n  - user_path: /a\n    period: day\n    max_cost: unlimited",
            "line 4: rules[0].max_cost: unlimited is for an override or a plan",
        ),
    ] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("c.yaml"), config).unwrap();
        let mut serve = tokenweir(folder.path());
        serve.args(["serve", "-c", "c.yaml", "--listen", "127.0.0.1:0"]);
        run(serve.env("TOKENWEIR_ADMIN_TOKEN", ADMIN_TOKEN), "").fails(1, cause);
    }
}
