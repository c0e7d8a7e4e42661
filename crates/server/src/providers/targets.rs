//! One target for each model of a provider, so that all calls to that model learn together.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokenweir::MAX_NAME_BYTES;
use tokenweir::route::{Route, Target};

use crate::config::proxy::Provider;

/// Callers choose the names. At this many, half of those that no route names are forgotten.
const MODELS_MAX: usize = 1_000;

#[derive(Debug)]
pub struct Targets {
    provider: String,
    learns_limits: bool,
    models: Mutex<Models>,
}

#[derive(Debug, Default)]
struct Models {
    by_name: HashMap<String, Model>,
    /// How many are in a route of the config.
    pinned: usize,
    /// Counts look-ups, to tell which came last.
    uses: u64,
}

#[derive(Debug)]
struct Model {
    target: Target,
    /// The route to that target alone.
    route: Arc<Route>,
    is_pinned: bool,
    last_use: u64,
}

impl Targets {
    pub(super) fn new(provider: &Provider) -> Self {
        Self {
            provider: provider.name.trim().to_owned(),
            learns_limits: provider.learn_limits.unwrap_or(true),
            models: Mutex::default(),
        }
    }

    pub fn get(&self, model: &str) -> Target {
        self.with_model(model, |model| model.target.clone())
    }

    /// The route to one model.
    pub fn route(&self, model: &str) -> Arc<Route> {
        self.with_model(model, |model| model.route.clone())
    }

    /// A target that is never forgotten, for a route to keep.
    pub fn pin(&self, model: &str) -> Target {
        let target = self.get(model);
        let Models { by_name, pinned, .. } = &mut *self.models.lock();
        if let Some(known) = by_name.get_mut(model).filter(|known| !known.is_pinned) {
            known.is_pinned = true;
            *pinned += 1;
        }
        target
    }

    pub(super) fn all(&self) -> Vec<Target> {
        self.models.lock().by_name.values().map(|model| model.target.clone()).collect()
    }

    fn with_model<T>(&self, name: &str, read: impl FnOnce(&Model) -> T) -> T {
        // Admission refuses a longer name. With none, the provider may pick any model.
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return read(&Model::new(Target::new(&self.provider, name), 0));
        }
        let models = &mut *self.models.lock();
        models.uses += 1;
        if let Some(model) = models.by_name.get_mut(name) {
            model.last_use = models.uses;
            return read(model);
        }
        if models.by_name.len() >= models.pinned + MODELS_MAX {
            models.forget_half();
        }
        let target = match self.learns_limits {
            true => Target::paced(&self.provider, name),
            false => Target::new(&self.provider, name),
        };
        read(models.by_name.entry(name.to_owned()).or_insert(Model::new(target, models.uses)))
    }
}

impl Models {
    /// Made-up names have served nothing, so they go before any real model.
    fn forget_half(&mut self) {
        let mut all: Vec<_> = self.by_name.drain().collect();
        all.sort_by_cached_key(|(_, model)| {
            Reverse((model.is_pinned, model.target.served() > 0, model.last_use))
        });
        all.truncate(self.pinned + MODELS_MAX / 2);
        self.by_name.extend(all);
    }
}

impl Model {
    fn new(target: Target, last_use: u64) -> Self {
        let route = Arc::new(Route::ordered([target.clone()]));
        Self { target, route, is_pinned: false, last_use }
    }
}

#[cfg(test)]
mod tests {
    use tokenweir::route::Outcome;
    use tokenweir::store::MemoryStore;
    use tokenweir::{Estimate, Options, Service};

    use super::*;

    #[tokio::test]
    async fn made_up_names_are_bounded_and_push_out_no_real_model() {
        let service = Service::new(Arc::new(MemoryStore::new()), Options::default()).await.unwrap();
        let targets =
            Targets { provider: "p".into(), learns_limits: true, models: Mutex::default() };
        targets.pin("routed");
        let in_route = targets.route("routed");
        targets.get("real").attempt(&service, &Estimate::default()).end(&Outcome::Served.into());
        for number in 0..5 * MODELS_MAX {
            targets.get(&format!("made-up-{number}"));
            targets.get(&format!("{number:>5000}"));
        }
        assert!(targets.all().len() <= MODELS_MAX + 1);
        assert!(targets.all().iter().all(|target| target.model().len() <= MAX_NAME_BYTES));
        assert_eq!(targets.get("real").served(), 1);
        assert!(Arc::ptr_eq(&in_route, &targets.route("routed")));
    }
}
