//! The answers that coding agents need. `scripts/agents` shows that the real ones obey them.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::gateway::{ALICE, Answer, GENERATE, Gateway, MESSAGES, RESPONSES, call, prompt};

/// A user agent, and the path that it calls.
type Client = (&'static str, &'static str);

const CLAUDE_CODE: Client = ("claude-cli/2.1.358 (external, sdk-cli)", MESSAGES);
pub const CODEX: Client = ("codex_exec/0.177.4 (Debian 12.0.0; x86_64) unknown", RESPONSES);
const GEMINI_CLI: Client = ("GeminiCLI/0.72.0/gemini-3-pro (linux; x64; terminal)", GENERATE);
const AGENTS: [Client; 3] = [CLAUDE_CODE, CODEX, GEMINI_CLI];
const SDK: Client = ("OpenAI/Python 3.77.0", RESPONSES);

async fn ask(gateway: &Gateway, (user_agent, path): Client, key: &str) -> Answer {
    let body = prompt(json!({"contents": [{"parts": [{"text": "Say hello to all of them."}]}]}));
    gateway.send(call("POST", path, key).header("user-agent", user_agent), body.to_string()).await
}

/// A gateway with these caps on Alice, who has used so much.
pub async fn after_spending(caps: &str, used: Value) -> Gateway {
    after_spending_with("", caps, used).await
}

async fn after_spending_with(settings: &str, caps: &str, mut used: Value) -> Gateway {
    let gateway = Gateway::start(&format!(
        "{settings}
contact: '#ai-help'
fallback_price: {{ input: 1, output: 1 }}
rules:\n  - {{ user_path: /team, {caps} }}"
    ));
    used["user_path"] = "/team/alice".into();
    gateway.server.admin.post("record", used).await.ok();
    gateway
}

fn message(answer: &Answer) -> String {
    answer.json()["error"]["message"].as_str().unwrap().to_owned()
}

fn wait(answer: &Answer) -> u64 {
    answer.header("retry-after").parse().unwrap()
}

#[tokio::test]
async fn a_limit_that_lifts_soon_keeps_an_agent_in_line() {
    let caps = "period: second, window: bucket, max_requests: 1";
    let gateway = after_spending(caps, json!({"requests": 1})).await;
    for agent in AGENTS {
        ask(&gateway, agent, ALICE).await.expect(200);
    }
}

#[tokio::test]
async fn a_long_wait_for_a_per_minute_limit_is_told_in_parts_that_each_agent_bears() {
    let caps = "period: minute, window: bucket, max_cost: 1";
    let gateway =
        after_spending_with("max_wait_for_agents: 300ms", caps, json!({"cost": 10.5})).await;
    let claude_code = ask(&gateway, CLAUDE_CODE, ALICE).await.expect(429);
    assert_eq!((wait(&claude_code), claude_code.header("x-should-retry")), (55, ""));
    let asked_at = std::time::Instant::now();
    let gemini_cli = ask(&gateway, GEMINI_CLI, ALICE).await.expect(307);
    assert_eq!(gemini_cli.header("location"), "#retry");
    assert!(asked_at.elapsed().as_millis() >= 300, "its redirects would be gone too soon");
    let codex = ask(&gateway, CODEX, ALICE).await.expect(429);
    assert!(wait(&codex) > 500 && codex.json()["error"]["type"] == "requests");

    let sdk = ask(&gateway, SDK, ALICE).await.expect(429);
    assert!(wait(&sdk) > 500 && sdk.json()["error"]["type"] == "insufficient_quota");
    assert!(message(&sdk).ends_with(" minutes; ask #ai-help"), "{}", message(&sdk));
}

#[tokio::test]
async fn where_no_call_may_wait_gemini_cli_is_told_to() {
    let caps = "period: minute, window: bucket, max_cost: 1";
    let gateway = after_spending_with("max_wait_for_agents: 0", caps, json!({"cost": 10.5})).await;
    let gemini_cli = ask(&gateway, GEMINI_CLI, ALICE).await.expect(429);
    assert_eq!(gemini_cli.json()["error"]["details"][0]["retryDelay"], "30s");
}

#[tokio::test]
async fn a_spent_budget_stops_an_agent_with_the_date_and_whom_to_ask() {
    let caps = "period: month, time_zone: Asia/Tokyo, max_cost: 50";
    let gateway = after_spending(caps, json!({"cost": 50})).await;
    let now = Timestamp::now().to_zoned_datetime(TimeZone::get("Asia/Tokyo").unwrap());
    let lifts = now.last_of_month().unwrap().tomorrow().unwrap().start_of_day().unwrap();
    if lifts.duration_since(&now).as_hours() < 2 {
        return tokenweir_testkit::skip("agents", "the month is about to end");
    }
    let reason = "user path /team: limit of $50 per month, $50 used; retry in ";
    let ending = format!(", on 1 {} at 00:00 JST; ask #ai-help", lifts.strftime("%B %Y"));
    for client in [CLAUDE_CODE, CODEX, GEMINI_CLI, SDK] {
        let answer = ask(&gateway, client, ALICE).await.expect(429);
        let message = message(&answer);
        assert!(message.contains(reason) && message.ends_with(&ending), "{message}");
        assert!(wait(&answer) > 3600 && answer.header("x-should-retry") == "false");
    }
    let codex = ask(&gateway, CODEX, ALICE).await;
    assert_eq!(codex.json()["error"]["type"], "usage_limit_reached");
    assert_eq!(codex.json()["error"]["resets_at"], lifts.timestamp().as_second());
    assert_eq!(codex.header("x-codex-promo-message"), message(&codex));
}

#[tokio::test]
async fn what_no_wait_lifts_gets_the_status_at_which_each_agent_stops() {
    for (caps, key, usual, statuses, reason) in [
        ("deny: true", ALICE, 403, [429, 400, 403], "not allowed for user path /team"),
        ("period: minute, max_tokens: 1", ALICE, 429, [429, 400, 400], "can never fit"),
        (
            "period: day, max_requests: 9",
            "revoked",
            401,
            [401, 400, 401],
            "not one of tokenweir's keys",
        ),
    ] {
        let gateway = after_spending(caps, json!({})).await;
        ask(&gateway, SDK, key).await.expect(usual);
        for (agent, status) in AGENTS.into_iter().zip(statuses) {
            let answer = ask(&gateway, agent, key).await.expect(status);
            assert_eq!(
                (answer.header("x-should-retry"), answer.header("retry-after")),
                ("false", "")
            );
            let message = message(&answer);
            assert!(message.contains(reason) && message.ends_with("; ask #ai-help"), "{message}");
        }
    }
}

#[tokio::test]
async fn a_temporary_ban_and_an_odd_period_read_as_people_write_them() {
    let gateway = Gateway::start("rules:\n  - { user_path: /team, period: 6h, max_requests: 1 }");
    ask(&gateway, SDK, ALICE).await.expect(200);
    let spent = message(&ask(&gateway, SDK, ALICE).await.expect(429));
    assert!(spent.contains("1 request per 6 hours, 1 used; retry in "), "{spent}");

    let ban = json!({"user_path": "/team", "deny": true, "expires_at": "2035-03-04T17:29:30Z"});
    gateway.server.admin.put_rule(ban).await;
    let banned = message(&ask(&gateway, SDK, ALICE).await.expect(403));
    assert!(banned.ends_with("/team, until 4 March 2035 at 17:30 UTC"), "{banned}");
}

#[tokio::test]
async fn codexs_web_search_is_served_and_counts_as_a_request() {
    let gateway = Gateway::start("");
    let search = json!({"model": "openai/gpt-4o", "commands": {"search_query": [{"q": "weirs"}]}});
    gateway.ask("/v1/alpha/search", search).await.expect(200);
    let sent = gateway.provider.last();
    assert!(sent.target == "/v1/alpha/search" && sent.json()["model"] == "gpt-4o");
    assert_eq!(gateway.used("all").await, (1, 0));
}
