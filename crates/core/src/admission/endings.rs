//! The retry time of a request that temporary rules have a say in.

use super::{Attempt, Evaluation};
use crate::counters::{CapCheck, CounterMut, Counters, Held, Need};
use crate::windows::{Moment, Span};
use crate::{Cause, Length, Rule, Time};

/// Moves a block's wait to the first moment at which every counter has room under the caps that
/// apply then. A raise may end before the wait does, and so may a cut.
#[cold]
pub(crate) fn allow_for_endings(
    attempt: &Attempt<'_>,
    counters: &mut Counters,
    next_ending: Time,
    evaluation: &mut Evaluation<'_>,
) {
    let now = counters.now;
    let Some((_, block)) = &mut evaluation.block else { return };
    let is_about_time = matches!(block.cause, Cause::Spent | Cause::TooLarge);
    if !is_about_time || now + block.wait < next_ending {
        return;
    }
    let mut fits_at = now;
    loop {
        let before = fits_at;
        for found in &evaluation.matches {
            let counter = counters.get_or_blank(found);
            if !counter.terms.rule.spec().shadow {
                fits_at = first_fit(attempt, &counter, fits_at);
            }
        }
        if fits_at == before {
            break;
        }
    }
    if fits_at == Time::NEVER {
        block.wait = Length::FOREVER;
    } else {
        block.wait = fits_at.since(now);
        block.cause = Cause::Spent;
    }
}

/// The first moment, from `earliest` on, at which a request fits what the counter has used.
fn first_fit(attempt: &Attempt<'_>, counter: &CounterMut<'_>, earliest: Time) -> Time {
    let plan = attempt.query.plan;
    let need = Need::on(counter, attempt.estimate);
    let mut rule = &**counter.terms.rule;
    let mut tally = counter.counter.charges(counter.terms, counter.cluster).tally;
    let mut debt = counter.counter.debt();
    let mut now = counter.terms.now;
    let billing_day = counter.terms.billing.day;
    loop {
        let span = rule.schedule.span_for(billing_day, now);
        let limits = rule.limits(rule.plan_index(plan));
        // The counter is about to follow the request's plan, and will do this under each version.
        tally.keep_within(&limits.lifted, moment(rule, plan, now, &span));
        let mut with_debt = tally;
        if let Some(debt) = debt {
            debt.add_to(&mut with_debt, &span);
        }
        let check = CapCheck {
            caps: &limits.caps,
            tally: &with_debt,
            held: &Held::NOTHING,
            debt,
            credit: counter.counter.credit.as_deref(),
            moment: moment(rule, plan, now, &span),
        };
        let wait = check.block(&need).map_or(Length::ZERO, |block| block.wait);
        let fits_at = earliest.max(now + wait);
        let Some(end) = rule.ends_at().filter(|end| *end <= fits_at) else { return fits_at };

        // An override's own counter ends with it, and is not handed to the template.
        let is_on_this_counter =
            |next: &&Rule| next.id() == rule.id() || next.id() == counter.terms.state.rule.id();
        let Some(next) = rule.successor.as_deref().filter(is_on_this_counter) else {
            return end.max(earliest);
        };
        now = end.max(now);
        let last_span = rule.schedule.span_for(billing_day, now);
        let next_span = next.schedule.span_for(billing_day, now);
        let ending = moment(rule, plan, now, &last_span);
        tally.advance(ending);
        tally = tally.moved(ending, moment(next, plan, now, &next_span));
        debt = debt.filter(|_| next.schedule == rule.schedule);
        rule = next;
    }
}

fn moment<'a>(rule: &'a Rule, plan: Option<&str>, now: Time, span: &'a Span) -> Moment<'a> {
    let per_period = &rule.limits(rule.plan_index(plan)).per_period;
    Moment { now, schedule: &rule.schedule, span, per_period }
}
