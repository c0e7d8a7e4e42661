//! A replica that lags takes over while several instances are under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokenweir::{Dimension, Health, Options, Period, RuleSpec, Service, Subjects, Tolerance};
use tokenweir_testkit::{Process, RedisGroup, Topology};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use crate::redis_groups::{PRIMARY, REPLICA};
use crate::support::*;

const BUSY_USERS: [&str; 3] = ["/team/ann", "/team/bob", "/team/cy"];

/// Steady requests to every instance, for each of the busy users.
struct Load {
    callers: JoinSet<()>,
    is_over: Arc<AtomicBool>,
    admitted: Arc<[AtomicU64; 3]>,
}

impl Load {
    fn start(instances: &[Service]) -> Self {
        let mut load =
            Self { callers: JoinSet::new(), is_over: Arc::default(), admitted: Arc::default() };
        for instance in instances {
            let instance = instance.clone();
            let is_over = load.is_over.clone();
            let admitted = load.admitted.clone();
            load.callers.spawn(async move {
                while !is_over.load(Relaxed) {
                    for (user, admitted) in BUSY_USERS.iter().zip(admitted.iter()) {
                        admitted.fetch_add(ask(&instance, user, 1).await, Relaxed);
                    }
                    sleep(Duration::from_millis(10)).await;
                }
            });
        }
        load
    }

    async fn goes_on(&self) {
        let goal = self.admitted[0].load(Relaxed) + 20;
        eventually("requests pass", async || self.admitted[0].load(Relaxed) >= goal).await;
    }

    async fn stop(self) -> Vec<(&'static str, u64)> {
        self.is_over.store(true, Relaxed);
        self.callers.join_all().await;
        BUSY_USERS.into_iter().zip(self.admitted.iter().map(|count| count.load(Relaxed))).collect()
    }
}

async fn start(url: &str) -> Service {
    let service = Service::new(open(url).await, Options::default()).await.unwrap();
    service.start().await.unwrap();
    service
}

/// It is exact, so that each request waits for the store.
fn rule(path: &str) -> RuleSpec {
    let spec = RuleSpec::user_path(path).per_child().per(Period::Month).max_requests(1_000_000);
    spec.tolerance(Tolerance::EXACT)
}

async fn ask(instance: &Service, user: &str, times: u64) -> u64 {
    let mut admitted = 0;
    for _ in 0..times {
        admitted += u64::from(instance.acquire(&Subjects::user_path(user).into()).await.is_ok());
    }
    admitted
}

async fn shows(instance: &Service, counts: &[(&str, u64)]) {
    for (user, count) in counts {
        let is_exact = async || {
            let statuses = instance.statuses_for(Subjects::user_path(user)).unwrap();
            statuses.first().is_some_and(|status| status.used[Dimension::Requests] == *count)
        };
        eventually(&format!("{user} has made {count} requests"), is_exact).await;
    }
}

async fn no_count_and_no_rule_is_lost(topology: Topology, fail: fn(&mut Process)) {
    let Some(mut group) = RedisGroup::start(topology) else { return };
    let url = group.url_through(PRIMARY);
    let (a, b, leaver) = tokio::join!(start(&url), start(&url), start(&url));
    a.upsert_rules([rule("/team")]).await.unwrap();
    b.refresh().await.unwrap();
    leaver.refresh().await.unwrap();
    let instances = [a.clone(), b.clone()];
    let load = Load::start(&instances);
    load.goes_on().await;

    // Only the old primary ever has this rule and these counts, which never change again.
    block_in_place(|| group.hold_replica_back());
    b.upsert_rules([rule("/late")]).await.unwrap();
    let mut counts = vec![
        ("/late/dee", ask(&b, "/late/dee", 5).await),
        ("/team/eve", ask(&a, "/team/eve", 7).await),
        ("/team/fay", ask(&leaver, "/team/fay", 9).await),
    ];
    assert!(counts.iter().all(|(_, count)| *count > 0), "{counts:?}");
    leaver.close().await.unwrap();
    for instance in [&a, &b, &a] {
        instance.flush().await.unwrap();
    }

    block_in_place(|| {
        fail(group.process(PRIMARY));
        group.wait_for(REPLICA, "ROLE", "master");
    });
    for instance in &instances {
        let has_recovered = async || {
            let cluster = instance.cluster();
            cluster.outages > 0
                && cluster.health == Health::Healthy
                && instance.store().losses() > 0
        };
        eventually("the instance uses the new primary", has_recovered).await;
    }
    load.goes_on().await;
    counts.extend(load.stop().await);

    for instance in instances {
        shows(&instance, &counts).await;
        instance.close_patiently(sleep(PATIENCE)).await.unwrap();
    }
    group.process(PRIMARY).kill();
    let newcomer = start(&group.url_through(REPLICA)).await;
    assert_eq!(newcomer.rule_count(), 2);
    shows(&newcomer, &counts).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_replaces_a_primary_that_crashes() {
    no_count_and_no_rule_is_lost(Topology::Cluster, Process::kill).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_replaces_a_primary_that_falls_silent() {
    no_count_and_no_rule_is_lost(Topology::Sentinel, Process::freeze).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_replaces_a_primary_that_falls_silent() {
    no_count_and_no_rule_is_lost(Topology::Cluster, Process::freeze).await;
}
