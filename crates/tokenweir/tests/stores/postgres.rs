//! What only PostgreSQL can do to us.

use std::time::{Duration, Instant};

use tokenweir::store::StoreError;
use tokenweir::{Dimension, Options, Period, RuleSpec, Service, Subjects, Usage};
use tokenweir_testkit::{Kind, PgBouncer, Server};
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use crate::outages::wait_for_recovery;
use crate::support::*;

async fn run(url: &str, sql: &str) {
    postgres_pool(url).get().await.unwrap().batch_execute(sql).await.unwrap();
}

pub async fn an_emptied_database_is_set_up_again(server: &Server) {
    let url = server.fresh_url();
    let store = open(&url).await;
    fill(&store).await;
    run(&url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
    store.survey().await.unwrap_err();
    assert_eq!(store.announce(&record(1, 0)).await.unwrap(), None);
    fill(&store).await;
    assert_filled(&store).await;

    run(&url, "DROP TABLE tokenweir_log").await;
    for _ in 0..2 {
        assert!(matches!(store.survey().await, Err(StoreError::Damaged(_))));
    }
}

pub async fn calls_that_were_given_up_do_not_stay_on_the_server(server: &Server) {
    let url = server.fresh_url();
    let (store, pool) = (open(&url).await, postgres_pool(&url));
    let locker = pool.get().await.unwrap();
    locker.batch_execute("BEGIN; LOCK TABLE tokenweir_rows").await.unwrap();
    let until_waiting = async |expected: i64| {
        let (sql, since) = ("SELECT count(*) FROM pg_locks WHERE NOT granted", Instant::now());
        while locker.query_one(sql, &[]).await.unwrap().get::<_, i64>(0) != expected {
            assert!(since.elapsed() < Duration::from_secs(60), "never {expected} waiting");
            sleep(Duration::from_millis(10)).await;
        }
    };
    let rows = [row("x", 1, 1)];
    let wanted = counters(&rows);
    tokio::select! {
        outcome = store.exchange(&rows, &wanted) => panic!("{outcome:?}"),
        () = until_waiting(1) => {}
    }
    // The call's second statement waits in turn, so only the backend's end is proof.
    let watcher = pool.get().await.unwrap();
    let ours = "SELECT FROM pg_stat_activity
        WHERE application_name = 'tokenweir' AND datname = current_database()";
    let gone = async {
        while !watcher.query(ours, &[]).await.unwrap().is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(60), gone).await.expect("the backend should end");
}

pub async fn a_server_that_turns_read_only_is_an_outage(server: &Server) {
    let (url, other) = (server.fresh_url(), server.fresh_url());
    let store = open(&url).await;
    fill(&store).await;
    let name = url.rsplit('/').next().unwrap();
    let set = |value| format!("ALTER DATABASE {name} SET default_transaction_read_only = {value}");
    run(&other, &set("on")).await;
    let kick = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname";
    run(&other, &format!("{kick} = '{name}'")).await;
    // Reads fail too, since a standby's would be stale.
    store.survey().await.unwrap_err();
    assert!(refusal(&url).await.to_string().contains("does not allow writes"));
    run(&other, &set("off")).await;
    wait_for_recovery(&store).await;
}

pub async fn a_schema_can_be_chosen_directly_and_behind_pgbouncer(server: &Server) {
    let url = server.fresh_url();
    let name = url.rsplit('/').next().unwrap();
    let option = "?options=-csearch_path%3Dlimits";
    run(&url, "CREATE SCHEMA limits").await;
    fill(&open(&format!("{url}{option}")).await).await;
    run(&url, "SELECT FROM limits.tokenweir_rows").await;

    run(&url, &format!("ALTER ROLE tokenweir IN DATABASE {name} SET search_path = limits")).await;
    let Some(pooler) = PgBouncer::start(&url) else { return };
    let error = refusal(&format!("{}{option}", pooler.url)).await.to_string();
    assert!(error.contains("ALTER ROLE"), "{error}");
    let store = open(&pooler.url).await;
    assert_filled(&store).await;
    assert!(store.append(&entry(2, 9)).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn counts_that_a_replica_lacks_are_saved_again_although_it_has_every_beat() {
    let Some(mut server) = Server::start(Kind::Postgres) else { return };
    let url = server.fresh_url();
    let start = async || {
        let options = Options { flush_interval: Duration::ZERO, ..Options::default() };
        let service = Service::new(open(&url).await, options).await.unwrap();
        service.start().await.unwrap();
        service
    };
    let service = start().await;
    let rule = RuleSpec::user_path("/team").per(Period::Month).max_tokens(100);
    let id = service.upsert_rules([rule]).await.unwrap()[0].id();
    service.record(Subjects::user_path("/team"), Usage::tokens(7, 0)).unwrap();
    let flush = async || eventually("it has saved", async || service.flush().await.is_ok()).await;
    flush().await;

    block_in_place(|| server.restart());
    flush().await;
    assert_eq!(service.store().losses(), 0, "a clean restart loses nothing");

    // The row reaches the old primary after the last beat, and never reaches the replica.
    let store = open(&url).await;
    let rows = store.rows_after(service.cluster().writer, 0, 9).await.unwrap();
    run(&url, "DELETE FROM tokenweir_rows").await;
    block_in_place(|| server.fail_over(|| Handle::current().block_on(save(&store, &rows))));
    flush().await;
    flush().await;
    assert_eq!(start().await.status(id).unwrap().used[Dimension::Tokens], 7);

    // So it is with a restore that leaves the server running.
    run(&url, "TRUNCATE tokenweir_rows").await;
    service.close().await.unwrap();
    assert_eq!(start().await.status(id).unwrap().used[Dimension::Tokens], 7);
}
