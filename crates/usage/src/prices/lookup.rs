//! Decides whose list price a model has at a provider.

use super::Provider;
use super::relatives::{self, words};
use super::table::{ITS_MAKER, Listing, PriceTable};

/// Where to look for a model's maker. The table does not know all of these two's by their names.
const MAKERS: [&str; 3] = [ITS_MAKER, "openai", "google"];
/// Words in a provider's name that say that it runs on the user's own machines.
const OWN_MACHINES: [&str; 9] = [
    "llamacpp",
    "lmstudio",
    "local",
    "localai",
    "localhost",
    "ollama",
    "selfhosted",
    "sglang",
    "vllm",
];
/// Families whose weights are not to be had, so that any server of them passes on its maker's bill.
const CLOSED_FAMILIES: [&str; 6] = ["chatgpt", "claude", "gemini", "gpt", "grok", "o"];

pub(super) enum Found {
    Itself(Listing),
    Relative(Listing),
}

pub(super) fn find(table: &PriceTable, provider: Provider, model: &str) -> Option<Found> {
    let seller = |id, url| Some(table.calculator().find_provider(id, url).ok()??.id());
    let by_url = seller(None, Some(provider.url));
    if by_url.is_none() && is_self_hosted(provider.name, model) {
        return None;
    }
    let seller = by_url.or_else(|| seller(Some(provider.name), None));
    let listed = seller.and_then(|seller| at_seller(table, seller, model));
    match listed.or_else(|| at_maker(table, model)) {
        Some(listing) => Some(Found::Itself(listing)),
        None => relatives::dearest(table, seller, model).map(Found::Relative),
    }
}

fn at_seller(table: &PriceTable, seller: &str, model: &str) -> Option<Listing> {
    let found = table.probe(seller, model)?;
    Some(Listing { provider_id: found.provider_id, model: model.into(), model_id: found.model_id })
}

fn at_maker(table: &PriceTable, model: &str) -> Option<Listing> {
    // That its maker gives a model away says nothing of what it costs elsewhere.
    let mut offers = MAKERS.iter().filter_map(|maker| table.probe(maker, model));
    let maker = offers.find(|offer| offer.total_price > 0.0)?.provider_id;
    at_seller(table, &maker, model).or_else(|| at_seller(table, &maker, model.split_once('/')?.1))
}

/// Whether the model runs on the user's own machines, where no cloud's price applies.
///
/// An address cannot tell, since a gateway to the clouds is often on the same network.
fn is_self_hosted(provider: &str, model: &str) -> bool {
    let model = model.to_lowercase();
    let model_words = words(&model);
    let is_closed = model_words.first().is_some_and(|family| CLOSED_FAMILIES.contains(family))
        && !model_words.contains(&"oss");
    !is_closed && (names_own_machine(provider) || names_weights(&model))
}

fn names_own_machine(provider: &str) -> bool {
    let provider = provider.to_lowercase();
    let parts: Vec<_> = provider.split(|letter: char| !letter.is_ascii_alphabetic()).collect();
    // Some are written as two words, like `lm-studio`.
    let mut runs = parts.windows(1).chain(parts.windows(2));
    runs.any(|run| OWN_MACHINES.contains(&run.concat().as_str()))
}

/// Whether the name is that of a file of weights, or has one of Ollama's tags, like `:8b`.
fn names_weights(model: &str) -> bool {
    let (_, tag) = model.rsplit_once(':').unwrap_or_default();
    let size = tag.split('-').next().unwrap_or_default();
    let is_size = size.starts_with(|first: char| first.is_ascii_digit()) && size.ends_with('b');
    is_size || tag == "latest" || model.contains("gguf")
}
