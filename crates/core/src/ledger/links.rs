//! Ties each override to its templates, and works out the caps that then apply.

use std::sync::Arc;

use super::Ledger;
use crate::books::Override;
use crate::counter::Schedule;
use crate::matching::Link;
use crate::rule::Relation;
use crate::{Basis, Rule, Scope};

impl Ledger {
    /// The templates in force that this override names a child or caller of.
    pub fn templates_of(&self, own: &Rule) -> Vec<Arc<Rule>> {
        let slots = self.index.templates_of(own).into_iter();
        slots.map(|slot| Arc::clone(self.books.written(slot))).collect()
    }

    /// The overrides in force of the rule in this slot, if that is in force itself.
    pub(super) fn overrides_of(&self, slot: usize) -> Vec<usize> {
        let template = &self.books.slots[slot];
        if template.is_in_force { self.index.overrides_of(&template.written) } else { Vec::new() }
    }

    /// Takes an override's caps off its templates' counters.
    pub(super) fn unlink(&mut self, slot: usize) {
        let own = Arc::clone(self.books.written(slot));
        for link in std::mem::take(&mut self.books.slots[slot].links) {
            let key = self.books.written(link.template).key_named_by(&own);
            self.books.refill_at_old_pace(link.template, &key);
            self.books.slots[link.template].state.overrides.remove(&key, slot);
        }
    }

    /// Ties an override again, after one of its templates has changed.
    pub(super) fn relink(&mut self, slot: usize) {
        // An override with `per_child` is a template in its turn.
        let own_overrides = self.overrides_of(slot);
        self.unlink(slot);
        self.link(slot, self.books.slots[slot].state.basis.clone());
        own_overrides.into_iter().for_each(|own| self.relink(own));
    }

    /// Gives a slot's counters their terms, and lays an override's caps on its templates' counters.
    pub(super) fn link(&mut self, slot: usize, mut basis: Basis) {
        let own = Arc::clone(self.books.written(slot));
        let templates = self.index.templates_of(&own);
        let first = templates.first().map(|template| &self.books.slots[*template]);
        let relation = first.map(|template| own.relation_to(&template.state.rule));

        let since = self.books.slots[slot].since;
        let stored_eras = basis.carryover.eras.clone();
        let known = &self.books.slots[slot].state.basis.carryover;
        if known.era() > basis.carryover.era() {
            // It has followed its template into an era that is not stored yet.
            basis.carryover.eras.clone_from(&known.eras);
        }
        let schedule = match first {
            Some(template) if relation == Some(Relation::Pool) || stored_eras.is_empty() => {
                let schedule = own.schedule_under(&template.state.rule);
                basis.carryover.follow(&schedule, since.max(template.since));
                schedule
            }
            _ => {
                basis.follow(&own, since);
                let present = basis.carryover.eras.last();
                present.map_or(own.schedule.clone(), |era| {
                    Schedule::of_era(own.period(), era.window, era.time_zone.as_deref())
                })
            }
        };
        let rule = match first {
            Some(template) => Arc::new(own.under(&template.state.rule, &schedule)),
            None if schedule == own.schedule => Arc::clone(&own),
            None => Arc::new(own.in_windows(schedule)),
        };
        if own.spec().overrides {
            let is_in_force = self.books.slots[slot].is_in_force;
            let has_new_era = basis.carryover.eras != stored_eras;
            self.handovers.note(slot, relation.filter(|_| is_in_force), has_new_era);
        }
        let is_beside = basis.carryover.is_beside;
        self.books.edit_rule(slot, rule, basis);
        if self.books.slots[slot].is_in_force {
            for template in templates {
                self.lay_on(template, slot, is_beside);
            }
        }
    }

    fn lay_on(&mut self, template_slot: usize, slot: usize, is_beside: bool) {
        let own = Arc::clone(self.books.written(slot));
        let template = Arc::clone(&self.books.slots[template_slot].state.rule);
        let relation = match own.relation_to(&template) {
            // Until its own counter has its start, the template's is the one that knows the count.
            Relation::Beside if !is_beside => Relation::Shared,
            relation => relation,
        };
        let lifts = own.may_lift(&template);
        self.books.slots[slot].links.push(Link { template: template_slot, relation, lifts });
        let rule = match relation {
            Relation::Shared if lifts => own.under(&template, &template.schedule),
            Relation::Beside if lifts => template.counting_beside(&own),
            _ => return,
        };
        let key = template.key_named_by(&own);
        let is_pattern = own.scope() == Scope::UserPath && key.contains('*');
        let rank = (own.subject().matches('*').count(), own.id());
        let is_beside = relation == Relation::Beside;
        self.books.refill_at_old_pace(template_slot, &key);
        let overrides = &mut self.books.slots[template_slot].state.overrides;
        overrides.insert(key, is_pattern, Override { slot, rule: Arc::new(rule), is_beside, rank });
    }
}
