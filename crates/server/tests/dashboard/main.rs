//! The dashboard, the calls that it reads, and `tokenweir demo`.

#[path = "../common/mod.rs"]
mod common;

mod browser;
mod demo;
mod insights;
