//! Drives real services through random traffic and faults. A seed decides everything.
//!
//! `TOKENWEIR_SEEDS=7..8` repeats one run, and a wider range searches for more.

mod checks;
mod run;
mod scenario;

use std::ops::Range;

use scenario::Scenario;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TOKENWEIR_SEEDS") else { return 0..500 };
    let (from, to) = range.split_once("..").expect("TOKENWEIR_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

fn simulate(scenario: &Scenario) -> run::History {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(run::run(scenario))
}

#[test]
fn no_saved_count_is_lost_doubled_or_brought_back_and_the_bounds_hold() {
    let fails = |seed: &u64| {
        let scenario = Scenario::new(*seed);
        let outcome = std::panic::catch_unwind(|| checks::check(&scenario, &simulate(&scenario)));
        if outcome.is_err() {
            eprintln!("repeat with TOKENWEIR_SEEDS={seed}..{}\n{scenario:?}", seed + 1);
        }
        outcome.is_err()
    };
    let failed: Vec<_> = seeds().filter(fails).take(5).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed");
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    for scenario in (0..12).map(Scenario::new) {
        assert_eq!(simulate(&scenario).admissions, simulate(&scenario).admissions);
    }
}
