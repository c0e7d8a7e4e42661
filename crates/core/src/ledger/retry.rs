//! The retry time of a request that temporary rules have a say in.

use super::Ledger;
use super::judge::{Ask, Judge, NEVER};
use super::weigh::Verdict;
use crate::books::Open;
use crate::counter::Moment;
use crate::{Amounts, Cause, Nanos};

impl Ledger {
    /// Moves a refusal's wait to the first moment at which every counter has room under the caps
    /// that apply then. A raise may end before the wait does, and so may a cut.
    #[cold]
    pub(super) fn allow_for_endings(
        &mut self,
        ask: &Ask,
        plan: Option<&str>,
        verdict: &mut Verdict<'_>,
    ) {
        let now = self.books.now;
        let Some((_, block)) = &mut verdict.block else { return };
        let is_about_time = matches!(block.cause, Cause::Spent | Cause::TooLarge);
        if !is_about_time || now.saturating_add(block.wait) < self.endings.next {
            return;
        }
        let mut fits_at = now;
        loop {
            let before = fits_at;
            for place in &verdict.places {
                let counter = self.books.look(place);
                if !counter.terms.rule.spec().shadow {
                    fits_at = first_fit(&counter, ask, plan, fits_at);
                }
            }
            if fits_at == before {
                break;
            }
        }
        if fits_at == NEVER {
            block.wait = NEVER;
        } else {
            block.wait = fits_at - now;
            block.cause = Cause::Spent;
        }
    }
}

/// The first moment, from `earliest` on, at which a request fits what the counter has used.
fn first_fit(counter: &Open<'_>, ask: &Ask, plan: Option<&str>, earliest: Nanos) -> Nanos {
    let mut rule = &**counter.terms.rule;
    let mut tally = counter.view().tally;
    let mut now = counter.terms.now;
    loop {
        let limits = rule.limits(rule.plan_index(plan));
        let span = rule.schedule.span_at(now);
        let moment =
            Moment { now, schedule: &rule.schedule, span: &span, per_period: &limits.per_period };
        let judge = Judge { caps: &limits.caps, tally: &tally, held: &Amounts::ZERO, moment };
        let wait = judge.block(ask, &Amounts::ZERO).map_or(0, |block| block.wait);
        let fits_at = now.saturating_add(wait).max(earliest);
        let Some(end) = rule.ends_at().filter(|end| *end <= fits_at) else { return fits_at };

        // An override's own counter ends with it, and is not handed to the template.
        let is_on_this_counter = |next: &&crate::Rule| {
            next.id() == rule.id() || next.id() == counter.terms.state.rule.id()
        };
        let Some(next) = rule.successor.as_deref().filter(is_on_this_counter) else {
            return end.max(earliest);
        };
        now = end.max(now);
        let spans = [rule.schedule.span_at(now), next.schedule.span_at(now)];
        let ending = Moment { now, span: &spans[0], ..moment };
        let per_period = &next.limits(next.plan_index(plan)).per_period;
        tally.advance(ending);
        tally = tally
            .moved(ending, Moment { now, schedule: &next.schedule, span: &spans[1], per_period });
        rule = next;
    }
}
