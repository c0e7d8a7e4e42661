#[path = "../../../usage/tests/usage/media/files.rs"]
mod files;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use tokenweir_usage::{Endpoint, Request};

pub fn examples() -> Vec<Vec<u8>> {
    use files::*;
    vec![
        png(640, 480),
        jpeg(640, 480, 20),
        wav(8000, 80),
        mp3(Some(5), 80),
        flac(1, 80),
        opus(1, 80),
        mp4(1, 16),
        webm(0.1, 80),
        docx(2000, 16),
        Pdf::new(2, 2).plain(),
        Pdf::new(2, 2).packed(),
        b"RIFF\0\0\0\0WEBPVP8X\x0A\0\0\0\0\0\0\0\x7F\x02\0\xDF\x01\0".to_vec(),
        b"\0\0\0\x10ftypheic\0\0\0\0\0\0\0\x30meta\0\0\0\0\0\0\0\x24iprp\0\0\0\x1Cipco\0\0\0\x14ispe\0\0\0\0\0\0\x02\x80\0\0\x01\xE0".to_vec(),
    ]
}

fn estimate(digits: &str) -> u64 {
    let url = format!("data:application/pdf;base64,{digits}");
    let body = format!(r#"{{"messages":[{{"file_data":"{url}"}}]}}"#);
    let endpoint = Endpoint::classify("POST", "/v1/messages").unwrap();
    Request::inspect(&endpoint, "", body.as_bytes()).unwrap().input_estimate
}

/// Beyond the largest image, a file counts for no more than a page for every 20 bytes.
pub fn estimate_is_bounded(file: &[u8]) -> bool {
    let digits = STANDARD.encode(file);
    let tokens = estimate(&digits);
    assert!(tokens <= 7000 + file.len() as u64 * 100, "{tokens}");
    assert_eq!(estimate(&URL_SAFE.encode(file)), tokens);
    assert_eq!(estimate(&digits.replace('/', r"\/").replace('A', r"\u0041")), tokens);
    true
}
