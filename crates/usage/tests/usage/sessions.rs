use serde_json::{Value, json};
use tokenweir_usage::{Report, RequestError, SessionMeter};

use crate::{estimated, exact};

fn server(session: &mut SessionMeter, message: Value) -> Option<Report> {
    session.server_message(message.to_string().as_bytes())
}

fn created(id: &str) -> Value {
    json!({"type": "response.created", "response": {"id": id, "usage": null}})
}

fn done(id: &str) -> Value {
    let details = json!({"audio_tokens": 60, "cached_tokens": 30, "cached_tokens_details": {"audio_tokens": 20}});
    json!({"type": "response.done", "response": {"id": id, "usage": {"input_tokens": 100, "output_tokens": 50, "input_token_details": details}}})
}

#[test]
fn each_response_is_reported_once() {
    let mut session = SessionMeter::default();
    for id in ["a", "b"] {
        assert_eq!(server(&mut session, created(id)), None);
        let report = server(&mut session, done(id)).unwrap();
        assert_eq!(exact(&report), (100, 50));
        let usage = report.usage;
        assert_eq!(
            (usage.input_audio_tokens, usage.cache_read_tokens, usage.cache_audio_read_tokens),
            (60, 30, 20)
        );
    }
    assert_eq!(session.unfinished(), []);
}

#[test]
fn a_cut_off_response_is_estimated_from_its_context_and_audio() {
    let mut session = SessionMeter::default();
    server(&mut session, created("a"));
    server(&mut session, done("a"));
    server(&mut session, created("b"));
    server(&mut session, created("c"));
    let mut rng = fastrand::Rng::with_seed(1);
    let second_of_audio: String = (0..64_000).map(|_| rng.alphanumeric()).collect();
    server(
        &mut session,
        json!({"type": "response.output_audio.delta", "response_id": "b", "delta": second_of_audio}),
    );
    server(&mut session, done("c"));
    let [cut] = &session.unfinished()[..] else { panic!("one response is open") };
    let (input, output) = estimated(cut);
    assert!(input == 150 && (18..=22).contains(&output), "{cut:?}");
}

#[test]
fn a_response_that_fails_without_usage_is_estimated() {
    let mut session = SessionMeter::default();
    let create = br#"{"type":"response.create","model":"m","input":"one two three four five ","max_output_tokens":9}"#;
    let request = session.client_message(create).unwrap();
    assert_eq!((request.model.as_deref(), request.output_bound), (Some("m"), Some(9)));
    assert_eq!(estimated(&session.unfinished()[0]), (5, 0));
    server(&mut session, created("a"));
    server(&mut session, json!({"type": "response.output_text.delta", "delta": "one two"}));
    let report = server(
        &mut session,
        json!({"type": "response.failed", "response": {"id": "a", "usage": null}}),
    );
    assert_eq!(estimated(&report.unwrap()), (5, 2));
}

#[test]
fn audio_sent_in_small_pieces_is_not_rounded_up_each_time() {
    let mut session = SessionMeter::default();
    let append =
        json!({"type": "input_audio_buffer.append", "audio": "A".repeat(1280)}).to_string();
    for _ in 0..50 {
        assert!(!session.client_message(append.as_bytes()).unwrap().creates_response);
    }
    server(&mut session, created("a"));
    assert_eq!(estimated(&session.unfinished()[0]), (10, 0));
}

#[test]
fn a_refused_request_is_not_left_open() {
    let mut session = SessionMeter::default();
    session
        .client_message(br#"{"type":"response.create","response":{"max_output_tokens":"inf"}}"#)
        .unwrap();
    server(&mut session, json!({"type": "error", "error": {}}));
    assert_eq!(session.unfinished(), []);
}

#[test]
fn transcriptions_are_reported_too() {
    let message = json!({"type": "conversation.item.input_audio_transcription.completed", "usage": {"input_tokens": 17, "output_tokens": 9}});
    assert_eq!(exact(&server(&mut SessionMeter::default(), message).unwrap()), (17, 9));
}

#[test]
fn a_message_cannot_hide_its_type() {
    let message = br#"{"type":"session.update","type":"response.create"}"#;
    assert_eq!(
        SessionMeter::default().client_message(message),
        Err(RequestError::Repeated("type"))
    );
}

#[test]
fn open_responses_are_bounded() {
    let mut session = SessionMeter::default();
    for id in 0..1000 {
        server(&mut session, created(&id.to_string()));
    }
    assert_eq!(session.unfinished().len(), 64);
}
