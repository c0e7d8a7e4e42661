//! Keys of the proxy that are made and revoked while it runs.
//!
//! Each is a shared document, named by the key's SHA-256. The key itself is kept nowhere.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tokenweir::{Error, InputError, MAX_NAME_BYTES, Service, Subjects, to_timestamp};

use crate::config::proxy::UserPath;

const DOCUMENTS: &str = "key/";
/// An id is the start of the digest.
const ID_BYTES: usize = 8;
const HINT_CHARACTERS: usize = 4;

pub type Digest = [u8; 32];

/// What a new key stands for.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeySpec {
    /// Whose limits its calls count against.
    pub user_path: String,
    /// A note on whose it is.
    pub name: Option<String>,
    /// Picks other caps in the rules that name it.
    pub plan: Option<String>,
    /// The key belongs to an application, which names its user in `X-User-Path`.
    pub delegate: Option<bool>,
}

/// All that is known of a key.
// This is a stored format.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ManagedKey {
    pub id: String,
    pub name: Option<String>,
    pub user_path: String,
    pub plan: Option<String>,
    pub delegate: bool,
    /// The key's last four characters.
    pub hint: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created_at: Timestamp,
}

impl ManagedKey {
    /// Checks what a key is to stand for.
    pub fn new(service: &Service, key: &str, spec: KeySpec) -> Result<Self, InputError> {
        // An unset variable in a script must not make a key for the root.
        if spec.user_path.trim().is_empty() {
            return Err(InputError::new("user_path", "is empty"));
        }
        let user_path = UserPath::try_from(spec.user_path)?.0;
        let [name, plan] = [spec.name, spec.plan]
            .map(|text| Some(text?.trim().to_owned()).filter(|text| !text.is_empty()));
        let is_odd = |name: &String| name.len() > MAX_NAME_BYTES || name.contains(char::is_control);
        if name.as_ref().is_some_and(is_odd) {
            let problem =
                format!("must be up to {MAX_NAME_BYTES} bytes, with no control character");
            return Err(InputError::new("name", problem));
        }
        service
            .statuses_for(Subjects::user_path(&user_path).plan(plan.as_deref().unwrap_or("")))?;
        Ok(Self {
            id: hex::encode(&digest(key)[..ID_BYTES]),
            name,
            user_path,
            plan,
            delegate: spec.delegate.unwrap_or_default(),
            hint: key[key.len() - HINT_CHARACTERS..].to_owned(),
            created_at: to_timestamp(service.now()),
        })
    }

    /// Makes the key work here at once, and on other instances after their next load.
    pub async fn save(&self, service: &Service, key: &str) -> Result<(), Error> {
        let text = serde_json::json!(self).to_string();
        service.put_document(&document(&digest(key)), Some(&text)).await
    }

    /// Its place in a listing.
    pub fn order(&self) -> (Timestamp, &str) {
        (self.created_at, &self.id)
    }
}

pub fn digest(key: &str) -> Digest {
    Sha256::digest(key).into()
}

pub fn find(service: &Service, digest: &Digest) -> Option<ManagedKey> {
    serde_json::from_str(&service.document(&document(digest))?).ok()
}

/// From the oldest on.
pub fn list(service: &Service) -> Vec<ManagedKey> {
    let documents = service.documents(DOCUMENTS).into_iter();
    let mut keys: Vec<ManagedKey> =
        documents.filter_map(|(_, text)| serde_json::from_str(&text).ok()).collect();
    keys.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
    keys
}

/// Returns whether there was such a key.
pub async fn revoke(service: &Service, id: &str) -> Result<bool, Error> {
    if id.len() != 2 * ID_BYTES {
        return Ok(false);
    }
    // Another instance may have made it a moment ago.
    service.refresh().await?;
    let found = service.documents(&format!("{DOCUMENTS}{id}"));
    for (name, _) in &found {
        service.put_document(name, None).await?;
    }
    Ok(!found.is_empty())
}

fn document(digest: &Digest) -> String {
    format!("{DOCUMENTS}{}", hex::encode(digest))
}
