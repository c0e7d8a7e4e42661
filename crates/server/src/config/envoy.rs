//! The settings of Envoy's rate limit service.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Listen;
use super::proxy::Network;

/// Turns on Envoy's rate limit service.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnvoyConfig {
    /// The address and port for gRPC.
    pub listen: Listen,
    /// Who may call without the service token.
    #[serde(default)]
    pub peers: Vec<Network>,
    /// What further descriptor keys stand for.
    #[serde(default)]
    pub keys: BTreeMap<String, Meaning>,
    /// What a descriptor's own `hits_addend` counts, if it has no `unit` entry.
    #[serde(default)]
    pub addend_unit: Unit,
}

/// What a descriptor's entry says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    UserPath,
    Provider,
    Model,
    Category,
    Caller,
    Plan,
    /// The id of a signed-in caller.
    User,
    /// The address of an anonymous caller.
    RemoteAddress,
    /// What the hits count.
    Unit,
    Ignore,
}

/// What a descriptor's hits count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}
