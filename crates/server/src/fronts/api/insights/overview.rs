//! This instance's traffic, and the health of its cluster.

use std::sync::atomic::Ordering;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::{Health, to_timestamp};

use super::prices::PriceOverview;
use crate::dashboard::Traffic;
use crate::fronts::api::ApiState;
use crate::fronts::json::{Answer, reply};
use crate::providers::ProviderReport;

/// This instance's view of itself and its cluster.
#[derive(Serialize, JsonSchema)]
pub struct Overview {
    version: &'static str,
    /// Whether the provider and the traffic are simulated.
    demo: bool,
    /// Whether the proxy has any provider.
    proxy: bool,
    #[schemars(with = "String", extend("format" = "date-time"))]
    now: Timestamp,
    /// How many rules there are.
    rules: usize,
    totals: RequestTotals,
    history: Traffic,
    store: StoreHealth,
    /// This instance, then the others.
    instances: Vec<Instance>,
    /// The distinct config files of the live instances. The first wins where they differ.
    config_files: Vec<ConfigFile>,
    prices: PriceOverview,
    providers: Vec<ProviderReport>,
}

/// The rules of a config file, which some instances have loaded.
#[derive(Serialize, JsonSchema)]
struct ConfigFile {
    /// The same for files with the same rules.
    id: String,
    /// How many rules it has.
    rules: usize,
    /// How many live instances have it.
    instances: usize,
    /// Whether the instance that answers has it.
    this: bool,
    /// When the store first saw these rules.
    #[schemars(with = "String", extend("format" = "date-time"))]
    first_seen: Timestamp,
}

impl From<tokenweir::ConfigFile> for ConfigFile {
    fn from(file: tokenweir::ConfigFile) -> Self {
        Self {
            id: file.id,
            rules: file.rules,
            instances: file.instances,
            this: file.is_own,
            first_seen: to_timestamp(file.first_seen),
        }
    }
}

/// This instance's requests since it started.
#[derive(Serialize, JsonSchema)]
struct RequestTotals {
    admitted: u64,
    refused: u64,
    /// Those that matched no rule.
    unmatched: u64,
    /// Those that wait now, for room or for the store.
    waiting: usize,
}

#[derive(Serialize, JsonSchema)]
struct StoreHealth {
    /// The scheme of the store's URL.
    kind: String,
    health: Health,
    /// When this instance last loaded what the others counted.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    last_sync: Option<Timestamp>,
    /// How often it has lost the store.
    outages: u64,
}

#[derive(Serialize, JsonSchema)]
struct Instance {
    id: String,
    /// Whether it is the one that answers.
    this: bool,
    alive: bool,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    last_heard: Option<Timestamp>,
}

pub fn overview(api: &ApiState) -> Answer {
    let service = &api.service;
    let config = api.instance.peek_config();
    let stats = service.stats();
    let cluster = service.cluster();
    let now = service.now();
    let instance = |writer: u64, alive, last_heard: Option<_>| Instance {
        id: format!("{writer:016x}"),
        this: writer == cluster.writer,
        alive,
        last_heard: last_heard.map(to_timestamp),
    };
    let peers = cluster.peers.iter().map(|peer| instance(peer.writer, peer.alive, peer.last_heard));
    let url = config.server.store.expose();
    reply::json(&Overview {
        version: env!("CARGO_PKG_VERSION"),
        demo: api.dashboard.is_demo.load(Ordering::Relaxed),
        proxy: !config.proxy.providers.is_empty(),
        now: to_timestamp(now),
        rules: service.rule_count(),
        totals: RequestTotals {
            admitted: stats.admitted,
            refused: stats.refused,
            unmatched: stats.unmatched,
            waiting: stats.waiting,
        },
        history: api.dashboard.history.traffic(),
        store: StoreHealth {
            kind: url.trim().chars().take_while(char::is_ascii_alphabetic).collect(),
            health: cluster.health,
            last_sync: cluster.last_sync.map(to_timestamp),
            outages: cluster.outages,
        },
        instances: [instance(cluster.writer, true, Some(now))].into_iter().chain(peers).collect(),
        config_files: service.config_files().into_iter().map(Into::into).collect(),
        prices: PriceOverview::of(api),
        providers: api.instance.providers().report(service),
    })
}
