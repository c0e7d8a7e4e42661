//! What must be true of a run, judged by its history alone.

use std::collections::BTreeMap;

use tokenweir::{Dimension, Nanos, SECOND, Status};

use super::run::{Absence, Admission, History, Refused};
use super::scenario::{SHORT, Scenario};
use crate::link::Cut;

/// How far instances' clocks may differ: they set them over calls that can be slow.
const SKEW: Nanos = SECOND / 4;
/// How long a count takes to reach a peer, at the most.
const LONGEST_ROUND: Nanos = 3 * SECOND;

pub fn check(scenario: &Scenario, history: &History) {
    let judged = Judged { scenario, history };
    judged.instances_agree_in_the_end();
    judged.totals_match_what_was_admitted();
    judged.windows_keep_their_bound();
    judged.the_bucket_keeps_its_bound();
    judged.slots_keep_their_bound();
    if !scenario.weather.has_outages() {
        history.refusals.iter().for_each(|refused| judged.did_not_fit(refused));
    }
    assert!(history.lives.iter().all(|life| life.untracked == 0), "requests passed uncounted");
    assert!(history.longest_wait <= SECOND * 102 / 100, "waited {} ns", history.longest_wait);
}

struct Judged<'a> {
    scenario: &'a Scenario,
    history: &'a History,
}

impl Judged<'_> {
    fn on(&self, path: &str) -> impl Iterator<Item = &Admission> {
        let is_under = move |admission: &&Admission| {
            path == "/" || admission.path == path || admission.path.starts_with(&format!("{path}/"))
        };
        self.history.admissions.iter().filter(is_under)
    }

    /// Whether a whole round of an instance surely lay between two times.
    fn synced_between(&self, life: usize, from: Nanos, to: Nanos) -> bool {
        self.history.lives[life].syncs.iter().filter(|at| (from..to).contains(at)).count() >= 3
    }

    fn is_surely_saved(&self, admission: &Admission) -> bool {
        let Admission { life, at, ended_at, .. } = *admission;
        let was_saved_by = |time| self.synced_between(life, ended_at, time);
        let may_lose_it = |absence: &Absence| {
            absence.life == life
                && at < absence.to
                && !was_saved_by(absence.from)
                && self.is_like_a_crash(absence)
        };
        self.history.lives[life].died_at.is_none_or(was_saved_by)
            && !self.history.absences.iter().any(may_lose_it)
    }

    /// A write that lands after its writer's id was taken over is lost if the new holder is cut off
    /// just then, as docs/sharing.md says.
    fn is_like_a_crash(&self, absence: &Absence) -> bool {
        let is_away_then = |other: &Absence| {
            other.life != absence.life
                && other.from < absence.to + LONGEST_ROUND
                && absence.to < other.to
        };
        absence.cut == Cut::Delaying && self.history.absences.iter().any(is_away_then)
    }

    fn counts_for_sure(&self, path: &str, admission: &Admission) -> bool {
        let reset = self.history.reset.filter(|_| path == "/day");
        self.is_surely_saved(admission)
            && reset.is_none_or(|(_, stored_at)| {
                self.synced_between(admission.life, stored_at, admission.at)
            })
    }

    /// The most that may be admitted against a limit: in outages, twice the limit, and one call for
    /// each instance. One that was out of touch for long adds its share, which is half at the most.
    fn bound(&self, limit: u64) -> u64 {
        let History { blind_spots, long_absences, lives, .. } = self.history;
        // A call counts as one request, or as five tokens at the most.
        let call = (limit / self.scenario.limit).min(5);
        let first_calls = lives.len() as u64 * call;
        match self.scenario.weather {
            weather if weather.has_outages() => {
                limit * (2 + blind_spots) + limit.div_ceil(2) * long_absences + first_calls
            }
            _ => limit * (100 + u64::from(self.scenario.tolerance_percent)) / 100,
        }
    }

    /// A refusal is right only if the request did not fit beside all that could be in its way:
    /// every call that was asked for before the answer, and had not ended before the question.
    fn did_not_fit(&self, refused: &Refused) {
        let Refused { path, asked_at, at, tokens, refusal } = refused;
        let (rule, _) = path.rsplit_once('/').unwrap();
        let earlier = |path| self.on(path).filter(|admission| admission.asked_at <= *at);
        let is_in_flight = |admission: &Admission| admission.ended_at >= *asked_at;
        let limit = self.scenario.limit;
        let (taken, wanted, limit) = match rule {
            "/day" => (earlier(rule).count() as u64, 1, limit),
            "/each" => (earlier(path).count() as u64, 1, limit),
            "/slots" => (earlier(rule).filter(|it| is_in_flight(it)).count() as u64, 1, limit),
            "/tokens" => {
                let taken =
                    |it: &Admission| if is_in_flight(it) { it.held_tokens } else { it.tokens };
                (earlier(rule).map(taken).sum(), *tokens, limit * 10)
            }
            "/sliding" => {
                let is_recent = |it: &&Admission| it.at + 2 * SHORT * SECOND + SKEW >= *asked_at;
                (earlier(rule).filter(is_recent).count() as u64, 1, limit)
            }
            // A peer's use begins to refill only when it is heard of.
            _ => (self.bucket_lack_at(*at, *asked_at, LONGEST_ROUND), 1, limit),
        };
        assert!(
            taken + wanted > limit,
            "{taken} of {limit} were taken at {asked_at}, and {path}: {refusal}"
        );
    }

    /// What the bucket lacks at `now` for the calls asked for by `asked_by`, if each is charged so late.
    fn bucket_lack_at(&self, asked_by: Nanos, now: Nanos, late: Nanos) -> u64 {
        let period = SHORT * SECOND;
        let refill = |elapsed: Nanos| (elapsed - elapsed / 99) * self.scenario.limit;
        let mut lack = 0_u64;
        let mut last_at = 0;
        for admission in self.on("/bucket").filter(|admission| admission.asked_at <= asked_by) {
            let charged_at = (admission.at + late).min(now);
            if lack > 0 {
                lack = lack.saturating_sub(refill(charged_at - last_at));
            }
            lack += period;
            last_at = charged_at;
        }
        lack.saturating_sub(refill((now - last_at).min(period * 100))).div_ceil(period)
    }

    fn instances_agree_in_the_end(&self) {
        let newcomers = self.history.views.last().unwrap();
        for (theirs, (path, newcomers)) in
            self.history.views.iter().flat_map(|view| view.iter().zip(newcomers))
        {
            assert!(theirs.1.held.is_zero(), "{path} still holds {:?}", theirs.1.held);
            let (theirs, newcomers) = (theirs.1.used, newcomers.used);
            assert_eq!(theirs, newcomers, "{path}");
        }
    }

    fn totals_match_what_was_admitted(&self) {
        let requests = |status: &Status| status.used[Dimension::Requests];
        let mut uncounted = 0;
        for (path, status) in
            self.history.views.last().unwrap().iter().filter(|(path, _)| path != "/slots")
        {
            let reset_at =
                self.history.reset.filter(|_| path == "/day").map_or(0, |(asked_at, _)| asked_at);
            let most = self.on(path).filter(|admission| admission.at >= reset_at).count() as u64;
            let sure = || self.on(path).filter(|admission| self.counts_for_sure(path, admission));
            assert!(requests(status) <= most, "{path} counts {} of {most}", requests(status));
            uncounted += (sure().count() as u64).saturating_sub(requests(status));

            let (limit, spent) = match path.as_str() {
                "/" => continue,
                "/tokens" => {
                    (self.scenario.limit * 10, sure().map(|admission| admission.tokens).sum())
                }
                _ => (self.scenario.limit, sure().count() as u64),
            };
            // Until an instance has heard of such an edit, it admits on the child's other counter.
            let moves = if path == "/each/0" { self.scenario.moves_of_the_override() } else { 0 };
            // An instance that cannot read an evicted key takes it for a new one.
            let may_be_unknown = self.scenario.is_crowded
                && self.scenario.weather.has_outages()
                && path.starts_with("/each");
            assert!(
                may_be_unknown || spent <= self.bound(limit) + moves * limit,
                "{path} gave {spent} of {limit}"
            );
            if path == "/tokens" {
                assert!(status.used[Dimension::Tokens] >= spent, "tokens were lost");
            } else if path == "/day" && requests(status) > 0 {
                assert_eq!(
                    self.history.top_up,
                    limit.saturating_sub(requests(status)),
                    "what was left"
                );
            }
        }
        assert_eq!(uncounted, 0, "saved counts were lost");
    }

    fn windows_keep_their_bound(&self) {
        let (limit, period) = (self.scenario.limit, SHORT * SECOND);
        let mut windows = BTreeMap::<u64, u64>::new();
        for admission in self.on("/sliding").filter(|admission| self.is_surely_saved(admission)) {
            let (window, elapsed) = (admission.local_at / period, admission.local_at % period);
            let previous = windows.get(&(window - 1)).copied().unwrap_or(0);
            let current = windows.entry(window).or_default();
            *current += 1;
            assert!(*current <= self.bound(limit), "a window gave {current} of {limit}");
            let used = previous * (period - elapsed).saturating_sub(SKEW) / period + *current;
            let is_calm = !self.scenario.weather.has_outages();
            assert!(
                !is_calm || used <= self.bound(limit),
                "the sliding window reached {used} of {limit}"
            );
        }
    }

    /// In a storm the refill may be given twice too, so the bucket is judged at that pace.
    fn the_bucket_keeps_its_bound(&self) {
        let (limit, period) = (self.scenario.limit, SHORT * SECOND);
        let pace = if self.scenario.weather.has_outages() { self.bound(limit) } else { limit };
        // A clock that is being corrected runs up to a hundredth fast.
        let refill = |elapsed: Nanos| (elapsed + elapsed / 99) * pace;
        let (mut lack, mut last_at) = (0_u64, None);
        for admission in self.on("/bucket").filter(|admission| self.is_surely_saved(admission)) {
            let elapsed = admission.at - last_at.replace(admission.at).unwrap_or(admission.at);
            lack = lack.saturating_sub(refill(elapsed)) + period;
            let most = self.bound(limit) * period + refill(SKEW);
            assert!(lack <= most, "the bucket lacked {} of {limit}", lack as f64 / period as f64);
        }
    }

    fn slots_keep_their_bound(&self) {
        let ended_at = |admission: &Admission| {
            admission.ended_at.min(self.history.lives[admission.life].died_at.unwrap_or(Nanos::MAX))
        };
        let mut changes: Vec<_> = self
            .on("/slots")
            .flat_map(|admission| [(admission.at, 1), (ended_at(admission), -1)])
            .collect();
        changes.sort_unstable();
        let mut in_flight = 0_i64;
        for (_, change) in changes {
            in_flight += change;
            assert!(
                in_flight <= self.bound(self.scenario.limit) as i64,
                "{in_flight} were in flight"
            );
        }
    }
}
