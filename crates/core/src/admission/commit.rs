//! Charges an admitted request to every counter that it matches.

use std::hint::cold_path;

use super::hold::RateHold;
use super::{Attempt, Evaluation, Hold, Sharing};
use crate::Estimate;
use crate::counters::{CounterMut, CounterRef, Counters, Held, Need, Room};
use crate::replication::SlackFit;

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
    let is_plain = attempt.charged.is_empty()
        && !matches!(attempt.sharing, Sharing::Published(_))
        && !estimate.has_large_bound();
    for found in evaluation.to_charge() {
        // Most counters exist already, and have no override to tell.
        if is_plain
            && let Some(mut counter) = counters.get_again(found.id)
            && !counter.terms.is_overridden()
        {
            counter.follow_plan(query.plan);
            counter.admit(need.requests, need.held, Some(evaluation.slack_fit));
            hold.counters.push(found.id);
        } else {
            cold_path();
            commit_in_full(attempt, found, evaluation.slack_fit, counters, hold);
        }
    }
    hold.held = need.held;
    hold.admitted_at = counters.now;
    hold.abandoned = estimate.abandoned();
    hold.headers = evaluation.headers;
    hold.needs_settling = evaluation.needs_settling;
}

/// Charges one counter, whatever is special about it or about the attempt.
#[inline(never)]
fn commit_in_full(
    attempt: &Attempt<'_>,
    found: &CounterRef<'_>,
    slack_fit: SlackFit,
    counters: &mut Counters,
    hold: &mut Hold,
) {
    let Attempt { query, need, estimate, .. } = attempt;
    // What is confirmed during a recovery still comes out of the outage share.
    let published = match attempt.sharing {
        Sharing::Published(published) if !counters.cluster.uses_outage_share() => published,
        _ => &[],
    };
    let mut counter = match counters.get_again(found.id) {
        Some(counter) => counter,
        None => match counters.get_for_charge(found, room_for(attempt)) {
            Some(made) => made,
            None => return,
        },
    };
    hold.counters.push(counter.id);
    let held = match estimate.has_large_bound() {
        true => large_hold(&counter, attempt.estimate, attempt.query.plan, hold),
        false => need.held,
    };
    if attempt.charged.contains(&counter.id) {
        counter.replace_hold(Held::NOTHING, held);
        return;
    }
    counter.follow_plan(query.plan);
    let is_known_to_peers = published.contains(&counter.id);
    counter.admit(need.requests, held, (!is_known_to_peers).then_some(slack_fit));
    if let Some(own) = counter.terms.applied_override() {
        counters.entry_mut(own).stats.admitted += 1;
    }
}

/// A request that never waits for the store must not outrun it, so it keeps to `max_keys`.
fn room_for(attempt: &Attempt<'_>) -> Room {
    if matches!(attempt.sharing, Sharing::Ignore) { Room::Usual } else { Room::Any }
}

/// What a request with a large bound holds on one counter. A rate's part is noted in `hold`.
pub(crate) fn large_hold(
    counter: &CounterMut<'_>,
    estimate: &Estimate,
    plan: Option<&str>,
    hold: &mut Hold,
) -> Held {
    let held = Need::on(counter, estimate).held;
    if counter.rate_hold(estimate).is_some() {
        let pace = counter.pace_of_repayment(plan);
        hold.by_rates.push(RateHold { counter: counter.id, held, pace });
    }
    held
}
