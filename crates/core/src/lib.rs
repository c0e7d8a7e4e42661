//! The engine of tokenweir.
