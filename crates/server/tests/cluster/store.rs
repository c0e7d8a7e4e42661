//! A store of any kind, and what can befall it.

use std::fmt;

use tempfile::TempDir;
use tokenweir_testkit::{Kind, Server};
use tokio::sync::{Mutex, MutexGuard};

pub enum Store {
    Sqlite { folder: TempDir, lock: Option<rusqlite::Connection> },
    Server { kind: Kind, server: Box<Server>, url: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It gives no answer. Another program has locked SQLite's file.
    Frozen,
    /// It is shut down, and later started again.
    Stopped,
    /// It crashes, and is later started again.
    Killed,
    /// Redis crashes, and comes back with no data.
    Emptied,
}

/// Runs one MongoDB at a time, since several make each other too slow for a healthy cluster.
pub async fn take_turn(kind: Option<Kind>) -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::const_new(());
    match kind {
        Some(Kind::Mongo | Kind::MongoReplicaSet) => Some(TURN.lock().await),
        _ => None,
    }
}

impl Store {
    /// Starts a server, unless it is not installed, or with `None` picks a place for SQLite.
    pub fn start(kind: Option<Kind>) -> Option<Self> {
        let Some(kind) = kind else {
            return Some(Self::Sqlite { folder: TempDir::new().unwrap(), lock: None });
        };
        let server = Box::new(Server::start(kind)?);
        Some(Self::Server { kind, url: server.fresh_url(), server })
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite { folder, .. } => {
                format!("sqlite://{}/shared.db", folder.path().display())
            }
            Self::Server { url, .. } => url.clone(),
        }
    }

    pub fn faults(&self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::Sqlite { .. } => &[Frozen],
            Self::Server { kind: Kind::Redis, .. } => &[Frozen, Stopped, Killed, Emptied],
            Self::Server { .. } => &[Frozen, Stopped, Killed],
        }
    }

    pub fn suffer(&mut self, fault: Fault) {
        match (self, fault) {
            (Self::Sqlite { folder, lock }, _) => {
                let connection =
                    rusqlite::Connection::open(folder.path().join("shared.db")).unwrap();
                connection.busy_timeout(crate::common::PATIENCE).unwrap();
                connection.execute_batch("BEGIN EXCLUSIVE").unwrap();
                *lock = Some(connection);
            }
            (Self::Server { server, .. }, Fault::Frozen) => server.freeze(),
            (Self::Server { server, .. }, Fault::Stopped) => server.stop(),
            (Self::Server { server, .. }, Fault::Killed | Fault::Emptied) => server.kill(),
        }
    }

    pub fn recover_from(&mut self, fault: Fault) {
        match (self, fault) {
            (Self::Sqlite { lock, .. }, _) => *lock = None,
            (Self::Server { server, .. }, Fault::Frozen) => server.thaw(),
            (Self::Server { server, .. }, Fault::Stopped | Fault::Killed) => server.restart(),
            (Self::Server { server, .. }, Fault::Emptied) => server.restart_empty(),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite { .. } => f.write_str("SQLite"),
            Self::Server { kind, .. } => write!(f, "{kind:?}"),
        }
    }
}
