//! The one answer to "what does this call cost?".
//!
//! A [`Service`](crate::Service) prices every call, whether or not a rule caps cost. The first of
//! these applies:
//!
//! 1. The cost that the caller states, with `Request::cost` or `Usage::costing`.
//! 2. What the service's [`Prices`] give: your own price, the cost that a [`Report`] states, the
//!    table's price, a [guess](PriceGuess) from the model's relatives, or your fallback.
//! 3. For usage, the rates that its request's stated cost implies.
//!
//! Tokens with none of these cost nothing where no rule caps cost. Under a cost rule a request
//! for them is refused. Once they are spent it is too late for that, so they are charged
//! [`LAST_RESORT`].
//!
//! ```
//! use tokenweir::pricing::{Price, Prices};
//! # use tokenweir::{Options, Service, Subjects, Usage, store};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let service = Service::new(store::open("memory").await?, Options::default()).await?;
//! let mut prices = Prices::default();
//! prices.add_override("llama-*", Price::new(0.2, 0.6))?;
//! service.set_prices(prices);
//!
//! let llama = Subjects::default().model("llama-70b");
//! assert_eq!(service.price(llama, Usage::tokens(1_000, 500)).cost, 500_000);
//! # Ok(()) }
//! ```

mod bill;
mod cache;
mod guesses;
mod quote;
mod tariff;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::RwLock;
use tokenweir_core::{InputError, MAX_NAME_BYTES, Subjects, Time, Usage};
use tokenweir_usage::NoPrice;
pub use tokenweir_usage::{Price, PriceError, PriceTable, Prices, Report};

pub use bill::Bill;
use bill::Cost;
use guesses::Guesses;
pub use guesses::PriceGuess;
#[doc(hidden)]
pub use quote::Quote;
use tariff::{Tariff, TariffKey};

/// What tokens with no price are charged under a cost rule, once they can no longer be refused.
/// It is dearer than nearly any model, so that a budget errs on the safe side.
pub const LAST_RESORT: Price =
    Price { input: 15.0, output: 75.0, cache_read: None, cache_write: None, cache_write_1h: None };

/// The edition of prices in which nothing has been set.
const BUILT_IN: u64 = 0;

/// The prices in force. A `Service` has one, and so can a program that drives a bare ledger.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Pricer {
    /// Tells these prices from all others in the process, in each thread's cache.
    edition: AtomicU64,
    prices: RwLock<Arc<Prices>>,
    guesses: Guesses,
    has_warned_of_last_resort: AtomicBool,
}

impl Pricer {
    /// Puts other prices in force.
    pub fn set(&self, prices: Arc<Prices>) {
        static NEXT_EDITION: AtomicU64 = AtomicU64::new(BUILT_IN + 1);
        self.guesses.keep_those_of(&prices);
        let mut in_force = self.prices.write();
        let edition = match prices.is_built_in() {
            true => BUILT_IN,
            false => NEXT_EDITION.fetch_add(1, Relaxed),
        };
        self.edition.store(edition, Relaxed);
        *in_force = prices;
    }

    /// The bill of a call that has no [`Quote`], with its cost. `None` if it has no price.
    #[inline]
    pub fn price<'a>(
        &self,
        subjects: &Subjects<'_>,
        bill: &Bill<'a>,
        now: Time,
    ) -> Option<Bill<'a>> {
        let mut bill = *bill;
        let has_price = !bill.needs_price()
            || bill.set_cost(self.cost_as_served(subjects.provider, subjects.model, &bill, now));
        has_price.then_some(bill)
    }

    /// The models that have been charged at a guess, the earliest first.
    pub(crate) fn guesses(&self) -> Vec<PriceGuess> {
        self.guesses.list()
    }

    /// Prices a bill that may name another model than was asked for, or a tier.
    fn cost_as_served(
        &self,
        provider: &str,
        asked: &str,
        bill: &Bill<'_>,
        now: Time,
    ) -> Option<Cost> {
        let tariff = self.tariff(TariffKey::of_bill(provider, asked, bill), now);
        tariff.and_then(|tariff| self.cost_by(&tariff, bill, now)).or_else(|| bill.stated_cost())
    }

    #[inline(always)]
    fn cost_by(&self, tariff: &Tariff, bill: &Bill<'_>, now: Time) -> Option<Cost> {
        let amount = tariff.cost(bill, now)?;
        let is_guess = tariff.may_guess(bill) && self.note_guesses(tariff, bill);
        Some(Cost { amount, is_guess })
    }

    /// Returns whether the bill's cost rests on any guess.
    #[cold]
    fn note_guesses(&self, tariff: &Tariff, bill: &Bill<'_>) -> bool {
        let (provider, _) = tariff.key().target();
        let guesses = tariff.guesses(bill);
        for guess in &guesses {
            self.guesses.note(provider.name, guess);
        }
        !guesses.is_empty()
    }

    /// Prices tokens that have no price, that a cost rule counts, and that have been spent.
    #[cold]
    pub(crate) fn at_last_resort(&self, usage: Usage) -> Usage {
        if !self.has_warned_of_last_resort.swap(true, Relaxed) {
            tracing::warn!(
                "tokens with no price were spent under a cost limit, and are charged ${} a million \
                 in and ${} out; name a model that has a price, state the cost, or set a fallback \
                 price",
                LAST_RESORT.input,
                LAST_RESORT.output
            );
        }
        // A dollar for a million tokens is a thousand nano-dollars for one.
        let cost = |tokens: u64, dollars: f64| tokens.saturating_mul((dollars * 1e3) as u64);
        let input = cost(usage.input_tokens, LAST_RESORT.input);
        let output = cost(usage.output_tokens, LAST_RESORT.output);
        usage.costing(input.saturating_add(output))
    }

    /// `None` stands for a call that can have no price, and that is not worth a look-up.
    #[inline(always)]
    fn tariff(&self, key: TariffKey<'_>, now: Time) -> Option<Arc<Tariff>> {
        let edition = self.edition.load(Relaxed);
        if edition == BUILT_IN && key.model.is_empty() && key.served.is_empty() {
            return None;
        }
        cache::find(edition, key, now).or_else(|| self.new_tariff(key, now))
    }

    #[cold]
    fn new_tariff(&self, key: TariffKey<'_>, now: Time) -> Option<Arc<Tariff>> {
        // Admission refuses such names.
        if key.provider.len().max(key.model.len()) > MAX_NAME_BYTES {
            return None;
        }
        let in_force = self.prices.read();
        let edition = self.edition.load(Relaxed);
        let prices = Arc::clone(&in_force);
        drop(in_force);
        let tariff = Arc::new(Tariff::new(prices, edition, key, now));
        cache::keep(&tariff, now);
        Some(tariff)
    }
}

/// Refuses usage that a cost rule counts, and that has no price.
pub(crate) fn cost_is_needed(model: &str) -> InputError {
    let cause = match model {
        "" => "no model is named".to_owned(),
        model => NoPrice { model: model.chars().take(MAX_NAME_BYTES).collect() }.to_string(),
    };
    InputError::new("cost", format!("is needed, since a cost limit applies and {cause}"))
}
