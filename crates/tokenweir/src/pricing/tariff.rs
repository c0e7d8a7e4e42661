//! One model's price, looked up once for many calls.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokenweir_core::{Length, ModelName, Money, Span, Time, Usage};
use tokenweir_usage::{FlatPrice, Guess, Prices, Provider, Report};

use super::Bill;

/// Listed prices change with the date or the time of day, which is on a quarter hour in any zone.
const PERIOD: Length = Length::seconds(900);

/// All the names that a call's rates depend on, as the caller spells them. Any may be empty.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TariffKey<'a> {
    pub provider: &'a str,
    pub model: &'a str,
    /// The model that the answer names.
    pub served: &'a str,
    pub tier: &'a str,
}

impl<'a> TariffKey<'a> {
    #[inline]
    pub fn of_bill(provider: &'a str, asked: &'a str, bill: &Bill<'a>) -> Self {
        let model = if bill.model.is_empty() { asked } else { bill.model };
        let mut key = Self { provider, model, ..Self::default() };
        if let Some(report) = bill.report {
            key.served = report.model.as_deref().unwrap_or_default();
            key.tier = report.service_tier.as_deref().unwrap_or_default();
        }
        key
    }

    #[inline(always)]
    pub fn names(self) -> [&'a str; 4] {
        [self.provider, self.model, self.served, self.tier]
    }

    /// The provider, and the model without the provider's name before it.
    pub fn target(self) -> (Provider<'a>, &'a str) {
        let name = ModelName::new(self.provider.trim(), self.model.trim());
        (Provider::named(name.provider), name.model)
    }
}

/// What the calls with one [`TariffKey`] cost during one period, if they have a price.
#[derive(Debug)]
pub(super) struct Tariff {
    pub edition: u64,
    pub period: Range<Time>,
    names: [Box<str>; 4],
    /// Prices the usual call.
    flat: Option<FlatPrice>,
    /// Prices any other, more slowly. It is `None` if the model has no price.
    prices: Option<Arc<Prices>>,
    /// Whether the model takes the price of a relative.
    pub is_guess: bool,
    /// Whether every rate of the model is zero.
    pub is_free: bool,
}

impl Tariff {
    pub fn new(prices: Arc<Prices>, edition: u64, key: TariffKey<'_>, now: Time) -> Self {
        let span = Span::aligned(now, PERIOD);
        let period = span.start..span.end;
        let moments = system_time(period.start)..=system_time(period.end - Length::NANOSECOND);
        let (provider, model) = key.target();
        let served = Some(key.served).filter(|served| !served.is_empty());
        let tier = Some(key.tier).filter(|tier| !tier.is_empty());
        let flat = prices.flat_price(provider, model, served, tier, moments);
        let has_price = prices.has_price(provider, model) || prices.has_price(provider, key.served);
        let plain = Report { model: served.map(str::to_owned), ..Report::default() };
        let is_guess = !prices.guesses(provider, model, &plain).is_empty();
        let is_free = prices.is_free(provider, model);
        let prices = has_price.then_some(prices);
        let names = key.names().map(Box::from);
        Self { edition, period, names, flat, prices, is_guess, is_free }
    }

    /// Whether [`guesses`](Self::guesses) is worth asking. A tool's model may be a guess too.
    #[inline(always)]
    pub fn may_guess(&self, bill: &Bill<'_>) -> bool {
        self.is_guess || bill.report.is_some_and(|report| !report.delegated.is_empty())
    }

    /// The guesses on which the cost of a bill with this tariff's key rests.
    pub fn guesses(&self, bill: &Bill<'_>) -> Vec<Guess> {
        let Some(prices) = &self.prices else { return Vec::new() };
        let (provider, model) = self.key().target();
        prices.guesses(provider, model, bill.report.unwrap_or(&Report::default()))
    }

    #[inline(always)]
    pub fn key(&self) -> TariffKey<'_> {
        let [provider, model, served, tier] = &self.names;
        TariffKey { provider, model, served, tier }
    }

    /// The cost of a bill that has this tariff's key.
    #[inline(always)]
    pub fn cost(&self, bill: &Bill<'_>, now: Time) -> Option<Money> {
        match bill.report {
            Some(report) => self.cost_of_report(report, now),
            None => self.cost_of_tokens(&bill.usage, now),
        }
    }

    #[inline(always)]
    pub fn cost_of_tokens(&self, usage: &Usage, now: Time) -> Option<Money> {
        let Usage { input_tokens, cached_tokens, output_tokens, .. } = *usage;
        let text = counts(input_tokens, cached_tokens, output_tokens);
        match self.flat.as_ref().and_then(|flat| flat.cost_of_text(&text)) {
            Some(nanos) => Some(Money::from_nanos(nanos)),
            None if self.prices.is_none() => None,
            None => self.look_up_tokens(input_tokens, cached_tokens, output_tokens, now),
        }
    }

    fn cost_of_report(&self, report: &Report, now: Time) -> Option<Money> {
        let flat = self.flat.as_ref().and_then(|flat| flat.cost_of_report(report));
        flat.map(Money::from_nanos).or_else(|| self.look_up(report, now))
    }

    #[cold]
    #[inline(never)]
    fn look_up_tokens(&self, input: u64, cached: u64, output: u64, now: Time) -> Option<Money> {
        self.look_up(&counts(input, cached, output).into(), now)
    }

    fn look_up(&self, report: &Report, now: Time) -> Option<Money> {
        let (provider, model) = self.key().target();
        let nanos = self.prices.as_ref()?.cost(provider, model, report, system_time(now)).ok()?;
        Some(Money::from_nanos(nanos))
    }
}

#[inline(always)]
fn counts(input: u64, cached: u64, output: u64) -> tokenweir_usage::Usage {
    tokenweir_usage::Usage {
        cache_read_tokens: cached,
        ..tokenweir_usage::Usage::new(input, output)
    }
}

fn system_time(moment: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(moment.as_nanos())
}
