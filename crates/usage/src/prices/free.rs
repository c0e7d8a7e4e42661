//! The models that a table gives away.
//!
//! They are read from the table's JSON, since a sample call that costs nothing proves little: the
//! model may be sold by a unit that the sample lacks, such as the page.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;

use super::table::Listing;

const FREE_SUFFIX: &str = ":free";

/// Models' ids, by their provider's.
#[derive(Debug)]
pub(super) struct FreeModels(HashMap<String, HashSet<String>>);

#[derive(Deserialize)]
struct Seller {
    id: String,
    models: Option<Vec<Model>>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
    #[serde(default)]
    prices: Value,
    #[serde(default)]
    price_variants: Value,
}

impl FreeModels {
    /// Reads a list of providers.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        let sellers: Vec<Seller> = serde_json::from_str(json)?;
        let free = |seller: Seller| (seller.id, free_ids(seller.models.unwrap_or_default()));
        Ok(Self(sellers.into_iter().map(free).collect()))
    }

    pub fn has(&self, listing: &Listing) -> bool {
        self.0.get(&listing.provider_id).is_some_and(|ids| ids.contains(&listing.model_id))
    }
}

fn free_ids(models: Vec<Model>) -> HashSet<String> {
    // Where free models say so in their names, another with no rates is only sold in another way.
    let marks_free_models = models.iter().any(|model| model.id.ends_with(FREE_SUFFIX));
    let is_free = |model: &Model| {
        !has_amount(&model.prices)
            && !has_amount(&model.price_variants)
            && (model.id.ends_with(FREE_SUFFIX) || !marks_free_models)
    };
    models.into_iter().filter(is_free).map(|model| model.id).collect()
}

/// Whether there is any number but zero in it.
fn has_amount(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::Array(items) => items.iter().any(has_amount),
        Value::Object(fields) => fields.values().any(has_amount),
        _ => false,
    }
}
