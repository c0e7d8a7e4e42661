//! Stores on a connection that the application has opened.

use std::sync::{Arc, Mutex};

use tokenweir::store::{MongoStore, PostgresStore, RedisStore, SqliteStore, Store};

use crate::support::*;

async fn use_and_close(store: impl Store) {
    let store: Arc<dyn Store> = Arc::new(store);
    fill(&store).await;
    assert_filled(&store).await;
    store.close().await;
}

/// The handle outlives the store, and everything that the store made bears its prefix.
pub async fn runs_on_the_applications_handle(url: &str) {
    let names: Vec<String> = match url.split_once("://").unwrap() {
        ("sqlite", path) => {
            let shared = Arc::new(Mutex::new(rusqlite::Connection::open(path).unwrap()));
            let settings = "PRAGMA user_version = 42; PRAGMA synchronous = 1";
            shared.lock().unwrap().execute_batch(settings).unwrap();
            use_and_close(SqliteStore::on_connection(shared.clone()).await.unwrap()).await;
            let db = shared.lock().unwrap();
            let sql = "SELECT * FROM pragma_user_version, pragma_synchronous, pragma_journal_mode";
            let settings: (u8, u8, String) = db.query_one(sql, [], |row| row.try_into()).unwrap();
            assert_eq!(settings, (42, 1, "delete".into()));
            let mut tables = db.prepare("SELECT tbl_name FROM sqlite_schema").unwrap();
            tables.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        }
        ("postgres", _) => {
            let pool = postgres_pool(url);
            use_and_close(PostgresStore::on_pool(pool.clone()).await.unwrap()).await;
            assert_eq!(pool.status().size, 1);
            let sql = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace";
            pool.get().await.unwrap().query_scalar(sql, &[]).await.unwrap()
        }
        ("redis", _) => {
            let mut connection = redis_connection(url).await;
            use_and_close(RedisStore::on_connection(connection.clone()).await.unwrap()).await;
            redis::Cmd::keys("*").query_async(&mut connection).await.unwrap()
        }
        _ => {
            let database = mongo_database(url).await;
            use_and_close(MongoStore::on_database(database.clone()).await.unwrap()).await;
            database.list_collection_names().await.unwrap()
        }
    };
    assert!(
        names.len() >= 5 && names.iter().all(|name| name.starts_with("tokenweir_")),
        "{names:?}"
    );
    assert_filled(&open(url).await).await;
}
