//! Charges an admitted request to every counter that it matches.

use super::hold::RateHold;
use super::{Attempt, Evaluation, Hold, Sharing};
use crate::counters::{CounterMut, Counters, Held, Need, Room};

/// Counts the request, takes its slots and holds, and notes all that in the empty `hold`.
#[inline(never)]
pub(crate) fn commit(
    attempt: &Attempt<'_>,
    evaluation: &Evaluation<'_>,
    counters: &mut Counters,
    hold: &mut Hold,
) {
    debug_assert!(evaluation.admits(), "only a request that fits is charged");
    debug_assert!(hold.is_empty(), "a hold that is filled twice is settled only once");
    let Attempt { query, need, estimate, .. } = attempt;
    // What is confirmed during a recovery still comes out of the outage share.
    let published = match attempt.sharing {
        Sharing::Published(published) if !counters.cluster.uses_outage_share() => published,
        _ => &[],
    };
    let is_first_attempt = attempt.charged.is_empty() && published.is_empty();
    for found in evaluation.to_charge() {
        let mut counter = match counters.get_by_id(found.id) {
            Some(counter) => counter,
            None => match counters.get_for_charge(found, room_for(attempt)) {
                Some(made) => made,
                None => continue,
            },
        };
        hold.counters.push(counter.id);
        let held = match estimate.has_large_bound() {
            true => large_hold(&counter.reborrow(), attempt, hold),
            false => need.held,
        };
        if !is_first_attempt && attempt.charged.contains(&counter.id) {
            counter.reborrow().replace_hold(Held::NOTHING, held);
            continue;
        }
        counter.follow_plan(query.plan);
        let is_known_to_peers = !is_first_attempt && published.contains(&counter.id);
        counter.admit(need.requests, held, (!is_known_to_peers).then_some(evaluation.slack_fit));
        if let Some(own) = counter.terms.applied_override() {
            counters.entry_mut(own).stats.admitted += 1;
        }
    }
    hold.held = need.held;
    hold.admitted_at = counters.now;
    hold.abandoned = estimate.abandoned();
    hold.headers = evaluation.headers;
    hold.needs_settling = evaluation.needs_settling;
}

/// A request that never waits for the store must not outrun it, so it keeps to `max_keys`.
fn room_for(attempt: &Attempt<'_>) -> Room {
    if matches!(attempt.sharing, Sharing::Ignore) { Room::Usual } else { Room::Any }
}

/// What a request with a large bound holds on one counter. A rate's part is noted in `hold`.
#[cold]
fn large_hold(counter: &CounterMut<'_>, attempt: &Attempt<'_>, hold: &mut Hold) -> Held {
    let estimate = attempt.estimate;
    let held = Need::on(counter, estimate).held;
    if counter.rate_hold(estimate).is_some() {
        let pace = counter.pace_of_repayment(attempt.query.plan);
        hold.by_rates.push(RateHold { counter: counter.id, held, pace });
    }
    held
}
