//! The example configs, with only their providers' URLs changed.

use std::path::Path;

use serde_json::json;
use tokenweir_server::config::Config;

use crate::common::Server;
use crate::common::stand_in::{Script, StandIn, vendor};
use crate::gateway::{Answer, CHAT, Gateway, MESSAGES, call, prompt};

/// Each key stands for its own name.
fn start(example: &str) -> Gateway {
    assert!(example.lines().count() < 30);
    let provider = StandIn::start();
    let openai = format!("{}/v1", provider.url);
    let keys =
        ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ALICE_KEY", "BOB_KEY", "IVY_KEY", "BACKEND_KEY"];
    let mut env = keys.map(|name| (name, name)).to_vec();
    env.extend([("OPENAI_UPSTREAM", &*openai), ("ANTHROPIC_UPSTREAM", &*provider.url)]);
    assert_eq!(example.matches("https://").count(), example.matches("_UPSTREAM:-").count());
    Gateway { server: Server::start_with_env(example, &env), provider }
}

#[tokio::test]
async fn developers_have_their_own_and_their_teams_budgets() {
    let gateway = start(include_str!("../../../../examples/engineering.yaml"));
    let ask = async |key: &str, path: &str, model: &str| -> Answer {
        gateway.send(call("POST", path, key), prompt(json!({"model": model})).to_string()).await
    };
    ask("ALICE_KEY", MESSAGES, "claude-opus-4-1").await.expect(200);
    ask("IVY_KEY", MESSAGES, "claude-opus-4-1-20250805").await.expect(403);
    ask("IVY_KEY", MESSAGES, "claude-sonnet-4-5").await.expect(200);

    // Output costs $10 a million tokens.
    let spend = |dollars: u64| {
        gateway
            .provider
            .always(Script::json(200, &vendor::chat(&json!("gpt-4o"), 0, dollars * 100_000)));
    };
    spend(30);
    ask("ALICE_KEY", CHAT, "gpt-4o").await.expect(200);
    ask("ALICE_KEY", CHAT, "gpt-4o").await.expect(200);
    let refusal = ask("ALICE_KEY", MESSAGES, "claude-sonnet-4-5").await.expect(429).text();
    assert!(refusal.contains("/eng/search/alice") && refusal.contains("$50"), "{refusal}");

    spend(5_000);
    ask("BOB_KEY", CHAT, "gpt-4o").await.expect(200);
    let usage = gateway.send(call("GET", "/v1/usage", "ALICE_KEY"), "").await.json();
    let mut statuses = usage["statuses"].as_array().unwrap().iter();
    let team = statuses.find(|status| status["child"] == "/eng/search").unwrap();
    assert!((5_060.0..5_061.0).contains(&team["cost_used"].as_f64().unwrap()), "{team}");
    assert_eq!(team["cost_remaining"], 0.0);
    ask("IVY_KEY", CHAT, "gpt-4o").await.expect(200);
}

#[tokio::test]
async fn a_products_users_have_the_caps_of_their_plans() {
    let gateway = start(include_str!("../../../../examples/product.yaml"));
    let ask = async |user: &str, plan: &str| -> Answer {
        let request =
            call("POST", CHAT, "BACKEND_KEY").header("x-user-path", format!("/app/{user}"));
        gateway
            .send(request.header("x-plan", plan), prompt(json!({"model": "assistant"})).to_string())
            .await
    };
    for _ in 0..20 {
        ask("1001", "").await.expect(200);
    }
    assert_eq!(gateway.provider.last().json()["model"], "gpt-4o-mini");
    ask("1001", "").await.expect(429);
    ask("1002", "").await.expect(200);
    let upgraded = ask("1001", "pro").await.expect(200);
    assert_eq!(upgraded.header("x-ratelimit-remaining-requests"), "979");
}

#[test]
fn the_manuals_configs_are_valid_and_its_defaults_are_true() {
    let parse = |text: &str| {
        Config::parse(text, Path::new("proxy.md"), &|name| Some(name.to_owned())).unwrap().proxy
    };
    let blocks = include_str!("../../../../docs/proxy.md").split("```yaml\n").skip(1);
    let configs: Vec<_> = blocks.map(|block| parse(block.split("```").next().unwrap())).collect();
    assert_eq!(format!("{:?}", configs.last().unwrap()), format!("{:?}", parse("{}")));
}
