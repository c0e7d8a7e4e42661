//! The config files of all instances, and which of their rules are in force.
//!
//! Each instance stores which file it has, and the ids of that file's rules. It keeps those rules
//! stored, unless a live file that the store saw later has them too, and retires the rules that no
//! live file has. It does so again whenever the live files change, so a rollback needs nothing more
//! than that the newer instances go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokenweir_core::{Cluster, Health, Length, Nanos, Rule, RuleId, RuleSpec, Source, Time};

use super::Rules;
use super::check::{bounded, check_config_rules};
use super::draft::Draft;
use crate::service::blocking::run_blocking;
use crate::service::connection::patiently;
use crate::service::{Error, Service, wire};

/// The document that says who has which file.
const REGISTER: &str = "config_files";
/// Each live file has a document with its rules' ids.
const FILE: &str = "config_file/";
/// How long a file counts as live while nothing is known of its instance, which may be starting.
const TIME_TO_START: Length = Length::MINUTE;
/// How many files that nobody has any more keep their place in the order.
const REMEMBERED: usize = 100;

/// A set of config rules that live instances have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigFile {
    /// A hash of its rules, as 16 hexadecimal digits.
    pub id: String,
    /// How many rules it has.
    pub rules: usize,
    /// How many instances have it.
    pub instances: usize,
    /// Whether this instance is one of them.
    pub is_own: bool,
    /// When the store first saw it.
    pub first_seen: Nanos,
}

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Register {
    /// In the order in which the store first saw them.
    files: Vec<Seen>,
    /// By a number that each service draws for itself.
    instances: BTreeMap<u64, Instance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    id: String,
    at: Time,
    rules: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Instance {
    file: String,
    since: Time,
    /// Its id as a writer and a beat of it, once it gives signs of life.
    writer: Option<(u64, u64)>,
}

/// This instance's file.
#[derive(Debug)]
pub(super) struct OwnFile {
    id: String,
    rules: BTreeMap<RuleId, Rule>,
}

/// What decides which config rules are in force.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct LiveFiles {
    /// From the one that the store saw first.
    ids: Vec<String>,
    /// An instance of release 0.1.0 does not say which rules it has.
    has_unknown: bool,
}

/// What this instance knows of itself and its peers.
struct Census<'a> {
    instance: u64,
    file: Option<&'a OwnFile>,
    /// Its id and beat, if it has joined and gives signs of life.
    writer: Option<(u64, u64)>,
    cluster: &'a Cluster,
    /// Whether to keep the files of services that have not started.
    waits_for_starts: bool,
    now: Time,
}

impl Register {
    fn read(text: Option<&Arc<str>>) -> Self {
        // Every live instance enters itself again in one that is damaged.
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The register with this instance in it, and without those that have gone.
    fn updated(mut self, census: &Census<'_>) -> Self {
        let own = self.instances.remove(&census.instance);
        self.instances.retain(|_, instance| census.is_live(instance));
        if let Some(file) = census.file {
            let since = own.as_ref().map_or(census.now, |own| own.since);
            let has_its_id = |(writer, _): &(u64, u64)| *writer == census.cluster.writer();
            let writer = own.and_then(|own| own.writer).filter(has_its_id).or(census.writer);
            self.instances
                .insert(census.instance, Instance { file: file.id.clone(), since, writer });
            if !self.files.iter().any(|seen| seen.id == file.id) {
                self.files.push(Seen {
                    id: file.id.clone(),
                    at: census.now,
                    rules: file.rules.len(),
                });
            }
        }
        let live: BTreeSet<_> = self.instances.values().map(|instance| &instance.file).collect();
        let forgotten = self.files.len().saturating_sub(REMEMBERED);
        let files = self.files.into_iter().enumerate();
        let kept = files.filter(|(place, seen)| *place >= forgotten || live.contains(&seen.id));
        Self { files: kept.map(|(_, seen)| seen).collect(), ..self }
    }

    fn instances_with(&self, file: &str) -> usize {
        self.instances.values().filter(|instance| instance.file == file).count()
    }

    fn live(&self) -> impl DoubleEndedIterator<Item = &Seen> {
        self.files.iter().filter(|seen| self.instances_with(&seen.id) > 0)
    }
}

impl Census<'_> {
    fn is_live(&self, other: &Instance) -> bool {
        let is_new = self.now < other.since + TIME_TO_START;
        match other.writer {
            None => is_new && self.waits_for_starts,
            // This instance has taken over its id.
            Some((writer, _)) if writer == self.cluster.writer() => false,
            Some((writer, beat)) => {
                self.cluster.has_left(writer, beat).map_or(is_new, |left| !left)
            }
        }
    }

    fn live_files(&self, register: &Register) -> LiveFiles {
        let ids = register.live().map(|seen| seen.id.clone()).collect();
        LiveFiles { ids, has_unknown: self.cluster.has_older_peers() }
    }
}

impl Service {
    /// Makes these rules this instance's config file. Manual rules are left alone.
    ///
    /// A config rule is in force while the file of any live instance has it, and where files differ
    /// on it, the one that the store first saw later wins. A rule that leaves every file keeps its
    /// counts, in case it returns. A service that never calls this adds and removes nothing.
    ///
    /// Returns the manual rules that win over one of these.
    pub async fn replace_config_rules(
        &self,
        specs: impl IntoIterator<Item = RuleSpec>,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        run_blocking(self.clone().replace_config(bounded(specs))).await
    }

    async fn replace_config(self, specs: Vec<RuleSpec>) -> Result<Vec<Arc<Rule>>, Error> {
        let rules = check_config_rules(specs)?;
        self.check_writable(&rules)?;
        let rules: BTreeMap<_, _> = rules.into_iter().map(|rule| (rule.id(), rule)).collect();
        let id = format!("{:016x}", wire::digest(&wire::to_json(&rules)));
        let file = Arc::new(OwnFile { id, rules });
        {
            let mut applied = self.parts.rules.applying_files.lock().await;
            *applied = self.parts.rules.apply_files(Some(&file), false).await?;
            self.parts.rules.rulebook.write().own_file = Some(Arc::clone(&file));
        }
        self.await_backfills().await;
        self.parts.rules.after_edit().await;
        let in_force = file.rules.keys().filter_map(|id| self.rule(*id));
        Ok(in_force.filter(|rule| rule.source() == Some(Source::Manual)).collect())
    }

    /// The different config files that live instances have. The one that wins comes first.
    pub fn config_files(&self) -> Vec<ConfigFile> {
        let file = self.parts.rules.rulebook.read().own_file.clone();
        let (register, _) = self.parts.rules.register_now(file.as_deref());
        let describe = |seen: &Seen| ConfigFile {
            id: seen.id.clone(),
            rules: seen.rules,
            instances: register.instances_with(&seen.id),
            is_own: file.as_ref().is_some_and(|file| file.id == seen.id),
            first_seen: seen.at.as_nanos(),
        };
        register.live().rev().map(describe).collect()
    }
}

impl Rules {
    /// Acts on instances that have come or gone with their files.
    pub(super) async fn follow_files(self: &Arc<Self>) -> Result<(), Error> {
        // Whoever is replacing the file takes the live ones into account too.
        let Ok(mut applied) = self.applying_files.try_lock() else { return Ok(()) };
        let file = self.rulebook.read().own_file.clone();
        let stored = Register::read(self.journal.read().get(REGISTER));
        let (register, live) = self.register_now(file.as_deref());
        if register != stored || (file.is_some() && live != *applied) {
            let rules = Arc::clone(self);
            *applied =
                run_blocking(async move { rules.apply_files(file.as_deref(), true).await }).await?;
        }
        Ok(())
    }

    fn register_now(&self, file: Option<&OwnFile>) -> (Register, LiveFiles) {
        let stored = Register::read(self.journal.read().get(REGISTER));
        self.engine
            .with_cluster(|cluster, now| self.update_register(stored, file, cluster, true, now))
    }

    fn update_register(
        &self,
        stored: Register,
        file: Option<&OwnFile>,
        cluster: &Cluster,
        waits_for_starts: bool,
        now: Time,
    ) -> (Register, LiveFiles) {
        let beat = cluster
            .stored()
            .filter(|_| self.engine.options.is_periodic())
            .map(|stored| stored.beat);
        let writer = beat.map(|beat| (cluster.writer(), beat));
        let census =
            Census { instance: self.instance, file, writer, cluster, waits_for_starts, now };
        let register = stored.updated(&census);
        let live = census.live_files(&register);
        (register, live)
    }

    /// Stores the register and the config rules as they should be, and returns what that went by.
    async fn apply_files(
        &self,
        file: Option<&OwnFile>,
        waits_for_starts: bool,
    ) -> Result<LiveFiles, Error> {
        let before_start = self.look_around_before_start().await?;
        let mut applied = LiveFiles::default();
        self.write_draft(|draft| {
            let stored = Register::read(draft.get(REGISTER));
            let update = |cluster: &Cluster, now| {
                self.update_register(stored.clone(), file, cluster, waits_for_starts, now)
            };
            let (register, live) = match &before_start {
                Some(cluster) => update(cluster, draft.now),
                None => self.engine.with_cluster(|cluster, now| update(cluster, now)),
            };
            for gone in stored.live().filter(|seen| !live.ids.contains(&seen.id)) {
                draft.put(format!("{FILE}{}", gone.id), None);
            }
            draft.put(REGISTER.to_owned(), Some(wire::to_json(&register).into()));
            file.map_or(Ok(()), |file| file.apply(&live, draft))?;
            applied = live;
            Ok(())
        })
        .await?;
        Ok(applied)
    }

    /// The other instances as their records show them, if this one has not begun to follow those.
    async fn look_around_before_start(&self) -> Result<Option<Cluster>, Error> {
        if self.engine.health() != Health::Idle {
            return Ok(None);
        }
        let survey = patiently(self.store.survey()).await?;
        let sightings: Vec<_> = survey.writers.iter().map(wire::sighting).collect();
        let mut cluster = Cluster::default();
        cluster.join(u64::MAX, None, false);
        cluster.handle_survey(&sightings, self.engine.now());
        Ok(Some(cluster))
    }
}

impl OwnFile {
    fn apply(&self, live: &LiveFiles, draft: &mut Draft<'_>) -> Result<(), Error> {
        let ids: Vec<_> = self.rules.keys().collect();
        draft.put(format!("{FILE}{}", self.id), Some(wire::to_json(&ids).into()));
        let ids_in = |files: &mut dyn Iterator<Item = &String>| -> BTreeSet<RuleId> {
            let texts = files.filter_map(|file| draft.get(&format!("{FILE}{file}")));
            texts
                .flat_map(|text| serde_json::from_str::<Vec<RuleId>>(text).unwrap_or_default())
                .collect()
        };
        let in_later_files = ids_in(&mut live.ids.iter().skip_while(|id| **id != self.id).skip(1));
        let in_any_file = ids_in(&mut live.ids.iter());

        let now = draft.now;
        for (id, rule) in &self.rules {
            let stored = draft.record(*id)?.config;
            if stored.is_none_or(|it| it.rule.spec() != rule.spec() && !in_later_files.contains(id))
            {
                draft.revise(*id, |record| {
                    record.set_config(rule.clone(), now);
                    Ok(())
                })?;
            }
        }
        let in_no_file = |id: &RuleId| !(in_any_file.contains(id) || live.has_unknown);
        for id in draft.stored_ids().into_iter().filter(in_no_file) {
            if draft.record(id)?.config.is_some() {
                draft.revise(id, |record| {
                    record.retire_config(now);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}
