//! The ways in. Each reads a call in its own terms, and has the service admit and settle it.

pub mod api;
pub mod envoy;
pub mod forward_auth;
pub mod json;
pub mod proxy;
mod subjects;
