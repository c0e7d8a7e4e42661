//! The tower layer, requests in several parts, and the examples.

mod examples;
mod layer;
mod together;

use std::sync::Arc;

use tokenweir::store::MemoryStore;
use tokenweir::{Clock, Options, RuleSpec, Service, Status, Subjects, nanos};
use tokio::time::Instant;

/// Options whose clock is Tokio's, which a test can pause. It starts at a midnight.
fn options() -> Options {
    let start = Instant::now();
    let clock =
        Clock::from_fn(move || 20_000 * 86_400 * tokenweir::SECOND + nanos(start.elapsed()));
    Options { clock, ..Options::default() }
}

async fn start_on(store: Arc<MemoryStore>, options: Options, rules: &[RuleSpec]) -> Service {
    let service = Service::new(store, options).await.unwrap();
    service.replace_config_rules(rules.to_vec()).await.unwrap();
    service.start().await.unwrap();
    service
}

async fn start(rules: &[RuleSpec]) -> Service {
    start_on(Arc::new(MemoryStore::new()), options(), rules).await
}

/// The one counter that is about these subjects.
fn status(service: &Service, subjects: Subjects<'_>) -> Status {
    let [status] = service.statuses_for(subjects).unwrap().try_into().unwrap();
    status
}
