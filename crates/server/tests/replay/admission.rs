//! Windows, holds, slots and leases on the log's clock.

use serde_json::json;

use crate::{Replay, assert_says};

const TOKENS: &str = "period: minute, max_tokens: 100";
const ONE_SLOT: &str = "period: concurrent, max_requests: 1";

#[test]
fn a_refusal_tells_when_a_retry_passes() {
    let log = format!("time\n{}60\n61\n", "0\n".repeat(11));
    let replay = Replay::under("period: minute, max_requests: 10", log);
    assert_eq!(replay.answers(), format!("{}61 1 ok", "ok ".repeat(10)));
    let start = r#"{"allowed": false, "retry_after_seconds": 61, "#;
    assert_says(&replay.output("jsonl"), &["{\"allowed\": true}\n", start]);
}

#[test]
fn a_refusal_names_its_rule_child_and_limit() {
    let log = "time,user_path\n0,/ann/app\n0,/bob\n0,/ann\n";
    let lines = Replay::under("per_child: true, period: hour, max_requests: 1", log).lines();
    assert_eq!(lines[1], json!({ "allowed": true }));
    let named = ["child", "dimension", "limit", "observed"].map(|key| lines[2][key].clone());
    assert_eq!(named, [json!("/ann"), json!("requests"), json!(1), json!(1)]);
    assert_eq!(lines[2]["rule"]["subject"], "/");
}

#[test]
fn estimates_are_held_until_a_request_ends() {
    let burst = "0,10,30,15,5\n".repeat(5);
    let log =
        format!("time,input_tokens,max_output_tokens,output_tokens,duration\n{burst}5,40,,,\n");
    assert_eq!(Replay::under(TOKENS, &log).answers(), "ok ok 1 1 1 ok");
    assert_eq!(Replay::under(TOKENS, &log).with(&["--no-holds"]).answers(), "ok ok ok ok ok 68");
}

#[test]
fn a_prompt_above_the_cap_never_fits_unless_estimates_are_ignored() {
    let log = "time,input_tokens\n0,500\n";
    assert_eq!(Replay::under(TOKENS, log).answers(), "rate_limit_exceeded");
    assert_says(&Replay::under(TOKENS, log).output("summary"), &["1 request could never fit"]);
    assert_eq!(Replay::under(TOKENS, log).with(&["--no-holds"]).answers(), "ok");
}

#[test]
fn a_request_ends_before_a_later_row_of_the_same_moment() {
    let log =
        "time,duration\n1700000000.1,0.2\n1700000000.299999999,0\n1700000000.3,0\n1700000000.3,0\n";
    assert_eq!(Replay::under(ONE_SLOT, log).answers(), "ok 1 ok ok");
}

#[test]
fn usage_counts_in_the_window_where_the_request_ends() {
    let log = "time,output_tokens,duration\n2025-01-01 23:59:50,100,20\n2025-01-02 01:00,0,0\n";
    let replay = Replay::under("period: day, time_zone: UTC, max_tokens: 100", log);
    assert_eq!(replay.answers(), format!("ok {}", 23 * 3600));
}

#[test]
fn an_ended_lease_charges_the_input_and_a_late_end_the_rest() {
    let log = "time,input_tokens,max_output_tokens,output_tokens,duration,lease_seconds\n\
               0,100,700,100,40,30\n29,300,,,,\n31,901,,,,\n40,801,,,,\n41,800,,,,\n";
    let replay = Replay::under("period: day, time_zone: UTC, max_tokens: 1000", log);
    let observed: Vec<_> = replay.lines().iter().map(|line| line["observed"].as_u64()).collect();
    assert_eq!(observed, [None, Some(800), Some(100), Some(200), None]);
    assert_says(&replay.output("summary"), &["1 request outlasted the lease"]);
}

#[test]
fn waiting_requests_start_in_turn_and_are_listed_in_the_order_of_the_log() {
    let config = format!("max_queue: 2\nrules: [{{ user_path: /, {ONE_SLOT} }}]");
    let log = "time,duration,max_wait_seconds\n0,2,5\n0,10,5\n0,1,5\n0,1,5\n11,0,0\n12,0,0\n";
    let replay = Replay::new(&config, log);
    assert_eq!(replay.answers(), "ok ok 1 1 1 ok");
    let waited: Vec<_> =
        replay.lines().iter().map(|line| line["waited_seconds"].as_f64()).collect();
    assert_eq!(waited, [None, Some(2.0), Some(5.0), None, None, None]);
}

#[test]
fn the_summary_tells_each_callers_waits_under_the_fair_order() {
    let log = "time,user_path,priority\n0,/batch,\n0,/night,background\n0,/batch,\n0,/batch,\n\
               0,/batch,\n15,/ann,\n";
    let replay = Replay::under(ONE_SLOT, log);
    let replay = replay.with(&["--set", "max_wait_seconds=100", "--set", "duration=10"]);
    let summary = replay.output("summary").split_whitespace().collect::<Vec<_>>().join(" ");
    let table = "Requests Waited Refused Mean wait Longest Who 1 1 0 50.0 s 50.0 s /night \
                 4 3 0 20.0 s 40.0 s /batch 1 1 0 5.0 s 5.0 s /ann";
    assert_says(&summary, &[table]);
}

#[test]
fn requests_that_wait_at_the_end_of_the_log_get_their_answers() {
    let replay =
        Replay::under("period: minute, window: bucket, max_requests: 1", "time\n0\n0\n0\n0\n")
            .with(&["--set", "max_wait_seconds=150"]);
    assert_eq!(replay.answers(), "ok ok ok 180");
    assert_says(&replay.output("summary"), &["2 requests waited, for 120.0 s at the most"]);
}
