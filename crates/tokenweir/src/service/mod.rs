//! Rules and counts that are saved in a store, and shared through it.

mod admission;
mod aside;
mod batch;
mod calls;
mod charging;
mod early_sync;
mod error;
mod journal;
mod lease;
mod lifecycle;
mod report;
mod reservation;
mod restore;
mod rules;
mod state;
mod sync;
mod tap;
mod transfer;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokenweir_core::{Nanos, Policy};
use tokio::sync::{Mutex as AsyncMutex, Notify};
use tokio::task::JoinSet;

pub use error::Error;
use journal::Journal;
pub use lease::{Lease, MAX_LEASE};
pub use reservation::Reservation;
pub use rules::{ConfigFile, Expected, MAX_RULES, Revision, check_config_rules, check_rules};
use rules::{LiveFiles, Rulebook};
use state::State;
pub use tap::{UsageEntry, UsageLogger, UsageTap};

use crate::Clock;
use crate::events::{Event, Subscribers, Subscription};
use crate::pricing::{Pricer, Prices};
use crate::store::Store;

/// The settings of a [`Service`].
#[derive(Clone, Debug)]
pub struct Options {
    /// The settings that apply to all rules.
    pub policy: Policy,
    /// How often changed counts are saved, 1 s by default. It is what a crash can lose.
    ///
    /// Zero turns the periodic loop off: `start` loads, `flush` and `close` save, and no limit is
    /// held across instances in between.
    pub flush_interval: Duration,
    /// Whether rules with `per_child` are accepted.
    pub templates: bool,
    /// The most leases that may be open at once.
    pub max_leases: usize,
    /// Where time comes from.
    pub clock: Clock,
    /// This process's id in the store, for repeatable tests. It is random by default, and no two
    /// services may ever have the same one. It also fixes the hashes of keys, so do not set it
    /// where keys come from strangers.
    pub writer_id: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            flush_interval: Duration::from_secs(1),
            templates: true,
            max_leases: 1_000_000,
            clock: Clock::system(),
            writer_id: None,
        }
    }
}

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
#[derive(Clone, Debug)]
pub struct Service {
    inner: Arc<Inner>,
    /// Ends the background work when the last clone is dropped.
    tasks: Arc<Mutex<JoinSet<()>>>,
    /// What events say of the calls that come through this clone.
    source: &'static str,
}

struct Inner {
    store: Arc<dyn Store>,
    options: Options,
    /// Tells this service from every other, also before it has an id as a writer.
    instance: u64,
    /// What turns the clock's time into the cluster's.
    offset: AtomicI64,
    state: Mutex<State>,
    pricer: Pricer,
    has_warned_of_last_resort: AtomicBool,
    subscribers: Arc<Subscribers>,
    journal: RwLock<Journal>,
    rulebook: RwLock<Rulebook>,
    notifier: Mutex<Option<Arc<dyn Fn() + Send + Sync>>>,
    /// When the last of this writer's rows expires, in Unix seconds.
    rows_expire_at: AtomicU64,
    /// Each kind of talk with the store happens once at a time, beside the other kinds.
    rounds: AsyncMutex<sync::Rounds>,
    early_syncs: AsyncMutex<()>,
    claiming: AsyncMutex<()>,
    editing: AsyncMutex<()>,
    /// Holds the live files that the stored config rules were last brought in line with.
    applying_files: AsyncMutex<LiveFiles>,
    early_sync_wanted: Notify,
    timer_wanted: Notify,
}

impl std::fmt::Debug for Inner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inner").field("options", &self.options).finish_non_exhaustive()
    }
}

impl Service {
    /// Loads the store's rules. Nothing that it counts is published before [`start`](Self::start),
    /// so a service may be built beside a running one and thrown away.
    pub async fn new(store: Arc<dyn Store>, options: Options) -> Result<Self, Error> {
        let subscribers = Arc::<Subscribers>::default();
        let inner = Arc::new(Inner {
            state: Mutex::new(State::new(&options, Arc::clone(&subscribers))),
            pricer: Pricer::default(),
            has_warned_of_last_resort: AtomicBool::default(),
            subscribers,
            store,
            options,
            instance: random(),
            offset: AtomicI64::default(),
            journal: RwLock::default(),
            rulebook: RwLock::default(),
            notifier: Mutex::default(),
            rows_expire_at: AtomicU64::default(),
            rounds: AsyncMutex::default(),
            early_syncs: AsyncMutex::default(),
            claiming: AsyncMutex::default(),
            editing: AsyncMutex::default(),
            applying_files: AsyncMutex::default(),
            early_sync_wanted: Notify::new(),
            timer_wanted: Notify::new(),
        });
        inner.guess_the_time().await?;
        inner.load_rules().await?;
        let service = Self { inner, tasks: Arc::default(), source: "" };
        service.tasks.lock().spawn(Arc::clone(&service.inner).run_timers());
        Ok(service)
    }

    /// Changes the settings that apply to all rules.
    pub fn set_policy(&self, policy: Policy) {
        self.inner.with_ledger(|ledger, _| ledger.set_policy(policy));
    }

    /// Changes the prices of calls that begin from now on. At first they are those of the
    /// built-in table; see [`pricing`](crate::pricing).
    pub fn set_prices(&self, prices: impl Into<Arc<Prices>>) {
        self.inner.pricer.set(prices.into());
    }

    /// Has `listener` told of each [`Event`] until the subscription is dropped. It may not hear of
    /// calls that are in flight already.
    ///
    /// It runs on the thread that ends a call, or on a task of the service, so it should be quick
    /// and must not panic. No lock is held then, and it may call the service.
    pub fn subscribe(&self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
        self.inner.subscribers.add(Arc::new(listener))
    }

    /// A clone whose calls have this `source` in their events, to tell a program's ways in apart.
    #[must_use]
    pub fn with_source(&self, source: &'static str) -> Self {
        Self { source, ..self.clone() }
    }

    /// The time by which this service counts, which follows the store's.
    pub fn now(&self) -> Nanos {
        self.inner.now()
    }
}

/// A number for an id, an epoch or a key, small enough for every store.
fn random() -> u64 {
    // Only an operating system with no source of randomness at all fails here.
    getrandom::u64().expect("the system gives random numbers") >> 12
}
