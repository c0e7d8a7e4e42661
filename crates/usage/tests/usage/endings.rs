//! How far an answer has come, and answers that end badly.

use tokenweir_usage::Operation::{Chat, Messages, Responses, Transcription};
use tokenweir_usage::{Meter, Operation, Progress, Usage};

use crate::{CHAT_DELTA, CHAT_STOP, INPUT_ESTIMATE, estimated, events, exact, meter};

fn progress(operation: Operation, data: &[&str]) -> Progress {
    let mut meter = Meter::new(operation, INPUT_ESTIMATE, "");
    meter.feed(events(data).as_bytes());
    meter.progress()
}

#[test]
fn content_has_ended_at_a_finish_reason_until_more_of_it_comes() {
    let reason_first = r#"{"choices":[{"finish_reason":"stop","delta":{"content":"."}}]}"#;
    let no_reason = r#"{"choices":[{"delta":{"content":"."},"finish_reason":""}]}"#;
    let block_stop = r#"{"type":"content_block_stop"}"#;
    let block_start = r#"{"type":"content_block_start"}"#;
    for (data, has_ended) in [
        (&[CHAT_DELTA, CHAT_DELTA][..], false),
        (&[CHAT_DELTA, CHAT_STOP], true),
        (&[CHAT_DELTA, reason_first], true),
        (&[CHAT_DELTA, no_reason], false),
        (&[CHAT_DELTA, CHAT_STOP, CHAT_DELTA], false),
        (&[block_start, block_stop], true),
        (&[block_stop, block_start], false),
    ] {
        assert_eq!(progress(Chat, data).has_content_ended, has_ended, "{data:?}");
    }
}

#[test]
fn an_error_with_no_output_and_no_usage_costs_nothing() {
    let role = r#"{"model":"m","choices":[{"delta":{"role":"assistant","content":""}}]}"#;
    let in_chunk =
        r#"{"error":{"code":502},"choices":[{"delta":{"content":""},"finish_reason":"error"}]}"#;
    let created = r#"{"type":"response.created","response":{"status":"in_progress","error":null}}"#;
    let failed = r#"{"type":"response.failed","response":{"error":{"code":"x"},"usage":null}}"#;
    for data in [
        &[r#"{"error":"overloaded"}"#][..],
        &[r#"{"choices":[{"error":{"code":502}}],"usage":{"prompt_tokens":0}}"#],
        &[r#"{"type":"error","message":"overloaded"}"#],
        &[role, in_chunk],
        &[created, failed],
    ] {
        assert!(progress(Responses, data).has_failed, "{data:?}");
        assert_eq!(meter(Responses, events(data)).usage, Usage::default());
    }
    assert_eq!(estimated(&meter(Responses, events(&[created]))), (INPUT_ESTIMATE, 0));
    assert_eq!(estimated(&meter(Chat, events(&[CHAT_DELTA, in_chunk]))), (INPUT_ESTIMATE, 5));
}

#[test]
fn hints_of_hidden_thinking_add_up_until_the_output_is_counted() {
    let hint =
        |tokens: &str| format!(r#"{{"delta":{{"thinking":"","estimated_tokens":{tokens}}}}}"#);
    let hints = events(&[&hint("50"), &hint("null"), &hint("-9"), &hint("1e18"), &hint("100")]);
    assert_eq!(estimated(&meter(Messages, &hints)), (INPUT_ESTIMATE, 150));
    let counted = hints + &events(&[r#"{"usage":{"input_tokens":9,"output_tokens":120}}"#]);
    assert_eq!(exact(&meter(Messages, counted)), (9, 120));
}

#[test]
fn a_count_that_is_negative_or_absurd_is_estimated_instead() {
    let with = |usage: String| {
        let usage = format!(r#"{{"choices":[],"usage":{{{usage}}}}}"#);
        meter(Chat, events(&[CHAT_DELTA, CHAT_STOP, &usage, "[DONE]"]))
    };
    for count in ["-1", "4294967295", "18446744073709551615", "1e300"] {
        let output =
            format!(r#""prompt_tokens":100,"completion_tokens":{count},"total_tokens":99"#);
        assert_eq!(estimated(&with(output)), (100, 5), "{count}");
        let input = format!(r#""prompt_tokens":{count},"completion_tokens":50,"total_tokens":49"#);
        assert_eq!(estimated(&with(input)), (INPUT_ESTIMATE, 50), "{count}");
        let details = format!(
            r#""prompt_tokens":100,"completion_tokens":50,"total_tokens":{count},"cached_tokens":{count},"server_tool_use":{{"web_search_requests":{count}}}"#
        );
        assert_eq!(with(details).usage, Usage::new(100, 50), "{count}");
        let transcript = format!(r#"{{"text":"one two three","duration":{count}}}"#);
        assert_eq!(meter(Transcription, transcript).usage.audio_seconds, 1, "{count}");
    }
    let too_cached = r#""prompt_tokens":100,"completion_tokens":50,"cached_tokens":101"#;
    assert_eq!(with(too_cached.into()).usage, Usage::new(100, 50));
}
