//! What only Redis can do to us.

use std::net::TcpListener;

use redis::aio::ConnectionManager;
use tokenweir::store::Row;
use tokenweir_testkit::Server;

use crate::outages::{assert_tells_its_time, wait_for_recovery};
use crate::support::*;

async fn run(admin: &mut ConnectionManager, words: &str) {
    redis::Cmd::new().arg(words.split(' ').collect::<Vec<_>>()).exec_async(admin).await.unwrap();
}

pub async fn a_full_server_refuses_writes_whole_and_can_be_cleared(server: &Server) {
    let url = server.fresh_url();
    let (store, mut admin) = (open(&url).await, redis_connection(&url).await);
    fill(&store).await;
    save(&store, &[Row { expires_at: 1, ..row("old", 2, 1) }]).await;
    run(&mut admin, "CONFIG SET maxmemory 1").await;
    let error = store.exchange(&[row("kept", 1, 2)], &[]).await.unwrap_err().to_string();
    assert!(error.contains("maxmemory"), "{error}");
    store.append(&entry(2, 9)).await.unwrap_err();
    store.collect(1, 10).await.unwrap();
    assert_eq!(store.rows_after(2, 0, 10).await.unwrap(), []);
    run(&mut admin, "CONFIG SET maxmemory 0").await;
    wait_for_recovery(&store).await;
}

pub async fn a_primary_that_turns_replica_is_an_outage(server: &Server) {
    let url = server.fresh_url();
    let (store, mut admin) = (open(&url).await, redis_connection(&url).await);
    fill(&store).await;
    let silent_primary = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent_primary.local_addr().unwrap().port();
    run(&mut admin, &format!("REPLICAOF 127.0.0.1 {port}")).await;
    for error in [store.announce(&record(1, 2)).await.unwrap_err(), refusal(&url).await] {
        assert!(error.to_string().contains("read only replica"), "{error}");
    }
    run(&mut admin, "REPLICAOF NO ONE").await;
    wait_for_recovery(&store).await;
}

pub async fn forgotten_scripts_and_closed_connections_fail_no_call(server: &Server) {
    let url = server.fresh_url();
    let (store, mut admin) = (open(&url).await, redis_connection(&url).await);
    fill(&store).await;
    for command in ["SCRIPT FLUSH", "CLIENT KILL TYPE normal"] {
        assert_filled(&store).await;
        run(&mut admin, command).await;
        assert_filled(&store).await;
    }
}

/// The keys go back to how they were, as on a replica that has missed only the last calls.
pub async fn a_lost_write_is_noticed_by_whoever_made_or_read_it(server: &Server) {
    let url = server.fresh_url();
    let Pair(writer, reader) = Pair::open(&url).await;
    let bystander = open(&url).await;
    let mut admin = redis_connection(&url).await;
    fill(&writer).await;
    assert_filled(&reader).await;
    assert_filled(&bystander).await;
    let database = url.rsplit('/').next().unwrap();
    let backup = server.fresh_url();
    let backup = backup.rsplit('/').next().unwrap();
    let keys: Vec<String> = redis::Cmd::keys("*").query_async(&mut admin).await.unwrap();
    for key in keys {
        run(&mut admin, &format!("COPY {key} {key} DB {backup}")).await;
    }
    save(&writer, &[row("lost", 1, 2)]).await;
    assert_eq!(read(&reader, &[counter("lost")]).await.len(), 1);
    run(&mut admin, &format!("SWAPDB {database} {backup}")).await;

    for (store, losses) in [(bystander, 0), (reader, 1), (writer, 1)] {
        assert_filled(&store).await;
        assert_eq!(store.losses(), losses);
    }
}

pub async fn a_user_needs_only_to_read_write_script_and_connect(server: &Server) {
    let url = server.fresh_url();
    let rights = "~tokenweir_* +@read +@write +@scripting +@connection -@dangerous";
    run(&mut redis_connection(&url).await, &format!("ACL SETUSER few on >word {rights}")).await;
    let store = open(&url.replace("//", "//few:word@")).await;
    fill(&store).await;
    assert_filled(&store).await;
    assert_tells_its_time(&store).await;
    assert_eq!(scan(&*store, "r1", 10).await, ["kept"]);
    store.trim_log(1).await.unwrap();
    store.collect(LATER, 10).await.unwrap();
    assert_eq!(store.rows_after(1, 0, 10).await.unwrap(), []);
}
