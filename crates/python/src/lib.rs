//! `tokenweir._native`, around which `python/tokenweir` builds the Python package.
//!
//! Two rules keep it free of deadlocks. The runtime's threads never ask for the GIL, and nothing
//! that holds a lock of ours calls Python.

#![allow(missing_debug_implementations, reason = "no Rust program uses these types")]

mod answer;
mod arguments;
mod backend;
mod call;
mod clock;
mod estimate;
mod fork;
mod limiter;
mod limits;
mod logging;
mod messenger;
mod pending;
mod remote;
mod reservation;
mod runtime;
mod session;
mod settings;
mod used;
mod watchdog;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        clock::ManualClock,
        estimate::{Endpoint, Estimate, paid_endpoint, provider_at},
        limiter::Limiter,
        limits::Handle,
        pending::Pending,
        reservation::Reservation,
        runtime::{pause, resume},
        session::close_all,
        used::read_answer,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::fork::watch();
        crate::logging::send_to_python();
        let wait_for_holds = tokenweir_server::embedded::DEFAULT_WAIT_FOR_HOLDS;
        module.add("WAIT_FOR_HOLDS_SECONDS", wait_for_holds.as_secs_f64())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}

/// These are the system's locks, since parking_lot's table of waiting threads does not survive a fork.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
