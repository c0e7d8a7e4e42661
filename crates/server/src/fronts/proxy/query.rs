//! Takes from a client's query what no provider may see, whatever its API.

use http::Uri;
use tokenweir_usage::Operation;

use super::secrets::holds_key;

/// The path and query without the caller's key or a second model, if they have either.
pub fn cleaned(uri: &Uri, key: Option<&str>, operation: Operation) -> Option<Uri> {
    // LiteLLM obeys `?model=` over the body's. A socket's URL is where its model belongs.
    let hides_model = operation.costs_tokens() && !operation.is_websocket();
    let is_unwanted = |pair: &str| {
        form_urlencoded::parse(pair.as_bytes()).any(|(name, value)| {
            (hides_model && name.eq_ignore_ascii_case("model"))
                || holds_key(value.as_bytes(), key)
                || (value.is_empty() && holds_key(name.as_bytes(), key))
        })
    };
    let pairs = uri.query()?.split('&');
    pairs.clone().find(|pair| is_unwanted(pair))?;
    let kept: Vec<_> = pairs.filter(|pair| !is_unwanted(pair)).collect();
    format!("{}?{}", uri.path(), kept.join("&")).parse().ok()
}
