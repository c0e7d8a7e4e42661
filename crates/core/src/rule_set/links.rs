//! Ties each override to its templates, and works out the caps that then apply.

use std::sync::Arc;

use super::RuleSet;
use crate::counters::{Counters, Override, RuleEntry};
use crate::rules::Relation;
use crate::rules::matching::{Link, RuleHandle};
use crate::windows::Schedule;
use crate::{Basis, Scope};

impl RuleSet {
    /// The overrides in force of a rule, if that is in force itself.
    pub(super) fn overrides_of(
        &self,
        template: RuleHandle,
        counters: &Counters,
    ) -> Vec<RuleHandle> {
        let template = counters.entry(template);
        if template.is_in_force { self.index.overrides_of(&template.written) } else { Vec::new() }
    }

    /// Takes an override's caps off its templates' counters.
    pub(super) fn unlink(&self, own: RuleHandle, counters: &mut Counters) {
        for link in std::mem::take(&mut counters.entry_mut(own).links) {
            let key = counters.written(link.template).key_named_by(counters.written(own));
            counters.keep_within_lifted_caps(link.template, &key);
            counters.refill_at_old_pace(link.template, &key);
            counters.recheck_overridden(link.template, own, &key);
            counters.entry_mut(link.template).state.overrides.remove(&key, own);
        }
    }

    /// Ties an override again, after one of its templates has changed.
    pub(super) fn relink(&mut self, own: RuleHandle, counters: &mut Counters) {
        self.unlink(own, counters);
        self.link(own, counters.entry(own).state.basis.clone(), counters);
        // An override with `per_child` is a template in its turn.
        for next in self.overrides_of(own, counters) {
            self.relink(next, counters);
        }
    }

    /// Gives a rule's counters their terms, and lays an override's caps on its templates' counters.
    pub(super) fn link(&mut self, handle: RuleHandle, mut basis: Basis, counters: &mut Counters) {
        let entry = counters.entry(handle);
        debug_assert!(entry.links.is_empty(), "an override is linked twice");
        let written = Arc::clone(&entry.written);
        let is_in_force = entry.is_in_force;
        let templates = self.index.templates_of(&written);
        let first = templates.first().map(|template| counters.entry(*template));

        let stored_eras = basis.carryover.eras.clone();
        let has_lost_eras = entry.state.era() > basis.carryover.era();
        let schedule = own_schedule(entry, first, &mut basis);
        let rule = match first {
            Some(template) => Arc::new(written.under(&template.state.rule, &schedule)),
            None if schedule == written.schedule => Arc::clone(&written),
            None => Arc::new(written.in_windows(schedule)),
        };
        if written.spec().overrides {
            let relation = first.map(|template| written.relation_to(&template.state.rule));
            let is_counted_by_template = relation.is_some_and(|it| it != Relation::Pool);
            let is_recalled = is_counted_by_template && basis.recall(&entry.state.basis);
            let is_unsaved = is_recalled || basis.carryover.eras != stored_eras;
            let relation = relation.filter(|_| is_in_force);
            self.handovers.note_link(handle, relation, is_unsaved, counters.now);
        } else if has_lost_eras {
            // Peers cannot read the counts that were made here in those eras.
            self.handovers.mark_unsaved(handle);
        } else if basis.carryover.is_override || basis.carryover.opened_at.is_some() {
            self.handovers.mark_due(handle);
        }
        counters.edit_rule(handle, rule, basis);
        if is_in_force {
            let counts_apart = self.handovers.counts_apart;
            templates.into_iter().for_each(|it| lay_on(it, handle, counts_apart, counters));
        }
    }
}

/// The windows of a rule's own counters. If they are new, the basis gets an era for them.
fn own_schedule(own: &RuleEntry, template: Option<&RuleEntry>, basis: &mut Basis) -> Schedule {
    let has_no_era = basis.carryover.eras.is_empty();
    let known = &own.state.basis.carryover;
    if known.era() > basis.carryover.era() {
        // It has followed its template into an era that is not stored yet, or the store has lost one.
        basis.carryover.eras.clone_from(&known.eras);
    }
    // An override on its template's counter charges none of its own, which can stay as they are.
    let counts_by_itself =
        |template: &RuleEntry| own.written.relation_to(&template.state.rule) != Relation::Shared;
    if let Some(template) = template.filter(|template| has_no_era || counts_by_itself(template)) {
        let schedule = own.written.schedule_under(&template.state.rule);
        basis.carryover.follow(&schedule, own.since.max(template.since));
        return schedule;
    }
    basis.follow(&own.written, own.since);
    let present = basis.carryover.eras.last();
    present.map_or_else(|| own.written.schedule.clone(), |era| era.schedule(&own.written))
}

fn lay_on(
    template_handle: RuleHandle,
    handle: RuleHandle,
    counts_apart: bool,
    counters: &mut Counters,
) {
    let template = Arc::clone(&counters.entry(template_handle).state.rule);
    let entry = counters.entry_mut(handle);
    let own = Arc::clone(&entry.written);
    let lifts = own.may_lift(&template);
    let relation = match own.relation_to(&template) {
        _ if counts_apart && lifts && template.gave_way_in_format_1() => Relation::Pool,
        // Until its own counter has its start, the template's is the one that knows the count.
        Relation::Beside if !entry.state.basis.carryover.is_beside() => Relation::Shared,
        relation => relation,
    };
    entry.links.push(Link { template: template_handle, relation, lifts });
    let rule = match relation {
        // The override's own counter is about to start from all that was used.
        Relation::Shared if lifts && own.relation_to(&template) == Relation::Beside => {
            own.under(&template, &template.schedule).keeping_excess(&template)
        }
        Relation::Shared if lifts => own.under(&template, &template.schedule),
        // Until the scan has come to a child, only the template's counter has its count.
        Relation::Beside if lifts && entry.awaits_scan() => {
            own.under(&template, &template.schedule)
        }
        Relation::Beside if lifts => template.counting_beside(&own),
        _ => return,
    };

    let key = template.key_named_by(&own);
    let is_pattern = own.scope() == Scope::UserPath && key.contains('*');
    let laid = Override {
        handle,
        rule: Arc::new(rule),
        is_beside: relation == Relation::Beside,
        rank: (own.subject().matches('*').count(), own.id()),
    };
    counters.refill_at_old_pace(template_handle, &key);
    counters.recheck_overridden(template_handle, handle, &key);
    counters.entry_mut(template_handle).state.overrides.insert(key, is_pattern, laid);
}
