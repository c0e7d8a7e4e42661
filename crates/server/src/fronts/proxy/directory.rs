//! Finds the targets that may serve a call.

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
use crate::config::ProxyConfig;
use crate::outbound::Trust;

/// The providers in the config's order, and the routes.
#[derive(Debug)]
pub struct Directory {
    providers: Vec<Provider>,
    /// By name in lower case, with the API that all its targets speak.
    routes: HashMap<String, (Api, Arc<Route>)>,
}

impl Directory {
    pub fn new(config: &ProxyConfig) -> anyhow::Result<Self> {
        let mut trust = Trust::default();
        let providers = config.providers.iter().map(|provider| {
            Provider::new(provider, config.timeouts, &mut trust)
                .with_context(|| format!("cannot set up the provider {:?}", provider.name))
        });
        let providers = providers.collect::<Result<_, _>>()?;
        let mut directory = Self { providers, routes: HashMap::new() };
        // A target that rests does so in every route.
        let mut targets = HashMap::new();
        for (name, route) in &config.routes {
            let mut api = Api::OpenAi;
            let mut tiers = Vec::new();
            for tier in &route.0 {
                let mut members = Vec::new();
                for (spelled, weight) in tier {
                    let (provider, model) = directory.split(spelled).context("unknown provider")?;
                    api = provider.api;
                    let target = targets.entry((provider.name.clone(), model));
                    let target = target.or_insert_with(|| Target::new(&provider.name, model));
                    members.push((target.clone(), *weight));
                }
                tiers.push(members);
            }
            directory.routes.insert(name.trim().to_lowercase(), (api, Route::tiered(tiers).into()));
        }
        Ok(directory)
    }

    /// A route of the model's name, else the provider of its prefix, else the API's first.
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
        let (api, route) = match (named.flatten(), self.split(model)) {
            (Some(found), _) => found.clone(),
            (None, Some((provider, rest))) if rest.is_empty() || rest.trim() != rest => {
                let message = format!("the model must follow {}/ with no space", provider.name);
                return Err(Failure::invalid(message).of_param("model"));
            }
            (None, Some((provider, rest))) => (provider.api, only(&provider.name, rest)),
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
        provider.map(|provider| only(&provider.name, model)).ok_or_else(|| {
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
        let leads_elsewhere =
            self.split(model).is_some() || self.routes.contains_key(&model.to_lowercase());
        if is_first && !leads_elsewhere {
            model.to_owned()
        } else {
            format!("{}/{model}", provider.name)
        }
    }

    fn split<'a>(&self, model: &'a str) -> Option<(&Provider, &'a str)> {
        let name = ModelName::new("", model);
        Some((self.provider(name.provider)?, name.model))
    }
}

/// A route with one target.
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
