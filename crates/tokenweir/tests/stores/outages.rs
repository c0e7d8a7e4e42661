//! Servers that go away and come back.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokenweir::store::{Store, StoreError};
use tokenweir_testkit::Server;
use tokio::time::{sleep, timeout};

use crate::support::*;

pub async fn the_store_tells_its_time(server: &Server) {
    assert_tells_its_time(&open(&server.fresh_url()).await).await;
}

pub async fn assert_tells_its_time(store: &Arc<dyn Store>) {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let (before, survey, after) = (now(), store.survey().await.unwrap(), now());
    assert!((before..=after + 1).contains(&survey.time_ms.unwrap()));
}

/// Waits until a filled store takes a write and returns all that it held.
///
/// One success is not enough, as a replica set may hold another election just after it returns.
pub async fn wait_for_recovery(store: &Arc<dyn Store>) {
    let probe = async || {
        store.exchange(&[row("probe", 7, 1)], &[]).await?;
        check_filled(store).await
    };
    let since = Instant::now();
    while let Err(error) = probe().await {
        assert!(since.elapsed() < Duration::from_secs(60), "{error}");
        sleep(Duration::from_millis(50)).await;
    }
    eprintln!("recovered in {:?}", since.elapsed());
}

pub async fn calls_work_again_after_each_outage(server: &mut Server) {
    type Step = fn(&mut Server);
    let outages: [(Step, Step); 3] = [
        (Server::kill, Server::restart),
        (Server::stop, Server::restart),
        (Server::freeze, Server::thaw),
    ];
    let url = server.fresh_url();
    let store = open(&url).await;
    fill(&store).await;
    for (begin, end) in outages {
        begin(server);
        // More calls than there are connections.
        for _ in 0..12 {
            let outcome = timeout(Duration::from_millis(20), store.survey()).await;
            assert!(matches!(outcome, Err(_) | Ok(Err(StoreError::Unavailable(_)))), "{outcome:?}");
        }
        assert!(matches!(refusal(&url).await, StoreError::Unavailable(_)));
        end(server);
        wait_for_recovery(&store).await;
    }
}

pub async fn redis_may_come_back_empty(server: &mut Server) {
    let url = server.fresh_url();
    let store = open(&url).await;
    fill(&store).await;
    server.restart_empty();
    assert_eq!(store.survey().await.unwrap().head, None);
    let version = redis::Cmd::get("tokenweir_{store}:version");
    assert_eq!(version.query_async::<u64>(&mut redis_connection(&url).await).await.unwrap(), 1);
    fill(&store).await;
    assert_filled(&store).await;
}
