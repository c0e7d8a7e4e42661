//! Keeps the last good download in the store, for an instance that starts while its URL is down.

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokenweir::{Nanos, Service};
use tokenweir_usage::PriceTable;
use tokio::task::spawn_blocking;

use super::Download;

const KEY: &str = "prices";
/// Every instance keeps all documents in memory. The built-in table would take a tenth of this.
const BYTES_MAX: usize = 1 << 20;

// This is a stored format.
#[derive(Serialize, Deserialize)]
struct SavedTable {
    /// Only a hash, since the URL may hold a token.
    url_hash: String,
    fetched_at: Nanos,
    /// The JSON, packed with zstd, in base64.
    table: String,
}

/// The last table that any instance has saved from this URL.
pub fn load(service: &Service, url: &Uri) -> Option<Download> {
    let saved = find(service, url)?;
    let packed = BASE64_STANDARD.decode(saved.table).ok()?;
    let json = String::from_utf8(zstd::decode_all(&packed[..]).ok()?).ok()?;
    Some(Download { table: PriceTable::from_json(&json).ok()?, at: saved.fetched_at })
}

/// Saves a table, unless the store has that very one.
pub async fn save(service: &Service, url: &Uri, json: String) -> anyhow::Result<()> {
    let packed = spawn_blocking(move || zstd::encode_all(json.as_bytes(), 0)).await??;
    let table = BASE64_STANDARD.encode(packed);
    ensure!(table.len() <= BYTES_MAX, "it is over {} MiB when packed", BYTES_MAX >> 20);
    if find(service, url).is_none_or(|saved| saved.table != table) {
        let saved = SavedTable { url_hash: hash(url), fetched_at: service.now(), table };
        service.put_document(KEY, Some(&serde_json::to_string(&saved)?)).await?;
    }
    Ok(())
}

fn find(service: &Service, url: &Uri) -> Option<SavedTable> {
    let saved: SavedTable = serde_json::from_str(&service.document(KEY)?).ok()?;
    (saved.url_hash == hash(url)).then_some(saved)
}

fn hash(url: &Uri) -> String {
    hex::encode(Sha256::digest(url.to_string()))
}
