//! What this instance has learned of its providers, and how they have answered.

mod report;
mod tally;
mod targets;

use std::sync::Arc;

use crate::config::Config;
use crate::config::proxy::Provider;
pub use report::{LimitReport, ModelReport, ProviderReport};
pub use tally::Tally;
pub use targets::Targets;

/// The providers of one config, in its order.
#[derive(Debug)]
pub struct Providers {
    config: Arc<Config>,
    states: Vec<Arc<ProviderState>>,
}

#[derive(Debug)]
pub struct ProviderState {
    pub targets: Targets,
    pub tally: Tally,
}

impl Providers {
    /// Keeps what `earlier` knows of each provider whose account is the same.
    pub fn new(config: Arc<Config>, earlier: Option<&Self>) -> Arc<Self> {
        let state = |provider: &Provider| {
            let kept = earlier.and_then(|earlier| earlier.state_of(provider));
            kept.unwrap_or_else(|| {
                Arc::new(ProviderState { targets: Targets::new(provider), tally: Tally::default() })
            })
        };
        let states = config.proxy.providers.iter().map(state).collect();
        Arc::new(Self { config, states })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Provider, &Arc<ProviderState>)> {
        self.config.proxy.providers.iter().zip(&self.states)
    }

    fn state_of(&self, provider: &Provider) -> Option<Arc<ProviderState>> {
        let is_same = |known: &Provider| {
            known.name == provider.name
                && known.url.0 == provider.url.0
                && known.key == provider.key
                && known.key_header == provider.key_header
                && known.headers == provider.headers
                && known.learn_limits == provider.learn_limits
        };
        self.iter().find(|(known, _)| is_same(known)).map(|(_, state)| state.clone())
    }
}
