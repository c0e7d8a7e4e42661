//! Requests that cost nothing.

use super::Ledger;
use crate::admission::{self, Attempt, Evaluation, Sharing};
use crate::rules::matching::Query;
use crate::{Hold, Refusal, Request, Subjects, Time};

impl Ledger {
    /// Admits a request past every cap, and counts it nowhere. Bans and the policy still apply.
    ///
    /// The hold is empty, and only tells what the matching rules have left.
    pub fn admit_free(&mut self, subjects: &Subjects<'_>, now: Time) -> Result<Hold, Refusal> {
        self.advance(now);
        let query = Query::new(subjects)?;
        let request = Request::new(*subjects);
        let turn = self.queue.next_turn(&request);
        let attempt = Attempt::new(&query, &request.estimate, turn, Sharing::Ignore);
        let mut evaluation = Evaluation::default();
        if let Err(refusal) = self.evaluate(&attempt, &mut evaluation) {
            return Err(self.count_refusal(refusal, &query));
        }
        let headers = admission::headers_now(&mut self.counters, &evaluation.matches, query.plan);
        Ok(Hold { headers, ..Hold::default() })
    }
}
