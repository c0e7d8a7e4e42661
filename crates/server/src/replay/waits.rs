//! How long each caller's requests waited.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tokenweir::{Nanos, SECOND};

use super::simulation::RowAnswer;
use crate::terminal::{count, counted, printable, seconds};

/// Callers beyond these are counted together, so that memory does not follow the log's length.
const MAX_CALLERS: usize = 100_000;
const SHOWN: usize = 20;

pub const HEADINGS: [&str; 6] = ["Requests", "Waited", "Refused", "Mean wait", "Longest", "Who"];

/// The requests that were allowed to wait, by their path or caller.
#[derive(Default)]
pub struct WaitsByCaller {
    callers: BTreeMap<String, Waits>,
    others: Waits,
}

#[derive(Clone, Copy, Default)]
struct Waits {
    requests: u64,
    waited: u64,
    refused: u64,
    total: u128,
    longest: Nanos,
}

impl WaitsByCaller {
    pub fn add(&mut self, who: &str, answer: &RowAnswer) {
        if self.callers.len() < MAX_CALLERS && !self.callers.contains_key(who) {
            self.callers.insert(who.to_owned(), Waits::default());
        }
        self.callers.get_mut(who).unwrap_or(&mut self.others).add(Waits {
            requests: 1,
            waited: u64::from(answer.waited > 0),
            refused: u64::from(answer.refusal.is_some()),
            total: answer.waited.into(),
            longest: answer.waited,
        });
    }

    /// A line for each of those who waited longest on average, and one for all the others.
    pub fn lines(&self) -> Vec<[String; 6]> {
        let mut callers = Vec::from_iter(&self.callers);
        callers.sort_by_key(|(_, waits)| Reverse(waits.mean()));
        let unshown = callers.split_off(callers.len().min(SHOWN));
        let mut lines = Vec::from_iter(callers.iter().map(|(who, it)| it.line(printable(who))));
        let mut others = self.others;
        unshown.iter().for_each(|(_, waits)| others.add(**waits));
        if others.requests > 0 {
            let over = if self.others.requests > 0 { "over " } else { "" };
            lines.push(others.line(format!("{over}{}", counted(unshown.len() as u64, "other"))));
        }
        lines
    }
}

impl Waits {
    fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.waited += more.waited;
        self.refused += more.refused;
        self.total += more.total;
        self.longest = self.longest.max(more.longest);
    }

    fn mean(&self) -> Nanos {
        (self.total / u128::from(self.requests.max(1))) as Nanos
    }

    fn line(&self, who: String) -> [String; 6] {
        let time = |nanos: Nanos| seconds(nanos as f64 / SECOND as f64);
        let [requests, waited, refused] = [self.requests, self.waited, self.refused].map(count);
        [requests, waited, refused, time(self.mean()), time(self.longest), who]
    }
}
