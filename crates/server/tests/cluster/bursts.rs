//! Four instances under a burst of four times the limit.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::fleet::{Fleet, acquire, count_at_once};
use crate::store::Store;

const INSTANCES: usize = 4;
const KINDS: [&str; 4] = ["sliding", "bucket", "tokens", "concurrency"];
const SPREADS: [Spread; 3] = [Spread::Even, Spread::One, Spread::OneThenOthers];
/// What each request holds and then uses under a token rule.
const TOKENS: usize = 10;
const UNBOUNDED: &str = "unbounded";

#[derive(Clone, Copy, Debug)]
enum Spread {
    Even,
    One,
    /// One instance gets the whole limit, and the others then get the rest of the burst.
    OneThenOthers,
}

struct Outcome {
    admitted: usize,
    took: Duration,
    slowest: Duration,
}

/// A rule with room for `limit` requests.
#[derive(Clone, Copy, Debug)]
struct Limit {
    kind: &'static str,
    limit: usize,
    tolerance: &'static str,
}

impl Limit {
    fn path(self) -> String {
        format!("/{}-{}-{}", self.kind, self.limit, self.tolerance.trim_end_matches('%'))
    }

    fn rule(self) -> Value {
        let mut rule = match self.kind {
            "tokens" => json!({ "period": "day", "max_tokens": self.limit * TOKENS }),
            "concurrency" => json!({ "period": "concurrent", "max_requests": self.limit }),
            window => json!({ "period": "day", "window": window, "max_requests": self.limit }),
        };
        rule["user_path"] = self.path().into();
        rule["per_child"] = true.into();
        rule["tolerance"] = self.tolerance.into();
        rule
    }

    async fn burst(self, fleet: &Fleet, child: &str, spread: Spread) -> Outcome {
        let slowest = Cell::new(Duration::ZERO);
        let path = format!("{}/{child}", self.path());
        let call = async |instance: usize| {
            let client = fleet.client(instance);
            let ask =
                json!({ "user_path": path, "input_tokens": 6, "max_output_tokens": TOKENS - 6 });
            let sent = Instant::now();
            let answer = acquire(client, ask).await;
            slowest.update(|slowest| slowest.max(sent.elapsed()));
            let Some(reservation) = answer else { return false };
            if self.kind == "tokens" {
                let used = json!({ "reservation": reservation, "input_tokens": 6, "output_tokens": TOKENS - 6 });
                client.post("settle", used).await.ok();
            }
            true
        };
        let began = Instant::now();
        let admitted = match spread {
            Spread::Even => count_at_once(4 * self.limit, call).await,
            Spread::One => count_at_once(4 * self.limit, async |_| call(0).await).await,
            Spread::OneThenOthers => {
                let others = async |turn| call(1 + turn % (INSTANCES - 1)).await;
                count_at_once(self.limit, async |_| call(0).await).await
                    + count_at_once(3 * self.limit, others).await
            }
        };
        Outcome { admitted, took: began.elapsed(), slowest: slowest.get() }
    }

    fn is_kept(self, Outcome { admitted, took, slowest }: Outcome) -> bool {
        // A request that cannot win its room within a second is told to come back.
        let least = if slowest < Duration::from_secs(1) { self.limit } else { 0 };
        let most = match self.tolerance {
            "0" => self.limit,
            "5%" => self.limit * 105 / 100,
            _ => INSTANCES * self.limit,
        };
        let refill = if self.kind == "bucket" { took.as_secs_f64() / 86_400.0 } else { 0.0 };
        (least..=most + (refill * self.limit as f64) as usize).contains(&admitted)
    }
}

/// Prints a table of Markdown with what passed, and fails if any limit was not kept.
async fn tabulate(store: &Store, limits: impl IntoIterator<Item = (usize, &'static str)>) {
    let of_each_kind = |(limit, tolerance)| KINDS.map(|kind| Limit { kind, limit, tolerance });
    let rows: Vec<_> = limits.into_iter().flat_map(of_each_kind).collect();
    let fleet = Fleet::start(store, INSTANCES, rows.iter().map(|row| row.rule()).collect());
    let (mut broken, mut healthy_bursts) = (Vec::new(), 0);
    println!("\n| Store | Rule | Limit | Tolerance | Even | All on one | One, then the others |");
    println!("|---|---|--:|---|--:|--:|--:|");
    for row in rows {
        let Limit { kind, limit, tolerance } = row;
        let mut line = format!("| {store} | {kind} | {limit} | {tolerance} |");
        for spread in SPREADS {
            let outcome =
                fleet.undisturbed(async |child| row.burst(&fleet, child, spread).await).await;
            healthy_bursts += usize::from(outcome.is_ok());
            let (cell, is_kept) = match outcome {
                Ok(outcome) => (outcome.admitted.to_string(), row.is_kept(outcome)),
                Err(Outcome { admitted, .. }) => (
                    format!("{admitted} (degraded)"),
                    admitted < 2 * limit || tolerance == UNBOUNDED,
                ),
            };
            line += &format!(" {cell} |");
            broken.extend((!is_kept).then(|| format!("{cell} passed {row:?}, {spread:?}")));
        }
        println!("{line}");
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(healthy_bursts > 0, "the store was too slow in every burst");
}

async fn the_whole_limit_passes_and_no_more_than_the_tolerance(store: Store) {
    tabulate(&store, [(10, "0"), (200, "5%")]).await;
}
on_every_store!(the_whole_limit_passes_and_no_more_than_the_tolerance);

fn at_each_tolerance(limit: usize) -> [(usize, &'static str); 3] {
    ["5%", "0", UNBOUNDED].map(|tolerance| (limit, tolerance))
}

async fn table_of_small_limits(store: Store) {
    tabulate(&store, [10, 200].into_iter().flat_map(at_each_tolerance)).await;
}
on_every_store!(
    #[ignore = "a measurement"]
    table_of_small_limits
);

async fn table_of_a_large_limit(store: Store) {
    tabulate(&store, at_each_tolerance(10_000)).await;
}
on_every_store!(
    #[ignore = "a measurement"]
    table_of_a_large_limit
);
