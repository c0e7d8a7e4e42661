//! What the server tells its operator, fed by the service's events.
//!
//! A new reader of events gets a module here, and a line in [`Sinks::new`].

mod front_errors;
pub mod metrics;
pub mod usage_log;

use std::sync::Arc;

use tokenweir::Service;
use tokenweir::events::{Charge, Event, Subscription};

use crate::instance::Instance;
pub use front_errors::FrontErrors;
use metrics::Metrics;
use usage_log::UsageLog;

#[derive(Debug)]
pub struct Sinks {
    pub metrics: Arc<Metrics>,
    pub usage_log: Arc<UsageLog>,
    _subscription: Subscription,
}

impl Sinks {
    pub fn new(service: &Service, instance: &Arc<Instance>) -> Self {
        let usage_log = Arc::new(UsageLog::new(instance.clone()));
        let metrics = Arc::new(Metrics::new(service.clone(), instance.clone(), usage_log.clone()));
        let listener = {
            let metrics = metrics.clone();
            let usage_log = usage_log.clone();
            move |event: &Event| {
                if let Event::Charged(charge) = event {
                    trace(charge);
                    metrics.count(charge);
                    usage_log.add(charge);
                }
            }
        };
        Self { metrics, usage_log, _subscription: service.subscribe(listener) }
    }
}

fn trace(Charge { source, subjects, usage, ending, is_estimated, .. }: &Charge) {
    tracing::debug!(source, subjects = ?subjects.get(), ?usage, ?ending, is_estimated, "charged");
}
