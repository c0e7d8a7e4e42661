//! Charging usage that had no reservation, and what usage with no price costs.

use tokenweir_core::{InputError, Subjects, Usage};

use super::{Engine, Service};
use crate::events::{Charge, Ending, Event, Origin};
use crate::pricing::{self, Bill, PriceGuess};

impl Service {
    /// Charges usage that had no reservation, even past a limit.
    pub fn record<'a>(
        &self,
        subjects: Subjects<'_>,
        used: impl Into<Bill<'a>>,
    ) -> Result<(), InputError> {
        let bill = self.priced(subjects, used.into());
        self.parts
            .engine
            .with_ledger(|ledger, now| ledger.record(&subjects, &bill.usage, now, now))?;
        self.parts.engine.subscribers.publish(|| Event::Charged(self.unreserved(subjects, &bill)));
        Ok(())
    }

    /// Takes back usage that any instance has charged in the present window.
    pub fn refund(&self, subjects: Subjects<'_>, usage: Usage) -> Result<(), InputError> {
        self.refund_all(&[(subjects, usage)])
    }

    /// The usage with the cost that [`record`](Self::record) would charge for it.
    ///
    /// Tokens with no price cost nothing, unless a cost rule matches the subjects. They then cost
    /// [`LAST_RESORT`](pricing::LAST_RESORT).
    pub fn price<'a>(&self, subjects: Subjects<'_>, used: impl Into<Bill<'a>>) -> Usage {
        self.priced(subjects, used.into()).usage
    }

    /// Like [`price`](Self::price), but keeps the rest of the bill, to charge it later or in part.
    pub fn priced<'a>(&self, subjects: Subjects<'_>, bill: Bill<'a>) -> Bill<'a> {
        let engine = &self.parts.engine;
        let priced = engine.price(subjects, &bill);
        priced.unwrap_or_else(|| bill.usage(engine.pricer.at_last_resort(bill.usage)))
    }

    /// Like [`priced`](Self::priced), for a caller who can still be asked for a model or a cost. It
    /// fails rather than give the last resort.
    pub fn try_priced<'a>(
        &self,
        subjects: Subjects<'_>,
        used: impl Into<Bill<'a>>,
    ) -> Result<Bill<'a>, InputError> {
        let bill = used.into();
        let priced = self.parts.engine.price(subjects, &bill);
        priced.ok_or_else(|| pricing::cost_is_needed(bill.subjects(subjects.into()).get().model))
    }

    /// The models that this instance has charged the price of a relative, and that still have no
    /// price of their own. Only the first 200 are listed.
    pub fn price_guesses(&self) -> Vec<PriceGuess> {
        self.parts.engine.pricer.guesses()
    }

    /// The event's record of a priced bill that had no reservation.
    pub(super) fn unreserved(&self, subjects: Subjects<'_>, bill: &Bill<'_>) -> Charge {
        let now = self.parts.engine.now();
        Charge::new(Origin::unreserved(self.source, now), subjects, bill, Ending::Recorded, now)
    }
}

impl Engine {
    /// `None` stands for tokens that have no price, and that a cost rule counts.
    fn price<'a>(&self, subjects: Subjects<'_>, bill: &Bill<'a>) -> Option<Bill<'a>> {
        self.pricer.price(&subjects, bill, self.now()).or_else(|| {
            let needs_price = self.with_ledger(|ledger, _| ledger.caps_cost_of(&subjects));
            (!needs_price).then(|| bill.usage(bill.usage.costing(0)))
        })
    }
}
