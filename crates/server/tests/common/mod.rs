//! Runs the `tokenweir` binary for tests, and calls its API.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]

mod client;
mod server;
pub mod stand_in;

use std::time::{Duration, Instant};

pub use client::{Client, Reply};
pub use server::{ADMIN_TOKEN, SERVICE_TOKEN, Server, or_defaults, tokenweir};

/// How long a test waits for something that should happen at once, on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `is_so` holds, and fails the test if it never does.
pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
