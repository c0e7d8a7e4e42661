//! Byte searches that both JSON readers share.

use multiversion::multiversion;

const BLOCK: usize = 64;

/// The first quote, backslash or control character: where a JSON string needs attention.
#[inline]
pub(crate) fn string_stop(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
    let is_stop = |byte: u8| (byte == b'"') | (byte == b'\\') | (byte < b' ');

    // Most strings are short, so try a word at a time before moving in blocks.
    let mut at = 0;
    while let Some(word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        // Flipping bit 1 puts the quote right after the control characters.
        let stops = below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * u64::from(b'\\')), 1);
        if stops != 0 {
            return Some(at + stops.trailing_zeros() as usize / 8);
        }
        at += 8;
        if at % BLOCK == 0 {
            at += clear_blocks(&bytes[at..], is_stop);
        }
    }
    bytes[at..].iter().position(|&byte| is_stop(byte)).map(|found| at + found)
}

/// How far a JSON string surely goes on with nothing but text and the commonest escapes, as source
/// code does. `bytes` starts at an escape, and the result never splits one.
///
/// Most of the time for a long prompt is spent here, so it has a copy for wider vectors.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn skip_common_escapes(bytes: &[u8]) -> usize {
    let mut at = 0;
    while let Some(block) = bytes[at..].first_chunk::<{ BLOCK + 1 }>() {
        let doubts = (0..BLOCK).fold(0, |any, index| {
            let byte = block[index];
            let next = block[index + 1];
            let is_common = (next == b'n') | (next == b'"') | (next == b't') | (next == b'r');
            let escapes = byte == b'\\';
            any | u8::from((byte < b' ') | (escapes & !is_common) | (!escapes & (next == b'"')))
        });
        if doubts != 0 {
            break;
        }
        at += BLOCK;
    }
    at + usize::from(bytes[..at].ends_with(b"\\"))
}

/// The first quote, bracket or brace: all that matters in an array of numbers.
pub(crate) fn array_stop(bytes: &[u8]) -> Option<usize> {
    let is_stop = |byte: u8| (byte == b'"') | (byte | 0x20 == b'{') | (byte | 0x20 == b'}');
    if is_stop(*bytes.first()?) {
        return Some(0);
    }
    let at = clear_blocks(bytes, is_stop);
    bytes[at..].iter().position(|&byte| is_stop(byte)).map(|found| at + found)
}

/// The length of the leading blocks that hold no stop. Having no early exit within a block lets
/// the compiler use vector instructions.
#[inline]
fn clear_blocks(bytes: &[u8], is_stop: impl Fn(u8) -> bool) -> usize {
    let is_clear = |block: &&[u8; BLOCK]| {
        block.iter().fold(0, |any, &byte| any | u8::from(is_stop(byte))) == 0
    };
    bytes.as_chunks().0.iter().take_while(is_clear).count() * BLOCK
}
