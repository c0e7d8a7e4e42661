//! Finds the targets that may serve a call.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use http::request::Parts;
use http::{Response, StatusCode};
use tokenweir::route::{Route, Target};
use tokenweir_core::ModelName;
use tokenweir_usage::{Api, Endpoint, Operation};

use super::failure::Failure;
use super::upstream::{Outgoing, Provider, Reply, UpstreamError};
use super::wildcard::{WildcardRoute, fill_in};
use crate::config::{ProxyConfig, proxy};
use crate::outbound::Trust;
use crate::providers::Providers;

/// The providers in the config's order, and the routes.
#[derive(Debug)]
pub struct Directory {
    providers: Vec<Provider>,
    /// By name in lower case, with the API that all its targets speak.
    routes: HashMap<String, (Api, Arc<Route>)>,
    /// From the longest name on.
    wildcards: Vec<WildcardRoute>,
}

impl Directory {
    pub fn new(config: &ProxyConfig, providers: &Providers) -> anyhow::Result<Self> {
        let mut trust = Trust::default();
        let providers = providers.iter().map(|(provider, state)| {
            Provider::new(provider, state.clone(), config.timeouts, &mut trust)
                .with_context(|| format!("cannot set up the provider {:?}", provider.name))
        });
        let providers = providers.collect::<Result<_, _>>()?;
        let mut directory = Self { providers, routes: HashMap::new(), wildcards: Vec::new() };
        for (name, written) in &config.routes {
            let (api, route) = directory.build(written)?;
            if let Some(prefix) = name.trim().strip_suffix('*') {
                directory.wildcards.push(WildcardRoute {
                    prefix: prefix.into(),
                    api,
                    pattern: route,
                });
            } else {
                directory.routes.insert(name.trim().to_lowercase(), (api, route.into()));
            }
        }
        directory.wildcards.sort_by_key(|wildcard| Reverse(wildcard.prefix.len()));
        Ok(directory)
    }

    /// A route that covers the model, else the provider of its prefix, else the API's first.
    pub fn route(&self, endpoint: &Endpoint, model: Option<&str>) -> Result<Arc<Route>, Failure> {
        let Some(model) = model else {
            return match endpoint.operation {
                Operation::ListModels | Operation::Moderations | Operation::Images => {
                    self.first(endpoint.api, "")
                }
                // The provider would pick one, and the limits on that model would not see it.
                _ => Err(Failure::invalid("the request must name a model").of_param("model")),
            };
        };
        let named = (!self.routes.is_empty()).then(|| self.routes.get(&model.to_lowercase()));
        let named = named.flatten();
        if named.is_none()
            && let Some((wildcard, rest)) = self.wildcard_for(endpoint.api, model)
        {
            return self.fill_in(wildcard, rest);
        }
        let (api, route) = match (named, self.split(model)) {
            (Some(found), _) => found.clone(),
            (None, Some((provider, rest))) if !is_model(rest) => {
                let message = format!("the model must follow {}/ with no space", provider.name);
                return Err(Failure::invalid(message).of_param("model"));
            }
            (None, Some((provider, rest))) => (provider.api, provider.state.targets.route(rest)),
            (None, None) => return self.first(endpoint.api, model),
        };
        if api != endpoint.api {
            let spoken = api_name(api);
            let asked = api_name(endpoint.api);
            let message = format!("{model:?} is served by the {spoken} API, not the {asked} API");
            return Err(Failure::invalid(message).of_param("model"));
        }
        Ok(route)
    }

    /// The first provider that speaks an API.
    pub fn first(&self, api: Api, model: &str) -> Result<Arc<Route>, Failure> {
        let provider = self.providers_of(api).next();
        provider.map(|provider| provider.state.targets.route(model)).ok_or_else(|| {
            let message = format!("no provider in the config has api: {}", api_name(api));
            Failure::new(StatusCode::NOT_FOUND, "no_provider", message)
        })
    }

    /// The provider for which the operator listed an endpoint that cannot be metered.
    pub fn listing(&self, api: Api, head: &Parts) -> Result<Arc<Route>, Failure> {
        let method = head.method.as_str();
        let path = head.uri.path();
        let listing = self.providers.iter().filter(|provider| provider.lists(method, path));
        let provider = listing.min_by_key(|provider| provider.api != api).ok_or_else(|| {
            let message = format!(
                "{method} {path:.200} is not an endpoint whose tokens can be counted; \
                 to allow it all the same, list it under a provider's `unmetered`"
            );
            Failure::new(StatusCode::FORBIDDEN, "endpoint_not_metered", message)
        })?;
        Ok(only(&provider.name, ""))
    }

    pub fn provider(&self, name: &str) -> Option<&Provider> {
        self.providers.iter().find(|provider| {
            provider.name.eq_ignore_ascii_case(name)
                || (!name.is_ascii() && provider.name.to_lowercase() == name.to_lowercase())
        })
    }

    /// The first provider with this [`Provider::address_digest`].
    pub fn provider_at(&self, address_digest: &str) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.address_digest() == address_digest)
    }

    /// The providers that speak an API, in the config's order.
    pub fn providers_of(&self, api: Api) -> impl Iterator<Item = &Provider> {
        self.providers.iter().filter(move |provider| provider.api == api)
    }

    /// Sends a call to one target, and logs why if there is no answer.
    pub async fn send(
        &self,
        target: &Target,
        outgoing: &Outgoing,
    ) -> Result<Response<Reply>, UpstreamError> {
        let provider = self.provider(target.provider()).ok_or(UpstreamError::Unknown)?;
        let outcome = provider.send(outgoing, target.model()).await;
        outcome.inspect_err(|error| error.log(target.provider()))
    }

    /// The route of this name, if it speaks that API.
    pub fn named_route(&self, api: Api, name: &str) -> Option<&Route> {
        let (spoken, route) = self.routes.get(&name.to_lowercase())?;
        (*spoken == api).then_some(route.as_ref())
    }

    /// What a caller must name to get this model of this provider.
    pub fn name_for(&self, provider: &Provider, model: &str) -> String {
        let first = self.providers_of(provider.api).next();
        let is_first = first.is_some_and(|first| first.name == provider.name);
        let leads_elsewhere = self.split(model).is_some()
            || self.routes.contains_key(&model.to_lowercase())
            || self.wildcard_for(provider.api, model).is_some();
        if is_first && !leads_elsewhere {
            model.to_owned()
        } else {
            format!("{}/{model}", provider.name)
        }
    }

    /// The names by which routes with a wildcard lead to this model of this provider.
    pub fn wildcard_names_for(&self, provider: &Provider, model: &str) -> Vec<String> {
        let mut names = Vec::new();
        for wildcard in &self.wildcards {
            let is_taken_here = |name: &String| {
                let taker = self.wildcard_for(provider.api, name);
                taker.is_some_and(|(taker, _)| taker.prefix == wildcard.prefix)
                    && !self.routes.contains_key(&name.to_lowercase())
            };
            names.extend(wildcard.names_for(&provider.name, model).filter(is_taken_here));
        }
        names
    }

    fn build(&self, written: &proxy::Route) -> anyhow::Result<(Api, Route)> {
        let mut api = Api::OpenAi;
        let mut tiers = Vec::new();
        for tier in &written.0 {
            let mut members = Vec::new();
            for (spelled, weight) in tier {
                let (provider, model) = self.split(spelled).context("unknown provider")?;
                api = provider.api;
                members.push((provider.state.targets.pin(model), *weight));
            }
            tiers.push(members);
        }
        Ok((api, Route::tiered(tiers)))
    }

    /// The wildcard that covers a model, and what its `*` stands for. A caller that names a
    /// provider gets that one, unless the route's name holds the provider's too.
    fn wildcard_for<'a>(&self, api: Api, model: &'a str) -> Option<(&WildcardRoute, &'a str)> {
        let of_api = self.wildcards.iter().filter(|wildcard| wildcard.api == api);
        let mut matching = of_api.filter_map(|wildcard| Some((wildcard, wildcard.rest_of(model)?)));
        matching.find(|(wildcard, _)| wildcard.prefix.contains('/') || self.split(model).is_none())
    }

    fn fill_in(&self, wildcard: &WildcardRoute, rest: &str) -> Result<Arc<Route>, Failure> {
        let route = wildcard.pattern.map_targets(|pattern| {
            let model = fill_in(pattern.model(), rest);
            let provider = self.provider(pattern.provider());
            provider.map_or_else(|| pattern.clone(), |provider| provider.state.targets.get(&model))
        });
        if !route.targets().map(Target::model).all(is_model) {
            let message = format!("a model must follow {:?}, with no space", wildcard.prefix);
            return Err(Failure::invalid(message).of_param("model"));
        }
        Ok(route.into())
    }

    fn split<'a>(&self, model: &'a str) -> Option<(&Provider, &'a str)> {
        let name = ModelName::new("", model);
        Some((self.provider(name.provider)?, name.model))
    }
}

fn is_model(name: &str) -> bool {
    !name.is_empty() && name.trim() == name
}

/// A route with one target, which is not paced and shares nothing with other calls.
pub fn only(provider: &str, model: &str) -> Arc<Route> {
    Arc::new(Route::ordered([Target::new(provider, model)]))
}

fn api_name(api: Api) -> &'static str {
    match api {
        Api::OpenAi => "openai",
        Api::Anthropic => "anthropic",
        Api::Gemini => "gemini",
    }
}
