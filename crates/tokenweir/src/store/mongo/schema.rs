//! The indexes, and how to bring them up to date.

use futures_util::future::BoxFuture;
use mongodb::IndexModel;
use mongodb::bson::doc;
use serde::Deserialize;

use super::db::{Db, LOG, MARKS, META, ROWS, decode, meta_id};
use crate::store::network::signed;
use crate::store::{StoreError, format};

type Migration = fn(&Db) -> BoxFuture<'_, Result<(), StoreError>>;

/// The step at index `n` takes a store from version `n` to `n + 1`.
///
/// There is no lock, so a step must be safe to repeat and to run twice at once.
const MIGRATIONS: [Migration; 1] = [|db| Box::pin(create_indexes(db))];

async fn create_indexes(db: &Db) -> Result<(), StoreError> {
    let indexes = [
        (
            ROWS,
            vec![doc! { "counter": 1 }, doc! { "writer": 1, "seq": 1 }, doc! { "expires_at": 1 }],
        ),
        (MARKS, vec![doc! { "expires_at": 1 }]),
        (LOG, vec![doc! { "revision": 1, "index": 1 }]),
    ];
    for (collection, keys) in indexes {
        let models = keys.into_iter().map(|keys| IndexModel::builder().keys(keys).build());
        db.collection(collection).create_indexes(models).await?;
    }
    Ok(())
}

pub(super) async fn migrate(db: &Db) -> Result<(), StoreError> {
    #[derive(Deserialize)]
    struct Meta {
        version: u64,
    }
    let found = match db.meta().await? {
        Some(meta) => decode::<Meta>(&meta).map_err(format::damaged_version)?.version,
        None => 0,
    };
    for (version, migration) in (found..).zip(format::pending(&MIGRATIONS, found)?) {
        migration(db).await?;
        let raise = doc! { "$max": { "version": signed(version + 1) } };
        db.collection(META).update_one(meta_id(), raise).upsert(true).await?;
    }
    Ok(())
}
