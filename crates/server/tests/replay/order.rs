//! Logs that are not in the order of their times.

use crate::Replay;

const RULES: &str = "
rules:
  - { user_path: /, per_child: true, period: minute, max_tokens: 40000 }
  - { user_path: /, period: concurrent, max_requests: 30 }
";

struct Call {
    start_ms: u64,
    duration_ms: u64,
    rest: String,
}

/// Many batches' worth, with many that share a moment.
fn calls() -> Vec<Call> {
    let mut random = fastrand::Rng::with_seed(7);
    let call = |_| Call {
        start_ms: random.u64(..6_000) * 100,
        duration_ms: if random.u8(..) == 0 { 300_000 } else { random.u64(..2_000) },
        rest: format!("/{},{},{}", random.u8(..8), random.u16(..600), random.u8(..3)),
    };
    (0..12_000).map(call).collect()
}

fn replay<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Replay {
    let row = |call: &Call| format!("{}e-3,{}ms,{}\n", call.start_ms, call.duration_ms, call.rest);
    let rows: String = calls.into_iter().map(row).collect();
    Replay::new(RULES, format!("time,duration,user_path,input_tokens,max_wait_seconds\n{rows}"))
}

fn assert_same_as_sorted(calls: &[Call]) {
    let mut order: Vec<_> = (0..calls.len()).collect();
    order.sort_by_key(|place| calls[*place].start_ms);
    let (unsorted, sorted) = (replay(calls), replay(order.iter().map(|place| &calls[*place])));
    assert_eq!(unsorted.output("summary"), sorted.output("summary"));

    let (lines, sorted_lines) = (unsorted.output("jsonl"), sorted.output("jsonl"));
    let lines: Vec<_> = lines.lines().collect();
    assert_eq!(lines.len(), calls.len());
    assert!(order.iter().map(|place| lines[*place]).eq(sorted_lines.lines()));
    for kind in ["true}", "true, \"waited", "\"concurrency\"", "\"dimension\": \"tokens\""] {
        assert!(sorted_lines.contains(kind), "no line has {kind}");
    }
}

#[test]
fn a_log_in_the_order_of_ending_gives_the_result_of_the_sorted_one() {
    let mut calls = calls();
    calls.sort_by_key(|call| call.start_ms + call.duration_ms);
    assert_same_as_sorted(&calls);
}

#[test]
fn so_does_one_that_is_only_slightly_out_of_order() {
    let mut calls = calls();
    calls.sort_by_key(|call| call.start_ms + call.duration_ms % 2_000);
    assert_same_as_sorted(&calls);
}

#[test]
fn so_does_one_with_the_newest_first() {
    let mut calls = calls();
    calls.sort_by_key(|call| std::cmp::Reverse(call.start_ms));
    assert_same_as_sorted(&calls);
}
