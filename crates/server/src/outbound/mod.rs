//! Connections that the program opens: the way out, and whom to trust at the other end.

mod dialer;
pub mod download;
mod trust;

pub use dialer::Dialer;
pub use trust::Trust;
