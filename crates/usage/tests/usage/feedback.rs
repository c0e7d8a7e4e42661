//! What answers say of their providers' limits, and why calls fail.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokenweir_usage::{Feedback, LimitUnit, Outcome, SentCall, StatedLimit};

const MINUTE: Option<Duration> = Some(Duration::from_secs(60));

/// A call of 1,000 tokens, on 4 January 2027 at midnight UTC.
fn call() -> SentCall {
    let at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_799_020_800);
    SentCall { at, input_tokens: 800, max_output_tokens: 200 }
}

fn read(status: u16, headers: &[(&str, &str)], body: &Value) -> Feedback {
    Feedback::read(&call(), status, headers.iter().copied(), body.to_string().as_bytes())
}

fn of_tokens(status: u16, [limit, remaining, reset]: [&str; 3]) -> Feedback {
    let headers = [
        ("x-ratelimit-limit-tokens", limit),
        ("x-ratelimit-remaining-tokens", remaining),
        ("x-ratelimit-reset-tokens", reset),
    ];
    read(status, &headers, &json!({}))
}

fn millis(millis: u64) -> Option<Duration> {
    Some(Duration::from_millis(millis))
}

fn gemini_429(quota: &str, limit: &str, delay: &str) -> Value {
    let violations = json!([{"quotaId": quota, "quotaValue": limit}]);
    json!({"error": {"code": 429, "message": "You exceeded your current quota", "details": [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]}})
}

#[test]
fn resets_are_read_as_openai_groq_and_azure_write_them() {
    let resets = [
        ("4ms", 4),
        ("0s", 0),
        ("6m0s", 360_000),
        ("2m59.5s", 179_500),
        ("1h", 3_600_000),
        ("7", 7_000),
    ];
    for (text, reset) in resets {
        let stated = StatedLimit { limit: 500, remaining: 20, reset: millis(reset), period: None };
        assert_eq!(of_tokens(200, ["500", "20", text]).limit(LimitUnit::Tokens), Some(stated));
    }
}

#[test]
fn azure_states_its_period_and_mistrals_is_in_the_name() {
    let headers = [
        ("x-ratelimit-limit-requests", "100"),
        ("x-ratelimit-remaining-requests", "99"),
        ("x-ratelimit-renewalperiod-requests", "10"),
        ("x-ratelimit-limit-tokens-minute", "5000"),
        ("x-ratelimit-remaining-tokens-minute", "4000"),
        ("x-ratelimit-limit-tokens-month", "900000"),
    ];
    let feedback = read(200, &headers, &json!({}));
    let of_azure = StatedLimit { limit: 100, remaining: 99, reset: None, period: millis(10_000) };
    let of_mistral = StatedLimit { limit: 5_000, remaining: 4_000, reset: None, period: MINUTE };
    assert_eq!(feedback.limit(LimitUnit::Requests), Some(of_azure));
    assert_eq!(feedback.limit(LimitUnit::Tokens), Some(of_mistral));
}

#[test]
fn anthropics_period_is_a_minute_unless_its_date_rules_that_out() {
    let stated = |remaining, date| {
        let headers = [
            ("anthropic-ratelimit-input-tokens-limit", "30000"),
            ("anthropic-ratelimit-input-tokens-remaining", remaining),
            ("anthropic-ratelimit-input-tokens-reset", date),
        ];
        let stated = read(200, &headers, &json!({})).limit(LimitUnit::InputTokens).unwrap();
        (stated.reset, stated.period)
    };
    assert_eq!(stated("29000", "2027-01-04T00:00:01Z"), (millis(1_000), MINUTE));
    assert_eq!(stated("0", "2027-01-04T00:00:58Z"), (millis(58_000), MINUTE));
    assert_eq!(stated("0", "2027-01-03T23:59:00Z"), (None, MINUTE));
    assert_eq!(stated("0", "2027-01-04T00:00:01Z"), (millis(1_000), millis(1_000)));
    assert_eq!(stated("0", "2027-01-04T00:00:10Z"), (millis(10_000), None));
}

#[test]
fn figures_that_are_negative_absurd_or_contradictory_state_nothing() {
    let nonsense = [
        ["-1", "-1", "0"],
        ["0", "0", "1s"],
        ["100", "-1", "1s"],
        ["100", "101", "1s"],
        ["100", "", "1s"],
        ["1e3", "0", "1s"],
        ["99999999999999999999", "0", "1s"],
        ["100", "0", "-5s"],
        ["100", "0", "NaN"],
        ["100", "0", "soon"],
        ["100", "0", "25h"],
        ["100", "0", "1799020860"],
        ["100", "0", "2100-01-01T00:00:00Z"],
        ["100", "0", &"9".repeat(400)],
    ];
    for fields in nonsense {
        assert_eq!(of_tokens(200, fields), Outcome::Served.into(), "{fields:?}");
    }
    let twice = [
        ("x-ratelimit-limit-tokens", "100"),
        ("x-ratelimit-remaining-tokens", "90"),
        ("x-ratelimit-remaining-tokens", "0"),
    ];
    assert_eq!(read(200, &twice, &json!({})), Outcome::Served.into());
}

#[test]
fn a_429_says_how_long_to_wait_in_a_header_or_its_body() {
    let wait = |headers: &[_], body: Value| match read(429, headers, &body).outcome {
        Outcome::Throttled(wait) => wait,
        other => panic!("{other:?}"),
    };
    assert_eq!(wait(&[("retry-after", "2"), ("retry-after-ms", "1500")], json!({})), millis(1_500));
    assert_eq!(wait(&[("retry-after", "0.25")], json!({})), millis(250));
    assert_eq!(
        wait(&[("retry-after", "Mon, 04 Jan 2027 00:00:30 GMT")], json!({})),
        millis(30_000)
    );
    let said = json!({"error": {"message": "Limit 500, Used 500. Please try again in 120ms. See"}});
    assert_eq!(wait(&[], said), millis(120));
    assert_eq!(wait(&[], json!([gemini_429("Other", "5", "45s")])), millis(45_000));
    for absurd in ["-3", "86401", "1e99", "Fri, 01 Jan 2100 00:00:00 GMT", "tomorrow"] {
        assert_eq!(wait(&[("retry-after", absurd)], json!("busy")), None, "{absurd}");
    }
    let for_a_day = read(429, &[("retry-after", "86400")], &json!("busy"));
    assert_eq!(for_a_day.outcome, Outcome::QuotaSpent);
}

#[test]
fn geminis_429_states_the_quota_that_is_spent() {
    let feedback = read(429, &[], &gemini_429("GenerateRequestsPerMinutePerProject", "15", "7s"));
    let spent = StatedLimit { limit: 15, remaining: 0, reset: None, period: MINUTE };
    assert_eq!(feedback.limit(LimitUnit::Requests), Some(spent));
}

#[test]
fn errors_are_told_apart_by_whose_fault_they_are() {
    use Outcome::{Failed, Invalid, KeyRejected, QuotaSpent, TooLarge};
    let saying = |message: &str| json!({"error": {"message": message}});
    let cases = [
        (429, json!({"error": {"code": "insufficient_quota"}}), QuotaSpent),
        (
            429,
            json!({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}),
            QuotaSpent,
        ),
        (429, gemini_429("GenerateRequestsPerDayPerProject", "250", "36s"), QuotaSpent),
        (429, gemini_429("GenerateRequestsPerMinutePerProject", "0", "36s"), QuotaSpent),
        (429, saying("Please try again in 7h12m0s."), QuotaSpent),
        (400, saying("Your credit balance is too low to access the Anthropic API."), QuotaSpent),
        (402, json!({}), QuotaSpent),
        (429, saying("Request too large for gpt-4o on tokens per min (TPM)"), TooLarge),
        (413, saying("Request too large for model llama on tokens per minute"), TooLarge),
        (402, saying("This request requires more credits, or fewer max_tokens."), TooLarge),
        (429, gemini_429("GenerateContentInputTokensPerModelPerMinute", "500", "9s"), TooLarge),
        (401, json!("no"), KeyRejected),
        (400, json!({"error": {"details": [{"reason": "API_KEY_INVALID"}]}}), KeyRejected),
        (403, json!({}), Failed),
        (529, json!({}), Failed),
        (403, saying("Your input was flagged"), Invalid),
        (400, saying("your credit balance is too low: Extra inputs are not permitted"), Invalid),
        (400, saying("Unknown parameter: insufficient_quota"), Invalid),
        (404, json!([]), Invalid),
    ];
    for (status, body, outcome) in cases {
        assert_eq!(read(status, &[], &body).outcome, outcome, "{status} {body}");
    }
}

#[test]
fn a_429_from_a_limit_that_is_whole_and_smaller_than_the_call_is_about_its_size() {
    assert_eq!(of_tokens(429, ["900", "900", "0s"]).outcome, Outcome::TooLarge);
    assert_eq!(of_tokens(429, ["900", "10", "59s"]).outcome, Outcome::Throttled(None));
    assert_eq!(of_tokens(429, ["9000", "9000", "0s"]).outcome, Outcome::Throttled(None));
}
