//! The config fields that the proxy uses.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use tokenweir::Priority;
use tokenweir_usage::{Api, Endpoint};

use super::values::{byte_size, duration, some_duration};
use super::{CommandLine, Origin, UserSource};

/// How long a call waits for the holds of others, whose bounds may be only guesses.
pub const DEFAULT_WAIT_FOR_HOLDS: Duration = Duration::from_secs(30);

/// The settings of the proxy.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProxyConfig {
    pub providers: Vec<Provider>,
    pub routes: BTreeMap<String, Route>,
    pub keys: Vec<Key>,
    pub anonymous: Option<Anonymous>,
    /// Whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<Network>,
    /// The sites whose pages may call the proxy, such as `https://app.example.com`.
    pub cors_origins: Vec<Origin>,
    /// Who may call forward auth with no token. While there is no provider, `trusted_proxies`.
    forward_auth_peers: Option<Vec<Network>>,
    /// The largest request body, also once it is decompressed.
    #[serde(deserialize_with = "byte_size")]
    pub max_body: usize,
    /// The most that all request bodies may take together.
    #[serde(deserialize_with = "byte_size")]
    pub max_body_memory: usize,
    pub timeouts: Timeouts,
    /// The most output tokens that are held for a call, whatever bound it declares.
    pub max_output_hold: u64,
    /// How long a call may wait for room instead of being refused.
    #[serde(deserialize_with = "duration")]
    pub max_wait: Duration,
    /// How long it may wait when only the holds of other calls are in its way.
    #[serde(deserialize_with = "duration")]
    pub max_wait_for_holds: Duration,
    /// How long a coding agent's call may wait for room, if that is longer than `max_wait`.
    #[serde(deserialize_with = "duration")]
    pub max_wait_for_agents: Duration,
    /// How many calls that cost nothing, such as counting tokens, each caller may make.
    pub free_calls_per_minute: NonZeroU64,
    /// Whom a refused caller should ask, such as `#ai-platform on Slack`.
    #[schemars(with = "Option<String>")]
    pub contact: Option<Contact>,
}

impl Default for ProxyConfig {
    fn default() -> Self {
        Self {
            providers: Vec::new(),
            routes: BTreeMap::new(),
            keys: Vec::new(),
            anonymous: None,
            trusted_proxies: Vec::new(),
            cors_origins: Vec::new(),
            forward_auth_peers: None,
            max_body: 64 << 20,
            max_body_memory: 512 << 20,
            timeouts: Timeouts::default(),
            max_output_hold: 131_072,
            max_wait: Duration::ZERO,
            max_wait_for_holds: DEFAULT_WAIT_FOR_HOLDS,
            // Gemini CLI, like many a load balancer, gives up on an answer after a minute.
            max_wait_for_agents: Duration::from_secs(40),
            free_calls_per_minute: const { NonZeroU64::new(600).unwrap() },
            contact: None,
        }
    }
}

/// A server that the proxy forwards to.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub name: String,
    #[serde(with = "ApiName")]
    pub api: Api,
    pub url: BaseUrl,
    pub key: Option<Credential>,
    /// A file that holds the key, and is read again when it changes.
    pub key_file: Option<PathBuf>,
    /// A program and its arguments that print the key.
    pub key_command: Option<CommandLine>,
    /// How often to run it; every 5 minutes by default, and whenever the key is rejected.
    #[serde(default, deserialize_with = "some_duration")]
    pub key_interval: Option<Duration>,
    /// How long it may take; 30 seconds by default.
    #[serde(default, deserialize_with = "some_duration")]
    pub key_timeout: Option<Duration>,
    /// The header that carries the key, where it is not the API's usual one.
    pub key_header: Option<Header>,
    /// Sent with every call, such as `OpenAI-Project`.
    #[serde(default)]
    pub headers: HashMap<Header, Credential>,
    /// Endpoints that cannot be metered and may be called all the same.
    #[serde(default)]
    pub unmetered: Vec<Unmetered>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// Whether to add `stream_options.include_usage`, which some servers refuse. On by default.
    pub ask_for_usage: Option<bool>,
    /// Whether to keep calls within the limits that its headers and 429s show. On by default.
    pub learn_limits: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(remote = "Api", rename_all = "lowercase")]
enum ApiName {
    OpenAi,
    Anthropic,
    Gemini,
}

/// What a vendor's SDK takes as its base URL.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct BaseUrl(pub Uri);

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORM: &str = "url must start with http:// or https:// and name a host";
        let url: Uri = text.trim().parse().map_err(|_| FORM)?;
        match (url.scheme_str(), url.authority()) {
            (_, Some(host)) if host.as_str().contains('@') => {
                Err("url cannot hold a user or password; a provider takes key or headers")
            }
            (_, Some(host)) if host.port().is_none() && host.as_str() != host.host() => {
                Err("url has a port that is not a number up to 65535")
            }
            (Some("http" | "https"), Some(host)) if !host.host().is_empty() => Ok(Self(url)),
            _ => Err(FORM),
        }
    }
}

/// A key, or another value that is sent in a header and never shown.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Credential(String);

impl Credential {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Credential {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim() {
            "" => Err("a key or header value cannot be empty"),
            text if text.is_ascii() && HeaderValue::from_str(text).is_ok() => Ok(Self(text.into())),
            _ => Err("a key or header value may hold only printable ASCII characters"),
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// Whom to ask, as one line at the end of a refusal.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Contact(String);

impl Contact {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Contact {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        if (1..=512).contains(&text.len()) && !text.contains(char::is_control) {
            Ok(Self(text.to_owned()))
        } else {
            Err("contact must be one line of 1 to 512 bytes")
        }
    }
}

/// The name of a header.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Header(pub HeaderName);

impl TryFrom<String> for Header {
    type Error = http::header::InvalidHeaderName;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim().parse().map(Self)
    }
}

/// A path as clients call it, such as `/v1/files` or `GET /v1/batches`, and all below it.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Unmetered {
    method: Option<String>,
    path: String,
}

impl Unmetered {
    pub fn covers(&self, method: &str, path: &str) -> bool {
        let is_below = |rest: &str| rest.is_empty() || rest.starts_with(['/', ':']);
        // Not TRACE, which a server answers with the request, and so with the operator's key.
        let is_usual = matches!(method, "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE");
        self.method.as_deref().map_or(is_usual, |listed| listed == method)
            && path.strip_prefix(&self.path).is_some_and(is_below)
    }
}

impl TryFrom<String> for Unmetered {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (method, path) = match text.trim().split_once(' ') {
            Some((method, path)) => (Some(method.to_ascii_uppercase()), path.trim()),
            None => (None, text.trim()),
        };
        let path = path.trim_end_matches('*').trim_end_matches('/');
        match Endpoint::classify("GET", path) {
            Ok(_) if !path.contains('?') => Ok(Self { method, path: path.to_owned() }),
            _ => Err(format!("{text:?} is not a path such as /v1/files or GET /v1/batches")),
        }
    }
}

/// A route's targets, as `provider/model` with a weight. Tiers are tried in order, and the targets
/// of one tier share its calls.
#[derive(Debug)]
pub struct Route(pub Vec<Vec<(String, u32)>>);

impl<'de> Deserialize<'de> for Route {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RouteVisitor)
    }
}

struct RouteVisitor;

impl<'de> Visitor<'de> for RouteVisitor {
    type Value = Route;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "targets in order, as [a/model, b/model], or weights, as {a/model: 3, b/model: 1}",
        )
    }

    fn visit_str<E>(self, target: &str) -> Result<Route, E> {
        Ok(Route(vec![vec![(target.trim().to_owned(), 1)]]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Route, A::Error> {
        let mut tiers = Vec::new();
        while let Some(Route(more)) = list.next_element()? {
            tiers.extend(more);
        }
        Ok(Route(tiers))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut weights: A) -> Result<Route, A::Error> {
        let mut tier = Vec::new();
        while let Some((target, weight)) = weights.next_entry::<String, u32>()? {
            if weight == 0 {
                return Err(de::Error::custom("a weight is a whole number, 1 or more"));
            }
            tier.push((target.trim().to_owned(), weight));
        }
        Ok(Route(vec![tier]))
    }
}

/// A caller of the proxy.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub key: Credential,
    pub user_path: UserPath,
    pub plan: Option<String>,
    /// The day on which its customer's monthly windows begin.
    pub billing_day: Option<tokenweir::BillingDay>,
    /// The key belongs to an application, which names its user in `X-User-Path`.
    #[serde(default)]
    pub delegate: bool,
    /// Makes it a delegate that names its user in the `body`, or in the header of this name.
    pub user_from: Option<UserSource>,
    /// With `background`, its calls are served only while no ordinary call waits.
    #[serde(default)]
    pub priority: Priority,
    /// How long its calls may wait for room, in place of `max_wait` and `max_wait_for_agents`.
    #[serde(default, deserialize_with = "some_duration")]
    pub max_wait: Option<Duration>,
}

impl Key {
    pub(crate) fn is_delegate(&self) -> bool {
        self.delegate || self.user_from.is_some()
    }
}

/// Lets callers with no key in, each counted as a child of `user_path` by its address.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Anonymous {
    pub user_path: UserPath,
    pub plan: Option<String>,
    /// The largest body of a call with no key.
    #[serde(default = "default_anonymous_body", deserialize_with = "byte_size")]
    pub max_body: usize,
}

fn default_anonymous_body() -> usize {
    4 << 20
}

/// A user path in its normal form.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct UserPath(pub String);

impl TryFrom<String> for UserPath {
    type Error = tokenweir::InputError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = tokenweir::normalize_user_path(&text)?;
        if path.contains('*') {
            let problem = "is one path, so * is no wildcard here; \
                           for a key that serves many users, give their parent and set delegate";
            return Err(tokenweir::InputError::new("user_path", problem));
        }
        Ok(Self(path.into_owned()))
    }
}

/// An address, or a range such as `10.0.0.0/8`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl Network {
    pub fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let single = || text.parse().map(|address: IpAddr| address.to_canonical().into());
        let network = text.parse().or_else(|_| single());
        network
            .map(Self)
            .map_err(|_| format!("{text:?} is not an address or a range such as 10.0.0.0/8"))
    }
}

/// How long the proxy waits for the two sides.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// For a connection to a provider, TLS included.
    #[serde(deserialize_with = "duration")]
    pub connect: Duration,
    /// For a provider's next byte, which takes as long as a model thinks.
    #[serde(deserialize_with = "duration")]
    pub provider: Duration,
    /// For a client to send or take its next byte.
    #[serde(deserialize_with = "duration")]
    pub client: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [connect, provider, client] = [10, 3_600, 60].map(Duration::from_secs);
        Self { connect, provider, client }
    }
}

impl ProxyConfig {
    pub(crate) fn forward_auth_peers(&self) -> &[Network] {
        match &self.forward_auth_peers {
            Some(peers) => peers,
            None if self.providers.is_empty() => &self.trusted_proxies,
            // A load balancer before the proxy passes on whatever the public sends.
            None => &[],
        }
    }

    /// An agent retries only a few times, so it waits in line, where it cannot lose its turn.
    pub(crate) fn max_wait_of(&self, is_agent: bool) -> Duration {
        if is_agent { self.max_wait.max(self.max_wait_for_agents) } else { self.max_wait }
    }

    /// The output to hold for a call that declares this bound.
    pub(crate) fn output_hold(&self, bound: u64) -> u64 {
        bound.min(self.max_output_hold)
    }

    /// Each provider's name and URL.
    pub(super) fn provider_urls(&self) -> impl Iterator<Item = (String, String)> {
        let providers = self.providers.iter();
        providers.map(|provider| (provider.name.trim().to_owned(), provider.url.0.to_string()))
    }
}
