//! Listing, creating and revoking managed keys.

use std::num::NonZeroUsize;

use http::header::{CACHE_CONTROL, HeaderValue};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tracing::info;

use super::ApiState;
use super::{in_background, paging};
use crate::fronts::json::{Answer, ApiError, body, reply};
use crate::identity::keys::{self, ManagedKey};
use crate::identity::tokens;

#[derive(Serialize, JsonSchema)]
pub(super) struct KeyList {
    keys: Vec<ManagedKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

/// A new key.
#[derive(Serialize, JsonSchema)]
pub(super) struct CreatedKey {
    #[serde(flatten)]
    about: ManagedKey,
    /// It is never shown again.
    key: String,
}

pub async fn list(api: &ApiState, query: &str) -> Answer {
    let paging::Query { limit, after } = body::query(query)?;
    let service = api.service.clone();
    in_background(move || {
        let mut keys = keys::list(&service);
        if let Some(cursor) = &after {
            let after = place_of(cursor).ok_or_else(paging::not_ours)?;
            keys.retain(|key| key.order() > after);
        }
        let limit = limit.map_or(usize::MAX, NonZeroUsize::get);
        let next = (keys.len() > limit).then(|| cursor_at(&keys[limit - 1]));
        keys.truncate(limit);
        reply::json(&KeyList { keys, next })
    })
    .await
}

/// A cursor still marks a place once its key is revoked.
fn cursor_at(key: &ManagedKey) -> String {
    format!("{}_{}", key.created_at, key.id)
}

fn place_of(cursor: &str) -> Option<(Timestamp, &str)> {
    let (created_at, id) = cursor.split_once('_')?;
    Some((created_at.parse().ok()?, id))
}

pub async fn create(api: &ApiState, body: &[u8]) -> Answer {
    let key = tokens::new_secret("tw-").map_err(ApiError::internal)?;
    let about = ManagedKey::new(&api.service, &key, body::object(body)?)?;
    about.save(&api.service, &key).await?;
    info!(id = %about.id, user_path = ?about.user_path, name = about.name, "created a key");
    let mut reply = reply::json(&CreatedKey { about, key })?;
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(reply)
}

pub async fn revoke(api: &ApiState, id: &str) -> Answer {
    if !keys::revoke(&api.service, id).await? {
        return Err(ApiError::not_found("key_not_found", "there is no managed key with this id"));
    }
    info!(%id, "revoked a key");
    Ok(reply::no_content())
}
