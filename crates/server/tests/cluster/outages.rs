//! The store goes away and comes back while requests keep arriving.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use tokenweir_testkit::Kind;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::common::{ADMIN_TOKEN, Server, eventually};
use crate::fleet::{Fleet, acquire, shows};
use crate::store::{Fault, Store};

const LIMIT: usize = 200;
const TOLERATED: usize = LIMIT * 105 / 100;

/// Steady requests to every instance, for each of some paths.
struct Load {
    callers: JoinSet<(usize, usize, Duration)>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    fn start(fleet: &Fleet, paths: &[&String]) -> Self {
        let (mut callers, is_over) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        for (place, path) in paths.iter().enumerate() {
            for client in fleet.clients() {
                let client = client.clone();
                let (request, is_over) = (json!({ "user_path": path }), is_over.clone());
                callers.spawn(async move {
                    let (mut admitted, mut longest) = (0, Duration::ZERO);
                    while !is_over.load(Ordering::Relaxed) {
                        let sent = Instant::now();
                        admitted += usize::from(acquire(&client, request.clone()).await.is_some());
                        longest = longest.max(sent.elapsed());
                        sleep(Duration::from_millis(15)).await;
                    }
                    (place, admitted, longest)
                });
            }
        }
        Self { callers, is_over }
    }

    /// Adds what each path was admitted to `totals`, and returns the longest wait for an answer.
    async fn stop(self, totals: &mut [usize]) -> Duration {
        self.is_over.store(true, Ordering::Relaxed);
        let tally = |(place, admitted, longest): (usize, usize, Duration)| {
            totals[place] += admitted;
            longest
        };
        self.callers.join_all().await.into_iter().map(tally).max().unwrap()
    }
}

/// Follows three counters: one that is never full but always asks the store, one that every instance
/// fills during the outage, and one that only one instance uses then and all want afterwards.
/// Returns their paths and totals.
async fn ride_out(fleet: &Fleet, store: &mut Store, fault: Fault) -> Vec<(String, usize)> {
    let paths =
        ["exact", "limited", "limited"].map(|rule| format!("/{rule}/{}", fleet.fresh_name()));
    let [endless, filled, spared] = paths.each_ref();
    let mut totals = [0; 3];

    let outages = fleet.recover().await + fleet.servers.len();
    let load = Load::start(fleet, &[endless, filled]);
    sleep(Duration::from_millis(300)).await;
    store.suffer(fault);
    fleet.degrade().await;
    let mut longest = load.stop(&mut totals).await;

    totals[1] += fleet.burst(filled, 4 * LIMIT, |turn| turn).await;
    totals[2] += fleet.burst(spared, LIMIT, |_| 0).await;
    let [_, filled_in_outage, share] = totals;
    assert!(filled_in_outage < 2 * LIMIT, "{fault:?}: {filled_in_outage} passed");
    assert_eq!(share, LIMIT / 4, "{fault:?}");

    let load = Load::start(fleet, &[endless, filled, spared]);
    store.recover_from(fault);
    let back_at = Instant::now();
    // On a starved machine, the load itself keeps the store too slow to recover on.
    let _ = timeout(Duration::from_secs(5), fleet.recover()).await;
    let recovery = back_at.elapsed();
    sleep(Duration::from_millis(300)).await;
    longest = longest.max(load.stop(&mut totals).await);
    fleet.recover().await;
    totals[2] += fleet.burst(spared, 2 * LIMIT, |turn| turn).await;
    println!(
        "| {store} | {fault:?} | longest request {longest:.0?} | recovered in {recovery:.1?} | \
         {filled_in_outage} of {LIMIT} in the outage, {} after it | {share}, then {} |",
        totals[1], totals[2],
    );
    // A busy machine may have caused another outage, in which more may pass.
    assert!(totals[1].max(totals[2]) < 2 * LIMIT, "{fault:?}: {totals:?}");
    if fleet.recover().await == outages {
        assert!(totals[1] <= filled_in_outage.max(TOLERATED), "{fault:?}: {totals:?}");
        assert!((LIMIT..=TOLERATED).contains(&totals[2]), "{fault:?}: {totals:?}");
    }

    for (path, total) in paths.iter().zip(totals) {
        fleet.agree(path, "requests_used", total).await;
    }
    paths.into_iter().zip(totals).collect()
}

async fn limits_hold_and_every_count_lands_once(mut store: Store) {
    // With no rule in the config, a store that was emptied has only the instances to restore them.
    let fleet = Fleet::start(&store, 4, json!([]));
    let rules = json!([
        { "user_path": "/exact", "per_child": true, "period": "day", "max_requests": 1_000_000_000, "tolerance": 0 },
        { "user_path": "/limited", "per_child": true, "period": "day", "max_requests": LIMIT },
    ]);
    fleet.client(0).put_rules(rules).await.ok();
    fleet.agree("/limited/anyone", "requests_remaining", LIMIT).await;
    let mut totals = Vec::new();
    for &fault in store.faults() {
        totals.extend(ride_out(&fleet, &mut store, fault).await);
    }
    let newcomer = fleet.newcomer();
    for (path, total) in totals {
        shows(&newcomer.admin, &path, "requests_used", total).await;
    }
}
on_every_store!(limits_hold_and_every_count_lands_once);

fn metrics(server: &Server) -> String {
    let mut stream = TcpStream::connect(server.address).unwrap();
    write!(stream, "GET /metrics HTTP/1.0\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\r\n").unwrap();
    io::read_to_string(stream).unwrap()
}

async fn a_lone_instance_keeps_its_whole_limit_while_the_store_hangs(mut store: Store) {
    let rule = json!({ "user_path": "/", "period": "day", "max_requests": 100 });
    let fleet = Fleet::start(&store, 1, json!([rule]));
    store.suffer(Fault::Frozen);
    assert_eq!(fleet.burst("/ann", 75, |_| 0).await, 75);
    fleet.degrade().await;
    assert_eq!(fleet.burst("/ann", 75, |_| 0).await, 25);
    assert!(metrics(&fleet.servers[0]).lines().any(|line| line == "tokenweir_degraded 1"));

    store.recover_from(Fault::Frozen);
    fleet.recover().await;
    shows(&fleet.newcomer().admin, "/ann", "requests_used", 100).await;
}
on_every_store!(a_lone_instance_keeps_its_whole_limit_while_the_store_hangs);

#[tokio::test]
async fn an_instance_that_is_stopped_in_an_outage_saves_once_the_store_is_back() {
    let Some(mut store) = Store::start(Some(Kind::Redis)) else { return };
    let rule = json!({ "user_path": "/", "period": "day", "max_requests": 100 });
    let mut fleet = Fleet::start(&store, 1, json!([rule]));
    store.suffer(Fault::Stopped);
    assert_eq!(fleet.burst("/ann", 30, |_| 0).await, 30);
    let server = &mut fleet.servers[0];
    server.signal(Signal::TERM);
    // Which of the two it says depends on whether it had noticed the outage.
    let has_not_given_up = async || {
        let output = server.output();
        output.contains("waiting for the store") || output.contains("last counts yet")
    };
    eventually("it keeps trying", has_not_given_up).await;

    store.recover_from(Fault::Stopped);
    assert!(server.wait().success());
    shows(&fleet.newcomer().admin, "/ann", "requests_used", 30).await;
}

#[test]
fn a_stop_waits_for_the_store_only_until_the_drain_timeout() {
    let Some(mut store) = Store::start(Some(Kind::Redis)) else { return };
    let mut server = Server::start(&format!("store: {:?}\ndrain_timeout: 1s", store.url()));
    store.suffer(Fault::Stopped);
    server.signal(Signal::TERM);
    assert!(!server.wait().success());
    assert!(server.output().contains("error: cannot save the last counts"), "{}", server.output());
}
