//! Limits for each caller of an application: a bucket for each kind of call, and AI tokens by the day.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tokenweir_core::{
    Headers, Headroom, Length, Period, RuleSpec, Span, Window, Windows, Worth, address_key,
    user_key,
};

use crate::key::{Key, with_key};
use crate::sharded::Sharded;
use crate::{Limiter, LimiterOptions, Quota, Throttled};

/// A kind of call, with a bucket of its own for each caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    /// Every API request.
    Api,
    /// Database writes.
    DbWrite,
    /// AI calls: chat, images, embeddings.
    Ai,
    /// Warehouse queries.
    Warehouse,
    /// File uploads.
    Upload,
}

impl Category {
    /// Every category.
    pub const ALL: [Self; 5] = [Self::Api, Self::DbWrite, Self::Ai, Self::Warehouse, Self::Upload];

    /// Its name in rules and requests.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::DbWrite => "db_write",
            Self::Ai => "ai",
            Self::Warehouse => "warehouse",
            Self::Upload => "upload",
        }
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The key of a caller: that of the user if one is signed in, and otherwise that of the address.
pub fn caller_key(user_id: Option<&str>, address: IpAddr) -> String {
    user_id.filter(|id| !id.is_empty()).map_or_else(|| address_key(address), user_key)
}

/// What each caller may do. Zero or less means unlimited, which is the default.
///
/// This is also the `ratelimit` section of the server's config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CallerLimits {
    /// Allows everything, and counts nothing.
    pub disabled: bool,
    /// For [`Category::Api`].
    pub api_per_minute: i64,
    /// For [`Category::DbWrite`].
    pub db_writes_per_minute: i64,
    /// For [`Category::Ai`].
    pub ai_per_minute: i64,
    /// For [`Category::Warehouse`].
    pub warehouse_per_minute: i64,
    /// For [`Category::Upload`].
    pub uploads_per_minute: i64,
    /// AI tokens from one midnight UTC to the next.
    pub ai_tokens_per_day: i64,
}

impl CallerLimits {
    /// The calls a minute that are enforced for a category.
    pub fn per_minute(&self, category: Category) -> Option<u64> {
        self.enforced(match category {
            Category::Api => self.api_per_minute,
            Category::DbWrite => self.db_writes_per_minute,
            Category::Ai => self.ai_per_minute,
            Category::Warehouse => self.warehouse_per_minute,
            Category::Upload => self.uploads_per_minute,
        })
    }

    /// The AI tokens a day that are enforced.
    pub fn tokens_per_day(&self) -> Option<u64> {
        self.enforced(self.ai_tokens_per_day)
    }

    /// The same limits as category rules, which a service saves and shares.
    pub fn rules(&self) -> Vec<RuleSpec> {
        let rule = |category: Category, period, window| {
            RuleSpec::category(category.as_str()).per(period).window(window)
        };
        let buckets = Category::ALL.into_iter().filter_map(|category| {
            let limit = self.per_minute(category)?;
            Some(rule(category, Period::MINUTE, Window::Bucket).max_requests(limit))
        });
        let daily = rule(Category::Ai, Period::DAY, Window::Calendar);
        buckets.chain(self.tokens_per_day().map(|budget| daily.max_tokens(budget))).collect()
    }

    fn enforced(&self, limit: i64) -> Option<u64> {
        u64::try_from(limit).ok().filter(|limit| *limit > 0 && !self.disabled)
    }
}

/// Enforces [`CallerLimits`] in this process's memory. Threads may share it.
///
/// A caller may take a whole minute's calls at once, and then goes on at the sustained rate. With
/// N processes a caller gets up to N times the limits; a `Service` holds one limit across them.
///
/// ```
/// use tokenweir::{CallerLimiter, CallerLimits, Category, user_key};
///
/// let limits = CallerLimits { ai_per_minute: 20, ai_tokens_per_day: 1_000, ..Default::default() };
/// let limiter = CallerLimiter::new(limits);
/// let caller = user_key("42");
///
/// limiter.allow(Category::Ai, &caller)?;
/// limiter.check_tokens(&caller)?;
/// limiter.add_tokens(&caller, 350);
/// # Ok::<(), tokenweir::Throttled>(())
/// ```
#[derive(Debug)]
pub struct CallerLimiter {
    limits: CallerLimits,
    buckets: [Option<Limiter<Key>>; Category::ALL.len()],
    tokens: Sharded<Key, Windows<u64>>,
}

/// One caller's AI tokens on the present day.
struct TokenDay {
    used: u64,
    time_left: Length,
}

impl CallerLimiter {
    /// A limiter on the system's clock.
    pub fn new(limits: CallerLimits) -> Self {
        Self::with_options(limits, LimiterOptions::default())
    }

    /// A limiter with another clock, or another bound on the keys of each category and of the budget.
    pub fn with_options(limits: CallerLimits, options: LimiterOptions) -> Self {
        let buckets = Category::ALL.map(|category| {
            let quota = Quota::per_minute(limits.per_minute(category)?);
            Some(Limiter::with_options(quota, options.clone()))
        });
        Self { limits, buckets, tokens: Sharded::new(options.clock, options.max_keys, Length::DAY) }
    }

    /// False if the limits are disabled.
    pub fn enabled(&self) -> bool {
        !self.limits.disabled
    }

    /// The calls a minute that are enforced for a category.
    pub fn limit(&self, category: Category) -> Option<u64> {
        self.limits.per_minute(category)
    }

    /// Takes one call from the caller's bucket for this category.
    #[inline]
    pub fn allow(&self, category: Category, key: &str) -> Result<(), Throttled> {
        let Some(buckets) = &self.buckets[category as usize] else { return Ok(()) };
        with_key!(key => buckets.take(key, 1))
    }

    /// How many calls the caller could make now, if the category is limited.
    pub fn remaining(&self, category: Category, key: &str) -> Option<u64> {
        self.headroom(category, key).map(|headroom| headroom.remaining)
    }

    /// What the caller has left of this category's calls and, for [`Category::Ai`], of tokens.
    pub fn headers(&self, category: Category, key: &str) -> Headers {
        let budget = self.limits.tokens_per_day().filter(|_| category == Category::Ai);
        Headers {
            requests: self.headroom(category, key),
            tokens: budget.map(|budget| {
                let today = self.spend(key, 0);
                Headroom::new(budget, budget.saturating_sub(today.used), today.time_left.as_nanos())
            }),
        }
    }

    /// How many callers have a bucket for this category that is not full.
    pub fn tracked(&self, category: Category) -> usize {
        self.buckets[category as usize].as_ref().map_or(0, Limiter::tracked)
    }

    /// Whether the caller has AI tokens left today. If not, the wait is until midnight UTC.
    pub fn check_tokens(&self, key: &str) -> Result<(), Throttled> {
        let Some(budget) = self.limits.tokens_per_day() else { return Ok(()) };
        let today = self.spend(key, 0);
        if today.used < budget {
            Ok(())
        } else {
            Err(Throttled::RetryAfter(today.time_left.into()))
        }
    }

    /// Counts AI tokens that the caller has used, even past the budget.
    pub fn add_tokens(&self, key: &str, tokens: u64) {
        if self.enabled() {
            self.spend(key, tokens);
        }
    }

    /// The AI tokens that the caller has used today.
    pub fn tokens_used(&self, key: &str) -> u64 {
        self.spend(key, 0).used
    }

    fn headroom(&self, category: Category, key: &str) -> Option<Headroom> {
        let buckets = self.buckets[category as usize].as_ref()?;
        Some(with_key!(key => buckets.headroom_of(key)))
    }

    /// Adds tokens to the caller's day. Adding none only reads it.
    fn spend(&self, key: &str, tokens: u64) -> TokenDay {
        let worth = |days: &Windows<u64>, now| {
            let used =
                if days.start < Span::aligned(now, Length::DAY).start { 0 } else { days.current };
            Worth::of_use(used, self.limits.tokens_per_day().unwrap_or(u64::MAX))
        };
        let add = |days: &mut Windows<u64>, now| {
            let today = Span::aligned(now, Length::DAY);
            // A thread that read the clock just before midnight must not turn the day back.
            if days.start < today.start {
                days.roll(&today);
            }
            days.current = days.current.saturating_add(tokens);
            TokenDay { used: days.current, time_left: today.end.since(now) }
        };
        with_key!(key => self.tokens.update(key, worth, add))
    }
}
