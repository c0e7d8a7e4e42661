//! Servers that go away and come back.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokenweir::store::{Store, StoreError};
use tokenweir_testkit::Server;
use tokio::time::{sleep, timeout};

use crate::support::*;

pub async fn the_store_tells_its_time(server: &Server) {
    let store = open(&server.fresh_url()).await;
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let (before, survey, after) = (now(), store.survey().await.unwrap(), now());
    assert!((before..=after + 1).contains(&survey.time_ms.unwrap()));
}

pub async fn wait_for_recovery(store: &Arc<dyn Store>) {
    let since = Instant::now();
    while let Err(error) = store.exchange(&[row("probe", 7, 1)], &[]).await {
        assert!(since.elapsed() < Duration::from_secs(60), "{error}");
        sleep(Duration::from_millis(50)).await;
    }
    eprintln!("recovered in {:?}", since.elapsed());
}

pub async fn calls_work_again_after_each_outage(server: &mut Server) {
    type Step = fn(&mut Server);
    let outages: [(Step, Step); 3] = [
        (Server::stop, Server::restart),
        (Server::freeze, Server::thaw),
        (Server::kill, Server::restart),
    ];
    for (begin, end) in outages {
        let url = server.fresh_url();
        let store = open(&url).await;
        fill(&store).await;
        begin(server);
        // More calls than there are connections.
        for _ in 0..12 {
            let outcome = timeout(Duration::from_millis(20), store.survey()).await;
            assert!(matches!(outcome, Err(_) | Ok(Err(StoreError::Unavailable(_)))), "{outcome:?}");
        }
        assert!(matches!(refusal(&url).await, StoreError::Unavailable(_)));
        end(server);
        wait_for_recovery(&store).await;
        assert_filled(&store).await;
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
