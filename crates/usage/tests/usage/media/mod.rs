//! Estimates of images, documents, clips and replayed reasoning.

mod files;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tokenweir_usage::{Endpoint, Request, SessionMeter};

use crate::{CHAT, inspect};
use files::*;

const GEMINI_2: &str = "gemini-2.5-flash";
const GEMINI_3: &str = "gemini-3-pro";
const CLAUDE: &str = "claude-sonnet-4-5";

/// The tokens that `items` add to a request.
fn tokens_of(model: &str, items: Value) -> u64 {
    let estimate = |items| {
        let body = json!({"messages": items, "model": model});
        inspect(CHAT, body.to_string()).unwrap().input_estimate
    };
    estimate(items) - estimate(json!([]))
}

fn data_url(media_type: &str, file: &[u8]) -> String {
    format!("data:{media_type};base64,{}", STANDARD.encode(file))
}

fn file_tokens(model: &str, media_type: &str, file: &[u8]) -> u64 {
    tokens_of(model, json!([{"type": "input_file", "file_data": data_url(media_type, file)}]))
}

fn pdf_tokens(model: &str, file: &[u8]) -> u64 {
    file_tokens(model, "application/pdf", file)
}

#[track_caller]
fn assert_near(tokens: u64, expected: u64) {
    assert!(tokens.abs_diff(expected) * 10 <= expected, "{tokens} is far from {expected}");
}

#[test]
fn an_image_counts_by_its_models_formula() {
    for (model, width, height, detail, tokens) in [
        ("gpt-4o", 1024, 1024, "high", 765),
        ("gpt-4o", 2048, 4096, "auto", 1105),
        ("gpt-4o", 4096, 8192, "low", 85),
        ("gpt-4o-mini", 100, 100, "auto", 8500),
        ("gpt-4.1-mini", 1024, 1024, "auto", 1659),
        ("gpt-5", 1024, 1024, "auto", 630),
        ("gpt-5.4", 3200, 3200, "auto", 3000),
        ("gpt-5.4", 3200, 3200, "original", 12_000),
        (CLAUDE, 1000, 1000, "auto", 1296),
        (CLAUDE, 4000, 3000, "auto", 1568),
        ("claude-opus-5-6", 2356, 1530, "auto", 4675),
        ("gemini-2.0-flash", 960, 540, "auto", 1806),
        (GEMINI_2, 384, 384, "auto", 258),
        (GEMINI_3, 10, 10, "auto", 1120),
        (GEMINI_3, 10, 10, "low", 280),
        ("pixtral-12b", 512, 512, "auto", 1024),
    ] {
        let image = json!({"url": data_url("image/png", &png(width, height)), "detail": detail});
        let part = json!([{"type": "image_url", "image_url": image}]);
        assert_eq!(tokens_of(model, part), tokens, "{model}, {width} by {height}, {detail}");
    }
}

#[test]
fn an_image_is_found_however_it_is_sent() {
    let image = jpeg(280, 560, 30_000);
    let data = STANDARD.encode(&image);
    let url = data_url("image/jpeg", &image);
    let lines: Vec<_> = data.as_bytes().chunks(60).map(String::from_utf8_lossy).collect();
    for part in [
        json!({"type": "input_image", "image_url": url}),
        json!({"type": "image", "source": {"type": "base64", "data": data}}),
        json!({"type": "image", "source": {"data": lines.join("\n") + "\n"}}),
        json!({"inlineData": {"mimeType": "audio/wav", "data": URL_SAFE_NO_PAD.encode(&image)}}),
        json!({"type": "tool_result", "content": [{"type": "image", "source": {"data": data}}]}),
        json!({"images": [data]}),
    ] {
        assert_eq!(tokens_of(CLAUDE, json!([part])), 200);
    }
    assert_eq!(tokens_of(CLAUDE, json!([{"images": [data, data]}])), 400);

    let body = json!({"model": CLAUDE, "messages": [{"image_url": url}]}).to_string();
    let estimate = |body: &str| inspect(CHAT, body).unwrap().input_estimate;
    assert_eq!(estimate(&body.replace('/', r"\/")), estimate(&body));
    assert_eq!(estimate(&body.replace('/', r"\u002F")), estimate(&body));
}

#[test]
fn geminis_resolution_is_the_parts_or_else_the_requests() {
    let image = json!({"data": STANDARD.encode(png(9, 9))});
    let high = json!({"level": "MEDIA_RESOLUTION_HIGH"});
    let body = json!({
        "contents": [{"inlineData": image}, {"inlineData": image, "mediaResolution": high}],
        "generationConfig": {"mediaResolution": "MEDIA_RESOLUTION_LOW"},
    });
    let request = inspect("/v1beta/models/a-route:generateContent", body.to_string()).unwrap();
    assert_eq!(request.input_estimate, 280 + 1120 + 3);
}

#[test]
fn a_pdf_counts_by_its_pages_and_their_text() {
    let pdf = Pdf { padding: 100_000, ..Pdf::new(40, 50) };
    for file in [pdf.plain(), pdf.packed()] {
        assert_eq!(pdf_tokens(GEMINI_2, &file), 40 * 258);
        assert_eq!(pdf_tokens(GEMINI_3, &file), 40 * 560);
        assert_near(pdf_tokens("mistral-large", &file), 40 * 500);
        assert_near(pdf_tokens(CLAUDE, &file), 40 * (1570 + 500));
    }
    assert_eq!(pdf_tokens(CLAUDE, &Pdf::new(3, 0).packed()), 3 * 1570);
}

#[test]
fn a_pdf_with_a_broken_index_is_searched() {
    let file = Pdf::new(40, 50).plain();
    let whole = pdf_tokens(CLAUDE, &file);
    assert_eq!(pdf_tokens(CLAUDE, &file[..file.len() - 30]), whole);
    assert_eq!(pdf_tokens(CLAUDE, &[b"junk\0\n", &file[..]].concat()), whole);
}

#[test]
fn a_clip_counts_by_its_length() {
    for (media_type, file) in [
        ("audio/wav", wav(8000, 480_000)),
        ("audio/mpeg", mp3(None, 480_000)),
        ("audio/mpeg", mp3(Some(2500), 100_000)),
        ("audio/flac", flac(60, 100_000)),
        ("audio/ogg", opus(60, 100_000)),
        ("audio/mp4", mp4(60, 100_000)),
        ("audio/webm", webm(60.0, 100_000)),
    ] {
        assert_eq!(file_tokens(GEMINI_2, media_type, &file), 60 * 32, "{media_type}");
        assert_eq!(file_tokens("gpt-audio", media_type, &file), 60 * 10, "{media_type}");
    }
    for file in [mp4(60, 100_000), webm(60.0, 100_000)] {
        assert_eq!(file_tokens(GEMINI_2, "video/mp4", &file), 60 * (258 + 32));
        assert_eq!(file_tokens(GEMINI_3, "video/mp4", &file), 60 * (70 + 32));
    }
}

#[test]
fn a_text_or_office_file_counts_by_its_text() {
    let text = "The quick brown fox jumps over the lazy dog. ".repeat(1000);
    let pasted = tokens_of(GEMINI_2, json!([{"text": text}]));
    assert_near(file_tokens(GEMINI_2, "text/plain", text.as_bytes()), pasted);
    assert_near(file_tokens("gpt-5", "application/zip", &docx(250_000, 30_000)), 10_000);

    let letters = "abcd".repeat(1000);
    let source = json!([{"type": "document", "source": {"type": "text", "data": letters}}]);
    assert_eq!(tokens_of(CLAUDE, source), tokens_of(CLAUDE, json!([{"text": letters}])));
}

#[test]
fn linked_media_counts_as_a_modest_file_and_other_links_as_text() {
    let url = "https://example.com/a";
    for (model, part, tokens) in [
        ("gpt-4o", json!({"type": "image_url", "image_url": {"url": url}}), 765),
        ("gpt-4o", json!({"type": "input_image", "file_id": "f", "detail": "low"}), 85),
        (CLAUDE, json!({"type": "image", "source": {"type": "file", "file_id": "f"}}), 1036),
        (CLAUDE, json!({"type": "document", "source": {"type": "url", "url": url}}), 4140),
        (GEMINI_2, json!({"fileData": {"fileUri": url, "mimeType": "audio/mp3"}}), 960),
        (GEMINI_2, json!({"fileData": {"fileUri": "https://youtu.be/a"}}), 4350),
        (CLAUDE, json!({"type": "url_citation", "url": url}), 7),
        (CLAUDE, json!({"type": "file_citation", "file_id": "f"}), 1),
    ] {
        assert_eq!(tokens_of(model, json!([part])), tokens, "{part}");
    }
    assert!(tokens_of(CLAUDE, json!([{"type": "tool_use", "input": {"image_url": url}}])) < 20);
}

#[test]
fn a_file_that_lies_is_held_to_what_it_could_contain() {
    assert_eq!(file_tokens(CLAUDE, "image/png", &png(u32::MAX, u32::MAX)), 1568);
    assert_eq!(file_tokens("gpt-4o", "image/png", &png(u32::MAX, 1)), 765);
    assert_eq!(file_tokens("gpt-4o", "image/png", &png(0, 0)), 765);
    for file in [wav(0, 16_000), wav(1, 16_000), mp3(Some(u32::MAX), 16_000), mp4(1 << 20, 15_000)]
    {
        assert_eq!(file_tokens("gpt-audio", "audio/wav", &file), 10);
    }
    assert!(file_tokens("gpt-5", "application/zip", &docx(u32::MAX, 1000)) < 1100);

    let stating = |stated_pages| Pdf { stated_pages, ..Pdf::new(10, 1) }.plain();
    assert_eq!(pdf_tokens(GEMINI_2, &stating(1)), 10 * 258);
    assert_eq!(pdf_tokens(GEMINI_2, &stating(999_999_999)), 13 * 258);
    assert!(pdf_tokens(CLAUDE, &Pdf::new(1, 20_000).packed()) <= 1570 + 5000);
    assert_eq!(pdf_tokens(CLAUDE, &Pdf::new(2000, 50).plain()), 1_000_000);
}

#[test]
fn a_pdf_whose_pages_form_a_loop_is_given_up() {
    let file = String::from_utf8(Pdf::new(1, 1).plain()).unwrap().replace("[4 0 R", "[3 0 R");
    assert_eq!(pdf_tokens(GEMINI_2, file.as_bytes()), 258);
}

#[test]
fn uploads_count_in_a_form() {
    let estimate = |path, model: &str, name: &str, file: &[u8]| {
        let head =
            |name| format!("--b0\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
        let end = format!("\r\n{}{model}\r\n--b0--", head("model"));
        let body = [head(name).as_bytes(), file, end.as_bytes()].concat();
        let endpoint = Endpoint::classify("POST", path).unwrap();
        Request::inspect(&endpoint, "multipart/form-data; boundary=b0", &body)
            .unwrap()
            .input_estimate
    };
    let minute = wav(8000, 480_000);
    assert_eq!(estimate("/v1/audio/transcriptions", "gpt-4o-transcribe", "file", &minute), 600);
    assert_eq!(estimate("/v1/audio/transcriptions", "whisper-1", "file", &minute), 0);
    assert_eq!(estimate("/v1/images/edits", "gpt-image-1", "image[]", &png(1024, 1024)), 194);
}

#[test]
fn media_counts_on_a_socket() {
    let audio = json!({"type": "input_audio", "audio": STANDARD.encode(vec![1; 480_000])});
    let message = json!({"type": "response.create", "input": [audio]}).to_string();
    let mut meter = SessionMeter::default();
    meter.client_message(message.as_bytes()).unwrap();
    assert_eq!(meter.unfinished()[0].usage.input_tokens, 100);
}

#[test]
fn replayed_reasoning_counts_where_the_model_reads_it() {
    let sealed = "Ab3+".repeat(15_000);
    let user = json!({"role": "user"});
    let item = json!({"type": "reasoning", "encrypted_content": sealed});
    assert_near(tokens_of("gpt-5", json!([user, item])), 10_000);
    assert_eq!(tokens_of("gpt-5", json!([item, user])), 4);
    let compaction = json!({"type": "compaction", "encrypted_content": sealed});
    assert_near(tokens_of("gpt-5", json!([compaction, user])), 10_000);

    let signed = json!([{"thoughtSignature": sealed}, user]);
    assert_near(tokens_of(GEMINI_3, signed.clone()), 10_000);
    assert_eq!(tokens_of(GEMINI_2, signed), 4);

    // Thinking that is shown is in its signature too, and counts once.
    for shown in [String::new(), "some words ".repeat(4000)] {
        let block = json!([{"type": "thinking", "thinking": shown, "signature": sealed}]);
        assert_near(tokens_of(CLAUDE, block), 10_000);
    }
    assert_near(tokens_of(CLAUDE, json!([{"type": "redacted_thinking", "data": sealed}])), 10_000);
}
