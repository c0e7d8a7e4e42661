//! Delays a call that could reach a provider before the provider's own bucket has room for it.

use std::time::Duration;

use tokenweir::{Headers, Scope, Status, Window};

use super::call::Call;

/// How much the time that a call takes to reach a provider is taken to vary.
const JITTER: Duration = Duration::from_millis(50);
const LAG_MAX: Duration = Duration::from_secs(1);

/// A batch that waits keeps a provider's bucket empty. Its first calls had to connect, so the
/// provider began to refill later than we did, and calls that are sent on time would be early.
pub fn delay(call: &Call) -> Option<Duration> {
    let Call { context, target, reservation, .. } = call;
    let Headers { requests, tokens } = reservation.headers();
    let has_room =
        [requests, tokens].into_iter().flatten().all(|room| room.remaining > room.limit / 2);
    if has_room || context.caller.max_wait.unwrap_or(context.config().max_wait).is_zero() {
        return None;
    }
    let statuses = context.service().statuses_matching(context.subjects(target)).ok()?;
    let is_their_bucket = |status: &Status| {
        matches!(status.rule.scope(), Scope::Provider | Scope::Model)
            && status.rule.spec().window == Some(Window::Bucket)
            && !status.rule.spec().shadow
    };
    let provider = context.settings.directory.provider(target.provider())?;
    let lag = provider.connect_time().min(LAG_MAX) + JITTER;
    statuses.iter().any(|status| is_their_bucket(status) && is_within(lag, status)).then_some(lag)
}

/// Whether all that is left in a bucket has come in during the last `lag`, and so may not be in the
/// provider's yet.
fn is_within(lag: Duration, bucket: &Status) -> bool {
    let Some((now, full_at)) = bucket.window else { return false };
    let taken = bucket.utilisation();
    let to_fill = Duration::from_nanos(full_at - now).as_secs_f64();
    to_fill * (1.0 - taken) <= lag.as_secs_f64() * taken
}

#[cfg(test)]
mod tests {
    use tokenweir::{Period, Policy, Rule, RuleSpec, Subjects, Usage};
    use tokenweir_core::{Ledger, Time};

    use super::*;

    #[test]
    fn a_bucket_is_within_the_lag_once_less_is_left_than_that_refills() {
        let spec = RuleSpec::provider("p").per(Period::SECOND).window(Window::Bucket);
        let rule = Rule::new(spec.max_requests(100)).unwrap();
        let after = |requests| {
            let mut ledger = Ledger::new(Policy::default());
            ledger.set_rule(rule.clone().into(), 0, Time::EPOCH);
            let usage = Usage { requests, ..Usage::default() };
            ledger
                .record(&Subjects::default().provider("p"), &usage, Time::EPOCH, Time::EPOCH)
                .unwrap();
            is_within(Duration::from_millis(50), &ledger.status(rule.id(), Time::EPOCH).unwrap())
        };
        assert_eq!([60, 94, 96, 100].map(after), [false, false, true, true]);
    }
}
