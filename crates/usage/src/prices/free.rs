//! The models that a table gives away.
//!
//! They are read from the table's JSON, since a sample call that costs nothing proves little: the
//! model may be sold by a unit that the sample lacks, such as the page.

use std::collections::{HashMap, HashSet};

use super::rates::{Model, Seller};
use super::table::Listing;

const FREE_SUFFIX: &str = ":free";

/// Models' ids, by their provider's.
#[derive(Debug)]
pub(super) struct FreeModels(HashMap<String, HashSet<String>>);

impl FreeModels {
    pub fn of(sellers: Vec<Seller>) -> Self {
        let free = |seller: Seller| (seller.id, free_ids(seller.models.unwrap_or_default()));
        Self(sellers.into_iter().map(free).collect())
    }

    pub fn has(&self, listing: &Listing) -> bool {
        self.0.get(&listing.provider_id).is_some_and(|ids| ids.contains(&listing.model_id))
    }
}

fn free_ids(models: Vec<Model>) -> HashSet<String> {
    // Where free models say so in their names, another with no rates is only sold in another way.
    let marks_free_models = models.iter().any(|model| model.id.ends_with(FREE_SUFFIX));
    let is_free = |model: &Model| {
        !model.has_amount() && (model.id.ends_with(FREE_SUFFIX) || !marks_free_models)
    };
    models.into_iter().filter(is_free).map(|model| model.id).collect()
}
