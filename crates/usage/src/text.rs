//! Guesses the tokens in text from the kinds of its characters.
//!
//! Tokenisers merge letters into words, but seldom punctuation, digits or ideographs. A weight for
//! each byte captures that, needs no vocabulary, and adds up across any split of the text.

/// The weight of one token.
pub(crate) const TOKEN: u64 = 64;

static WEIGHTS: [u8; 256] = {
    let mut weights = [0; 256];
    let mut byte = 0;
    while byte < weights.len() {
        weights[byte] = match byte as u8 {
            b'a'..=b'z' => 12,
            b' ' => 10,
            b'A'..=b'Z' => 26,
            b'0'..=b'9' => 38,
            0..=0x7F => 40,
            // A character weighs what its first byte does.
            0x80..=0xBF => 0,
            // Accented Latin, which breaks up its word.
            0xC0..=0xCD => 44,
            // Greek, Cyrillic, Hebrew, Arabic, and the scripts of India and Thailand.
            0xCE..=0xE0 => 24,
            // Symbols, Chinese, Japanese and Korean.
            0xE1..=0xEF => 52,
            // Emoji.
            0xF0..=0xFF => 104,
        };
        byte += 1;
    }
    weights
};

/// Rounds a weight up to whole tokens.
pub(crate) fn tokens(weight: u64) -> u64 {
    weight.div_ceil(TOKEN)
}

/// The weight of UTF-8 text.
pub(crate) fn weigh(text: &[u8]) -> u64 {
    text.iter().map(|&byte| u64::from(WEIGHTS[usize::from(byte)])).sum()
}

/// The weight of the character that a JSON escape stands for, given without its backslash.
pub(crate) fn weigh_escape(escape: &[u8]) -> u64 {
    weigh(unescape(escape).encode_utf8(&mut [0; 4]).as_bytes())
}

/// The character of a `u` escape. For any other, one of the same weight that is no letter.
pub(crate) fn unescape(escape: &[u8]) -> char {
    let [b'u', digits @ ..] = escape else {
        return '\n';
    };
    let digit = |byte: u8| char::from(byte).to_digit(16).unwrap_or(0);
    let unit = digits.iter().fold(0, |unit, &byte| unit << 4 | digit(byte));
    // Each half of a surrogate pair weighs half an emoji, as an ideograph does.
    char::from_u32(unit).unwrap_or('字')
}

/// The weight of the inside of a JSON string. A long one is judged by evenly spread samples.
pub(crate) fn weigh_json(text: &[u8]) -> u64 {
    const SAMPLE: usize = 64;
    let samples = 8 + text.len() / 8192;
    if text.len() <= samples * SAMPLE {
        return weigh_escaped(text, text.len()).0;
    }
    let mut weight = 0;
    let mut length = 0;
    for start in (0..samples).map(|sample| sample * (text.len() / samples)) {
        // Begin at a nearby backslash, so as not to take an escape's digits for text.
        let shift = text[start..].iter().take(6).position(|&byte| byte == b'\\');
        let sample = weigh_escaped(&text[start + shift.unwrap_or(0)..], SAMPLE);
        weight += sample.0;
        length += sample.1 as u64;
    }
    weight.saturating_mul(text.len() as u64) / length
}

/// Weighs `length` bytes, or a few more to finish an escape. Returns the weight and the bytes read.
fn weigh_escaped(text: &[u8], length: usize) -> (u64, usize) {
    let length = length.min(text.len());
    let mut weight = 0;
    let mut at = 0;
    while at < length {
        if text[at] == b'\\' {
            let size = if text.get(at + 1) == Some(&b'u') { 6 } else { 2 };
            weight += text.get(at + 1..at + size).map_or(0, weigh_escape);
            at += size;
        } else {
            let rest = &text[at..length];
            let plain = crate::search::string_stop(&rest[1..]).map_or(rest.len(), |stop| stop + 1);
            weight += weigh(&rest[..plain]);
            at += plain;
        }
    }
    (weight, at)
}
