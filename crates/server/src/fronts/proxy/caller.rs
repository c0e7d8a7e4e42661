//! Tells who a request is from.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use tokenweir::{
    BillingDay, Category, InputError, Priority, Service, Subjects, address_key,
    normalize_user_path, user_key,
};

use super::failure::Failure;
use super::headers::{
    self, ANTHROPIC_KEY, AZURE_KEY, BILLING_DAY, GOOGLE_KEY, PLAN, PRIORITY, USER_PATH,
};
use crate::config::proxy::{Network, UserPath};
use crate::config::{ProxyConfig, UserSource};
use crate::fronts::proxy::ProxyState;
use crate::identity::fields::Expiry;
use crate::identity::forwarded::{client_address, only_value};
use crate::identity::keys::ManagedKey;
use crate::identity::vault::{self, Digest, digest};

/// Browsers cannot set headers on a WebSocket, so OpenAI's SDK puts the key in a subprotocol.
pub const KEY_PROTOCOL: &str = "openai-insecure-api-key.";

/// Whose limits a call counts against.
// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub user_path: String,
    /// The caller key of category rules.
    id: String,
    /// Empty for none.
    plan: String,
    /// The counters have taken it by the time that a caller is stored.
    #[serde(skip)]
    billing_day: Option<BillingDay>,
    /// The id of its key, and empty for none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    key_id: String,
    /// The key that proved it, which may be revoked during a session.
    #[serde(skip)]
    key: Option<Digest>,
    #[serde(skip)]
    pub priority: Priority,
    /// In place of the server's.
    #[serde(skip)]
    pub max_wait: Option<Duration>,
    /// Where the end user is named, for as long as this is still the application.
    #[serde(skip)]
    pub user_from: Option<UserSource>,
}

impl Caller {
    fn at(user_path: String, plan: &str, key: Option<Digest>) -> Self {
        Self {
            id: user_key(&user_path),
            user_path,
            plan: plan.trim().to_owned(),
            billing_day: None,
            key_id: key.as_ref().map(vault::id_of).unwrap_or_default(),
            key,
            priority: Priority::Ordinary,
            max_wait: None,
            user_from: None,
        }
    }

    fn waiting(self, priority: Priority, max_wait: Option<Duration>) -> Self {
        Self { priority, max_wait, ..self }
    }

    /// The same key's user one segment below.
    pub fn child(&self, segment: &str) -> Self {
        let user_path = format!("{}/{segment}", self.user_path.trim_end_matches('/'));
        Self { id: user_key(&user_path), user_path, user_from: None, ..self.clone() }
    }

    /// Fails once the caller's key has expired, been revoked or left the config.
    pub fn check_key(&self, proxy: &ProxyState) -> Result<(), InputError> {
        let Some(key) = self.key else { return Ok(()) };
        let owner = proxy.settings.load().callers.owner(&proxy.service, key);
        owner.ok_or_else(|| InputError::new("key", "has been revoked"))?.check_life(&proxy.service)
    }

    pub fn subjects(&self) -> Subjects<'_> {
        Subjects::user_path(&self.user_path)
            .category(Category::Ai.as_str(), &self.id)
            .plan(&self.plan)
            .billing_day(self.billing_day)
            .key(&self.key_id)
    }

    pub fn is_anonymous(&self) -> bool {
        self.id.starts_with("ip:")
    }
}

/// What a key stands for.
#[derive(Debug, Clone)]
struct KeyOwner {
    caller: Arc<Caller>,
    is_delegate: bool,
    is_managed: bool,
    expires_at: Option<Expiry>,
}

impl KeyOwner {
    fn of_config(caller: Arc<Caller>, is_delegate: bool) -> Self {
        Self { caller, is_delegate, is_managed: false, expires_at: None }
    }

    fn check_life(&self, service: &Service) -> Result<(), InputError> {
        match self.expires_at.filter(|end| end.has_passed(service)) {
            Some(end) => Err(InputError::new("key", format!("expired at {end}"))),
            None => Ok(()),
        }
    }
}

#[derive(Debug)]
pub struct Callers {
    /// By SHA-256, so that the time of a look-up tells nothing about a key.
    keys: HashMap<Digest, KeyOwner>,
    /// The parent of all anonymous callers.
    anonymous: Option<Caller>,
    trusted_proxies: Vec<Network>,
}

impl Callers {
    pub fn new(config: &ProxyConfig) -> Self {
        let caller = |path: &UserPath, plan: &Option<String>, key| {
            Caller::at(path.0.clone(), plan.as_deref().unwrap_or_default(), key)
        };
        let keys = config.keys.iter().map(|key| {
            let digest = digest(key.key.expose());
            let caller = caller(&key.user_path, &key.plan, Some(digest));
            let caller =
                Caller { user_from: key.user_from.clone(), billing_day: key.billing_day, ..caller };
            let caller = Arc::new(caller.waiting(key.priority, key.max_wait));
            (digest, KeyOwner::of_config(caller, key.is_delegate()))
        });
        Self {
            keys: keys.collect(),
            anonymous: config.anonymous.as_ref().map(|all| caller(&all.user_path, &all.plan, None)),
            trusted_proxies: config.trusted_proxies.clone(),
        }
    }

    /// The caller, and the key that proved it.
    pub fn identify(
        &self,
        proxy: &ProxyState,
        head: &Parts,
        peer: IpAddr,
    ) -> Result<(Arc<Caller>, Option<String>), Failure> {
        let service = &proxy.service;
        let known = offered_keys(head)
            .find_map(|key| Some((self.owner(service, digest(&*key))?, key.into_owned())));
        let (owner, key) = match (known, &self.anonymous) {
            (Some((owner, key)), _) => (owner, Some(key)),
            _ if offered_keys(head).next().is_some() => {
                return Err(unauthorized("this key is not one of tokenweir's keys"));
            }
            (None, Some(parent)) => {
                let id = address_key(client_address(&head.headers, peer, &self.trusted_proxies));
                let user_path = format!("{}/{id}", parent.user_path.trim_end_matches('/'));
                let caller = Arc::new(Caller { id, ..Caller::at(user_path, &parent.plan, None) });
                (KeyOwner::of_config(caller, false), None)
            }
            (None, None) => {
                return Err(unauthorized("no key was sent; send it as Authorization: Bearer KEY"));
            }
        };
        owner.check_life(service).map_err(dead_key)?;
        if let Some(digest) = owner.caller.key.filter(|_| owner.is_managed) {
            proxy.key_uses.add(digest);
        }
        let mut caller = owner.caller;
        if owner.is_delegate {
            caller = Arc::new(delegated(service, &caller, &head.headers)?);
        } else if [&USER_PATH, &PLAN, &BILLING_DAY].iter().any(|it| head.headers.contains_key(*it))
        {
            let message = "only a delegate key may send X-User-Path, X-Plan or X-Billing-Day";
            return Err(forbidden(message));
        }
        if asks_for_background(&head.headers) {
            Arc::make_mut(&mut caller).priority = Priority::Background;
        }
        Ok((caller, key))
    }

    /// The one place where keys are looked up.
    fn owner(&self, service: &Service, digest: Digest) -> Option<KeyOwner> {
        self.keys.get(&digest).cloned().or_else(|| {
            let key: ManagedKey = vault::find(service, &digest)?;
            let plan = key.plan_of_calls();
            let caller = Caller::at(key.user_path, &plan, Some(digest));
            let caller =
                Caller { user_from: key.user_from, billing_day: key.billing_day, ..caller };
            let caller = caller.waiting(key.priority, key.max_wait.map(|wait| wait.0));
            Some(KeyOwner {
                caller: Arc::new(caller),
                is_delegate: key.delegate,
                is_managed: true,
                expires_at: key.expires_at,
            })
        })
    }
}

/// Some clients fill more than one of these places, and not all with our key.
fn offered_keys(head: &Parts) -> impl Iterator<Item = Cow<'_, str>> {
    let value = |name| headers::text(&head.headers, name);
    let bearer = value(&AUTHORIZATION).split_once(' ');
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let plain = [&ANTHROPIC_KEY, &AZURE_KEY, &GOOGLE_KEY].into_iter().map(value);
    let protocols = std::iter::once_with(|| head.headers.get_all(SEC_WEBSOCKET_PROTOCOL))
        .flat_map(headers::list)
        .filter_map(|protocol| protocol.strip_prefix(KEY_PROTOCOL));
    let in_headers = bearer.map(|(_, key)| key).into_iter().chain(plain).chain(protocols);
    let in_query = std::iter::once_with(|| query_key(head)).flatten();
    in_headers.map(|key| key.trim().into()).chain(in_query).filter(|key| !key.is_empty())
}

pub fn query_key(head: &Parts) -> Option<Cow<'_, str>> {
    let mut pairs = form_urlencoded::parse(head.uri.query()?.as_bytes());
    pairs.find(|(name, _)| name == "key" || name == "api-key").map(|(_, key)| key)
}

/// A caller can only lower its priority, so any other value means nothing.
fn asks_for_background(map: &HeaderMap) -> bool {
    headers::list(map.get_all(&PRIORITY)).any(|value| value.parse() == Ok(Priority::Background))
}

/// The path in `X-User-Path`. A key with `user_from` keeps its own, until its user is read.
fn delegated_path<'a>(own: &'a Caller, map: &'a HeaderMap) -> Result<Cow<'a, str>, Failure> {
    let own_path = &own.user_path;
    if let Some(source) = &own.user_from {
        let refusal =
            || forbidden(format!("a key with user_from: {source} may not send X-User-Path"));
        return if map.contains_key(&USER_PATH) { Err(refusal()) } else { Ok(own_path.into()) };
    }
    let Some(path) = only_value(map, USER_PATH.as_str()).map_err(Failure::invalid)? else {
        let message = format!("this key must name its user in X-User-Path, below {own_path}");
        return Err(Failure::invalid(message));
    };
    let path = normalize_user_path(path)
        .map_err(|error| Failure::invalid(format!("X-User-Path {}", error.problem)))?;
    let rest = path.strip_prefix(own_path.trim_end_matches('/'));
    if !rest.is_some_and(|rest| rest.starts_with('/') && rest.len() > 1) {
        return Err(forbidden(format!("X-User-Path must be a path below {own_path}")));
    }
    Ok(path)
}

/// The user for whom an application calls.
fn delegated(service: &Service, own: &Caller, map: &HeaderMap) -> Result<Caller, Failure> {
    let path = delegated_path(own, map)?;
    let plan = match only_value(map, PLAN.as_str()).map_err(Failure::invalid)? {
        Some(plan) if !service.has_plan(plan) => {
            return Err(Failure::invalid(format!("X-Plan: no rule names the plan {plan:.64?}")));
        }
        Some(plan) => plan,
        None => &own.plan,
    };
    let caller = Caller::at(path.into_owned(), plan, own.key).waiting(own.priority, own.max_wait);
    let billing_day = only_value(map, BILLING_DAY.as_str()).map_err(Failure::invalid)?;
    let billing_day = billing_day.map(str::parse).transpose();
    let billing_day =
        billing_day.map_err(|problem| Failure::invalid(format!("X-Billing-Day {problem}")))?;
    let billing_day = billing_day.or(own.billing_day);
    Ok(Caller { user_from: own.user_from.clone(), billing_day, ..caller })
}

pub fn dead_key(cause: InputError) -> Failure {
    unauthorized(format!("this key {}", cause.problem))
}

pub fn unauthorized(message: impl Into<String>) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
}

fn forbidden(message: impl Into<String>) -> Failure {
    Failure::new(StatusCode::FORBIDDEN, "user_path_not_allowed", message)
}
