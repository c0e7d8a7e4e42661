//! `Limiter::allow` on keys that are not texts, and on keys that are all new, beside governor.

use std::hash::Hash;
use std::hint::black_box;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::Instant;

use fastrand::Rng;
use governor::{DefaultKeyedRateLimiter, RateLimiter};
use tokenweir::{Limiter, Quota};

use crate::measure::{DRAWS, median, race, table};

/// With so slow a refill no key becomes idle, and with so large a burst none is refused.
const PER_HOUR: NonZeroU32 = NonZeroU32::new(100).unwrap();
const BURST: NonZeroU32 = NonZeroU32::new(100_000_000).unwrap();

pub fn compare() {
    let columns = ["Key", "Keys", "Known", "governor", "Ratio", "All new", "governor", "Ratio"];
    table("`Limiter::allow`, in nanoseconds a call", &columns);
    rows("Integer", |random| random.u64(..));
    rows("IPv4 address", |random| IpAddr::V4(random.u32(..).into()));
    rows("IPv6 address", |random| IpAddr::V6(Ipv6Addr::from_bits(random.u128(..))));
    rows("UUID", |random| random.u128(..).to_le_bytes());

    table("Two million new keys, of which half evict another", &["Key", "`allow`", "governor"]);
    flood("Integer", |random| random.u64(..));
    flood("Text", |random| format!("user-{}", random.u64(..)));
}

fn rows<K: Hash + Eq + Clone + Send + Sync>(name: &str, make: fn(&mut Rng) -> K) {
    for count in [5_000, 50_000, 500_000] {
        let mut random = Rng::with_seed(count as u64);
        let keys: Vec<_> = (0..count).map(|_| make(&mut random)).collect();
        let cells = [known(&keys, &mut random), all_new(&keys)]
            .map(|[ours, peer]| format!("{ours:.1} | {peer:.1} | {:.2}×", peer / ours));
        println!("| {name} | {count} | {} |", cells.join(" | "));
    }
}

fn flood<K: Hash + Eq + Clone>(name: &str, make: fn(&mut Rng) -> K) {
    let mut random = Rng::with_seed(1);
    let keys: Vec<_> = (0..2_000_000).map(|_| make(&mut random)).collect();
    let [ours, peer] = all_new(&keys);
    println!("| {name} | {ours:.0} | {peer:.0} |");
}

fn limiters<K: Hash + Eq + Clone>() -> (Limiter<K>, DefaultKeyedRateLimiter<K>) {
    let ours = Limiter::new(Quota::per_hour(PER_HOUR.get().into()).burst(BURST.get().into()));
    (ours, RateLimiter::keyed(governor::Quota::per_hour(PER_HOUR).allow_burst(BURST)))
}

fn known<K: Hash + Eq + Clone + Send + Sync>(keys: &[K], random: &mut Rng) -> [f64; 2] {
    let (ours, peer) = limiters::<K>();
    let ours = |keys: &[K]| keys.iter().for_each(|key| assert!(black_box(ours.allow(key)).is_ok()));
    let peer =
        |keys: &[K]| keys.iter().for_each(|key| assert!(black_box(peer.check_key(key)).is_ok()));
    ours(keys);
    peer(keys);
    let draws = (4 * keys.len()).next_multiple_of(DRAWS);
    let drawn: Vec<_> = (0..draws).map(|_| keys[random.usize(..keys.len())].clone()).collect();
    race(&drawn, 1, [&ours, &peer])
}

/// Fills empty limiters.
fn all_new<K: Hash + Eq + Clone>(keys: &[K]) -> [f64; 2] {
    let (mut our_times, mut peer_times) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        let (ours, peer) = limiters::<K>();
        our_times.push(time_each(keys, |key| ours.allow(key).is_ok()));
        peer_times.push(time_each(keys, |key| peer.check_key(key).is_ok()));
    }
    [our_times, peer_times].map(median)
}

fn time_each<K>(keys: &[K], allow: impl Fn(&K) -> bool) -> f64 {
    let began = Instant::now();
    assert!(keys.iter().all(allow));
    began.elapsed().as_nanos() as f64 / keys.len() as f64
}
