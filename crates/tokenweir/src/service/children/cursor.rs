//! A place in a listing, as a text that any instance can go on from.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tokenweir_core::{InputError, Nanos};

use super::Place;
use crate::service::wire::to_json;

/// Where a page of [`children`](crate::Service::children) ended. It can be printed and parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChildCursor {
    /// When the listing's first page was ranked. No older ranking is of use to it.
    pub(super) began_at: Nanos,
    pub(super) last: Place,
}

impl fmt::Display for ChildCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = to_json(&(self.began_at, self.last.weight.0, &self.last.child));
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for ChildCursor {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let (began_at, weight, child) = serde_json::from_slice(&json)
            .map_err(|_| InputError::new("after", "must be the next of an earlier page"))?;
        Ok(Self { began_at, last: Place { weight: Reverse(weight), child } })
    }
}
