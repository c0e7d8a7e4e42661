//! The models whose calls have been charged at a guessed price.

use parking_lot::RwLock;
use tokenweir_usage::{Guess, Prices, Provider, Report};

/// Callers choose the names, so there is a bound.
const GUESSES_MAX: usize = 200;

/// A model that has no price of its own, and is charged that of its dearest listed relative.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PriceGuess {
    /// The provider that the call named, if any.
    pub provider: String,
    /// The model that the table lacks.
    pub model: String,
    /// The listed model whose price it takes.
    pub priced_as: String,
}

#[derive(Debug, Default)]
pub(super) struct Guesses(RwLock<Vec<PriceGuess>>);

impl Guesses {
    /// Lists a guess, and logs it the first time.
    pub fn note(&self, provider: &str, guess: &Guess) {
        let takes_no_note = |noted: &[PriceGuess]| {
            let is_same = |old: &PriceGuess| old.provider == provider && old.model == guess.model;
            noted.len() == GUESSES_MAX || noted.iter().any(is_same)
        };
        if takes_no_note(&self.0.read()) {
            return;
        }
        let mut noted = self.0.write();
        // Another thread may have come between the two locks.
        if takes_no_note(&noted) {
            return;
        }
        let Guess { model, priced_as, .. } = guess.clone();
        tracing::warn!(
            "the model {model:?} has no listed price, so as a guess it is charged that of \
             {priced_as:?}; set a price for it, or load a newer table"
        );
        noted.push(PriceGuess { provider: provider.to_owned(), model, priced_as });
    }

    /// Forgets the guesses that new prices have ended or changed.
    pub fn keep_those_of(&self, prices: &Prices) {
        self.0.write().retain(|old| {
            let new =
                prices.guesses(Provider::named(&old.provider), &old.model, &Report::default());
            new.iter().any(|new| new.priced_as == old.priced_as)
        });
    }

    pub fn list(&self) -> Vec<PriceGuess> {
        self.0.read().clone()
    }
}
