//! Finds and prices models in a genai-prices table.

use std::sync::Arc;
use std::time::SystemTime;

use genai_prices::{Calculator, PriceCalculation, PriceRequest, UsageKey};

use super::{NANOS_PER_DOLLAR, PriceError, Provider};
use crate::{Report, Usage};

/// Where to look for a model of an unknown provider. `litellm` goes by the model's name or prefix.
const GUESSES: [&str; 3] = ["litellm", "openai", "google"];
/// What Anthropic's fast mode costs, against the standard, for a model whose entry does not say.
const FAST_FACTOR: f64 = 2.0;
/// A tier that tables may not know yet, and that costs at least what `priority` does.
pub(super) const ULTRAFAST: &str = "ultrafast";

#[derive(Debug, Clone, Default)]
pub(super) enum Table {
    /// Decoded on first use, so that it costs nothing where no price is asked for.
    #[default]
    Bundled,
    Loaded(Arc<Calculator>),
}

/// A model that the table lists.
#[derive(Debug)]
pub(super) struct Listing {
    provider_id: String,
    model: String,
    model_id: String,
}

impl Table {
    pub fn from_json(json: &str) -> Result<Self, PriceError> {
        let calculator = Calculator::from_json(json.trim_start_matches('\u{FEFF}'))
            .map_err(|error| PriceError::Table(error.to_string()))?;
        Ok(Self::Loaded(Arc::new(calculator)))
    }

    pub fn calculator(&self) -> &Calculator {
        match self {
            Self::Bundled => Calculator::bundled(),
            Self::Loaded(calculator) => calculator,
        }
    }

    pub fn find(&self, provider: Provider, model: &str) -> Option<Listing> {
        let known = |id, url| Some(self.calculator().find_provider(id, url).ok()??.id());
        let known = known(None, Some(provider.url)).or_else(|| known(Some(provider.name), None));
        let (found, model) =
            known.and_then(|id| Some((self.probe(id, model)?, model))).or_else(|| {
                // That its maker gives a model away says nothing of what it costs elsewhere.
                let guess = GUESSES
                    .iter()
                    .filter_map(|id| self.probe(id, model))
                    .find(|found| found.total_price > 0.0)?;
                let bare = model
                    .split_once('/')
                    .map(|(_, bare)| bare)
                    .filter(|_| self.probe(&guess.provider_id, model).is_none());
                Some((guess, bare.unwrap_or(model)))
            })?;
        Some(Listing {
            provider_id: found.provider_id,
            model: model.to_owned(),
            model_id: found.model_id,
        })
    }

    /// Nano-dollars for `usage`, at the tier and speed of `report`.
    pub fn cost(
        &self,
        listing: &Listing,
        usage: &Usage,
        report: &Report,
        at: SystemTime,
    ) -> Option<u64> {
        let at_tier = |usage: &Usage, tier| self.calculate(listing, usage, tier, at);
        let calculate = |usage: &Usage| {
            let tier = report.service_tier.as_deref();
            // A table that does not know this tier would give the standard price.
            let floor = tier
                .filter(|tier| *tier == ULTRAFAST)
                .and_then(|_| at_tier(usage, Some("priority")));
            at_tier(usage, tier)
                .into_iter()
                .chain(floor)
                .max_by(|a, b| a.total_price.total_cmp(&b.total_price))
        };
        // Details that contradict their totals are dropped, and the totals still paid for.
        let price = calculate(usage)
            .or_else(|| calculate(&Usage::new(usage.input_tokens, usage.output_tokens)))?;
        let mut dollars = price.total_price;
        if report.speed.as_deref() == Some("fast") {
            dollars += (self.fast_factor(listing).unwrap_or(FAST_FACTOR) - 1.0)
                * (price.input_price + price.output_price);
        }
        Some((dollars * NANOS_PER_DOLLAR as f64).round() as u64)
    }

    /// What the table itself says that `usage` costs.
    pub fn calculate(
        &self,
        listing: &Listing,
        usage: &Usage,
        tier: Option<&str>,
        at: SystemTime,
    ) -> Option<PriceCalculation> {
        let units = units(usage);
        let mut request = PriceRequest::new(&listing.model, &units)
            .with_provider_id(&listing.provider_id)
            .with_timestamp(at);
        request.price_context.extend(tier.map(|tier| ("service_tier", tier)));
        self.calculator().calculate(&request).ok()
    }

    /// The table has fast mode only as OpenRouter's models, like `anthropic/claude-opus-4.6-fast`.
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

    /// Prices a small call in each unit that a model may be sold by.
    fn probe(&self, provider_id: &str, model: &str) -> Option<PriceCalculation> {
        let units = units(&Usage { audio_seconds: 1, input_characters: 1, ..Usage::new(1, 1) });
        self.calculator()
            .calculate(&PriceRequest::new(model, &units).with_provider_id(provider_id))
            .ok()
    }
}

fn units(usage: &Usage) -> genai_prices::Usage {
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
        (UsageKey::INPUT_CHARACTERS, usage.input_characters),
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
