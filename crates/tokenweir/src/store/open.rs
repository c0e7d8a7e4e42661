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
/// | `redis://…`, `rediss://…`, `valkey://…`, `valkeys://…`, `redis+sentinel://…` | `redis` |
pub async fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    let url = url.trim();
    let invalid =
        |cause| StoreError::InvalidUrl(format!("{cause}, but found {:?}", redact_url(url)));
    match feature_for(url).map_err(invalid)? {
        ("service", _) => Ok(Arc::new(MemoryStore::new())),
        #[cfg(feature = "sqlite")]
        ("sqlite", path) => Ok(Arc::new(super::SqliteStore::open(path).await?)),
        #[cfg(feature = "postgres")]
        ("postgres", _) => Ok(Arc::new(super::PostgresStore::open(url).await?)),
        #[cfg(feature = "mongodb")]
        ("mongodb", _) => Ok(Arc::new(super::MongoStore::open(url).await?)),
        #[cfg(feature = "redis")]
        ("redis", _) => Ok(Arc::new(super::RedisStore::open(url).await?)),
        (feature, _) => Err(StoreError::InvalidUrl(format!(
            "this build cannot open it; enable tokenweir's `{feature}` feature"
        ))),
    }
}

/// Checks that `url` names a kind of store, without quoting it. Only [`open`] checks the rest.
pub fn check_url(url: &str) -> Result<(), &'static str> {
    feature_for(url.trim()).map(drop)
}

/// Also returns what follows the scheme.
fn feature_for(url: &str) -> Result<(&'static str, &str), &'static str> {
    const EXPECTED: &str =
        "expected memory, sqlite://FILE, postgres://HOST, mongodb://HOST or redis://HOST";
    let (scheme, rest) = url.split_once("://").unwrap_or((url, ""));
    let feature = match scheme.to_ascii_lowercase().as_str() {
        "memory" if rest.is_empty() => "service",
        _ if rest.is_empty() => return Err(EXPECTED),
        "sqlite" if rest.contains('?') || rest.ends_with(":memory:") => {
            return Err("expected a file's path and no options (for no file, use memory)");
        }
        "sqlite" => "sqlite",
        "postgres" | "postgresql" => "postgres",
        "mongodb" | "mongodb+srv" => "mongodb",
        "redis" | "rediss" | "valkey" | "valkeys" => "redis",
        "redis+sentinel" | "rediss+sentinel" | "valkey+sentinel" | "valkeys+sentinel" => "redis",
        other if other.contains("sentinel") => {
            return Err("expected redis+sentinel://HOST,HOST/NAME for Sentinel");
        }
        other if other.contains("cluster") => return Err("expected redis://HOST for a cluster"),
        _ => return Err(EXPECTED),
    };
    Ok((feature, rest))
}
