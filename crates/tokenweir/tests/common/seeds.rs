//! Runs a random test for many seeds.
//!
//! `TOKENWEIR_SEEDS=7..8` repeats one run, and a wider range searches for more.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

/// Tries the seeds that were asked for, or else the `usual` ones, and names those that fail.
pub fn try_each(usual: Range<u64>, test: impl Fn(u64) + RefUnwindSafe) {
    let fails = |seed: &u64| {
        let has_failed = catch_unwind(|| test(*seed)).is_err();
        if has_failed {
            eprintln!("repeat with TOKENWEIR_SEEDS={seed}..{}", seed + 1);
        }
        has_failed
    };
    let failed: Vec<_> = asked_for().unwrap_or(usual).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed");
}

fn asked_for() -> Option<Range<u64>> {
    let range = std::env::var("TOKENWEIR_SEEDS").ok()?;
    let (from, to) = range.split_once("..").expect("TOKENWEIR_SEEDS is FROM..TO");
    Some(from.parse().unwrap()..to.parse().unwrap())
}

/// Gives a run its own runtime, so that nothing of an earlier run is left in it.
pub fn on_a_paused_clock<T>(run: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(run)
}
