//! The proxy, through the real binary and against a stand-in provider.

mod access;
mod background;
mod callers;
#[path = "../common/mod.rs"]
mod common;
mod endings;
mod examples;
mod forwarding;
mod gateway;
mod holds;
mod leaving;
mod limits;
mod metering;
mod other_models;
mod prices;
mod provider_bill;
mod refusals;
mod routes;
mod sdks;
mod settings;
mod sockets;
