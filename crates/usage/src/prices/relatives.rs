//! Guesses the price of a model that is newer than the table.
//!
//! A name is read as its words without their versions, so `claude-opus-7-1` is `claude opus`. The
//! first word is its family. Its relatives are the models of that family that its maker or its
//! seller lists: those with the very same words, or else those that share the most. Of these the
//! dearest is taken, so that a budget errs on the safe side.

use super::table::{ITS_MAKER, Listing, PriceTable};

/// Words that say how new a model is, and nothing of its kind.
const STAGES: [&str; 5] = ["beta", "exp", "experimental", "latest", "preview"];

/// `seller` is the table's name for the provider, if it has one.
pub(super) fn dearest(table: &PriceTable, seller: Option<&str>, model: &str) -> Option<Listing> {
    let model = model.to_lowercase();
    let ours = words(&model);
    let family = *ours.first()?;
    // A first word alone is weak evidence: `open-chat` is no relative of `open-mistral`.
    let has_known_maker = table.knows_maker_of(&model) || table.knows_maker_of(bare(&model));
    let providers = table.calculator().providers();
    let mut kin = Vec::new();
    for provider in providers.filter(|provider| has_known_maker || seller == Some(provider.id())) {
        for listed in provider.models().map(|listed| listed.id()) {
            if bare(listed).get(..family.len()).is_some_and(|it| it.eq_ignore_ascii_case(family))
                && let Some(closeness) = closeness(&ours, &words(&listed.to_lowercase()))
            {
                kin.push((closeness, provider.id(), listed));
            }
        }
    }
    // Pricing is the slow part, so it goes from the closest outwards until a price is found.
    kin.sort_by_key(|(closeness, ..)| *closeness);
    kin.chunk_by(|a, b| a.0 == b.0).rev().find_map(|equally_close| {
        let priced = equally_close.iter().filter_map(|&(_, provider, listed)| {
            let asked = if seller == Some(provider) { provider } else { ITS_MAKER };
            let offer = table.probe(asked, listed)?;
            (offer.provider_id == provider && offer.total_price > 0.0).then_some((offer, listed))
        });
        let (offer, listed) = priced.max_by(|a, b| a.0.total_price.total_cmp(&b.0.total_price))?;
        let model = listed.to_owned();
        Some(Listing { provider_id: offer.provider_id, model, model_id: offer.model_id })
    })
}

/// The words of a name in lower case, with no prefix, version, date or stage.
pub(super) fn words(model: &str) -> Vec<&str> {
    let parts = bare(model).split(['-', '_', '.', ':', '@']);
    let words = parts.filter_map(|part| part.split(|letter: char| letter.is_ascii_digit()).next());
    words.filter(|word| !word.is_empty() && !STAGES.contains(word)).collect()
}

fn bare(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

/// How many of our words they have, and whether the two have the very same. `None` for strangers.
fn closeness(ours: &[&str], theirs: &[&str]) -> Option<(usize, bool)> {
    let shared = ours.iter().filter(|word| theirs.contains(word)).count();
    let is_same = shared == ours.len() && shared == theirs.len();
    (ours.first() == theirs.first()).then_some((shared, is_same))
}
