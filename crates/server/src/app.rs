//! The state that all requests share.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use tokenweir::Service;
use tokenweir::events::Subscription;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::dashboard::Dashboard;
use crate::fronts::Watch;
use crate::proxy::{self, Proxy};
use crate::server::Overload;
use crate::tasks;
use crate::telemetry::Telemetry;

/// The limiter, the settings in force, and the work in flight.
#[derive(Debug)]
pub struct App {
    pub service: Service,
    pub(crate) sources: Sources,
    settings: ArcSwap<Settings>,
    /// Cancelled when the server stops taking requests.
    pub(crate) stopping: CancellationToken,
    /// Cancelled when the time for finishing has run out.
    pub(crate) aborting: CancellationToken,
    pub(crate) dashboard: Dashboard,
    pub(crate) tasks: TaskTracker,
    pub(crate) overload: Overload,
    pub(crate) lasting: proxy::Lasting,
    pub(crate) telemetry: Arc<Telemetry>,
    _subscription: Subscription,
    pub(crate) envoy: Watch,
    pub(crate) forward_auth: Watch,
}

/// The service as each front calls it, so that its events name that front.
#[derive(Debug)]
pub(crate) struct Sources {
    pub api: Service,
    pub proxy: Service,
    pub envoy: Service,
    pub forward_auth: Service,
}

/// What a config sets. A request keeps the settings that it began with.
#[derive(Debug)]
pub struct Settings {
    pub config: Config,
    pub(crate) proxy: Proxy,
}

impl Settings {
    fn new(config: Config) -> anyhow::Result<Self> {
        Ok(Self { proxy: Proxy::new(&config)?, config })
    }
}

impl App {
    /// Gives the service the config's rules and policy. The service is not started.
    pub async fn new(service: Service, config: Config) -> anyhow::Result<Arc<Self>> {
        let settings = Settings::new(config)?;
        apply(&service, &settings.config).await?;
        let telemetry = Arc::<Telemetry>::default();
        telemetry.usage_log.turn(settings.config.server.usage_log.is_some());
        Ok(Arc::new(Self {
            _subscription: telemetry.subscribe_to(&service),
            sources: Sources {
                api: service.with_source("api"),
                proxy: service.with_source("proxy"),
                envoy: service.with_source("envoy"),
                forward_auth: service.with_source("forward_auth"),
            },
            service,
            settings: ArcSwap::from_pointee(settings),
            stopping: CancellationToken::new(),
            aborting: CancellationToken::new(),
            dashboard: Dashboard::default(),
            tasks: TaskTracker::new(),
            overload: Overload::default(),
            lasting: proxy::Lasting::default(),
            telemetry,
            envoy: Watch::new("envoy"),
            forward_auth: Watch::new("forward_auth"),
        }))
    }

    /// Puts another config in force. Its address, store and flush interval need a restart.
    pub async fn reload(&self, config: Config) -> anyhow::Result<()> {
        let settings = Settings::new(config)?;
        apply(&self.service, &settings.config).await?;
        self.telemetry.usage_log.turn(settings.config.server.usage_log.is_some());
        self.settings.store(Arc::new(settings));
        Ok(())
    }

    /// Has the server take no more requests, and end once those in flight have.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    /// The settings in force, to keep across awaits.
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    /// The settings in force, for a quick look that shares no reference count with other threads.
    pub(crate) fn peek_settings(&self) -> Guard<Arc<Settings>> {
        self.settings.load()
    }

    /// Runs work that a stop must wait for, such as a connection or a WebSocket session. Work that
    /// outlasts `drain_timeout` is dropped before the service closes, so it can settle in `Drop`.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (aborting, work) = (self.aborting.clone(), Box::pin(work));
        self.tasks.spawn(async move { tasks::until(&aborting, work).await });
    }
}

async fn apply(service: &Service, config: &Config) -> anyhow::Result<()> {
    if let Some(plan) = config.undefined_plans.iter().find(|plan| !service.has_plan(&plan.name)) {
        anyhow::bail!("{}", plan.error);
    }
    if config.has_file {
        let specs = config.rules.iter().map(|rule| rule.spec().clone());
        for rule in service.replace_config_rules(specs).await? {
            tracing::warn!(
                "the manual rule for {} wins over the config file; \
                 DELETE /api/v1/rules/{} to go back to the file's",
                crate::terminal::printable(&rule.to_string()),
                rule.id()
            );
        }
    }
    service.set_policy(config.options.policy);
    service.set_prices(Arc::clone(&config.prices));
    if !config.proxy.providers.is_empty() || service.has_cost_rules() {
        config.prices.warm_up();
    }
    Ok(())
}
