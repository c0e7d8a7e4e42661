//! Rules and counts that are saved in a store, and shared through it.
//!
//! [`Service`] is a face over eight parts. Each owns its state, and knows only those above it here:
//!
//! | Part | Owns |
//! |---|---|
//! | [`Engine`] | The clock, and the one lock over the ledger, the waiting requests and the leases |
//! | [`Fetcher`] | Reading the counters that a report needs and memory lacks |
//! | [`Lister`] | Ranking a rule's children, and the rankings that are being paged through |
//! | [`Rules`] | The stored documents, and the list of rules in force |
//! | [`Claims`] | Asking the store whether a charge is the first of its lease or idempotency key |
//! | [`Replicator`] | Saving counts, and loading those of other instances |
//! | [`History`] | Totals by the hour: recording, saving, folding and reporting them |
//! | [`Backfiller`] | Giving new rules what history or a template says their window has used |

mod admission;
mod alerts;
mod backfill;
mod batch;
mod blocking;
mod charging;
mod children;
mod connection;
mod credits;
mod engine;
mod error;
mod fetch;
mod history;
mod lease;
mod lifecycle;
mod options;
mod replicator;
mod report;
mod reservation;
mod rules;
mod tap;
mod waiting;
mod ways;
mod wire;

use std::sync::Arc;

use parking_lot::Mutex;
use tokenweir_core::{Nanos, Policy};
use tokio::task::JoinSet;

use backfill::Backfiller;
use children::Lister;
pub use children::{Census, ChildCursor, ChildOrder, ChildPage};
use connection::Connection;
pub use credits::Credit;
use engine::Engine;
pub use error::Error;
pub use fetch::Fetched;
use fetch::Fetcher;
use history::History;
use lease::Claims;
pub use lease::{Lease, MAX_LEASE};
pub use options::Options;
use replicator::Replicator;
pub use reservation::Reservation;
use rules::Rules;
pub use rules::{ConfigFile, Expected, MAX_RULES, Revision, check_config_rules, check_rules};
pub use tap::{UsageEntry, UsageLogger, UsageTap};

use crate::events::{Event, Subscription};
use crate::pricing::Prices;
use crate::store::Store;

/// Enforces rules that are kept in a [`Store`], together with every other service on that store.
///
/// Admission happens in memory. Clones share one service, which needs a Tokio runtime.
///
/// ```
/// use std::sync::Arc;
/// use tokenweir::store::MemoryStore;
/// use tokenweir::{Options, Period, Request, RuleSpec, Service, Subjects, Usage};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let service = Service::new(Arc::new(MemoryStore::new()), Options::default()).await?;
/// let each_member = RuleSpec::user_path("/team").per_child().per(Period::DAY).max_tokens(50_000);
/// service.replace_config_rules([each_member]).await?;
/// service.start().await?;
///
/// let request = Request::new(Subjects::user_path("/team/alice")).tokens(1_200, 4_096);
/// let mut reservation = service.acquire(&request).await?;
/// // ... call the model ...
/// reservation.settle(Usage::tokens(1_180, 312));
///
/// service.close().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Service {
    parts: Arc<Parts>,
    /// What events say of the calls that come through this clone.
    source: &'static str,
}

struct Parts {
    store: Arc<dyn Store>,
    engine: Arc<Engine>,
    fetcher: Arc<Fetcher>,
    lister: Arc<Lister>,
    rules: Arc<Rules>,
    claims: Arc<Claims>,
    replicator: Arc<Replicator>,
    history: Option<Arc<History>>,
    backfiller: Arc<Backfiller>,
    /// Ends the background work when the service's last clone is dropped.
    tasks: Mutex<JoinSet<()>>,
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Service")
            .field("options", &self.parts.engine.options)
            .finish_non_exhaustive()
    }
}

impl Service {
    /// Loads the store's rules. Nothing that it counts is published before [`start`](Self::start),
    /// so a service may be built beside a running one and thrown away.
    pub async fn new(store: Arc<dyn Store>, options: Options) -> Result<Self, Error> {
        let engine = Arc::new(Engine::new(options));
        let connection = Connection::new(Arc::clone(&store), Arc::clone(&engine));
        let fetcher = Arc::new(Fetcher::new(Arc::clone(&store), Arc::clone(&engine)));
        let lister = Arc::new(Lister::new(Arc::clone(&store), Arc::clone(&engine)));
        let rules = Rules::new(Arc::clone(&store), Arc::clone(&engine), Arc::clone(&fetcher));
        let rules = Arc::new(rules);
        let claims = Arc::new(Claims::new(Arc::clone(&engine), connection.clone()));
        let replicator = Arc::new(Replicator::new(
            Arc::clone(&engine),
            connection,
            Arc::clone(&rules),
            Arc::clone(&claims),
        ));
        let history = History::new(&*store, &engine, &claims)?.map(Arc::new);
        let backfiller =
            Arc::new(Backfiller::new(&store, &engine, &fetcher, &rules, history.clone()));
        replicator.guess_the_time().await?;
        rules.load().await?;

        let mut tasks = JoinSet::new();
        tasks.spawn(run_timers(Arc::clone(&engine), Arc::clone(&rules), Arc::clone(&lister)));
        let tasks = Mutex::new(tasks);
        let parts = Parts {
            store,
            engine,
            fetcher,
            lister,
            rules,
            claims,
            replicator,
            history,
            backfiller,
            tasks,
        };
        Ok(Self { parts: Arc::new(parts), source: "" })
    }

    /// Changes the settings that apply to all rules.
    pub fn set_policy(&self, policy: Policy) {
        self.parts.engine.with_ledger(|ledger, _| ledger.set_policy(policy));
    }

    /// Changes the prices of calls that begin from now on. At first they are those of the
    /// built-in table; see [`pricing`](crate::pricing).
    pub fn set_prices(&self, prices: impl Into<Arc<Prices>>) {
        self.parts.engine.pricer.set(prices.into());
    }

    /// Has `listener` told of each [`Event`] until the subscription is dropped. It may not hear of
    /// calls that are in flight already.
    ///
    /// It runs on the thread that ends a call, or on a task of the service, so it should be quick
    /// and must not panic. No lock is held then, and it may call the service.
    pub fn subscribe(&self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
        self.parts.engine.subscribers.add(Arc::new(listener))
    }

    /// A clone whose calls have this `source` in their events, to tell a program's ways in apart.
    #[must_use]
    pub fn with_source(&self, source: &'static str) -> Self {
        Self { source, ..self.clone() }
    }

    /// The store that it was made with, in which the server keeps marks of its own.
    #[doc(hidden)]
    pub fn store(&self) -> &dyn Store {
        &*self.parts.store
    }

    /// The time by which this service counts, which follows the store's.
    pub fn now(&self) -> Nanos {
        self.parts.engine.now().as_nanos()
    }
}

/// Wakes waiting requests, ends leases and temporary rules, raises alerts, and drops what is idle.
async fn run_timers(engine: Arc<Engine>, rules: Arc<Rules>, lister: Arc<Lister>) {
    loop {
        engine.raise_alerts().await;
        engine.sweep().await;
        rules.expire();
        lister.drop_old_rankings();
        engine.sleep_until_due().await;
    }
}

/// A number for an id, an epoch or a key, small enough for every store.
fn random() -> u64 {
    // Only an operating system with no source of randomness at all fails here.
    getrandom::u64().expect("the system gives random numbers") >> 12
}
