//! Thresholds that only the charges of two instances together reach.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tokenweir::events::{Event, Subscription};
use tokenweir::{Policy, RuleSpec, Subjects, Usage};

use crate::link::Cut;
use crate::seeds::{on_a_paused_clock, try_each};
use crate::world::*;

/// The children that any instance has told of.
#[derive(Default)]
struct Alerted {
    children: Arc<Mutex<BTreeSet<String>>>,
    subscriptions: Vec<Subscription>,
}

impl Alerted {
    fn listen_to(&mut self, instance: &Instance) {
        let children = self.children.clone();
        self.subscriptions.push(instance.subscribe(move |event: &Event| {
            if let Event::Alert(alert) = event {
                children.lock().unwrap().extend(alert.crossing.child.clone());
            }
        }));
    }

    fn missing(&self, children: usize) -> Vec<String> {
        let alerted = self.children.lock().unwrap();
        (0..children).map(child).filter(|child| !alerted.contains(child)).collect()
    }
}

fn child(number: usize) -> String {
    format!("/a/{number}")
}

fn rule() -> RuleSpec {
    monthly(10).per_child().alert_at("0.6".parse().unwrap())
}

fn room_for(max_keys: usize) -> Policy {
    Policy { max_keys, ..Policy::default() }
}

fn spend_half(instance: &Instance, number: usize) {
    let half = Usage { requests: 5, ..Usage::default() };
    instance.record(Subjects::user_path(&child(number)), half).unwrap();
}

#[tokio::test(start_paused = true)]
async fn they_are_told_although_the_peer_has_come_and_gone() {
    let (world, [a]) = World::with_policy(room_for(2), [rule()]).await;
    let mut alerted = Alerted::default();
    alerted.listen_to(&a);
    (1..5).for_each(|number| spend_half(&a, number));
    pass(3.0).await;
    a.ask(&child(0), 1).await;
    pass(3.0).await;

    let b = world.start().await;
    b.ask(&child(0), 4).await;
    b.close().await.unwrap();
    pass(3.0).await;
    let one = Usage { requests: 1, ..Usage::default() };
    a.record(Subjects::user_path(&child(0)), one).unwrap();
    pass(3.0).await;
    assert_eq!(alerted.missing(1), [""; 0]);
}

#[test]
fn they_are_told_through_outages_and_restarts() {
    try_each(0..20, |seed| on_a_paused_clock(spend_through_faults(seed)));
}

async fn spend_through_faults(seed: u64) {
    const CHILDREN: usize = 150;
    let mut random = Rng::with_seed(seed);
    let policy = room_for(random.usize(10..CHILDREN));
    let world = World::new(seed);
    world.build(policy, 0).await.replace_config_rules([rule()]).await.unwrap();
    let mut instances = world.start_many(3, policy).await;
    let mut alerted = Alerted::default();
    instances.iter().for_each(|instance| alerted.listen_to(instance));

    for number in 0..CHILDREN {
        for _ in 0..2 {
            spend_half(&instances[random.usize(..3)], number);
        }
        match random.u32(..40) {
            0..=1 => instances.iter().for_each(|instance| instance.link.cut(Cut::Refusing)),
            2 => instances[random.usize(..3)].link.cut(Cut::Frozen),
            3..=5 => instances.iter().for_each(|instance| instance.link.cut(Cut::No)),
            6 => {
                let old = instances.swap_remove(random.usize(..3));
                old.link.cut(Cut::No);
                old.close().await.unwrap();
                let new = world.build(policy, 0).await;
                alerted.listen_to(&new);
                new.start_quickly().await.unwrap();
                instances.push(new);
            }
            _ => pass(random.f64() / 2.0).await,
        }
    }
    instances.iter().for_each(|instance| instance.link.cut(Cut::No));
    pass(15.0).await;
    assert_eq!(alerted.missing(CHILDREN), [""; 0]);
}
