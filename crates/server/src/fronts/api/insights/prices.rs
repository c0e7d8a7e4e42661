//! Where this instance's prices come from, and which of them are guesses.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::pricing::PriceGuess;
use tokenweir::to_timestamp;
use tokenweir_usage::PriceTable;

use crate::fronts::api::ApiState;
use crate::price_list::TableOrigin;

/// The price table in force on this instance.
#[derive(Serialize, JsonSchema)]
pub struct PriceOverview {
    table: TableKind,
    /// The day of the built-in table, whether or not that is in force.
    #[schemars(extend("format" = "date"))]
    built_in_date: &'static str,
    /// When `prices_url` last gave a good table.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    fetched_at: Option<Timestamp>,
    /// Why the latest download failed, if it did.
    failure: Option<String>,
    /// The models that this instance has charged the price of a relative.
    guesses: Vec<GuessedPrice>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum TableKind {
    BuiltIn,
    PricesFile,
    PricesUrl,
}

#[derive(Serialize, JsonSchema)]
struct GuessedPrice {
    /// Empty if the call named none.
    provider: String,
    model: String,
    /// The listed model whose price it takes.
    priced_as: String,
}

impl From<PriceGuess> for GuessedPrice {
    fn from(PriceGuess { provider, model, priced_as, .. }: PriceGuess) -> Self {
        Self { provider, model, priced_as }
    }
}

impl PriceOverview {
    pub fn of(api: &ApiState) -> Self {
        let (table, fetched_at) = match api.prices.origin() {
            TableOrigin::BuiltIn => (TableKind::BuiltIn, None),
            TableOrigin::File => (TableKind::PricesFile, None),
            TableOrigin::Url { fetched_at } => (TableKind::PricesUrl, Some(fetched_at)),
        };
        Self {
            table,
            built_in_date: PriceTable::built_in_date(),
            fetched_at: fetched_at.map(to_timestamp),
            failure: api.prices.failure(),
            guesses: api.service.price_guesses().into_iter().map(Into::into).collect(),
        }
    }
}
