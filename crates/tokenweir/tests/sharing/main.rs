//! Several services on one store, on Tokio's paused clock and over links that can be made to fail.

mod alerts;
mod backups;
mod bounds;
mod cache;
mod children;
mod clocks;
mod crashes;
mod fairness;
mod first_release;
mod flips;
mod leases;
mod link;
mod membership;
mod operation;
mod outages;
mod refunds;
mod resets;
mod rollouts;
#[path = "../common/seeds.rs"]
mod seeds;
mod shares;
mod simulation;
mod stale_news;
#[path = "../common/traffic.rs"]
mod traffic;
mod waits;
mod world;
