//! A target as one call meets it in the queue.

use std::sync::Arc;

use tokenweir_core::{Estimate, Gate, Length, Time};

use super::{RestCause, Target};

/// A wait that no call sits out. It takes another target, or else is sent all the same.
const OUT_OF_SERVICE: Length = Length::seconds(365 * 86_400);

#[derive(Debug)]
pub(super) struct TargetGate {
    /// All that the call may go to, from the best on.
    pub targets: Arc<[Target]>,
    /// Which of them this gate leads to.
    pub rank: usize,
    /// A call that cannot wait is not held in a burst, which would only send it to a worse target.
    pub can_wait: bool,
}

impl TargetGate {
    fn target(&self) -> &Target {
        &self.targets[self.rank]
    }

    /// With nowhere else to go, calls keep trying a target through an outage.
    fn is_shunned_for(&self, cause: RestCause, now: Time) -> bool {
        !cause.is_outage() || self.targets.iter().any(|target| !target.is_out_of_service(now))
    }

    /// The wait for the better targets that have room, and only spread a burst. This gate stays
    /// closed for as long, so that a burst does not upset a route's order.
    fn wait_for_better_targets(&self, estimate: &Estimate, now: Time) -> Length {
        let in_burst_alone = |target: &Target| {
            let knowledge = target.knowledge();
            let has_room = knowledge.rest_cause(now).is_none()
                && knowledge.wait_for_room(estimate, now) == Length::ZERO;
            has_room.then(|| knowledge.wait_in_burst(estimate, now))
        };
        self.targets[..self.rank].iter().filter_map(in_burst_alone).max().unwrap_or(Length::ZERO)
    }
}

impl Gate for TargetGate {
    fn id(&self) -> u64 {
        self.target().id()
    }

    fn wait(&self, estimate: &Estimate, now: Time) -> Length {
        let mut knowledge = self.target().knowledge();
        let rest_cause = knowledge.rest_cause(now);
        let mut wait = knowledge.wait_for_room(estimate, now);
        if self.can_wait {
            wait =
                wait.max(knowledge.wait_in_burst(estimate, now)).max(knowledge.wait_in_outage(now));
            knowledge.is_awaited |= wait > Length::ZERO;
        }
        drop(knowledge);
        match rest_cause {
            Some(cause) if self.is_shunned_for(cause, now) => OUT_OF_SERVICE,
            _ if self.can_wait => wait.max(self.wait_for_better_targets(estimate, now)),
            _ => wait,
        }
    }

    fn pass(&self, estimate: &Estimate, now: Time) {
        self.target().knowledge().admit(estimate, now);
    }

    /// In microseconds.
    fn service(&self, estimate: &Estimate) -> u64 {
        (self.target().knowledge().time_for(estimate).as_nanos() / 1_000).max(1)
    }
}
