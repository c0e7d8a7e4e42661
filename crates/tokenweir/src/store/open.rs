//! Picks a back end by its URL.

use std::sync::Arc;

use super::{MemoryStore, Store, StoreError, redact_url};

/// Opens the store that `url` names, and creates or migrates what it keeps there.
///
/// | URL | Cargo feature |
/// |---|---|
/// | `memory` | `service` |
/// | `sqlite://relative.db`, `sqlite:///absolute.db` | `sqlite` |
/// | `postgres://…`, `postgresql://…` | `postgres` |
/// | `mongodb://…`, `mongodb+srv://…` | `mongodb` |
/// | `redis://…`, `rediss://…`, `valkey://…`, `valkeys://…` | `redis` |
pub async fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    let url = url.trim();
    let (scheme, rest) = url.split_once("://").unwrap_or((url, ""));
    let scheme = scheme.to_ascii_lowercase();
    match (feature_for(&scheme), rest) {
        (None, "") if scheme == "memory" => Ok(Arc::new(MemoryStore::new())),
        (None, _) | (_, "") => Err(StoreError::InvalidUrl(format!(
            "expected memory, sqlite://FILE, postgres://HOST, mongodb://HOST or redis://HOST, \
             but found {:?}",
            redact_url(url)
        ))),
        (Some("sqlite"), path) if path.contains('?') || path.ends_with(":memory:") => {
            Err(StoreError::InvalidUrl(
                "sqlite:// takes a file's path and no options; for no file, use memory".into(),
            ))
        }
        #[cfg(feature = "sqlite")]
        (Some("sqlite"), path) => Ok(Arc::new(super::SqliteStore::open(path).await?)),
        #[cfg(feature = "postgres")]
        (Some("postgres"), _) => Ok(Arc::new(super::PostgresStore::open(url).await?)),
        #[cfg(feature = "mongodb")]
        (Some("mongodb"), _) => Ok(Arc::new(super::MongoStore::open(url).await?)),
        #[cfg(feature = "redis")]
        (Some("redis"), _) => Ok(Arc::new(super::RedisStore::open(url).await?)),
        (Some(feature), _) => Err(StoreError::InvalidUrl(format!(
            "this build cannot open {scheme}://; enable tokenweir's `{feature}` feature"
        ))),
    }
}

fn feature_for(scheme: &str) -> Option<&'static str> {
    match scheme {
        "sqlite" => Some("sqlite"),
        "postgres" | "postgresql" => Some("postgres"),
        "mongodb" | "mongodb+srv" => Some("mongodb"),
        "redis" | "rediss" | "valkey" | "valkeys" => Some("redis"),
        _ => None,
    }
}
