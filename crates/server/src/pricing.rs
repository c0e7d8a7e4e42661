//! Puts a price on estimates and on usage, for the API, the proxy and replay.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use tokenweir::{Estimate, Nanos, Subjects, Usage};
use tokenweir_usage::{NoPrice, Prices, Provider, Report};

/// The config's prices, over the built-in table.
#[derive(Debug)]
pub struct PriceList {
    prices: Prices,
    /// By provider name in lower case. A URL tells whose prices a provider of any name charges.
    urls: HashMap<String, String>,
}

impl PriceList {
    pub fn new(prices: Prices, urls: impl IntoIterator<Item = (String, String)>) -> Self {
        let urls = urls.into_iter().map(|(name, url)| (name.to_lowercase(), url)).collect();
        Self { prices, urls }
    }

    /// Prices calls that are made at this moment.
    pub fn at(&self, moment: Nanos) -> Pricing<'_> {
        Pricing { list: Some(self), moment }
    }

    /// Decodes the built-in table now, so that no request waits for it.
    pub fn warm_up(&self) {
        self.prices.warm_up();
    }

    fn cost(&self, subjects: &Subjects, report: &Report, at: SystemTime) -> Result<u64, NoPrice> {
        let (name, model) = match (subjects.provider.trim(), subjects.model.trim().split_once('/'))
        {
            ("", Some(prefixed)) => prefixed,
            (name, Some((prefix, model))) if prefix.eq_ignore_ascii_case(name) => (name, model),
            (name, _) => (name, subjects.model.trim()),
        };
        let url = self.urls.get(&name.to_lowercase()).map_or("", String::as_str);
        self.prices.cost(Provider { name, url }, model, report, at)
    }
}

/// Prices the calls of one moment, by the provider and model of their subjects.
#[derive(Clone, Copy, Debug)]
pub struct Pricing<'a> {
    list: Option<&'a PriceList>,
    moment: Nanos,
}

impl Pricing<'_> {
    /// Looks nothing up and prices everything at zero, for when no rule caps cost.
    pub const OFF: Self = Self { list: None, moment: 0 };

    /// What to hold for one request. A model with no price is marked so, for cost rules to refuse.
    /// A request that names no model holds no money, as its cost may be reported when it settles.
    pub fn estimate(
        self,
        subjects: &Subjects,
        input_tokens: u64,
        max_output_tokens: u64,
    ) -> Estimate {
        let free = Estimate { input_tokens, max_output_tokens, ..Estimate::default() };
        if self.list.is_none() {
            return free;
        }
        let cost =
            |output| self.cost(subjects, &tokenweir_usage::Usage::new(input_tokens, output).into());
        match (cost(0), cost(max_output_tokens)) {
            (Ok(input), Ok(most)) => Estimate {
                input_cost: Some(input),
                max_output_cost: most.saturating_sub(input),
                ..free
            },
            _ if subjects.model.is_empty() => free,
            _ => Estimate { input_cost: None, ..free },
        }
    }

    /// The nano-dollars that a call cost.
    pub fn cost(self, subjects: &Subjects, report: &Report) -> Result<u64, NoPrice> {
        let at = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.moment);
        self.list.map_or(Ok(0), |list| list.cost(subjects, report, at))
    }

    /// What to settle with. A model with no price costs nothing, since no cost rule admitted it.
    pub fn usage(self, subjects: &Subjects, report: &Report) -> Usage {
        tokens(report).costing(self.cost(subjects, report).unwrap_or(0))
    }
}

/// A report's counts as the limiter takes them, at no cost.
pub fn tokens(report: &Report) -> Usage {
    let counts = &report.usage;
    let usage = Usage::tokens(counts.input_tokens, counts.output_tokens);
    Usage { cached_tokens: counts.cache_read_tokens, ..usage }
}
