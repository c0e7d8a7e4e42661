//! The figures of docs/queue.md, which these tests print: 20 slots, and 42 ms an output token.

use crate::support::*;
use crate::traffic::*;

const SLOTS: u64 = 20;
const TOKEN: f64 = 0.042;
/// A call of 256 tokens in and 256 out.
const CALL: f64 = 256.0 * TOKEN;

#[tokio::test(start_paused = true)]
async fn one_caller_alone_keeps_every_slot_busy() {
    let traffic = Traffic::for_slots(SLOTS, "").await;
    traffic.send(patient("/a"), CALL, 700).await;
    pass(360.0).await;
    assert_within(1.0, traffic.slot_time("/a", 0.0..360.0), 360.0 * SLOTS as f64);
}

#[tokio::test(start_paused = true)]
async fn callers_below_their_share_hardly_wait_beside_one_above_it() {
    let traffic = Traffic::for_slots(SLOTS, "").await;
    for (who, rate) in [("/a", 15), ("/b", 30), ("/c", 90)] {
        traffic.send_each_minute(patient(who), CALL, rate);
    }
    pass(600.0).await;
    let mean_wait = |who| {
        let calls = traffic.calls_of(who);
        calls.iter().map(Call::waited).sum::<f64>() / calls.len() as f64
    };
    let [light, medium, heavy] = ["/a", "/b", "/c"].map(mean_wait);
    println!("mean waits: {light:.2} s, {medium:.2} s, {heavy:.2} s");
    assert!(light < 1.0 && medium < 1.0 && heavy > 50.0);
}

#[tokio::test(start_paused = true)]
async fn the_service_of_two_overloading_callers_never_drifts_apart() {
    let traffic = Traffic::for_slots(SLOTS, "").await;
    traffic.send_each_minute(patient("/a"), CALL, 90);
    traffic.send_each_minute(patient("/b"), CALL, 180);
    pass(360.0).await;
    // The input counts at admission, and each output token twice as it comes.
    let service = |who, until| {
        256.0 * traffic.admitted(who, 0.0..until) + 2.0 * traffic.slot_time(who, 0.0..until) / TOKEN
    };
    let moments = (0..=1_440).map(|step| f64::from(step) / 4.0);
    let widest =
        moments.map(|at| (service("/a", at) - service("/b", at)).abs()).fold(0.0, f64::max);
    println!("the widest gap: {widest:.0}");
    assert!(widest <= 7_858.0);
    assert!(service("/a", 360.0) > 200_000.0);
}

#[tokio::test(start_paused = true)]
async fn slots_are_shared_by_weight() {
    let traffic = Traffic::for_slots(SLOTS, "weights: { /2: 2, /3: 3, /4: 4 }").await;
    let callers = [("/1", 1.0), ("/2", 2.0), ("/3", 3.0), ("/4", 4.0)];
    for (who, _) in callers {
        traffic.send_each_minute(patient(who), CALL, 60);
    }
    pass(660.0).await;
    for (who, weight) in callers {
        let share = 600.0 * SLOTS as f64 * weight / 10.0;
        assert_within(2.0, traffic.slot_time(who, 60.0..660.0), share);
    }
}

#[tokio::test(start_paused = true)]
async fn short_calls_get_as_much_slot_time_as_long_ones() {
    let traffic = Traffic::for_slots(SLOTS, "").await;
    traffic.send_each_minute(patient("/short"), 64.0 * TOKEN, 300);
    traffic.send_each_minute(patient("/long"), 512.0 * TOKEN, 60);
    pass(660.0).await;
    for who in ["/short", "/long"] {
        assert_within(2.0, traffic.slot_time(who, 60.0..660.0), 600.0 * SLOTS as f64 / 2.0);
    }
}
