//! Drives real services through random traffic and faults. A seed decides everything.

mod checks;
mod run;
mod scenario;

use scenario::Scenario;

use crate::seeds;

fn simulate(scenario: &Scenario) -> run::History {
    seeds::on_a_paused_clock(run::run(scenario))
}

/// Shows its scenario if the run fails.
struct Shown(Scenario);

impl Drop for Shown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:?}", self.0);
        }
    }
}

#[test]
fn no_saved_count_is_lost_or_doubled_the_bounds_hold_and_what_fits_passes() {
    seeds::try_each(0..500, |seed| {
        let Shown(scenario) = &Shown(Scenario::new(seed));
        checks::check(scenario, &simulate(scenario));
    });
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    for scenario in (0..12).map(Scenario::new) {
        assert_eq!(simulate(&scenario).admissions, simulate(&scenario).admissions);
    }
}
