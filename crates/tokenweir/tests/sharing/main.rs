//! Several services on one store, on Tokio's paused clock and over links that can be made to fail.

mod bounds;
mod leases;
mod link;
mod membership;
mod outages;
mod simulation;
mod world;
