//! All that is stored about one rule id, and which of its versions is in force.
//!
//! The versions lie over each other: a temporary one over a lasting manual one, and that over the
//! config's. The counts belong to the id, whichever version applies.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokenweir_core::{
    Basis, Carryover, InputError, Rule, RuleId, RuleSpec, Source, StoredRule, Time,
};

use super::Revision;
use super::first_release::FENCE;
use super::journal::Journal;
use crate::service::wire;
use crate::store::StoreError;

pub(super) const RULES: &str = "rule/";

#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub temporary: Option<Version>,
    pub manual: Option<Version>,
    pub config: Option<Version>,
    /// The last version of a rule that has ended or left every file, and when it did.
    pub retired: Option<Version>,
    pub created_at: Time,
    pub basis: Basis,
    pub backfill: Option<DueBackfill>,
    /// When all of its counters were last reset.
    pub reset_at: Option<Time>,
    /// What the stored epoch is mixed with to give the rows'.
    shape: u64,
    /// When the last temporary version ended, if it has since the record was stored.
    ended_at: Time,
    /// Whether it was read from format 1, and must be stored again before its raise ends.
    pub is_unsaved: bool,
}

/// Says that a new rule has yet to be given what history has for its window. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::service) struct DueBackfill {
    /// The instance that has taken it on.
    pub by: u64,
    pub since: Time,
    /// When that last showed that it is still at work.
    pub renewed_at: Time,
    /// Whether it is also for the template of an override that may have ceased to be a pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_template: bool,
}

impl DueBackfill {
    pub fn new(by: u64, now: Time) -> Self {
        Self { by, since: now, renewed_at: now, is_of_template: false }
    }

    pub fn of_template(self) -> Self {
        Self { is_of_template: true, ..self }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.by, self.since) == (other.by, other.since)
    }
}

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Version {
    #[serde(deserialize_with = "checked")]
    pub rule: Rule,
    pub updated_at: Time,
}

fn checked<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Rule, D::Error> {
    Rule::new(RuleSpec::deserialize(input)?).map_err(serde::de::Error::custom)
}

/// A [`Record`] as it is written. This is a stored format.
#[serde_with::skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Document {
    config: Option<Version>,
    /// The topmost manual version.
    manual: Option<Version>,
    /// The lasting manual version, while `manual` is a temporary one.
    covered: Option<Version>,
    retired: Option<Version>,
    created_at: Time,
    epoch: u64,
    /// Absent in format 1, where it is that of the version in force.
    shape: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    child_resets: BTreeMap<String, Time>,
    carryover: Carryover,
    backfill: Option<DueBackfill>,
    reset_at: Option<Time>,
}

impl Record {
    pub fn key(id: RuleId) -> String {
        format!("{RULES}{id}")
    }

    pub fn id_in(key: &str) -> Option<RuleId> {
        key.strip_prefix(RULES).filter(|_| key != FENCE)?.parse().ok()
    }

    /// Reads a document as it stands at this time.
    pub fn parse(id: RuleId, text: &str, now: Time) -> Result<Self, StoreError> {
        let damaged = |error| StoreError::Damaged(format!("{}: {error}", Self::key(id)));
        let document: Document = serde_json::from_str(text).map_err(damaged)?;
        let Document { config, mut manual, covered, retired, created_at, .. } = document;
        let Document { epoch, shape, child_resets, carryover, .. } = document;
        let mut record = Self {
            temporary: manual.take_if(|version| version.rule.ends_at().is_some()),
            manual: manual.or(covered),
            config,
            retired,
            created_at,
            basis: Basis { epoch, child_resets, carryover },
            backfill: document.backfill,
            reset_at: document.reset_at,
            shape: shape.unwrap_or_default(),
            ..Self::default()
        };
        if shape.is_none() {
            record.upgrade(now);
        }
        record.basis.epoch ^= record.shape;
        record.end_temporary(now);
        Ok(record)
    }

    /// A rule's document in a `later` journal, with all that this and a `lost` one know of its
    /// counts, if that is any more.
    pub fn join(key: &str, lost: &Journal, later: &Journal, now: Time) -> Option<Arc<str>> {
        let id = Self::id_in(key)?;
        let mut joined = Self::parse(id, later.get(key)?, now).ok()?;
        let before = joined.basis.clone();
        later.add_filed_resets(id, &mut joined.basis);
        if let Some(Ok(mut record)) = lost.get(key).map(|text| Self::parse(id, text, now)) {
            lost.add_filed_resets(id, &mut record.basis);
            joined.basis.join(&record.basis);
        }
        (joined.basis != before).then(|| joined.into_text())?
    }

    /// When the rule of a document was last edited.
    pub fn edited_at(key: &str, text: &str, now: Time) -> Option<Time> {
        let record = Self::parse(Self::id_in(key)?, text, now).ok()?;
        record.versions().chain(&record.retired).map(|version| version.updated_at).max()
    }

    /// The document, unless nothing is left to keep.
    pub fn into_text(self) -> Option<Arc<str>> {
        self.latest()?;
        let Self { temporary, mut manual, config, retired, created_at, basis, shape, .. } = self;
        let document = Document {
            config,
            covered: manual.take_if(|_| temporary.is_some()),
            manual: temporary.or(manual),
            retired,
            created_at,
            epoch: basis.epoch ^ shape,
            shape: Some(shape),
            child_resets: basis.child_resets,
            carryover: basis.carryover,
            backfill: self.backfill,
            reset_at: self.reset_at,
        };
        Some(wire::to_json(&document).into())
    }

    /// Whether its counts are elsewhere than release 0.1.0 looks for them.
    pub fn has_moved_counts(&self) -> bool {
        let has_other_shape = |rule: Rule| rule.shape() != self.shape;
        self.basis.carryover.has_counts() || self.in_force_or_lasting().is_some_and(has_other_shape)
    }

    /// Begins the counts afresh, for this version of the rule.
    pub fn begin_counts(&mut self, rule: &Rule, epoch: u64) {
        self.basis.reset(epoch);
        self.shape = rule.shape();
    }

    pub fn has_filed_resets(&self) -> bool {
        self.latest().is_some() && self.basis.carryover.resets_filed_since.is_some()
    }

    pub fn lasting(&self) -> Option<&Version> {
        self.manual.as_ref().or(self.config.as_ref())
    }

    pub fn top(&self) -> Option<&Version> {
        self.temporary.as_ref().or(self.lasting())
    }

    /// The top version, or else the one that was retired.
    pub fn latest(&self) -> Option<&Version> {
        self.top().or(self.retired.as_ref())
    }

    /// The rule that applies. It fails if the temporary version does not go with the one under it.
    pub fn in_force(&self) -> Result<Option<Rule>, InputError> {
        let lasting = self.lasting_in_force();
        let Some(temporary) = &self.temporary else { return Ok(lasting) };
        let rule = match &lasting {
            Some(lasting) => temporary.rule.over(lasting)?,
            None => temporary.rule.alone()?,
        };
        Ok(Some(
            rule.stamped(Source::Manual, self.created_at, temporary.updated_at).covering(lasting),
        ))
    }

    /// The rule that applies, without a temporary version that no longer fits.
    pub fn in_force_or_lasting(&self) -> Option<Rule> {
        self.in_force().unwrap_or_else(|_| self.lasting_in_force())
    }

    /// What a ledger needs to know, unless the rule is gone altogether.
    pub fn into_stored(mut self) -> Option<StoredRule> {
        self.basis.carryover.awaits_backfill = self.backfill.is_some();
        let since =
            self.versions().map(|version| version.updated_at).fold(self.ended_at, Time::max);
        let in_force = self.in_force_or_lasting();
        let is_in_force = in_force.is_some();
        let rule = in_force.or_else(|| Some(self.stamp(Source::Config, self.latest()?)))?;
        Some(StoredRule { rule: Arc::new(rule), is_in_force, basis: self.basis, since })
    }

    /// When the counts of a retired rule can no longer matter.
    pub fn forgotten_at(&self) -> Option<Time> {
        let retired = self.retired.as_ref().filter(|_| self.top().is_none())?;
        Some(retired.rule.forgets(retired.updated_at))
    }

    pub fn revision(&self) -> Option<Revision> {
        self.top()?;
        let versions = (&self.temporary, &self.manual, &self.config, self.created_at);
        Some(Revision(wire::digest(&wire::to_json(&versions))))
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        [&self.temporary, &self.manual, &self.config].into_iter().flatten()
    }

    pub fn set_manual(&mut self, rule: Rule, now: Time) {
        if rule.ends_at().is_none() {
            self.temporary.take_if(|raise| !raise.rule.may_lie_over(&rule));
        }
        let place = if rule.ends_at().is_some() { &mut self.temporary } else { &mut self.manual };
        *place = Some(Version { rule, updated_at: now });
    }

    /// A manager's version gives way to one that is not theirs to cover.
    pub fn set_config(&mut self, rule: Rule, now: Time) {
        self.temporary.take_if(|raise| !raise.rule.may_lie_over(&rule));
        self.manual.take_if(|manual| !manual.rule.may_lie_over(&rule));
        self.config = Some(Version { rule, updated_at: now });
    }

    /// Takes the config's version away. The counts wait for it to return.
    pub fn retire_config(&mut self, now: Time) {
        let Some(config) = self.config.take().filter(|_| self.manual.is_none()) else { return };
        match &mut self.temporary {
            // A raise goes on as it was, though the rule that completed it is gone.
            Some(raise) => raise.rule = raise.rule.over(&config.rule).unwrap_or(raise.rule.clone()),
            None => self.retired = Some(Version { updated_at: now, ..config }),
        }
    }

    /// Clears the counts of a rule that was deleted. Its balances wait for it to be made again.
    pub fn keep_only_credit(&mut self, deleted: Version, epoch: u64, now: Time) {
        // An override's counts have yet to go back to its template.
        if !deleted.rule.spec().overrides {
            self.basis.reset(epoch);
        }
        self.retired = Some(Version { updated_at: now, ..deleted });
    }

    fn lasting_in_force(&self) -> Option<Rule> {
        let config = self.config.as_ref().map(|config| self.stamp(Source::Config, config));
        match &self.manual {
            Some(manual) => Some(self.stamp(Source::Manual, manual).covering(config)),
            None => config,
        }
    }

    fn stamp(&self, source: Source, version: &Version) -> Rule {
        version.rule.clone().stamped(source, self.created_at, version.updated_at)
    }

    fn end_temporary(&mut self, now: Time) {
        let end = self.temporary.as_ref().and_then(|version| version.rule.ends_at());
        let Some(end) = end.filter(|end| *end <= now) else { return };
        let ended = self.temporary.take();
        self.ended_at = end;
        match self.lasting_in_force() {
            Some(lasting) => self.basis.follow(&lasting, end),
            None => self.retired = ended.map(|ended| Version { updated_at: end, ..ended }),
        }
    }

    /// Fills in what format 1 left to the version in force.
    fn upgrade(&mut self, now: Time) {
        let raise = self.temporary.as_ref().filter(|raise| raise.rule.ends_at() > Some(now));
        self.is_unsaved = raise.is_some();
        if let Some(Version { rule, .. }) =
            raise.or(self.lasting()).or(self.temporary.as_ref()).cloned()
        {
            self.shape = rule.shape();
            self.basis.follow(&rule, Time::EPOCH);
            // The template counted beside any plain version, so those counts must not be added to it.
            let is_override = self.versions().all(|version| version.rule.spec().overrides);
            self.basis.carryover.is_override = is_override;
            self.basis.carryover.is_from_format_1 = rule.spec().overrides;
        }
        for version in
            [&mut self.temporary, &mut self.manual, &mut self.config].into_iter().flatten()
        {
            version.leave_out_default_window();
        }
    }
}

impl Version {
    /// Format 1 wrote the default window into an override that named none. That would now keep it
    /// from taking its template's.
    fn leave_out_default_window(&mut self) {
        let spec = self.rule.spec();
        if !spec.overrides || spec.time_zone.is_some() {
            return;
        }
        let plain = RuleSpec { period: spec.period, ..RuleSpec::default() }.max_requests(1);
        let is_default = Rule::new(plain).is_ok_and(|plain| plain.spec().window == spec.window);
        if is_default && let Ok(rule) = Rule::new(RuleSpec { window: None, ..spec.clone() }) {
            self.rule = rule;
        }
    }
}
