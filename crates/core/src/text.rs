//! Checks the characters of short texts 16 bytes at a time.
//!
//! Every request's path and names are checked, and they are too short for the compiler to vectorise
//! a loop over their bytes. With such loops, acquire and settle take about 5% longer.

use wide::u8x16;

/// Whether the text is printable ASCII with no space.
#[inline(always)]
pub(crate) fn is_graphic(text: &str) -> bool {
    all_blocks(text.as_bytes(), text.as_bytes(), |block, _| within(block, b'!', b'~').all())
}

/// Whether the text is ASCII with no capital letter.
#[inline(always)]
pub(crate) fn is_lower_ascii(text: &str) -> bool {
    all_blocks(text.as_bytes(), text.as_bytes(), |block, _| {
        (within(block, 0, 0x7f) & !within(block, b'A', b'Z')).all()
    })
}

/// Whether a path is graphic after its first byte, and no slash is followed by a slash or a dot.
#[inline(always)]
pub(crate) fn has_plain_segments(path: &str) -> bool {
    all_blocks(path.as_bytes().get(1..).unwrap_or_default(), path.as_bytes(), |block, before| {
        let is_odd = within(before, b'/', b'/') & within(block, b'.', b'/');
        (within(block, b'!', b'~') & !is_odd).all()
    })
}

#[inline(always)]
fn within(block: u128, low: u8, high: u8) -> u8x16 {
    let bytes = u8x16::from_array(block.to_le_bytes());
    bytes.max(u8x16::splat(low)).min(u8x16::splat(high)).simd_eq(bytes)
}

/// Tests `left` beside the same places of `right`, which is no shorter, 16 bytes at a time.
#[inline(always)]
fn all_blocks(mut left: &[u8], mut right: &[u8], test: impl Fn(u128, u128) -> bool) -> bool {
    while left.len() > 16 {
        if !test(packed(&left[..16]), packed(&right[..16])) {
            return false;
        }
        // The last block overlaps the one before, so that it is whole too.
        let step = (left.len() - 16).min(16);
        left = &left[step..];
        right = &right[step..];
    }
    left.is_empty() || test(packed(left), packed(&right[..left.len()]))
}

/// One to 16 bytes, with some repeated to fill the block.
///
/// # Panics
/// If there are none.
#[inline(always)]
pub fn packed(bytes: &[u8]) -> u128 {
    let (low, high) = if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from_le_bytes(*low), u64::from_le_bytes(*high))
    } else if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let word = u64::from(u32::from_le_bytes(*low)) << 32 | u64::from(u32::from_le_bytes(*high));
        (word, word)
    } else {
        let [a, b, c] = [bytes[0], bytes[bytes.len() / 2], bytes[bytes.len() - 1]];
        let word = u64::from_le_bytes([a, b, c, a, b, c, a, b]);
        (word, word)
    };
    u128::from(high) << 64 | u128::from(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sees_an_odd_character_at_every_place_of_every_length() {
        let odd = ["", " ", "!", "~", "\x7f", "\0", "@", "A", "Z", "[", "é", "/", "//", "/.", "./"];
        for (len, odd) in (0..40).flat_map(|len| odd.map(|odd| (len, odd))) {
            for place in 0..=len {
                let text = ["a".repeat(place).as_str(), odd, &"a".repeat(len - place)].concat();
                let graphic = text.bytes().all(|byte| byte.is_ascii_graphic());
                assert_eq!(is_graphic(&text), graphic, "{text:?}");
                assert_eq!(is_lower_ascii(&text), text.is_ascii() && text == text.to_lowercase());
                let path = format!("/{text}");
                let is_plain = graphic && !path.contains("//") && !path.contains("/.");
                assert_eq!(has_plain_segments(&path), is_plain, "{path:?}");
            }
        }
    }
}
