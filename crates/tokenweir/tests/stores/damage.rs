//! Stores that someone else has written to.

use mongodb::bson::{Document, doc};
use tokenweir::store::{Page, StoreError};

use crate::support::*;

/// One change, in the terms of each back end.
struct Tampering {
    sql: &'static str,
    /// A command, with `@` for the prefix of the keys.
    redis: &'static str,
    /// A collection, a filter and an update.
    mongo: (&'static str, Document, Document),
}

impl Tampering {
    async fn apply(self, url: &str) {
        match url.split_once("://").unwrap() {
            ("sqlite", path) => {
                rusqlite::Connection::open(path).unwrap().execute_batch(self.sql).unwrap();
            }
            ("postgres", _) => {
                postgres_pool(url).get().await.unwrap().batch_execute(self.sql).await.unwrap();
            }
            ("redis", _) => {
                let mut connection = redis_connection(url).await;
                for words in self.redis.replace('@', "tokenweir_{store}:").split("; ") {
                    let mut command = redis::Cmd::new();
                    command.arg(words.split(' ').collect::<Vec<_>>());
                    command.exec_async(&mut connection).await.unwrap();
                }
            }
            _ => {
                let (name, filter, update) = self.mongo;
                let collection = mongo_database(url).await.collection::<Document>(name);
                assert!(collection.update_many(filter, update).await.unwrap().modified_count > 0);
            }
        }
    }
}

pub async fn is_handled(fresh_url: impl Fn() -> String) {
    a_newer_version_is_refused_and_left(&fresh_url()).await;
    an_unreadable_version_is_refused(&fresh_url()).await;
    unreadable_rows_are_skipped(&fresh_url()).await;
    an_unreadable_writer_record_is_skipped(&fresh_url()).await;
}

async fn a_newer_version_is_refused_and_left(url: &str) {
    let before = open(url).await;
    fill(&before).await;
    let set_version = |sql, redis, version: i32| {
        let mongo = ("tokenweir_meta", doc! {}, doc! { "$set": { "version": version } });
        Tampering { sql, redis, mongo }.apply(url)
    };
    set_version("UPDATE tokenweir_version SET version = 2", "SET @version 2", 2).await;
    for _ in 0..2 {
        assert!(matches!(refusal(url).await, StoreError::TooNew { found: 2, supported: 1 }));
    }
    set_version("UPDATE tokenweir_version SET version = 1", "SET @version 1", 1).await;
    assert_filled(&open(url).await).await;
}

async fn an_unreadable_version_is_refused(url: &str) {
    open(url).await;
    let tampering = Tampering {
        sql: "DELETE FROM tokenweir_version",
        redis: "SET @version one",
        mongo: ("tokenweir_meta", doc! {}, doc! { "$set": { "version": "one" } }),
    };
    tampering.apply(url).await;
    assert!(matches!(refusal(url).await, StoreError::Damaged(_)));
}

async fn unreadable_rows_are_skipped(url: &str) {
    let store = open(url).await;
    let rows: Vec<_> = (1..=6).map(|seq| row(seq, 1, seq)).collect();
    save(&store, &rows).await;
    let tampering = Tampering {
        sql: "UPDATE tokenweir_rows SET expires_at = -1 WHERE seq <= 3",
        redis: "HSET @rows:r1:1 1 junk; SET @rows:r1:2 junk; HSET @rows:r1:3 1 3",
        mongo: ("tokenweir_rows", doc! { "seq": { "$lte": 3 } }, doc! { "$set": { "data": 1 } }),
    };
    tampering.apply(url).await;
    assert_eq!(read(&store, &counters(&rows)).await, rows[3..]);
    assert_eq!(store.rows_after(1, 0, 2).await.unwrap(), rows[3..5]);
    let mut page = store.rows_after_except(1, 0, 2, &[]).await.unwrap();
    assert_eq!(page, Page { rows: vec![], next: Some(2) });
    page = store.rows_after_except(1, 2, 2, &["r2".into()]).await.unwrap();
    assert_eq!(page, Page { rows: rows[3..4].to_vec(), next: Some(4) });

    let mended: Vec<_> = (1..=3).map(|key| row(key, 1, 10 + key)).collect();
    assert_eq!(sorted(store.exchange(&mended, &counters(&mended)).await.unwrap()), mended);
}

async fn an_unreadable_writer_record_is_skipped(url: &str) {
    let store = open(url).await;
    fill(&store).await;
    store.announce(&record(2, 1)).await.unwrap();
    let tampering = Tampering {
        sql: "UPDATE tokenweir_writers SET expires_at = -1 WHERE writer = 2",
        redis: "HSET @writers 2 junk",
        mongo: ("tokenweir_writers", doc! { "_id": 2 }, doc! { "$set": { "beat": "junk" } }),
    };
    tampering.apply(url).await;
    assert_filled(&store).await;
    store.announce(&record(2, 2)).await.unwrap();
    assert_eq!(store.survey().await.unwrap().writers.len(), 2);
}
