//! Instances that share a store.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::common::{Client, PATIENCE, Server, eventually};
use crate::store::Store;

/// The requests that a burst has in flight at once.
const AT_ONCE: usize = 64;
/// How many trials of one fleet are repeated, in all.
const MAX_REPEATS: usize = 5;
const POLL: Duration = Duration::from_millis(20);

pub struct Fleet {
    pub servers: Vec<Server>,
    config: String,
    names_given: AtomicUsize,
    repeats: AtomicUsize,
}

impl Fleet {
    /// Starts instances all at once, with these rules in their config.
    pub fn start(store: &Store, instances: usize, rules: Value) -> Self {
        Self::with_config(instances, json!({ "store": store.url(), "rules": rules }))
    }

    pub fn with_config(instances: usize, config: Value) -> Self {
        pass_midnight();
        let config = config.to_string();
        let servers = thread::scope(|scope| {
            let starting: Vec<_> =
                (0..instances).map(|_| scope.spawn(|| Server::start(&config))).collect();
            starting.into_iter().map(|server| server.join().unwrap()).collect()
        });
        Self { servers, config, names_given: 0.into(), repeats: 0.into() }
    }

    /// Starts one more, which knows only what the store does.
    pub fn newcomer(&self) -> Server {
        Server::start(&self.config)
    }

    /// Counts round, as a load balancer does.
    pub fn client(&self, turn: usize) -> &Client {
        &self.servers[turn % self.servers.len()].admin
    }

    pub fn clients(&self) -> impl Iterator<Item = &Client> {
        self.servers.iter().map(|server| &server.admin)
    }

    /// A name that no request has used.
    pub fn fresh_name(&self) -> String {
        format!("n{}", self.names_given.fetch_add(1, Ordering::Relaxed))
    }

    /// Sends a burst, each request to the instance whose turn `route` names. Returns how many pass.
    pub async fn burst(
        &self,
        path: &str,
        requests: usize,
        route: impl Fn(usize) -> usize,
    ) -> usize {
        let ask = async |request| {
            acquire(self.client(route(request)), json!({ "user_path": path })).await
        };
        count_at_once(requests, async |request| ask(request).await.is_some()).await
    }

    /// Waits until every instance has lost the store.
    pub async fn degrade(&self) {
        for client in self.clients() {
            let is_so =
                async || client.send("GET", "/readyz", "").await.json["status"] == "degraded";
            eventually("every instance is degraded", is_so).await;
        }
    }

    /// Waits until every instance shows a number in its status for a path.
    pub async fn agree(&self, path: &str, field: &str, number: usize) {
        for client in self.clients() {
            shows(client, path, field, number).await;
        }
    }

    /// Waits until every instance is in step with the store, and returns how often one was not.
    ///
    /// Only the log tells that, since an instance is ready before it has recovered.
    pub async fn recover(&self) -> usize {
        let deadline = Instant::now() + 4 * PATIENCE;
        loop {
            let logs: Vec<_> = self.servers.iter().map(Server::output).collect();
            if logs.iter().all(|log| log.rfind("degraded:") <= log.rfind("recovered:")) {
                return logs.iter().map(|log| log.matches("recovered:").count()).sum();
            }
            assert!(Instant::now() < deadline, "an instance never recovered");
            sleep(POLL).await;
        }
    }

    /// Runs a trial on a fresh name, and again if an instance lost the store meanwhile. A busy
    /// machine can cause that, and the promises of a healthy cluster then do not apply. If it goes
    /// on, the outcome is an `Err`, which need only keep the promises for an outage.
    pub async fn undisturbed<T>(&self, trial: impl AsyncFn(&str) -> T) -> Result<T, T> {
        loop {
            let outages = self.recover().await;
            let outcome = trial(&self.fresh_name()).await;
            if self.recover().await == outages {
                return Ok(outcome);
            }
            eprintln!("an instance lost the store during a trial");
            if self.repeats.fetch_add(1, Ordering::Relaxed) >= MAX_REPEATS {
                return Err(outcome);
            }
        }
    }
}

/// The reservation, unless the request is refused.
pub async fn acquire(client: &Client, request: Value) -> Option<Value> {
    let reply = client.post("acquire", request).await;
    (reply.status != 429).then(|| reply.ok()["reservation"].take())
}

/// Runs many calls side by side, and counts those that return true.
pub async fn count_at_once(calls: usize, call: impl AsyncFn(usize) -> bool) -> usize {
    let outcomes = stream::iter(0..calls).map(|number| call(number)).buffer_unordered(AT_ONCE);
    outcomes.fold(0, async |count, outcome| count + usize::from(outcome)).await
}

/// Waits until the first rule that covers a path has a number in its status.
pub async fn shows(client: &Client, path: &str, field: &str, number: usize) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let statuses = client.get(&format!("status?user_path={path}")).await.ok();
        let shown = &statuses["statuses"][0][field];
        if *shown == number {
            return;
        }
        assert!(Instant::now() < deadline, "{field} of {path} stays at {shown}, not {number}");
        sleep(POLL).await;
    }
}

/// Rules here count by the day, which must not end during a test.
pub fn pass_midnight() {
    let left = 86_400 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % 86_400;
    if left < 180 {
        thread::sleep(Duration::from_secs(left + 1));
    }
}
