//! What the server tells its operator, fed by the service's events.
//!
//! A new reader of events gets a module here, and a line in [`Sinks::new`].

mod front_errors;
pub mod metrics;
pub mod usage_log;

use std::sync::Arc;

use tokenweir::Service;
use tokenweir::events::{Charge, Event, Subscription};

use crate::alerts::Alerts;
use crate::dashboard::Refusals;
use crate::instance::Instance;
pub use front_errors::FrontErrors;
use metrics::Metrics;
use usage_log::UsageLog;

#[derive(Debug)]
pub struct Sinks {
    pub metrics: Arc<Metrics>,
    pub usage_log: Arc<UsageLog>,
    pub alerts: Arc<Alerts>,
    _subscription: Subscription,
}

impl Sinks {
    pub fn new(service: &Service, instance: &Arc<Instance>, refusals: Arc<Refusals>) -> Self {
        let usage_log = Arc::new(UsageLog::new(instance.clone()));
        let metrics = Arc::new(Metrics::new(service.clone(), instance.clone(), usage_log.clone()));
        let alerts = Arc::new(Alerts::new(service, instance));
        let listener = {
            let alerts = alerts.clone();
            let metrics = metrics.clone();
            let usage_log = usage_log.clone();
            move |event: &Event| match event {
                Event::Charged(charge) => {
                    trace(charge);
                    metrics.count(charge);
                    usage_log.add(charge);
                }
                Event::Refunded(charge) => usage_log.take_back(charge),
                Event::Refused(call) => refusals.add(call),
                Event::Alert(alert) => alerts.add(alert),
                _ => {}
            }
        };
        Self { metrics, usage_log, alerts, _subscription: service.subscribe(listener) }
    }
}

fn trace(Charge { source, subjects, usage, ending, is_estimated, .. }: &Charge) {
    tracing::debug!(source, subjects = ?subjects.get(), ?usage, ?ending, is_estimated, "charged");
}
