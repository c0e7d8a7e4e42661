//! What an operator uses: keys, commands, reload, metrics, the usage log and the schemas.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the proxy's own tests use the rest")]
#[path = "../proxy/gateway.rs"]
mod gateway;

mod commands;
mod keys;
mod metrics;
mod reload;
mod schemas;
mod shell;
mod usage_log;
