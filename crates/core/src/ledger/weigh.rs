//! What the matching counters say of a request, before anything is charged.

use std::sync::Arc;

use smallvec::SmallVec;

use super::judge::{Ask, Block, Judge};
use super::{Ledger, Places, Ticket};
use crate::books::{CounterId, Fit, Flags, Place};
use crate::matching::{Purpose, Query};
use crate::{Amounts, Dimension, Estimate, Headers, Health, OnStoreOutage, Refusal, Unmatched};

/// One try at admitting a request.
#[derive(Debug)]
pub(super) struct Attempt<'a> {
    pub query: &'a Query<'a>,
    pub estimate: &'a Estimate,
    pub ask: Ask,
    /// Its place in line, if it has waited.
    pub ticket: Option<Ticket>,
    /// The counters that admitted it for an earlier target.
    pub charged: &'a [CounterId],
    pub sharing: Sharing<'a>,
}

/// What a request does about its peers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sharing<'a> {
    /// It goes by what is in memory.
    Ignore,
    /// It needs a sync unless it fits the slack.
    Slack,
    /// A sync has told the peers that it wants room on these counters.
    Published(&'a [CounterId]),
}

impl<'a> Attempt<'a> {
    #[inline(always)]
    pub fn new(query: &'a Query<'a>, estimate: &'a Estimate, sharing: Sharing<'a>) -> Self {
        Self { query, estimate, ask: Ask::new(estimate), ticket: None, charged: &[], sharing }
    }
}

/// What the counters say of an attempt. It is large, so it is filled in where it stands.
#[derive(Debug, Default)]
pub(super) struct Verdict<'a> {
    pub places: Places<'a>,
    /// The place that blocks longest.
    pub block: Option<(usize, Block)>,
    /// A place that cannot admit before a sync, or before another.
    pub unsure: Option<usize>,
    /// Of the place that has the least slack for it.
    pub fit: Fit,
    pub headers: Headers,
    /// The shadow rules that would refuse, and why. They are not to be charged.
    pub skipped: SmallVec<[(usize, Option<Dimension>); 2]>,
    pub is_matched: bool,
    pub needs_settling: bool,
}

impl<'a> Verdict<'a> {
    #[inline]
    pub fn admits(&self) -> bool {
        self.block.is_none() && self.unsure.is_none()
    }

    #[inline]
    pub fn charged_places(&self) -> impl Iterator<Item = &Place<'a>> {
        let skipped = self.skipped.as_slice();
        let is_charged =
            move |index| skipped.is_empty() || skipped.iter().all(|(skipped, _)| *skipped != index);
        (0..).zip(&self.places).filter_map(move |(index, place)| is_charged(index).then_some(place))
    }

    fn note(&mut self, place: usize, block: Option<Block>) {
        if let Some(block) = block
            && self.block.is_none_or(|(_, longest)| block.wait > longest.wait)
        {
            self.block = Some((place, block));
        }
    }
}

impl Ledger {
    #[inline(always)]
    pub(super) fn assess<'a>(
        &mut self,
        attempt: &Attempt<'a>,
        verdict: &mut Verdict<'a>,
    ) -> Result<(), Refusal> {
        self.check_plan(attempt.query)?;
        self.locate(attempt.query, Purpose::Admission, &mut verdict.places);
        self.weigh(attempt, verdict)?;
        let policy = &self.books.policy;
        if !verdict.is_matched && policy.unmatched == Unmatched::Refuse {
            return Err(Refusal::Unmatched);
        }
        let refuses_outages = policy.on_store_outage == OnStoreOutage::Refuse;
        match self.books.cluster.health {
            Health::Degraded if refuses_outages && verdict.is_matched => Err(Refusal::StoreOutage),
            Health::Closed => Err(Refusal::STOPPING),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    pub(super) fn weigh(
        &mut self,
        attempt: &Attempt<'_>,
        verdict: &mut Verdict<'_>,
    ) -> Result<(), Refusal> {
        let Attempt { query, ask, estimate, charged, .. } = attempt;
        let is_plain = charged.is_empty()
            && (estimate.input_cost.is_some() || !self.has_cost_rules())
            && !self.books.cluster.has_company();
        for index in 0..verdict.places.len() {
            let place = &mut verdict.places[index];
            let open = self.books.look(place);
            place.id = open.id;
            verdict.needs_settling |= open.terms.rule.needs_settling();
            // Most counters have room to spare, and then there is nothing more to ask.
            if is_plain
                && open.is_plain()
                && Judge::alone(&open, query.plan).report(ask, &mut verdict.headers)
            {
                verdict.is_matched = true;
            } else {
                self.weigh_closely(attempt, index, verdict)?;
            }
        }
        if verdict.block.is_some() {
            self.allow_for_endings(ask, query.plan, verdict);
        }
        Ok(())
    }

    #[inline(never)]
    fn weigh_closely(
        &mut self,
        attempt: &Attempt<'_>,
        index: usize,
        verdict: &mut Verdict<'_>,
    ) -> Result<(), Refusal> {
        let Attempt { query, ask, estimate, .. } = attempt;
        let open = self.books.look(&verdict.places[index]);
        let (rule, view) = (open.terms.rule, open.view());
        let judge = Judge::new(&open, &view, query.plan);
        if rule.spec().shadow {
            let block = judge.block(ask, &Amounts::ZERO);
            // Left uncharged, it sees what it would see if it were enforced.
            if (block.is_some() || rule.spec().deny) && !attempt.charged.contains(&open.id) {
                verdict.skipped.push((index, block.map(|block| block.cap.dimension)));
            }
            return Ok(());
        }
        verdict.is_matched = true;
        if rule.spec().deny {
            return Err(Refusal::Denied(Arc::clone(rule)));
        }
        if estimate.input_cost.is_none()
            && judge.caps.iter().any(|cap| cap.dimension == Dimension::Cost)
        {
            return Err(Refusal::Unpriced(Arc::clone(rule)));
        }
        let is_charged = attempt.charged.contains(&open.id);
        let has_room =
            judge.report(if is_charged { &Ask::NOTHING } else { ask }, &mut verdict.headers);
        if is_charged {
            return Ok(());
        }
        let block = if has_room { None } else { judge.block(ask, &Amounts::ZERO) };
        verdict.note(index, block);
        if open.has(Flags::QUEUED) {
            verdict.note(index, self.waiters.block_behind(open.id, attempt, &judge));
        }
        if !open.cluster.has_company() {
            return Ok(());
        }
        if open.cluster.is_rationed() && block.is_none() {
            verdict.note(index, judge.rationed(&open, &view, ask));
        }
        let fit = judge.fit(&open, &view, ask);
        verdict.fit = verdict.fit.max(fit);
        let is_sure = match attempt.sharing {
            Sharing::Ignore => true,
            Sharing::Published(counters) if counters.contains(&open.id) => {
                judge.block(ask, &view.pending).is_none()
            }
            _ => fit != Fit::Over,
        };
        if !is_sure {
            verdict.unsure = Some(index);
        }
        Ok(())
    }
}
