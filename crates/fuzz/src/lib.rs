//! Seeded inputs for property tests of parsers.
//!
//! `TOKENWEIR_FUZZ_SCALE` multiplies the number of cases, and `TOKENWEIR_FUZZ_SEED` picks others.

use std::panic::{self, AssertUnwindSafe};

pub use fastrand::Rng;

/// What means something to one parser or another.
const PIECES: &str = "{|}|[|]|\"|,|:|;|\\| |\t|\r|\n|\r\n|-|+|.|_|0|9|e|/|?|&|=|%|#|*|é|\u{1}|\u{A0}|\
                      \u{FEFF}|\\u0065|\\ud83d|\\\"|null|true|1e3|1e999|-0|0.5|%2F|..|--|\n\n|\
                      18446744073709551616";

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |value| value.parse().expect(name))
}

/// Runs `check` for `cases` times, or more if asked.
pub fn generate(cases: u64, mut check: impl FnMut(&mut Rng)) {
    let cases = cases * setting("TOKENWEIR_FUZZ_SCALE");
    let mut rng = Rng::with_seed(setting("TOKENWEIR_FUZZ_SEED"));
    (0..cases).for_each(|_| check(&mut rng));
    println!("{cases} cases");
}

/// Runs `check` on `examples`, and on damaged copies of them. It returns whether the input was good
/// enough to be compared with anything, which one in fifty must be.
pub fn mutate(examples: &[impl AsRef<[u8]>], cases: u64, check: impl Fn(&[u8]) -> bool) {
    let check = |input: &[u8]| {
        panic::catch_unwind(AssertUnwindSafe(|| check(input)))
            .unwrap_or_else(|_| panic!("with the input b\"{}\"", input.escape_ascii()))
    };
    let examples: Vec<&[u8]> = examples.iter().map(AsRef::as_ref).collect();
    let pieces: Vec<&str> = PIECES.split('|').collect();
    let mut compared: u64 = examples.iter().map(|example| u64::from(check(example))).sum();
    let mut all = 0;
    generate(cases, |rng| {
        let mut input = examples[rng.usize(..examples.len())].to_vec();
        for _ in 0..=rng.usize(..3).pow(2) {
            let donor = rng.choice(&examples).unwrap();
            let piece = rng.choice(&pieces).unwrap();
            damage(&mut input, donor, piece, rng);
        }
        compared += u64::from(check(&input));
        all += 1;
    });
    println!("{compared} compared");
    assert!(compared * 50 >= all, "only {compared} of {all} inputs were compared");
}

fn damage(input: &mut Vec<u8>, donor: &[u8], piece: &str, rng: &mut Rng) {
    let at = rng.usize(..=input.len());
    let (end, new) = match (rng.u8(..8), input.get(at)) {
        (0, _) => (at + rng.usize(1..9), Vec::new()),
        (1 | 3, Some(b'0'..=b'9')) => (at + 1, vec![rng.u8(b'0'..=b'9')]),
        (1, Some(letter)) => (at + 1, vec![letter ^ 0x20]),
        (2, Some(byte)) => (at + 1, format!("\\u{byte:04x}").into()),
        (3, _) => (at + 1, vec![rng.u8(..)]),
        // A whole member, segment or line, in the place where one starts.
        (4 | 5, _) => {
            let mark = b",,/\n;"[rng.usize(..5)];
            let parts: Vec<_> = donor.split_inclusive(|byte| *byte == mark).collect();
            let at = input[..at].iter().rposition(|byte| *byte == mark).map_or(0, |at| at + 1);
            input.splice(at..at, rng.choice(parts).unwrap_or_default().iter().copied());
            return;
        }
        _ => (at + rng.usize(..2), piece.into()),
    };
    input.splice(at..end.min(input.len()), new);
}
