//! A genai-prices table, and what it says that a call costs.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use genai_prices::{Calculator, ErrorKind, PriceCalculation, PriceRequest, UsageKey};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::free::FreeModels;
use super::rates::{self, Seller};
use super::{NANOS_PER_DOLLAR, PriceError};
use crate::{Report, Usage};

/// What Anthropic's fast mode costs, against the standard, for a model whose entry does not say.
const FAST_FACTOR: f64 = 2.0;
/// What Anthropic's tokens cost when a call must run in the US. The table does not list this.
const US_ONLY_FACTOR: f64 = 1.1;
/// Dollars for one web search, whichever model makes it.
const OPENAI_SEARCH_FEE: f64 = 0.01;
/// For a model that is sold by the character, where only tokens are known.
const CHARACTERS_PER_TOKEN: u64 = 4;
/// Given this provider, the table finds a model's maker by the model's name or prefix.
pub(super) const ITS_MAKER: &str = "litellm";
/// A tier that tables may not know yet, and that costs at least what `priority` does.
pub(super) const ULTRAFAST: &str = "ultrafast";

/// Pydantic's data, under the licence beside it. `scripts/update_prices.py` writes the file.
const BUILT_IN_JSON: &str = include_str!("../../data/prices.json");
static BUILT_IN: LazyLock<Decoded> =
    LazyLock::new(|| decode(BUILT_IN_JSON).expect("the tests decode the built-in table"));

/// Providers' list prices, in the format of [genai-prices](https://github.com/pydantic/genai-prices).
/// The default is the built-in table. A clone is cheap.
#[derive(Debug, Clone, Default)]
pub struct PriceTable {
    /// The built-in table is decoded on first use, so it costs nothing where no price is asked for.
    loaded: Option<Arc<Decoded>>,
}

#[derive(Debug)]
struct Decoded {
    calculator: Calculator,
    free_models: FreeModels,
}

/// A model that the table lists.
#[derive(Debug)]
pub(super) struct Listing {
    pub provider_id: String,
    /// A name by which that provider's list finds it.
    pub model: String,
    pub model_id: String,
}

impl PriceTable {
    /// Reads a list of providers, or an object that has one as `providers`.
    ///
    /// # Errors
    ///
    /// If the text is not such a table, lists no model, or has a misspelt or absurd rate.
    pub fn from_json(json: &str) -> Result<Self, PriceError> {
        Ok(Self { loaded: Some(Arc::new(decode(json)?)) })
    }

    /// The day on which the built-in table was the newest to be had, as `YYYY-MM-DD`.
    pub fn built_in_date() -> &'static str {
        // The date is at the head of the file, and is not worth decoding the rest for.
        let (_, rest) = BUILT_IN_JSON.split_once(r#""date":""#).unwrap_or_default();
        rest.split('"').next().unwrap_or_default()
    }

    /// Whether this is the table that the crate comes with.
    pub fn is_built_in(&self) -> bool {
        self.loaded.is_none()
    }

    pub(super) fn calculator(&self) -> &Calculator {
        &self.decoded().calculator
    }

    /// Whether the model has no rate but zero, in any unit, tier or period.
    pub(super) fn is_free(&self, listing: &Listing) -> bool {
        self.decoded().free_models.has(listing)
    }

    fn decoded(&self) -> &Decoded {
        self.loaded.as_deref().unwrap_or_else(|| &BUILT_IN)
    }

    /// Nano-dollars for `usage`, at the tier, speed and place of `report`.
    pub(super) fn cost(
        &self,
        listing: &Listing,
        usage: &Usage,
        report: &Report,
        at: SystemTime,
    ) -> Option<u64> {
        // Details that contradict their totals are dropped, and the totals still paid for.
        let totals = Usage::new(usage.input_tokens, usage.output_tokens);
        let dollars = self
            .dollars(listing, usage, report, at)
            .or_else(|| self.dollars(listing, &totals, report, at))?;
        Some((dollars * NANOS_PER_DOLLAR as f64).round() as u64)
    }

    fn dollars(
        &self,
        listing: &Listing,
        usage: &Usage,
        report: &Report,
        at: SystemTime,
    ) -> Option<f64> {
        let tier = report.service_tier.as_deref();
        let mut price = self.calculate(listing, usage, tier, at)?;
        // A table that does not know this tier would give the standard price.
        if tier == Some(ULTRAFAST)
            && let Some(priority) = self.calculate(listing, usage, Some("priority"), at)
            && priority.total_price > price.total_price
        {
            price = priority;
        }
        // Premiums are on tokens, and not on the fees for tools.
        let standard = token_price(&price);
        let mut tokens = standard;
        if is_fast(report) {
            let listed = self.calculate_when(listing, usage, Some(("speed", "fast")), at);
            let listed = listed.as_ref().map(token_price).filter(|fast| *fast > standard);
            tokens = listed
                .unwrap_or_else(|| standard * self.fast_factor(listing).unwrap_or(FAST_FACTOR));
        }
        if is_us_only(report) {
            tokens *= US_ONLY_FACTOR;
        }
        // The table leaves the fee out for some of OpenAI's models, such as those for Codex.
        let lacks_fee = listing.provider_id == "openai" && price.total_price - standard < 1e-9;
        let searches = if lacks_fee { usage.web_searches as f64 * OPENAI_SEARCH_FEE } else { 0.0 };
        Some(price.total_price + (tokens - standard) + searches)
    }

    /// What the table itself says that `usage` costs.
    pub(super) fn calculate(
        &self,
        listing: &Listing,
        usage: &Usage,
        tier: Option<&str>,
        at: SystemTime,
    ) -> Option<PriceCalculation> {
        self.calculate_when(listing, usage, tier.map(|tier| ("service_tier", tier)), at)
    }

    /// `condition` is the name and value that pick a variant of the model's price.
    fn calculate_when(
        &self,
        listing: &Listing,
        usage: &Usage,
        condition: Option<(&str, &str)>,
        at: SystemTime,
    ) -> Option<PriceCalculation> {
        let units = units(usage);
        let mut request = PriceRequest::new(&listing.model, &units)
            .with_provider_id(&listing.provider_id)
            .with_timestamp(at);
        request.price_context.extend(condition);
        self.calculator().calculate(&request).ok()
    }

    /// Older models have fast mode only in OpenRouter's list, like `anthropic/claude-opus-4.6-fast`.
    fn fast_factor(&self, listing: &Listing) -> Option<f64> {
        let dotted = match listing.model_id.rsplit_once('-') {
            Some((major, minor)) if major.ends_with(|last: char| last.is_ascii_digit()) => {
                format!("{major}.{minor}")
            }
            _ => listing.model_id.clone(),
        };
        let fast = self
            .probe("openrouter", &format!("anthropic/{dotted}-fast"))
            .filter(|fast| fast.model_id.ends_with("-fast"))?;
        let factor =
            fast.total_price / self.probe(&listing.provider_id, &listing.model)?.total_price;
        factor.is_finite().then_some(factor.max(1.0))
    }

    /// Whether the table can tell from a model's name who makes it, listed or not.
    pub(super) fn knows_maker_of(&self, model: &str) -> bool {
        let nothing = genai_prices::Usage::new();
        let request = PriceRequest::new(model, &nothing).with_provider_id(ITS_MAKER);
        let outcome = self.calculator().calculate(&request);
        !outcome.is_err_and(|error| error.kind() == ErrorKind::ProviderNotFound)
    }

    /// Prices a small call in each unit that a model may be sold by.
    pub(super) fn probe(&self, provider_id: &str, model: &str) -> Option<PriceCalculation> {
        let units = units(&Usage { audio_seconds: 1, ..Usage::new(1000, 1000) });
        self.calculator()
            .calculate(&PriceRequest::new(model, &units).with_provider_id(provider_id))
            .ok()
    }
}

fn decode(json: &str) -> Result<Decoded, PriceError> {
    #[derive(Deserialize)]
    struct Wrapped<'a> {
        #[serde(borrow)]
        providers: &'a RawValue,
    }

    let mut providers = json.trim_start_matches('\u{FEFF}').trim_start();
    if providers.starts_with('{') {
        providers = serde_json::from_str::<Wrapped>(providers).map_err(invalid)?.providers.get();
    }
    let sellers: Vec<Seller> = serde_json::from_str(providers).map_err(invalid)?;
    rates::check(&sellers).map_err(invalid)?;
    let calculator = Calculator::from_json(providers).map_err(invalid)?;
    if calculator.providers().all(|provider| provider.models().next().is_none()) {
        return Err(invalid("it lists no model"));
    }
    Ok(Decoded { calculator, free_models: FreeModels::of(sellers) })
}

fn invalid(cause: impl ToString) -> PriceError {
    PriceError::Table(cause.to_string())
}

/// Whether the call's tokens cost more than its tier's rates.
#[inline]
pub(super) fn has_premium(report: &Report) -> bool {
    is_fast(report) || is_us_only(report)
}

#[inline]
fn is_fast(report: &Report) -> bool {
    report.speed.as_deref() == Some("fast")
}

#[inline]
fn is_us_only(report: &Report) -> bool {
    report.inference_geo.as_deref() == Some("us")
}

fn token_price(price: &PriceCalculation) -> f64 {
    price.input_price + price.output_price
}

fn units(usage: &Usage) -> genai_prices::Usage {
    let characters = match usage.input_characters {
        0 => usage.input_tokens.saturating_mul(CHARACTERS_PER_TOKEN),
        characters => characters,
    };
    let counts = [
        (UsageKey::INPUT_TOKENS, usage.input_tokens),
        (UsageKey::OUTPUT_TOKENS, usage.output_tokens),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read_tokens),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens),
        (UsageKey::CACHE_WRITE_1H_TOKENS, usage.cache_write_1h_tokens),
        (UsageKey::OUTPUT_REASONING_TOKENS, usage.reasoning_tokens),
        (UsageKey::INPUT_AUDIO_TOKENS, usage.input_audio_tokens),
        (UsageKey::OUTPUT_AUDIO_TOKENS, usage.output_audio_tokens),
        (UsageKey::INPUT_IMAGE_TOKENS, usage.input_image_tokens),
        (UsageKey::OUTPUT_IMAGE_TOKENS, usage.output_image_tokens),
        (UsageKey::AUDIO_SECONDS, usage.audio_seconds),
        (UsageKey::INPUT_AUDIO_SECONDS, usage.audio_seconds),
        (UsageKey::INPUT_CHARACTERS, characters),
        (UsageKey::WEB_SEARCHES, usage.web_searches),
        (UsageKey::STORAGE_SEARCHES, usage.file_searches),
    ];
    let mut units = genai_prices::Usage::new();
    for (key, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
        units.insert(key, count as f64);
    }
    // The table wants to be told how cache reads overlap each modality, even if they do not.
    if usage.cache_read_tokens > 0 {
        units.insert(UsageKey::CACHE_AUDIO_READ_TOKENS, usage.cache_audio_read_tokens as f64);
        units.insert(UsageKey::CACHE_IMAGE_READ_TOKENS, usage.cache_image_read_tokens as f64);
    }
    units
}
