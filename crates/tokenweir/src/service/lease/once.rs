//! Charges that are made once for each idempotency key.

use sha2::{Digest, Sha256};
use tokenweir_core::{Health, InputError, Length, Refusal, Subjects, Usage, normalize_user_path};

use super::claim::{Claim, Kind, MAX_CLAIMS};
use crate::pricing::Bill;
use crate::service::{Service, wire};
use crate::store::Mark;

/// How long an idempotency key is remembered.
const KEY_LIFE: Length = Length::DAY;

impl Service {
    /// Like [`record`](Self::record), but of all calls within a day that have this key, user path and
    /// caller, on whichever instances, only the first counts. The service must have been started.
    ///
    /// Returns false if another call is known to have been first.
    pub async fn record_once<'a>(
        &self,
        idempotency_key: &str,
        subjects: Subjects<'_>,
        used: impl Into<Bill<'a>>,
    ) -> Result<bool, Refusal> {
        let bill = self.priced(subjects, used.into());
        let usage = bill.usage;
        let id = mark_id(idempotency_key, subjects)?;
        let receiver = self.parts.engine.with_state(|state, now| {
            // This charges nothing, and refuses wrong subjects while the caller can be told.
            state.ledger.record(&subjects, &Usage::default(), now, now)?;
            let event = state.leases.event(|| self.unreserved(subjects, &bill));
            let mark = Mark { id, value: 0, expires_at: wire::seconds(now + KEY_LIFE) };
            // A limit must hold through an outage too, so then the charge goes ahead of the store's word.
            let is_cut_off = state.ledger.cluster(now).health() == Health::Degraded;
            let goes_ahead = is_cut_off
                && state.leases.claims.len() < MAX_CLAIMS
                && state.leases.charged_ahead.insert(mark.id.clone());
            if goes_ahead {
                state.ledger.record(&subjects, &usage, now, now)?;
            }
            let kind = if goes_ahead { Kind::Charged { has_lapsed: false } } else { Kind::Once };
            let claim = Claim::of_key(mark, kind, subjects.into(), usage, event, now);
            state.push_deferred(claim, now)
        })?;
        Ok(self.parts.claims.outcome(receiver).await)
    }
}

/// With the subjects in the id, one tenant's key cannot cancel another's charge.
fn mark_id(idempotency_key: &str, subjects: Subjects<'_>) -> Result<String, InputError> {
    let path = normalize_user_path(subjects.user_path)?;
    let digest = Sha256::digest([&path, subjects.caller, idempotency_key].join("\n"));
    let hex: String = digest.iter().take(20).map(|byte| format!("{byte:02x}")).collect();
    Ok(format!("once:{hex}"))
}
