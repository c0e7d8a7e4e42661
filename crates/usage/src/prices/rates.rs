//! The rates of a table as they are written, and the mistakes that would make a model too cheap.
//!
//! The calculator passes over a rate that it does not know, since a newer table may have new ones.

use serde::Deserialize;
use serde_json::Value;

use super::price::DOLLARS_MAX;

const TOKEN_RATES: [&str; 4] = ["input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok"];
/// How many letters of a rate's name may be wrong for it to count as misspelt, and not as new.
const SLIPS_MAX: usize = 2;

#[derive(Deserialize)]
pub(super) struct Seller {
    pub id: String,
    pub models: Option<Vec<Model>>,
}

#[derive(Deserialize)]
pub(super) struct Model {
    pub id: String,
    #[serde(default)]
    prices: Value,
    #[serde(default)]
    price_variants: Value,
}

impl Model {
    /// Whether it has any number but zero among its prices.
    pub fn has_amount(&self) -> bool {
        self.fields().iter().any(|(_, value)| value.as_f64().is_some_and(|number| number != 0.0))
    }

    /// Every field of its prices, at any depth.
    fn fields(&self) -> Vec<(&str, &Value)> {
        let mut fields = Vec::new();
        let mut unread = vec![&self.prices, &self.price_variants];
        while let Some(value) = unread.pop() {
            match value {
                Value::Array(items) => unread.extend(items),
                Value::Object(object) => {
                    fields.extend(object.iter().map(|(name, value)| (name.as_str(), value)));
                    unread.extend(object.values());
                }
                _ => {}
            }
        }
        fields
    }
}

/// Says what is wrong with the first rate that cannot be meant.
pub(super) fn check(sellers: &[Seller]) -> Result<(), String> {
    let models = || sellers.iter().flat_map(|seller| seller.models.iter().flatten());
    for model in models() {
        if let Some(mistake) = model.fields().into_iter().find_map(mistake) {
            return Err(format!("the model {:.100?} has {mistake}", model.id));
        }
    }
    let is_sold_by_the_token =
        |model: &Model| model.fields().iter().any(|(name, _)| TOKEN_RATES.contains(name));
    if models().any(Model::has_amount) && !models().any(is_sold_by_the_token) {
        return Err("no model has the rate input_mtok or output_mtok".to_owned());
    }
    Ok(())
}

fn mistake((name, value): (&str, &Value)) -> Option<String> {
    // A tier's start is a count of tokens.
    if name != "start" && value.as_f64().is_some_and(|dollars| dollars > DOLLARS_MAX) {
        return Some(format!("a rate of {value} dollars, which is over {DOLLARS_MAX}"));
    }
    let slips = |rate: &str| strsim::osa_distance(rate, &name.to_lowercase());
    let lacks_only_unit = |rate: &str| rate.strip_suffix("_mtok") == Some(name);
    let alike = |rate: &&str| slips(rate) <= SLIPS_MAX || lacks_only_unit(rate);
    let meant = TOKEN_RATES.into_iter().filter(alike).min_by_key(|rate| slips(rate))?;
    (meant != name).then(|| format!("the unknown rate {name:?}; did you mean {meant}?"))
}
