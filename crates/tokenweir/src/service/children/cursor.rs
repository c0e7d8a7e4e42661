//! A place in a listing, as a text that any instance can go on from.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tokenweir_core::{InputError, Nanos};

use super::Place;
use crate::service::wire::{digest, to_json};

/// The order in which a rule's children are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ChildOrder {
    /// From the one that has used most of a cap on. Traffic changes this order.
    #[default]
    Fullest,
    /// By path or caller. A listing in this order can always be finished, on any instance.
    Name,
}

/// Where a page of [`children`](crate::Service::children) ended. It can be printed and parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChildCursor {
    pub(super) order: ChildOrder,
    /// When the listing's first page was ranked. No older ranking is of use to it.
    pub(super) began_at: Nanos,
    /// The id of the ranking that the page came from.
    pub(super) ranking: u64,
    pub(super) listed: Fingerprint,
    pub(super) last: Place,
}

/// Stands for a set of children, in whichever order they were added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub fn with(self, place: &Place) -> Self {
        Self(self.0.wrapping_add(digest(&place.child)))
    }
}

impl fmt::Display for ChildCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { order, began_at, ranking, listed, last } = self;
        let json = to_json(&(order, began_at, ranking, listed.0, last.weight.0, &last.child));
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for ChildCursor {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let (order, began_at, ranking, listed, weight, child) = serde_json::from_slice(&json)
            .map_err(|_| InputError::new("after", "must be the next of an earlier page"))?;
        let last = Place { weight: Reverse(weight), child };
        Ok(Self { order, began_at, ranking, listed: Fingerprint(listed), last })
    }
}
