//! Turns the path that a client called into the provider's.

use std::borrow::Cow;

use http::Uri;
use tokenweir_usage::Api;

use super::Outgoing;

/// Parameters that hold a key, or make Google's servers hide the usage or run another method.
const WITHHELD: &[&str] = &[
    "key",
    "api-key",
    "api_key",
    "access_token",
    "fields",
    "callback",
    "httpmethod",
    "userproject",
    "_method",
];

pub struct Place {
    pub path_and_query: String,
    /// The client named its model as an Azure deployment, and the provider has no such paths.
    pub lost_model: bool,
}

pub fn at_provider(url: &Uri, api: Api, outgoing: &Outgoing, model: &str) -> Place {
    let Outgoing { endpoint, head, .. } = outgoing;
    let called = head.uri.path_and_query().map_or("/", |called| called.as_str());
    let called = match &endpoint.model {
        Some(named) if named != model => Cow::Owned(endpoint.path_with_model(called, model)),
        _ => Cow::Borrowed(called),
    };
    let (path, query) = called.split_once('?').unwrap_or((&called, ""));
    let base = url.path().trim_end_matches('/');
    let (base, rest) = match api {
        Api::OpenAi => join_openai(base, path),
        Api::Anthropic | Api::Gemini => (without_version_of(path, base), path),
    };
    let mut path_and_query = [base, rest].concat();
    let own = url.query().unwrap_or_default();
    let is_overridden = |pair: &str| pairs(own).any(|own| name_of(own) == name_of(pair));
    let asked = forwarded(query).filter(|pair| !is_overridden(pair));
    for (index, pair) in pairs(own).chain(asked).enumerate() {
        path_and_query.extend([if index == 0 { "?" } else { "&" }, pair]);
    }
    let names_deployment = endpoint.model.is_some() && path.starts_with("/openai/deployments/");
    let lost_model = names_deployment && rest.len() < path.len();
    Place { path_and_query, lost_model }
}

/// OpenAI's base URLs end with the version, and clients spell that part in many ways.
fn join_openai<'a>(base: &'a str, path: &'a str) -> (&'a str, &'a str) {
    if path.starts_with("/openai/") {
        let root = base.strip_suffix("/openai/v1").or_else(|| base.strip_suffix("/openai"));
        if let Some(root) = root.or(base.is_empty().then_some("")) {
            return (root, path);
        }
    }
    let deployed =
        path.strip_prefix("/openai/deployments/").and_then(|rest| rest.get(rest.find('/')?..));
    let versioned =
        ["/v1", "/openai/v1", "/v1beta/openai", "/openai"].map(|v| path.strip_prefix(v));
    let rest = [deployed].into_iter().chain(versioned).flatten().find(|rest| rest.starts_with('/'));
    (base, rest.unwrap_or(path))
}

/// The other APIs' base URLs have no version, though people often write one.
fn without_version_of<'a>(path: &str, base: &'a str) -> &'a str {
    let version = path[1..].find('/').map_or(path, |end| &path[..=end]);
    base.strip_suffix(version).unwrap_or(base)
}

/// The pairs of a client's query that a provider may see.
pub fn forwarded_query(uri: &Uri) -> impl Iterator<Item = &str> {
    forwarded(uri.query().unwrap_or_default())
}

fn forwarded(query: &str) -> impl Iterator<Item = &str> {
    pairs(query).filter(|pair| {
        let name = name_of(pair);
        let is_named = |known: &str| name.trim_start_matches('$').eq_ignore_ascii_case(known);
        let asks_for_other_format = || {
            let format = pair.split_once('=').map_or("", |(_, format)| format);
            is_named("alt") && format != "sse" && !format.starts_with("json")
        };
        !WITHHELD.iter().copied().any(is_named) && !asks_for_other_format()
    })
}

fn pairs(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter(|pair| !pair.is_empty())
}

fn name_of(pair: &str) -> Cow<'_, str> {
    form_urlencoded::parse(pair.as_bytes()).next().map(|(name, _)| name).unwrap_or_default()
}
