//! Costs that answers state, and the costs and counts that are not believed.

use serde_json::{Value, json};
use tokenweir_usage::{Operation, Price, Prices, Provider, Report};

use crate::prices::{cost, new_year};
use crate::{CHAT_DELTA, CHAT_STOP, CHAT_USAGE, INPUT_ESTIMATE, estimated, events, meter};

const CENT: u64 = 10_000_000;

/// Meters an answer of 100 tokens in and 50 out, whose usage has these fields too.
fn answer_with(fields: &Value) -> Report {
    let mut usage = json!({"prompt_tokens": 100, "completion_tokens": 50});
    usage.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let choice =
        json!({"message": {"content": "one two three four five "}, "finish_reason": "stop"});
    meter(Operation::Chat, json!({"choices": [choice], "usage": usage}).to_string())
}

#[test]
fn each_providers_field_is_read_in_its_own_unit() {
    let upstream = |dollars| json!({"upstream_inference_cost": dollars});
    for fields in [
        json!({"cost": 0.95}),
        json!({"cost": "0.95"}),
        json!({"cost": 0.95, "is_byok": false, "cost_details": upstream(0.95)}),
        json!({"cost": 0.05, "is_byok": true, "cost_details": upstream(0.9)}),
        json!({"cost": 0, "cost_details": upstream(0.95)}),
        json!({"cost": {"request_cost": 0.005, "total_cost": 0.95}}),
        json!({"cost_in_usd_ticks": 9_500_000_000_u64}),
        json!({"estimated_cost": 0.95}),
    ] {
        assert_eq!(answer_with(&fields).stated_cost, Some(95 * CENT), "{fields}");
    }
    assert_eq!(answer_with(&json!({"cost": 0})).stated_cost, Some(0));
}

#[test]
fn a_cost_that_cannot_be_the_whole_bill_is_not_believed() {
    for fields in [
        json!({"cost": -0.5}),
        json!({"cost": 950}),
        json!({"cost": 1e300}),
        json!({"cost": "NaN"}),
        json!({"cost": null}),
        json!({"cost": [1]}),
        json!({"cost_in_usd_ticks": u64::MAX}),
        json!({"cost": 0.05, "is_byok": true}),
        json!({"cost": 0.05, "is_byok": true, "cost_details": {"upstream_inference_cost": -1}}),
        json!({"cost": 0, "prompt_tokens": 0, "completion_tokens": 0}),
    ] {
        assert_eq!(answer_with(&fields).stated_cost, None, "{fields}");
    }
    let long = json!({"cost": 150, "prompt_tokens": 1_000_000});
    assert_eq!(answer_with(&long).stated_cost, Some(15_000 * CENT));
}

#[test]
fn a_count_that_is_negative_or_absurd_is_estimated() {
    let report = answer_with(&json!({"prompt_tokens": 1e12, "total_tokens": 1e12}));
    assert_eq!(estimated(&report), (INPUT_ESTIMATE, 50));
    let report = answer_with(&json!({"completion_tokens": -50, "total_tokens": 50}));
    assert_eq!(estimated(&report), (100, 5));
    let report = answer_with(&json!({"server_tool_use": {"web_search_requests": 1e6}}));
    assert_eq!(report.usage.web_searches, 0);
}

#[test]
fn a_running_cost_does_not_stand_for_what_follows_it() {
    let running = r#"{"choices":[{"delta":{"content":"a"}}],
        "usage":{"prompt_tokens":100,"completion_tokens":1,"cost":0.01}}"#
        .replace('\n', "");
    let last = CHAT_USAGE.replace(r#""total_tokens""#, r#""cost":0.02,"total_tokens""#);
    let stated = |data: &[&str]| meter(Operation::Chat, events(data)).stated_cost;
    assert_eq!(stated(&[&running, CHAT_DELTA]), None);
    assert_eq!(stated(&[&running, CHAT_STOP, CHAT_USAGE]), None);
    assert_eq!(stated(&[&running, CHAT_STOP, &last]), Some(2 * CENT));
    assert_eq!(stated(&[CHAT_STOP, &last, CHAT_USAGE]), Some(2 * CENT));
}

#[test]
fn an_image_may_have_a_cost_and_no_counts() {
    let answer = r#"{"data":[{"url":"u"}],"usage":{"cost_in_usd_ticks":200000000}}"#;
    assert_eq!(meter(Operation::Images, answer).stated_cost, Some(2 * CENT));
}

#[test]
fn only_your_own_price_goes_before_a_stated_cost() {
    let report = answer_with(&json!({"cost": 0.95}));
    let mut prices = Prices::default();
    assert_eq!(cost(&prices, "openrouter", "stranger", report.clone()), Some(95 * CENT));
    prices.add_override("own", Price::new(1.0, 0.0)).unwrap();
    prices.set_fallback(Price::new(2.0, 0.0)).unwrap();
    for (model, expected) in
        [("openai/gpt-4o", 95 * CENT), ("stranger", 95 * CENT), ("own", 100_000)]
    {
        assert_eq!(cost(&prices, "openrouter", model, report.clone()), Some(expected));
        let provider = Provider::named("openrouter");
        let flat = prices.flat_price(provider, model, None, None, new_year()..=new_year());
        assert_eq!(flat.unwrap().cost_of_report(&report), Some(expected));
    }
}
