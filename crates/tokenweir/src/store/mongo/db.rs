//! The collections, and the guarantees with which they are read and written.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use mongodb::bson::raw::cstr;
use mongodb::bson::{Document, RawDocument, RawDocumentBuf, doc, serialize_to_raw_document_buf};
use mongodb::error::{Error, ErrorKind};
use mongodb::options::{DatabaseOptions, FindOptions, ReadConcern, ReadPreference, WriteConcern};
use mongodb::{Collection, Database};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::store::StoreError;

pub(super) const META: &str = "tokenweir_meta";
pub(super) const ROWS: &str = "tokenweir_rows";
pub(super) const WRITERS: &str = "tokenweir_writers";
pub(super) const LOG: &str = "tokenweir_log";
pub(super) const MARKS: &str = "tokenweir_marks";

/// How many records go in one command, which keeps it well below the 16 MB that one may have.
pub(super) const BATCH: usize = 1_000;

/// How long the server may work on a command. By then its caller has given up.
const SERVER_WAIT: Duration = Duration::from_secs(5);

/// Writes wait for a majority and reads go to the primary, so a failover loses neither.
#[derive(Clone)]
pub(super) struct Db {
    database: Database,
    is_replicated: bool,
    /// What [`Db::meta`] last returned.
    last_meta: Arc<Mutex<Option<RawDocumentBuf>>>,
}

impl Db {
    pub(super) async fn new(database: &Database) -> Result<Self, StoreError> {
        let hello = database.run_command(doc! { "hello": 1 }).await?;
        let is_replicated = hello.contains_key("setName") || hello.contains_key("msg");
        let options = DatabaseOptions::builder()
            .selection_criteria(Some(ReadPreference::Primary.into()))
            .read_concern(ReadConcern::local())
            .write_concern(durable(is_replicated))
            .build();
        let database = database.client().database_with_options(database.name(), options);
        Ok(Self { database, is_replicated, last_meta: Arc::default() })
    }

    pub(super) fn collection(&self, name: &str) -> Collection<RawDocumentBuf> {
        self.database.collection(name)
    }

    pub(super) async fn time_ms(&self) -> Result<Option<u64>, StoreError> {
        let hello = self.database.run_command(doc! { "hello": 1 }).await?;
        let time = hello.get_datetime("localTime").ok();
        Ok(time.and_then(|time| time.timestamp_millis().try_into().ok()))
    }

    /// Reads the one document that holds the version and the log's head.
    ///
    /// The read fails on a deposed primary, and never returns what may yet be rolled back.
    pub(super) async fn meta(&self) -> Result<Option<RawDocumentBuf>, StoreError> {
        let concern =
            if self.is_replicated { ReadConcern::linearizable() } else { ReadConcern::local() };
        let meta = self.collection(META);
        let meta = meta.find_one(meta_id()).read_concern(concern).max_time(SERVER_WAIT).await?;
        self.last_meta.lock().clone_from(&meta);
        Ok(meta)
    }

    /// Like [`Db::meta`], but pays for its certain read, which costs a replica set a write, only when
    /// a plain read shows that the document has changed.
    pub(super) async fn meta_as_polled(&self) -> Result<Option<RawDocumentBuf>, StoreError> {
        let meta = self.collection(META).find_one(meta_id()).await?;
        let is_known = meta.is_some() && meta == *self.last_meta.lock();
        if is_known { Ok(meta) } else { self.meta().await }
    }

    pub(super) async fn find(
        &self,
        collection: &str,
        filter: Document,
        options: impl Into<Option<FindOptions>>,
    ) -> Result<Vec<RawDocumentBuf>, StoreError> {
        let collection = self.collection(collection);
        // By default the first reply stops at 101 documents.
        let find = collection.find(filter).with_options(options).batch_size(100_000);
        let mut batches = find.batch().await?;
        let mut documents = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            for item in batch.doc_slices()? {
                documents.extend(item.map_err(Error::from)?.as_document().map(ToOwned::to_owned));
            }
        }
        Ok(documents)
    }

    /// Runs an `insert` or `update` command, and returns which of its items met an existing `_id`.
    ///
    /// The driver's own bulk write needs MongoDB 8.
    pub(super) async fn write(
        &self,
        mut command: RawDocumentBuf,
    ) -> Result<Vec<usize>, StoreError> {
        const DUPLICATE_KEY: i32 = 11000;
        let concern = serialize_to_raw_document_buf(&durable(self.is_replicated));
        command.append(cstr!("ordered"), false);
        command.append(cstr!("writeConcern"), concern.map_err(Error::from)?);
        let reply = self.database.run_raw_command(command).as_raw().await?;
        let reply: WriteReply = decode(&reply).map_err(Error::from)?;
        let mut failures = reply.write_errors.iter().filter(|error| error.code != DUPLICATE_KEY);
        match reply.write_concern_error.as_ref().or(failures.next()) {
            Some(failure) => Err(StoreError::Unavailable(failure.errmsg.clone())),
            None => Ok(reply.write_errors.iter().map(|error| error.index).collect()),
        }
    }
}

fn durable(is_replicated: bool) -> WriteConcern {
    // Asked for a majority, a standalone server answers before its journal has the write.
    let mut concern = if is_replicated { WriteConcern::majority() } else { WriteConcern::nodes(1) };
    concern.journal = Some(true);
    concern.w_timeout = Some(SERVER_WAIT);
    concern
}

pub(super) fn meta_id() -> Document {
    doc! { "_id": "store" }
}

pub(super) fn decode<'a, T: Deserialize<'a>>(
    document: &'a RawDocument,
) -> mongodb::bson::error::Result<T> {
    mongodb::bson::deserialize_from_slice(document.as_bytes())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WriteReply {
    #[serde(default)]
    write_errors: Vec<Failure>,
    write_concern_error: Option<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    index: usize,
    code: i32,
    errmsg: String,
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        // The error as a whole would also print the server's raw reply.
        match *error.kind {
            ErrorKind::InvalidArgument { message, .. }
            | ErrorKind::InvalidTlsConfig { message, .. } => Self::InvalidUrl(message),
            kind => Self::Unavailable(kind.to_string()),
        }
    }
}
