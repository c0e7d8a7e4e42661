//! What calls cost, and where the prices come from.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::stand_in::{Script, StandIn, Step, vendor};
use crate::common::{Server, eventually};
use crate::gateway::{CHAT, Gateway, MESSAGES, RESPONSES, post};

const BUDGET: &str = "rules:\n  - { name: money, period: $LONG, max_cost: 1000 }";

fn behind(provider: &str, config: &str) -> Gateway {
    let providers = format!("providers: [{{ name: {provider}, api: openai, url: $URL/v1 }}]");
    Gateway::start(&format!("{providers}\n{config}\n{BUDGET}"))
}

/// The nano-dollars that one call adds to the budget.
async fn cost_of(gateway: &Gateway, path: &str, body: Value) -> u64 {
    let spent = async || gateway.status("money").await["cost_used"].as_f64().unwrap();
    let before = spent().await;
    gateway.send(post(path), body.to_string()).await.expect(200);
    gateway.used("all").await;
    ((spent().await - before) * 1e9).round() as u64
}

fn answer_costing(model: &str, dollars: f64) -> Script {
    let mut answer = vendor::chat(&json!(model), 100, 50);
    answer["usage"]["cost"] = json!(dollars);
    Script::json(200, &answer)
}

async fn overview(server: &Server) -> Value {
    server.admin.get("overview").await.ok()["prices"].take()
}

#[tokio::test]
async fn a_stated_cost_is_charged_unless_it_is_absurd_or_you_have_a_price() {
    let gateway = behind("openrouter", "prices: { own: { input: 1, output: 0 } }");
    // At $2.50 and $10 a million.
    let listed = 750_000;
    for (model, stated, charged) in [
        ("openai/gpt-4o", 0.95, 950_000_000),
        ("openai/gpt-4o", -0.95, listed),
        ("openai/gpt-4o", 1e9, listed),
        ("own", 0.95, 100_000),
    ] {
        gateway.provider.always(answer_costing(model, stated));
        assert_eq!(cost_of(&gateway, CHAT, json!({"model": model})).await, charged, "{stated}");
    }
}

#[tokio::test]
async fn the_default_models_of_coding_agents_are_served_under_a_budget() {
    let gateway = Gateway::start(BUDGET);
    for (path, body) in [
        (MESSAGES, json!({"model": "claude-opus-5-6", "max_tokens": 128_000})),
        (RESPONSES, json!({"model": "gpt-6.3-astra"})),
        ("/v1beta/models/gemini-3.1-pro-preview:generateContent", json!({})),
        ("/v1beta/models/gemini-3.8-flash:generateContent", json!({})),
    ] {
        assert!(cost_of(&gateway, path, body).await > 0, "{path}");
    }
    assert_eq!(overview(&gateway.server).await["guesses"], json!([]));
}

#[tokio::test]
async fn a_guess_is_marked_logged_once_and_listed() {
    let mut gateway = behind("openai", "usage_log: usage.jsonl");
    for model in ["gpt-19-astra", "gpt-19-astra", "gpt-4o"] {
        assert!(cost_of(&gateway, CHAT, json!({"model": model})).await > 0);
    }
    let record = json!({"model": "openai/gpt-19-astra", "input_tokens": 5});
    gateway.server.admin.post("record", record).await.ok();
    let guess = json!({"provider": "openai", "model": "gpt-19-astra", "priced_as": "gpt-6-astra"});
    assert_eq!(overview(&gateway.server).await["guesses"], json!([guess]));

    gateway.server.stop();
    assert_eq!(gateway.server.output().matches("has no listed price").count(), 1);
    let rows = fs::read_to_string(gateway.server.folder().join("usage.jsonl")).unwrap();
    let marks: Vec<_> = rows.lines().map(|row| row.contains(r#""price_guessed":true"#)).collect();
    assert_eq!(marks, [true, true, false, true]);
}

#[tokio::test]
async fn a_local_model_takes_no_clouds_price_and_is_refused_by_name() {
    let gateway = behind("local", "");
    let refusal = gateway.ask(CHAT, json!({"model": "deepseek-r1:8b"})).await.expect(403).json();
    assert_eq!(refusal["error"]["code"], "model_not_priced");
    assert!(refusal["error"]["message"].as_str().unwrap().contains("deepseek-r1:8b"));
    assert_eq!(gateway.provider.calls(), 0);

    let ask = json!({"provider": "local", "model": "deepseek-r1:8b"});
    let checked = gateway.server.admin.post("check", ask).await.ok();
    assert!(checked["refusal"]["message"].as_str().unwrap().contains("deepseek-r1:8b"));
}

#[tokio::test]
async fn an_image_tool_with_no_price_is_charged_as_an_image_model() {
    let gateway = Gateway::start(BUDGET);
    let tools = json!([{"type": "image_generation"}]);
    let answer = json!({"model": "gpt-6-luna", "status": "completed", "tools": tools,
        "usage": {"input_tokens": 0, "output_tokens": 0},
        "tool_usage": {"image_gen": {"input_tokens": 0, "output_tokens": 1000}}});
    gateway.provider.always(Script::json(200, &answer));
    let cost = cost_of(&gateway, RESPONSES, json!({"model": "gpt-6-luna", "tools": tools})).await;
    // Images cost $30 a million tokens, and this model's text $0.50.
    assert_eq!(cost, 30_000_000);
}

#[tokio::test]
async fn speech_is_charged_by_the_character() {
    let gateway = Gateway::start(BUDGET);
    gateway.provider.always(Script::new(200, "audio/mpeg", [vec![0; 4000]]));
    for spoken in ["hello you ", "你好世界你好世界你好"] {
        let body = json!({"model": "tts-1", "input": spoken.repeat(100)});
        assert_eq!(cost_of(&gateway, "/v1/audio/speech", body).await, 15_000_000);
    }
}

#[tokio::test]
async fn inference_in_the_us_alone_costs_a_tenth_more() {
    let gateway = Gateway::start(BUDGET);
    for (place, cost) in [("global", 4_000_000), ("us", 4_400_000)] {
        let usage = json!({"input_tokens": 1000, "output_tokens": 0, "inference_geo": place});
        gateway.provider.always(Script::json(200, &json!({"usage": usage})));
        assert_eq!(cost_of(&gateway, MESSAGES, json!({"model": "claude-opus-5-6"})).await, cost);
    }
}

fn table(dollars: i64) -> Script {
    let model = json!({"id": "m", "match": {"equals": "m"}, "prices": {"input_mtok": dollars}});
    let provider = json!({"id": "acme", "name": "Acme", "api_pattern": "acme", "models": [model]});
    Script::json(200, &json!({"units": {}, "providers": [provider]}))
}

/// Has the source answer so, and a reload fetch from it. Returns once the log has `outcome`.
async fn fetch(server: &Server, source: &StandIn, answer: Script, outcome: &str) {
    let before = server.output().matches(outcome).count();
    source.always(answer);
    server.signal(Signal::HUP);
    eventually(outcome, async || server.output().matches(outcome).count() > before).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_download_leaves_the_last_good_table() {
    const LOADED: &str = "loaded the price table";
    let source = StandIn::start();
    source.always(table(2));
    let gateway = behind("acme", &format!("prices_url: {}/prices?token=hush", source.url));
    let server = &gateway.server;
    eventually(LOADED, async || server.output().contains(LOADED)).await;
    for (answer, cause) in [
        (Script::json(503, &json!({})), "answered 503"),
        (Script::new(200, "text/html", ["<html>"]), "is not valid"),
        (Script::json(200, &json!([])), "lists no model"),
        (table(-1), "non-negative"),
        (table(9).interrupted(1, Step::Break), "broke off"),
        (Script::new(302, "text/plain", [""]).header("location", "/again"), "redirects more"),
    ] {
        fetch(server, &source, answer, cause).await;
        assert_eq!(cost_of(&gateway, CHAT, json!({"model": "m"})).await, 200_000, "{cause}");
        let prices = overview(server).await;
        assert_eq!(prices["table"], "prices_url");
        assert!(prices["failure"].as_str().unwrap().contains(cause));
    }
    fetch(server, &source, table(3), LOADED).await;
    assert_eq!(cost_of(&gateway, CHAT, json!({"model": "m"})).await, 300_000);
    assert_eq!(overview(server).await["failure"], Value::Null);
    assert!(!server.output().contains("hush"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_table_is_fetched_again_at_its_interval_and_through_a_redirect() {
    let source = StandIn::start();
    source.always(Script::json(404, &json!({})));
    let gateway = behind("acme", &format!("prices_url: {}/old\nprices_interval: 1s", source.url));
    let prices = async || overview(&gateway.server).await;
    eventually("a download fails", async || prices().await["failure"].is_string()).await;
    assert_eq!(prices().await["table"], "built_in");
    gateway.ask(CHAT, json!({"model": "m"})).await.expect(403);

    source.behave(|seen| match seen.target.as_str() {
        "/old" => Script::new(301, "text/plain", [""]).header("location", "/new"),
        _ => table(4),
    });
    eventually("the table arrives", async || prices().await["fetched_at"].is_string()).await;
    assert_eq!(cost_of(&gateway, CHAT, json!({"model": "m"})).await, 400_000);
}

#[tokio::test]
async fn a_bad_price_file_leaves_the_last_good_one() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("prices.json");
    fs::write(&file, table(2).bytes()).unwrap();
    let gateway = behind("acme", &format!("prices_file: {}", file.display()));
    fs::write(&file, "[]").unwrap();
    gateway.server.signal(Signal::HUP);
    eventually("it says why", async || gateway.server.output().contains("lists no model")).await;
    assert_eq!(cost_of(&gateway, CHAT, json!({"model": "m"})).await, 200_000);
    assert_eq!(overview(&gateway.server).await["table"], "prices_file");
}

#[tokio::test]
async fn codexs_web_search_is_charged_its_fee_and_opening_a_page_is_not() {
    let gateway = behind("openai", "");
    for (model, commands, cost) in [
        ("gpt-6.3-astra", json!({"search_query": [{"q": "weirs"}, {"q": "dams"}]}), 10_000_000),
        ("gpt-5.3-codex", json!({"image_query": [{"q": "weirs"}]}), 10_000_000),
        ("gpt-6.3-astra", json!({"search_query": [], "open": [{"ref_id": "1"}]}), 0),
    ] {
        let body = json!({"model": model, "commands": commands});
        assert_eq!(cost_of(&gateway, "/v1/alpha/search", body).await, cost, "{commands}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_download_applies_after_a_restart_while_its_url_is_down() {
    let source = StandIn::start();
    source.always(table(2));
    let mut gateway = behind("acme", &format!("prices_url: {}/prices", source.url));
    let has_loaded = async || gateway.server.output().contains("loaded the price table");
    eventually("it has loaded", has_loaded).await;
    source.always(Script::json(503, &json!({})));
    gateway.server.stop();
    gateway.server.start_again();
    assert_eq!(cost_of(&gateway, CHAT, json!({"model": "m"})).await, 200_000);
    assert_eq!(overview(&gateway.server).await["table"], "prices_url");
}
