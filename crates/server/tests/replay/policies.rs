//! Money, caches, plans, bans and shadow rules.

use crate::{Replay, assert_says};

const BUDGET: &str = "
prices: { own: { input: 1, output: 2, cache_read: 0.1 } }
rules: [{ user_path: /, period: day, time_zone: UTC, max_cost: 5 }]
";

#[test]
fn cost_follows_the_prices_of_the_config() {
    let log = "time,model,input_tokens,output_tokens,cache_read_tokens\n\
               0,own,1000000,1000000,0\n1,own,1000000,0,1000000\n2,own,2000000,0,0\n";
    let replay = Replay::new(BUDGET, log);
    assert_eq!(replay.answers(), "ok ok 86398");
    assert_eq!(replay.lines()[2]["observed"], 3.1);
    assert_says(&replay.output("summary"), &["$3.10"]);
}

#[test]
fn a_cost_column_takes_the_place_of_prices() {
    let log = "time,model,input_tokens,cost\n0,own,1,4.5\n1,unlisted,1,$0.50\n2,,1,0.01\n";
    assert_eq!(Replay::new(BUDGET, log).answers(), "ok ok 86398");
}

#[test]
fn tokens_with_no_price_are_never_free() {
    let log = "time,model,input_tokens\n0,unlisted,1\n0,,1\n0,gpt-4o,1\n";
    for options in [&[][..], &["--no-holds"]] {
        let replay = Replay::new(BUDGET, log).with(options);
        assert_eq!(replay.answers(), "model_not_priced model_not_priced ok");
        assert_says(&replay.output("summary"), &["2 requests had no price", "fallback_price"]);
    }
}

#[test]
fn cache_reads_can_be_left_out_of_a_cap() {
    let log = format!("time,input_tokens,cached_tokens\n{}", "0,10000,8000\n".repeat(6));
    let passed = |rule| {
        let replay = Replay::under(&format!("period: minute, max_tokens: 10000, {rule}"), &log);
        replay.with(&["--no-holds"]).answers().matches("ok").count()
    };
    assert_eq!([passed("count_cached: true"), passed("count_cached: false")], [1, 5]);
}

#[test]
fn an_upgrade_keeps_what_was_used() {
    let rule = "period: day, time_zone: UTC, max_requests: 1, plans: { pro: { max_requests: 2 } }";
    let log = "time,plan\n0,\n0,\n0,pro\n0,pro\n";
    assert_eq!(Replay::under(rule, log).answers(), "ok 86400 ok 86400");
}

#[test]
fn bans_and_unmatched_requests_have_no_time_to_retry() {
    let config = "
unmatched: refuse
ratelimit: { disabled: true }
rules:
  - { user_path: /interns, only_model: [claude-opus-*], deny: true }
  - { category: search, period: minute, max_requests: 1 }
";
    let log = "time,user_path,model,category,caller\n0,/interns/al,claude-opus-4,,\n\
               0,/staff,claude-opus-4,,\n0,,,search,u:1\n0,,,search,u:2\n0,,,search,u:1\n";
    assert_eq!(Replay::new(config, log).answers(), "denied unmatched ok ok 61");
}

#[test]
fn a_shadow_rule_only_reports() {
    let replay = Replay::under("period: minute, max_requests: 1, shadow: true", "time\n0\n1\n2\n");
    assert_eq!(replay.answers(), "ok ok ok");
    assert_says(&replay.output("summary"), &["(2)", "shadow"]);
}
