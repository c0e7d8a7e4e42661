//! Runs blocking work on one connection, away from the runtime's threads.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::Connection;

use super::file;
use crate::store::StoreError;

/// A connection that runs one call at a time.
///
/// Calls queue in order and without a thread each, so a dropped call costs nothing.
#[derive(Clone, Debug)]
pub(super) struct SerialConnection(Arc<tokio::sync::Mutex<Source>>);

#[derive(Debug)]
enum Source {
    File { path: PathBuf, open: Option<OpenFile> },
    Application(Arc<Mutex<Connection>>),
}

#[derive(Debug)]
struct OpenFile {
    db: Connection,
    /// The [`file::identity`] of the file that was opened.
    identity: Option<u64>,
}

impl SerialConnection {
    /// Connects to the file when the first call comes.
    pub(super) fn to_file(path: PathBuf) -> Self {
        Self(Arc::new(Source::File { path, open: None }.into()))
    }

    pub(super) fn on(connection: Arc<Mutex<Connection>>) -> Self {
        Self(Arc::new(Source::Application(connection).into()))
    }

    pub(super) async fn run<T, E>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, StoreError>
    where
        T: Send + 'static,
        StoreError: From<E> + From<rusqlite::Error>,
    {
        let mut source = self.0.clone().lock_owned().await;
        on_blocking_thread(move || match &mut *source {
            Source::File { path, open } => {
                let identity = file::identity(path);
                let open = match open {
                    Some(open) => open,
                    None => open.insert(OpenFile { db: file::connect(path)?, identity }),
                };
                // SQLite would go on writing to a file that no restart can find.
                if identity != open.identity {
                    return Err(StoreError::Unavailable(format!(
                        "{} was deleted or replaced while in use; put it back, or restart",
                        path.display()
                    )));
                }
                Ok(work(&mut open.db)?)
            }
            Source::Application(db) => {
                Ok(work(&mut db.lock().unwrap_or_else(PoisonError::into_inner))?)
            }
        })
        .await
    }

    pub(super) async fn disconnect(&self) {
        if let Source::File { open, .. } = &mut *self.0.lock().await {
            // The last connection to close runs a checkpoint, which blocks.
            let open = open.take();
            let _ = tokio::task::spawn_blocking(|| drop(open)).await;
        }
    }
}

pub(super) async fn on_blocking_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|cause| StoreError::Unavailable(cause.to_string()))?
}
