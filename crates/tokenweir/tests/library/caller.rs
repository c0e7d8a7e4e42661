//! `CallerLimiter`: five buckets and a daily budget for each caller.

use std::sync::Arc;

use tokenweir::store::MemoryStore;
use tokenweir::{
    CallerLimiter, CallerLimits, Category, DEFAULT_MAX_KEYS, LimiterOptions, ManualClock, Service,
    Subjects, Throttled, Usage, caller_key,
};

use crate::support::*;

const LIMITS: CallerLimits = CallerLimits {
    disabled: false,
    api_per_minute: 60,
    db_writes_per_minute: 4,
    ai_per_minute: 3,
    warehouse_per_minute: 2,
    uploads_per_minute: 1,
    ai_tokens_per_day: 1_000,
};

fn limiter(limits: CallerLimits, max_keys: usize) -> (CallerLimiter, ManualClock) {
    let time = ManualClock::at(START);
    (CallerLimiter::with_options(limits, LimiterOptions { clock: time.clock(), max_keys }), time)
}

fn allowed(limiter: &CallerLimiter, category: Category, key: &str) -> usize {
    (0..100).filter(|_| limiter.allow(category, key).is_ok()).count()
}

#[test]
fn each_category_has_its_own_bucket_for_each_key() {
    let (limiter, _) = limiter(LIMITS, 10);
    let names = Category::ALL.map(Category::as_str);
    assert_eq!(names, ["api", "db_write", "ai", "warehouse", "upload"]);
    assert_eq!(Category::ALL.map(|category| limiter.limit(category).unwrap()), [60, 4, 3, 2, 1]);
    for key in ["u:1", "u:2"] {
        let passed = Category::ALL.map(|category| allowed(&limiter, category, key));
        assert_eq!(passed, [60, 4, 3, 2, 1]);
    }
}

#[test]
fn a_caller_bursts_a_minutes_worth_and_goes_on_at_the_sustained_rate() {
    let (limiter, time) = limiter(LIMITS, 10);
    let mut passed = allowed(&limiter, Category::Api, "u:1");
    assert_eq!(limiter.allow(Category::Api, "u:1"), Err(Throttled::RetryAfter(seconds(1.0))));
    for _ in 0..59 {
        time.advance(seconds(1.0));
        passed += allowed(&limiter, Category::Api, "u:1");
    }
    assert_eq!(passed, 119);
    time.advance(seconds(3_600.0));
    assert_eq!(limiter.remaining(Category::Api, "u:1"), Some(60));
}

#[test]
fn the_token_budget_comes_back_at_midnight_utc() {
    let (limiter, time) = limiter(LIMITS, 10);
    time.advance(seconds(23.0 * 3_600.0));
    limiter.add_tokens("u:1", 999);
    assert_eq!(limiter.check_tokens("u:1"), Ok(()));
    limiter.add_tokens("u:1", 1);
    assert_eq!(limiter.check_tokens("u:1"), Err(Throttled::RetryAfter(seconds(3_600.0))));
    limiter.add_tokens("u:1", 500);
    assert_eq!((limiter.tokens_used("u:1"), limiter.tokens_used("u:2")), (1_500, 0));
    time.advance(seconds(3_600.0));
    assert_eq!((limiter.check_tokens("u:1"), limiter.tokens_used("u:1")), (Ok(()), 0));
}

#[test]
fn disabled_limits_allow_everything_and_count_nothing() {
    assert!(CallerLimiter::new(LIMITS).enabled());
    let limiter = CallerLimiter::new(CallerLimits { disabled: true, ..LIMITS });
    limiter.add_tokens("u:1", 5_000);
    assert!(!limiter.enabled());
    assert_eq!(allowed(&limiter, Category::Upload, "u:1"), 100);
    assert_eq!((limiter.check_tokens("u:1"), limiter.tokens_used("u:1")), (Ok(()), 0));
    assert_eq!((limiter.limit(Category::Upload), limiter.tracked(Category::Upload)), (None, 0));
}

#[test]
fn zero_or_less_means_unlimited() {
    let limits = CallerLimits { ai_per_minute: -1, ai_tokens_per_day: -1, ..Default::default() };
    let (limiter, _) = limiter(limits, 10);
    limiter.add_tokens("u:1", 5_000);
    assert_eq!(Category::ALL.map(|category| allowed(&limiter, category, "u:1")), [100; 5]);
    assert_eq!((limiter.check_tokens("u:1"), limiter.tokens_used("u:1")), (Ok(()), 5_000));
    assert!(limits.rules().is_empty());
}

#[test]
fn refilled_buckets_are_forgotten() {
    let (limiter, time) = limiter(LIMITS, 1_000);
    (0..100).for_each(|user| limiter.allow(Category::Ai, &format!("u:{user}")).unwrap());
    limiter.allow(Category::Ai, "u:0").unwrap();
    assert_eq!((limiter.tracked(Category::Ai), limiter.tracked(Category::Api)), (100, 0));
    time.advance(seconds(20.0));
    assert_eq!(limiter.tracked(Category::Ai), 1);
}

#[test]
fn the_key_bound_holds_for_buckets_and_budgets_and_spares_the_exhausted() {
    assert_eq!((LimiterOptions::default().max_keys, DEFAULT_MAX_KEYS), (1 << 20, 1 << 20));
    let (limiter, _) = limiter(LIMITS, 10);
    allowed(&limiter, Category::Ai, "heavy");
    limiter.add_tokens("heavy", 1_000);
    let keys: Vec<_> = (0..500).map(|user| format!("u:{user}")).collect();
    for key in &keys {
        limiter.allow(Category::Ai, key).unwrap();
        limiter.add_tokens(key, 1);
    }
    assert_eq!(limiter.tracked(Category::Ai), 10);
    assert_eq!(keys.iter().map(|key| limiter.tokens_used(key)).sum::<u64>(), 9);
    assert!(limiter.allow(Category::Ai, "heavy").is_err());
    assert!(limiter.check_tokens("heavy").is_err());
}

#[test]
fn a_key_is_the_user_or_else_the_address() {
    let key = |user, address: &str| caller_key(user, address.parse().unwrap());
    assert_eq!(key(Some("42"), "192.0.2.1"), "u:42");
    assert_eq!(key(None, "192.0.2.1"), "ip:192.0.2.1");
    assert_eq!(key(Some(""), "::ffff:192.0.2.1"), "ip:192.0.2.1");
    assert_eq!(key(None, "2001:db8:0:1:2:3:4:5"), "ip:2001:db8:0:1::/64");
}

#[tokio::test(start_paused = true)]
async fn limits_from_a_config_become_category_rules() {
    let limits: CallerLimits =
        serde_norway::from_str("{ ai_per_minute: 3, ai_tokens_per_day: 1000 }").unwrap();
    let service = Service::new(Arc::new(MemoryStore::new()), options()).await.unwrap();
    service.replace_config_rules(limits.rules()).await.unwrap();
    let caller = |key| Subjects::default().category("ai", key);
    assert_eq!(passing(&service, caller("u:1"), 10), 3);
    assert_eq!(retry_seconds(&service, caller("u:1")), 20);
    service.record(caller("u:2"), Usage::tokens(1_000, 0)).unwrap();
    assert_eq!(retry_seconds(&service, caller("u:2")), 86_400);
}
