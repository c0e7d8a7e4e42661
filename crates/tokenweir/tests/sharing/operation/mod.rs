//! Runs a cluster as operators do, at random, and compares it with a plain account of what was spent.
//!
//! No window ends during a run, no cap is reached, and no bucket refills by a whole request. So each
//! count must be exactly what was spent since it last started afresh.

mod account;
mod budgets;
mod by_hand;
mod cluster;
mod instances;
mod random;
mod run;
mod spending;
mod versions;

use crate::seeds;

#[test]
fn a_count_falls_only_by_a_reset_a_deletion_a_switch_of_per_child_or_a_refund() {
    seeds::try_each(0..24, |seed| seeds::on_a_paused_clock(run::run(seed)));
}
