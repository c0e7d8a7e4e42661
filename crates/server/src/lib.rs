//! The `tokenweir` program: config, decision API, proxy and commands.
//!
//! It is a library only so that its tests can run it on a clock of their own. To embed the limiter,
//! use the `tokenweir` crate.

mod api;
pub mod app;
mod auth;
mod call;
pub mod commands;
pub mod config;
mod dashboard;
mod forwarded;
mod fronts;
mod keys;
mod number;
mod proxy;
mod replay;
pub mod server;
mod spelling;
mod tasks;
mod telemetry;
mod terminal;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
