//! What one instance does, seen through the public API.

mod allocation;
mod bounds;
mod caller;
mod edits;
mod events;
mod extremes;
mod holds;
mod keys;
mod leases;
mod lifecycle;
mod limiter;
mod limiter_waits;
mod matching;
mod overrides;
mod policies;
mod pricing;
mod races;
mod repayment;
mod reports;
mod rules;
mod scale;
mod support;
mod validation;
mod waiting;
mod windows;
