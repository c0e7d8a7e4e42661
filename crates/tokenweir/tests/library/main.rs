//! What one instance does, seen through the public API.

mod alerts;
mod allocation;
mod backfill;
mod bounds;
mod calendar;
mod caller;
mod credits;
mod edits;
mod events;
mod extremes;
mod fairness;
mod history;
mod holds;
mod keys;
mod leases;
mod lifecycle;
mod limiter;
mod limiter_waits;
mod matching;
mod overrides;
mod pacing;
mod periods;
mod policies;
mod pricing;
mod races;
mod repayment;
mod reports;
mod rules;
mod scale;
#[path = "../common/seeds.rs"]
mod seeds;
mod shares;
mod support;
#[path = "../common/traffic.rs"]
mod traffic;
mod validation;
mod waiting;
mod windows;
mod wrong_edits;
