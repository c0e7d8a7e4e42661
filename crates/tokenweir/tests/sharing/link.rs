//! One instance's connection to the store, with the faults of a real one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokenweir::store::{
    CounterKey, LogEntry, Mark, MemoryStore, Page, Row, Store, StoreError, Survey, WriterRecord,
    async_trait,
};
use tokio::time::sleep;

use crate::world::{World, ms};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cut {
    #[default]
    No,
    /// Calls fail at once.
    Refusing,
    /// Calls hang until the link is back.
    Frozen,
    /// Calls fail at once, and yet their rows arrive when the link is back.
    Delaying,
    /// Calls fail at once, unless they delete. That makes room and ends the fault.
    Full,
}

/// The chances, in a thousand calls, of each fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub cut: Cut,
    pub slow: u32,
    pub failed: u32,
    pub reply_lost: u32,
    /// The write arrives a second time, later.
    pub repeated: u32,
    /// Not a chance: every call fails once so many have been made.
    pub calls_left: Option<u32>,
    /// Not a chance: writes of rows go one at a time, and each takes this long.
    pub write_time: Option<Duration>,
    /// Not a chance: every call takes exactly this long.
    pub round_trip: Option<Duration>,
    /// Not a chance: a scan takes this long for each writer.
    pub scan_time: Option<Duration>,
}

#[derive(Debug)]
pub struct Link {
    world: World,
    random: Mutex<fastrand::Rng>,
    pub faults: Mutex<Faults>,
    pub rows_moved: AtomicUsize,
    pub rows_read: AtomicUsize,
    exchanges: AtomicUsize,
    /// The most exchanges that were ever under way at once.
    pub most_exchanges: AtomicUsize,
    /// By writer, the sequence number up to which its rows come one by one, and slowly.
    old_rows: Mutex<BTreeMap<u64, u64>>,
    pub losses: AtomicU64,
    delayed_writes: Mutex<Vec<Vec<Row>>>,
    writing: tokio::sync::Mutex<()>,
}

impl Link {
    pub fn new(world: World, seed: u64) -> Arc<Self> {
        let random = Mutex::new(fastrand::Rng::with_seed(seed));
        Arc::new(Self {
            world,
            random,
            faults: Mutex::default(),
            rows_moved: 0.into(),
            rows_read: 0.into(),
            exchanges: 0.into(),
            most_exchanges: 0.into(),
            old_rows: Mutex::default(),
            losses: 0.into(),
            delayed_writes: Mutex::default(),
            writing: ().into(),
        })
    }

    pub fn cut(&self, cut: Cut) {
        self.faults.lock().cut = cut;
    }

    /// Has the rows that the store now holds take as long to load as millions would.
    pub async fn slow_down_old_rows(&self) {
        let store = self.world.store();
        for record in store.survey().await.unwrap().writers {
            let rows = store.rows_after(record.writer, 0, usize::MAX).await.unwrap();
            self.old_rows.lock().extend(rows.last().map(|last| (last.writer, last.seq)));
        }
    }

    fn happens(&self, chance: impl Fn(&Faults) -> u32) -> bool {
        self.random.lock().u32(..1_000) < chance(&self.faults.lock())
    }

    fn delay(&self) -> Duration {
        if let Some(round_trip) = self.faults.lock().round_trip {
            return round_trip / 2;
        }
        let most = if self.happens(|faults| faults.slow) { 100 } else { 2 };
        ms(self.random.lock().u64(1..=most))
    }

    async fn carry<T, F>(&self, call: impl FnOnce(Arc<MemoryStore>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let failure = || Err(StoreError::Unavailable("the link failed".into()));
        sleep(self.delay()).await;
        while self.faults.lock().cut == Cut::Frozen {
            sleep(ms(50)).await;
        }
        if self.faults.lock().cut != Cut::No || self.happens(|faults| faults.failed) {
            return failure();
        }
        match &mut self.faults.lock().calls_left {
            Some(0) => return failure(),
            Some(left) => *left -= 1,
            None => {}
        }
        let delayed_writes = std::mem::take(&mut *self.delayed_writes.lock());
        for rows in delayed_writes {
            self.world.store().exchange(&rows, &[]).await?;
        }
        let reply = call(self.world.store()).await;
        sleep(self.delay()).await;
        if self.happens(|faults| faults.reply_lost) { failure() } else { reply }
    }

    fn count(&self, rows: &[Row]) {
        self.rows_moved.fetch_add(rows.len(), Ordering::Relaxed);
    }
}

#[async_trait]
impl Store for Link {
    async fn exchange(&self, rows: &[Row], read: &[CounterKey]) -> Result<Vec<Row>, StoreError> {
        self.count(rows);
        if self.faults.lock().cut == Cut::Delaying {
            self.delayed_writes.lock().push(rows.to_vec());
        }
        let write_time = self.faults.lock().write_time;
        if let Some(time) = write_time {
            let _writing = self.writing.lock().await;
            sleep(time).await;
        }
        let write_then_read = |store: Arc<MemoryStore>| async move {
            store.exchange(rows, &[]).await?;
            if self.happens(|faults| faults.repeated) {
                let (store, rows, wait) = (store.clone(), rows.to_vec(), self.delay() * 20);
                tokio::spawn(async move {
                    sleep(wait).await;
                    store.exchange(&rows, &[]).await
                });
            }
            // A real store lets others in between the two.
            tokio::task::yield_now().await;
            store.exchange(&[], read).await
        };
        let under_way = self.exchanges.fetch_add(1, Ordering::Relaxed) + 1;
        self.most_exchanges.fetch_max(under_way, Ordering::Relaxed);
        let found = self.carry(write_then_read).await;
        self.exchanges.fetch_sub(1, Ordering::Relaxed);
        found.inspect(|rows| _ = self.rows_read.fetch_add(rows.len(), Ordering::Relaxed))
    }

    async fn rows_after(
        &self,
        writer: u64,
        seq: u64,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let scan_time = self.faults.lock().scan_time;
        if let Some(time) = scan_time {
            sleep(time).await;
        }
        let rows = self.carry(|store| async move { store.rows_after(writer, seq, limit).await });
        rows.await.inspect(|rows| self.count(rows))
    }

    async fn rows_after_except(
        &self,
        writer: u64,
        seq: u64,
        mut limit: usize,
        rules: &[String],
    ) -> Result<Page, StoreError> {
        if self.old_rows.lock().get(&writer).is_some_and(|last| seq < *last) {
            limit = 1;
            sleep(ms(40)).await;
        }
        let page = |store: Arc<MemoryStore>| async move {
            store.rows_after_except(writer, seq, limit, rules).await
        };
        let page = self.carry(page).await?;
        self.count(&page.rows);
        self.rows_read.fetch_add(page.rows.len(), Ordering::Relaxed);
        Ok(page)
    }

    async fn announce(&self, record: &WriterRecord) -> Result<Option<u64>, StoreError> {
        self.carry(|store| async move { store.announce(record).await }).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        let time_ms = || Some(self.world.store_time() / 1_000_000);
        self.carry(
            |store| async move { Ok(Survey { time_ms: time_ms(), ..store.survey().await? }) },
        )
        .await
    }

    async fn append(&self, entry: &LogEntry) -> Result<bool, StoreError> {
        self.carry(|store| async move { store.append(entry).await }).await
    }

    async fn log_after(&self, revision: u64) -> Result<Vec<LogEntry>, StoreError> {
        self.carry(|store| async move { store.log_after(revision).await }).await
    }

    async fn trim_log(&self, revision: u64) -> Result<(), StoreError> {
        self.carry(|store| async move { store.trim_log(revision).await }).await
    }

    async fn claim(&self, marks: &[Mark]) -> Result<Vec<u64>, StoreError> {
        self.carry(|store| async move { store.claim(marks).await }).await
    }

    async fn mark(&self, id: &str) -> Result<Option<u64>, StoreError> {
        self.carry(|store| async move { store.mark(id).await }).await
    }

    fn losses(&self) -> u64 {
        self.losses.load(Ordering::Relaxed)
    }

    async fn collect(&self, now: u64, limit: usize) -> Result<bool, StoreError> {
        if self.faults.lock().cut == Cut::Full {
            self.cut(Cut::No);
        }
        self.carry(|store| async move { store.collect(now, limit).await }).await
    }
}
