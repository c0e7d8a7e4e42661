//! Prices the usual call with a few multiplications.
//!
//! The table takes microseconds and several allocations for each answer, and does not show its
//! rates. So they are read off its answers to a few sample calls, and then serve many real ones.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use super::NANOS_PER_DOLLAR;
use super::price::{DOLLARS_MAX, MILLION, Rates, whole_nanos};
use super::table::{Listing, PriceTable, ULTRAFAST, has_premium};
use crate::{Report, Usage};

/// More input than any model takes.
const INPUT_TOKENS_MAX: u64 = 1 << 24;

/// A model's rates for plain and cached text, from [`Prices::flat_price`](super::Prices::flat_price).
#[derive(Debug, Clone, Copy)]
pub struct FlatPrice {
    rates: Rates,
    /// Millionths of a nano-dollar to add before rounding down: a fee for each request, and what
    /// makes the rounding go up or to the nearest.
    addend: u64,
    /// Longer input may be dearer. Your own prices have no such bound, and price no other details.
    listed_up_to: Option<u64>,
    /// Whether these rates go before a cost that the answer states.
    is_override: bool,
}

impl FlatPrice {
    pub(super) fn own(rates: Rates) -> Self {
        Self { is_override: true, ..Self::fallback(rates) }
    }

    pub(super) fn fallback(rates: Rates) -> Self {
        Self { rates, addend: MILLION - 1, listed_up_to: None, is_override: false }
    }

    pub(super) fn listed(
        table: &PriceTable,
        listing: &Listing,
        tier: Option<&str>,
        period: RangeInclusive<SystemTime>,
    ) -> Option<Self> {
        if tier == Some(ULTRAFAST) {
            return None;
        }
        let at_start = Sampler { table, listing, tier, at: *period.start() };
        let at_end = Sampler { at: *period.end(), ..at_start };
        let rates = at_start.rates(1)?;
        let fee = at_start.fee()?;
        let mut up_to = INPUT_TOKENS_MAX;
        while up_to > 1 && at_start.plain_rates(up_to)? != [rates.input, rates.output] {
            up_to /= 2;
        }
        let is_steady = at_end.rates(up_to)? == rates && at_end.fee()? == fee;
        let addend = fee.checked_add(MILLION / 2)?;
        is_steady.then_some(Self { rates, addend, listed_up_to: Some(up_to), is_override: false })
    }

    /// Nano-dollars, unless the report has something that these rates do not price.
    #[inline]
    pub fn cost_of_report(&self, report: &Report) -> Option<u64> {
        if report.stated_cost.is_some() && !self.is_override {
            return report.stated_cost;
        }
        let is_usual = report.delegated.is_empty() && !has_premium(report);
        self.cost(&report.usage).filter(|_| is_usual)
    }

    /// Nano-dollars, unless the usage has something that these rates do not price.
    #[inline(always)]
    pub fn cost(&self, usage: &Usage) -> Option<u64> {
        self.cost_of_text(usage).filter(|_| self.listed_up_to.is_none() || is_text(usage))
    }

    /// Like [`cost`](Self::cost), for usage that is known to have no details but its cache reads.
    #[inline(always)]
    pub fn cost_of_text(&self, usage: &Usage) -> Option<u64> {
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        if self.listed_up_to.is_some_and(|up_to| !(cached..=up_to).contains(&usage.input_tokens)) {
            return None;
        }
        Some(whole_nanos(self.rates.millionths(usage) + u128::from(self.addend)))
    }
}

/// Whether the usage is of text alone, with details that fit their totals.
#[inline(always)]
fn is_text(usage: &Usage) -> bool {
    let text = Usage {
        cache_read_tokens: usage.cache_read_tokens,
        cache_write_tokens: usage.cache_write_tokens,
        cache_write_1h_tokens: usage.cache_write_1h_tokens.min(usage.cache_write_tokens),
        reasoning_tokens: usage.reasoning_tokens.min(usage.output_tokens),
        ..Usage::new(usage.input_tokens, usage.output_tokens)
    };
    text == *usage
}

/// Asks the table about one model, tier and moment.
#[derive(Clone, Copy)]
struct Sampler<'a> {
    table: &'a PriceTable,
    listing: &'a Listing,
    tier: Option<&'a str>,
    at: SystemTime,
}

impl Sampler<'_> {
    /// The rates of calls with so much input. There are none if reasoning has one of its own.
    fn rates(&self, input_tokens: u64) -> Option<Rates> {
        let plain = Usage::new(input_tokens, 1);
        let read = Usage { cache_read_tokens: input_tokens, reasoning_tokens: 1, ..plain };
        let written = Usage { cache_write_tokens: input_tokens, ..plain };
        let written_1h = Usage { cache_write_1h_tokens: input_tokens, ..written };
        let [input, output] = self.sample(&plain)?;
        let [cache_read, reasoning] = self.sample(&read)?;
        let [cache_write, _] = self.sample(&written)?;
        let [cache_write_1h, _] = self.sample(&written_1h)?;
        let rates = Rates { input, output, cache_read, cache_write, cache_write_1h };
        (reasoning == output).then_some(rates)
    }

    fn plain_rates(&self, input_tokens: u64) -> Option<[u64; 2]> {
        self.sample(&Usage::new(input_tokens, 1))
    }

    /// What a call with no tokens costs, in millionths of a nano-dollar.
    fn fee(&self) -> Option<u64> {
        let price = self.table.calculate(self.listing, &Usage::default(), self.tier, self.at)?;
        millionths(price.total_price)
    }

    /// What a token of the sample's input costs, and its one token of output.
    fn sample(&self, usage: &Usage) -> Option<[u64; 2]> {
        let price = self.table.calculate(self.listing, usage, self.tier, self.at)?;
        let input = millionths(price.input_price / usage.input_tokens as f64)?;
        Some([input, millionths(price.output_price)?])
    }
}

/// Dollars in millionths of a nano-dollar, unless they are too many or too fine to count so.
fn millionths(dollars: f64) -> Option<u64> {
    let exact = dollars * (NANOS_PER_DOLLAR * MILLION) as f64;
    let is_whole = (exact - exact.round()).abs() < 0.01;
    (is_whole && dollars * MILLION as f64 <= DOLLARS_MAX).then_some(exact.round() as u64)
}
