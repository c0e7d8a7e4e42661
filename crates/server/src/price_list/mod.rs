//! Gives the service its prices: the config's, over the last good table from `prices_url`.

mod saved;

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use parking_lot::Mutex;
use tokenweir::{Nanos, Service};
use tokenweir_usage::PriceTable;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::config::Config;
use crate::outbound::download;
use crate::terminal::printable;

/// A failed download is tried again after this, unless `prices_interval` is shorter.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// An error may quote the download, which can be any size.
const FAILURE_CHARS_MAX: usize = 300;

#[derive(Debug)]
pub struct PriceList {
    service: Service,
    state: Mutex<State>,
    reloaded: Notify,
}

#[derive(Debug)]
struct State {
    config: Arc<Config>,
    download: Option<Download>,
    failure: Option<String>,
}

#[derive(Debug)]
struct Download {
    table: PriceTable,
    at: Nanos,
}

/// Where the table in force came from.
#[derive(Clone, Copy, Debug)]
pub enum TableOrigin {
    BuiltIn,
    File,
    Url { fetched_at: Nanos },
}

impl PriceList {
    pub fn new(service: Service, config: Arc<Config>) -> Self {
        let download = config.prices_url.as_ref().and_then(|url| saved::load(&service, &url.0));
        let state = State { config, download, failure: None };
        state.put_in_force(&service);
        Self { service, state: Mutex::new(state), reloaded: Notify::new() }
    }

    /// Takes a new config's prices, and has its `prices_url` fetched at once.
    pub fn set_config(&self, config: Arc<Config>) {
        let mut state = self.state.lock();
        if config.prices_url.is_none() {
            state.download = None;
            state.failure = None;
        }
        state.config = config;
        state.put_in_force(&self.service);
        self.reloaded.notify_one();
    }

    pub fn origin(&self) -> TableOrigin {
        let state = self.state.lock();
        match &state.download {
            Some(download) => TableOrigin::Url { fetched_at: download.at },
            None if state.config.prices_file.is_some() => TableOrigin::File,
            None => TableOrigin::BuiltIn,
        }
    }

    /// Why the latest download failed, if it did.
    pub fn failure(&self) -> Option<String> {
        self.state.lock().failure.clone()
    }

    /// Fetches `prices_url` at each interval, while there is one. It never returns.
    pub async fn keep_fresh(self: Arc<Self>) {
        loop {
            let config = self.state.lock().config.clone();
            let mut pause = config.prices_interval;
            if let Some(url) = &config.prices_url {
                let outcome = tokio::select! {
                    outcome = self.fetch(&url.0) => outcome,
                    () = self.reloaded.notified() => continue,
                };
                if outcome.is_err() {
                    pause = pause.min(RETRY_INTERVAL);
                }
                self.take_download(&config, outcome);
            }
            let _ = timeout(pause, self.reloaded.notified()).await;
        }
    }

    async fn fetch(&self, url: &Uri) -> anyhow::Result<PriceTable> {
        let json = download::text(url).await?;
        let parse = move || PriceTable::from_json(&json).map(|table| (table, json));
        let (table, json) = spawn_blocking(parse).await??;
        if let Err(error) = saved::save(&self.service, url, json).await {
            warn!("the table from prices_url is not saved for the next start: {error:#}");
        }
        Ok(table)
    }

    fn take_download(&self, asked_by: &Arc<Config>, outcome: anyhow::Result<PriceTable>) {
        let mut state = self.state.lock();
        if !Arc::ptr_eq(&state.config, asked_by) {
            return;
        }
        match outcome {
            Ok(table) => {
                state.download = Some(Download { table, at: self.service.now() });
                state.failure = None;
                state.put_in_force(&self.service);
                info!("loaded the price table from prices_url");
            }
            Err(error) => {
                let cause: String = format!("{error:#}").chars().take(FAILURE_CHARS_MAX).collect();
                if state.failure.as_ref() != Some(&cause) {
                    warn!("prices_url gave no table, so the last one stays: {}", printable(&cause));
                }
                state.failure = Some(cause);
            }
        }
    }
}

impl State {
    fn put_in_force(&self, service: &Service) {
        let mut prices = Arc::clone(&self.config.prices);
        if let Some(download) = &self.download {
            prices = Arc::new(prices.with_table(download.table.clone()));
        }
        if !self.config.proxy.providers.is_empty() || service.has_cost_rules() {
            prices.warm_up();
        }
        service.set_prices(prices);
    }
}
