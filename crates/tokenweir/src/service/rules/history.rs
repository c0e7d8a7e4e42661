//! A journal's latest changes, by which two logs that have parted are told apart and joined.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

/// How many entries back two logs can be found to have parted.
const STEPS_MAX: usize = 1_024;

/// The same documents at the same revision, whichever entries led there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Point {
    revision: u64,
    /// The sum of the documents' digests.
    contents: u64,
}

#[derive(Debug)]
struct Step {
    reached: Point,
    /// The digest of each key that changed, with that of its new document.
    changes: Vec<(u64, u64)>,
}

/// Holds only digests, so that it keeps no old text alive.
#[derive(Debug, Default)]
pub(super) struct History {
    steps: VecDeque<Step>,
    contents: u64,
    /// Those of the step that is being made.
    changes: Vec<(u64, u64)>,
}

/// The versions that each document has gone through.
#[derive(Debug, Default)]
pub(super) struct Versions(HashMap<u64, Vec<u64>>);

impl History {
    pub fn note_change(&mut self, key: &str, before: Option<&str>, after: Option<&str>) {
        let document = |text: Option<&str>| text.map_or(0, |text| digest((key, text)));
        let after = document(after);
        self.contents = self.contents.wrapping_sub(document(before)).wrapping_add(after);
        // Nothing comes before the first step, so its changes are never asked for.
        if !self.steps.is_empty() {
            self.changes.push((digest(key), after));
        }
    }

    pub fn end_step(&mut self, revision: u64) {
        if self.steps.len() == STEPS_MAX {
            self.steps.pop_front();
        }
        let reached = Point { revision, contents: self.contents };
        self.steps.push_back(Step { reached, changes: std::mem::take(&mut self.changes) });
    }

    /// Puts before its first step what `earlier` knows of the time until then. A log begins at its
    /// last snapshot, and a store that loses more may go back further.
    pub fn inherit(&mut self, mut earlier: Self) {
        let Some(first) = self.steps.front().map(|step| step.reached) else { return };
        earlier
            .steps
            .retain(|step| step.reached.revision < first.revision || step.reached == first);
        if earlier.steps.back().is_some_and(|step| step.reached == first) {
            self.steps.pop_front();
        }
        earlier.steps.append(&mut self.steps);
        self.steps = earlier.steps.split_off(earlier.steps.len().saturating_sub(STEPS_MAX));
    }

    /// The latest point that both have been at.
    pub fn last_shared(&self, other: &Self) -> Option<Point> {
        let mut points = self.steps.iter().rev().map(|step| step.reached);
        points.find(|point| other.steps.iter().any(|step| step.reached == *point))
    }

    pub fn versions_since(&self, point: Point) -> Versions {
        let mut versions = Versions::default();
        let later = self.steps.iter().skip_while(|step| step.reached != point).skip(1);
        for (key, document) in later.flat_map(|step| &step.changes) {
            versions.0.entry(*key).or_default().push(*document);
        }
        versions
    }
}

impl Versions {
    /// Whether a document has gone through all of `other`'s versions here too, in the same order.
    pub fn include(&self, other: &Self, key: &str) -> bool {
        let mut own = self.of(key).iter();
        other.of(key).iter().all(|version| own.any(|own| own == version))
    }

    fn of(&self, key: &str) -> &[u64] {
        self.0.get(&digest(key)).map_or(&[], Vec::as_slice)
    }
}

/// Never stored, so it may differ between builds.
fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
