//! A store, the true time, and instances that use them.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokenweir::store::{MemoryStore, Store};
use tokenweir::{
    Clock, Dimension, Nanos, Options, Period, Policy, Request, RuleSpec, SECOND, Service, Status,
    Subjects, nanos,
};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::link::{Cut, Link};

/// The start of an hour, so that no test's hourly window ends.
const START: Nanos = 1_800_000_000 * SECOND;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn pass(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds)).await;
}

#[derive(Clone, Debug)]
pub struct World(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    began: Instant,
    seed: u64,
    store: Mutex<Arc<MemoryStore>>,
    store_clock_error: AtomicI64,
    instances: AtomicU32,
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub service: Service,
    pub link: Arc<Link>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Clean,
    Crash,
}

impl Ending {
    pub const BOTH: [Self; 2] = [Self::Clean, Self::Crash];
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (store, store_clock_error, instances) = Default::default();
        Self(Arc::new(Shared { began: Instant::now(), seed, store, store_clock_error, instances }))
    }

    /// A world with these rules and so many running instances.
    pub async fn with<const N: usize>(
        rules: impl IntoIterator<Item = RuleSpec>,
    ) -> (Self, [Instance; N]) {
        Self::with_policy(Policy::default(), rules).await
    }

    pub async fn with_policy<const N: usize>(
        policy: Policy,
        rules: impl IntoIterator<Item = RuleSpec>,
    ) -> (Self, [Instance; N]) {
        let world = Self::new(0);
        world.build(policy, 0).await.replace_config_rules(rules).await.unwrap();
        let instances = world.start_many(N, policy).await;
        (world, instances.try_into().unwrap())
    }

    pub fn now(&self) -> Nanos {
        START + nanos(self.0.began.elapsed())
    }

    pub fn store(&self) -> Arc<MemoryStore> {
        self.0.store.lock().clone()
    }

    pub fn wipe_store(&self) {
        *self.0.store.lock() = Arc::default();
    }

    /// A copy of the store as it is now, but for its marks.
    pub async fn back_up(&self) -> MemoryStore {
        let store = self.store();
        let backup = MemoryStore::new();
        for record in store.survey().await.unwrap().writers {
            let rows = store.rows_after(record.writer, 0, usize::MAX).await.unwrap();
            backup.exchange(&rows, &[]).await.unwrap();
            backup.announce(&record).await.unwrap();
        }
        for entry in store.log_after(0).await.unwrap() {
            backup.append(&entry).await.unwrap();
        }
        backup
    }

    pub fn restore(&self, backup: MemoryStore) {
        *self.0.store.lock() = Arc::new(backup);
    }

    pub fn store_time(&self) -> Nanos {
        self.now().saturating_add_signed(self.0.store_clock_error.load(Relaxed))
    }

    pub fn step_store_clock(&self, seconds: i64) {
        self.0.store_clock_error.fetch_add(seconds * SECOND as i64, Relaxed);
    }

    /// Waits for the start of the next window of this many seconds.
    pub async fn next_window(&self, seconds: u64) {
        sleep(Duration::from_nanos(seconds * SECOND - self.now() % (seconds * SECOND)) + ms(10))
            .await;
    }

    /// An instance that has not started, whose own clock is wrong by so many seconds.
    pub async fn build(&self, policy: Policy, clock_error: i64) -> Instance {
        let number = self.0.instances.fetch_add(1, Relaxed);
        let link = Link::new(self.clone(), self.0.seed << 16 | u64::from(number));
        let world = self.clone();
        let clock =
            Clock::from_fn(move || world.now().saturating_add_signed(clock_error * SECOND as i64));
        // Distinct, and in no relation to the order of starting.
        let writer_id = Some((number + 1).wrapping_mul(2_654_435_761));
        let options = Options { policy, clock, writer_id, ..Options::default() };
        Instance { service: Service::new(link.clone(), options).await.unwrap(), link }
    }

    pub async fn start(&self) -> Instance {
        self.start_many(1, Policy::default()).await.remove(0)
    }

    /// Starts an instance that has a config file.
    pub async fn start_with(&self, file: impl IntoIterator<Item = RuleSpec>) -> Instance {
        let instance = self.build(Policy::default(), 0).await;
        instance.replace_config_rules(file).await.unwrap();
        instance.start().await.unwrap();
        instance
    }

    pub async fn start_many(&self, count: usize, policy: Policy) -> Vec<Instance> {
        let mut starting = JoinSet::new();
        for _ in 0..count {
            let instance = self.build(policy, 0).await;
            starting.spawn(async move { instance.start().await.map(|()| instance).unwrap() });
        }
        starting.join_all().await
    }

    /// How many rows the store holds.
    pub async fn rows(&self) -> usize {
        let (store, mut rows) = (self.store(), 0);
        for record in store.survey().await.unwrap().writers {
            rows += store.rows_after(record.writer, 0, usize::MAX).await.unwrap().len();
        }
        rows
    }
}

impl Instance {
    /// Stops it dead: it never reaches the store again.
    pub fn crash(self) {
        self.link.cut(Cut::Refusing);
    }

    /// Stops it cleanly, or else dead just after a flush.
    pub async fn end(self, ending: Ending) {
        match ending {
            Ending::Clean => self.close().await.unwrap(),
            Ending::Crash => {
                self.flush().await.unwrap();
                self.crash();
            }
        }
    }

    /// The only counter of a path.
    pub fn counter(&self, path: &str) -> Status {
        let [status] = self.statuses_for(Subjects::user_path(path)).unwrap().try_into().unwrap();
        status
    }

    /// The innermost counter of a path, read from the store if memory lacks it.
    pub async fn fetched(&self, path: &str) -> Status {
        let subjects = Subjects::user_path(path);
        let _fetched = self.fetch(subjects).await.unwrap();
        self.statuses_for(subjects).unwrap().pop().unwrap()
    }

    pub fn requests(&self, path: &str) -> u64 {
        self.counter(path).used[Dimension::Requests]
    }

    pub fn tokens(&self, path: &str) -> u64 {
        self.counter(path).used[Dimension::Tokens]
    }

    /// Makes requests one after the other, and returns how many passed.
    pub async fn ask(&self, path: &str, times: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..times {
            admitted += usize::from(self.acquire(&request(path)).await.is_ok());
        }
        admitted
    }
}

impl Deref for Instance {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

pub fn hourly(limit: u64) -> RuleSpec {
    RuleSpec::user_path("/a").per(Period::HOUR).max_requests(limit)
}

pub fn monthly(limit: u64) -> RuleSpec {
    hourly(limit).per(Period::Month)
}

pub fn request(path: &str) -> Request<'_> {
    Subjects::user_path(path).into()
}

/// Makes so many requests on each instance, sixteen at a time, and returns how many passed.
pub async fn burst(instances: &[Instance], path: &'static str, each: usize) -> usize {
    let mut callers = JoinSet::new();
    for (instance, caller) in
        instances.iter().flat_map(|instance| (0..16).map(move |caller| (instance, caller)))
    {
        let instance = instance.clone();
        callers.spawn(async move { instance.ask(path, (each + caller) / 16).await });
    }
    callers.join_all().await.into_iter().sum()
}
