//! The fair order holds across instances. These tests print the figures of docs/queue.md.

use tokenweir::{Caps, Period, Priority, Request, RuleSpec, Subjects, Weight, Window};

use crate::traffic::*;
use crate::world::*;

/// A call of 256 output tokens at 42 ms each.
const CALL: f64 = 10.752;

fn slots(count: u64) -> RuleSpec {
    RuleSpec::user_path("/").per(Period::Concurrent).max_requests(count)
}

/// Traffic to each instance, in one record.
fn traffic_to<const N: usize>(instances: &[Instance; N]) -> [Traffic; N] {
    let traffic = Traffic::on(instances[0].service.clone());
    instances.each_ref().map(|instance| traffic.to(instance))
}

#[tokio::test(start_paused = true)]
async fn a_caller_on_one_instance_gets_as_many_slots_as_one_on_all_three() {
    let (_world, instances) = World::with::<3>([slots(20)]).await;
    let traffic = traffic_to(&instances);
    traffic.iter().for_each(|it| it.send_each_minute(patient("/heavy"), CALL, 90));
    traffic[0].send_each_minute(patient("/light"), CALL, 70);
    pass(240.0).await;
    let [heavy, light] = ["/heavy", "/light"].map(|who| traffic[0].slot_time(who, 40.0..240.0));
    assert_within(5.0, light, (heavy + light) / 2.0);
    assert_within(5.0, heavy + light, 20.0 * 200.0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_below_its_share_takes_the_next_slot_of_any_instance() {
    let (_world, instances) = World::with::<3>([slots(4)]).await;
    let [a, b, c] = traffic_to(&instances);
    for _ in 0..4 {
        b.send(patient("/heavy"), 4.0, 1).await;
        pass(1.0).await;
    }
    b.send(patient("/heavy"), 4.0, 50).await;
    c.send(patient("/heavy"), 4.0, 50).await;
    a.send_each_minute(patient("/light"), 1.0, 13);
    pass(40.0).await;
    let waits = Vec::from_iter(a.calls_of("/light").iter().map(Call::waited));
    assert!(waits.len() >= 8 && waits.iter().all(|wait| *wait < 3.0), "{waits:?}");
    assert_within(5.0, a.slot_time("/", 4.0..44.0), 4.0 * 40.0);
}

#[tokio::test(start_paused = true)]
async fn weights_hold_for_slots_among_callers_on_different_instances() {
    let rule =
        slots(12).weight("/b", Weight::new(2).unwrap()).weight("/c", Weight::new(3).unwrap());
    let (_world, instances) = World::with::<3>([rule]).await;
    let traffic = traffic_to(&instances);
    let callers = [("/a", 2.0), ("/b", 4.0), ("/c", 6.0)];
    for ((who, _), traffic) in callers.iter().zip(&traffic) {
        traffic.send_in_loops(patient(who), 2.0, 15);
    }
    pass(70.0).await;
    for (who, slots) in callers {
        assert_within(5.0, traffic[0].slot_time(who, 10.0..70.0), slots * 60.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_shared_by_caller_and_not_by_instance() {
    let rule = RuleSpec::user_path("/").per(Period::SECOND).window(Window::Bucket).max_requests(40);
    let (_world, instances) = World::with::<3>([rule]).await;
    let traffic = traffic_to(&instances);
    traffic.iter().for_each(|it| it.send_in_loops(patient("/heavy"), 0.0, 30));
    traffic[0].send_in_loops(patient("/light"), 0.0, 30);
    pass(25.0).await;
    for who in ["/heavy", "/light"] {
        assert_within(5.0, traffic[0].admitted(who, 5.0..25.0), 20.0 * 20.0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_where_nobody_waits_leaves_room_for_those_that_wait_elsewhere() {
    let (_world, instances) = World::with::<2>([slots(2)]).await;
    let [a, b] = traffic_to(&instances);
    a.send_in_loops(patient("/a"), 1.0, 2);
    pass(2.5).await;
    b.send(patient("/b"), 1.0, 1).await;
    b.send(patient("/a").max_wait(ms(60_000)), 1.0, 1).await;
    pass(5.0).await;
    assert_eq!(b.admitted("/b", 0.0..5.0), 1.0);
    assert_eq!(instances[1].stats().waiting, 0);
}

#[tokio::test(start_paused = true)]
async fn background_requests_give_way_to_ordinary_ones_on_another_instance() {
    let (_world, instances) = World::with::<2>([slots(2)]).await;
    let [a, b] = traffic_to(&instances);
    a.send(patient("/night").priority(Priority::Background), 1.0, 40).await;
    pass(2.5).await;
    b.send(patient("/day"), 1.0, 12).await;
    pass(15.0).await;
    let order = a.order();
    assert!(order.contains("yyyyyyyyyytt"), "{order}");
}

#[tokio::test(start_paused = true)]
async fn a_plan_with_more_slots_is_not_held_up_by_another_instances_line() {
    let mut rule = slots(3);
    rule.plans.insert("fast".into(), Caps { max_requests: Some(4), ..Caps::default() });
    let (_world, instances) = World::with::<2>([rule]).await;
    let [a, b] = traffic_to(&instances);
    a.send(patient("/a"), 30.0, 12).await;
    pass(4.0).await;
    let subjects = Subjects::user_path("/a").plan("fast");
    b.send(Request { subjects, ..patient("/") }, 1.0, 1).await;
    pass(0.5).await;
    assert_eq!(a.admitted("/a", 4.0..4.5), 1.0);
}

#[tokio::test(start_paused = true)]
async fn no_room_is_kept_for_long_for_the_requests_of_an_instance_that_has_died() {
    let rule = RuleSpec::user_path("/").per(Period::SECOND).window(Window::Bucket).max_requests(5);
    let (_world, instances) = World::with::<2>([rule]).await;
    let [a, b] = traffic_to(&instances);
    a.send(patient("/a"), 0.0, 200).await;
    b.send(patient("/b"), 0.0, 200).await;
    pass(5.0).await;
    let [_alive, dying] = instances;
    dying.crash();
    pass(15.0).await;
    assert_within(10.0, a.admitted("/a", 12.0..20.0), 5.0 * 8.0);
}
