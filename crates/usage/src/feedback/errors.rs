//! The causes that providers' error bodies name.
//!
//! A 400 may quote the caller's own words, so codes are trusted before messages.

use std::time::Duration;

use serde_json::Value;

use super::{LimitUnit, durations};

const SPENT_CODES: [&str; 6] = [
    "insufficient_quota",
    "billing_hard_limit_reached",
    "billing_not_active",
    "billing_error",
    "enforced_spend_limit_reached",
    "BILLING_DISABLED",
];
/// How Anthropic's 400s begin, which have no code of their own.
const SPENT_MESSAGES: [&str; 2] =
    ["your credit balance is too low", "you have reached your specified"];
const KEY_CODES: [&str; 4] =
    ["invalid_api_key", "authentication_error", "CONSUMER_SUSPENDED", "SERVICE_DISABLED"];
const SIZE_PHRASES: [&str; 4] =
    ["request too large", "must be reduced", "fewer max_tokens", "for long context"];

/// The `error` object of an answer. It is empty if the body is anything else.
#[derive(Debug)]
pub struct ErrorBody {
    error: Value,
    /// In lower case.
    message: String,
}

impl ErrorBody {
    pub fn parse(body: &[u8]) -> Self {
        let mut whole: Value = serde_json::from_slice(body).unwrap_or_default();
        // Gemini puts the error of a stream into a list.
        let place = if whole.is_array() { "/0/error" } else { "/error" };
        let error = whole.pointer_mut(place).map(Value::take).unwrap_or(whole);
        let message = error["message"].as_str().unwrap_or_default().to_lowercase();
        Self { error, message }
    }

    pub fn is_quota_spent(&self) -> bool {
        let is_for_long = |(id, limit): (&str, _)| id.contains("PerDay") || limit == Some(0);
        // An error about a field of the request begins with that field's name and a colon.
        let is_said =
            |start: &&str| self.message.starts_with(start) && !self.message.contains(": ");
        self.codes().any(|code| SPENT_CODES.contains(&code))
            || self.quotas().any(is_for_long)
            || SPENT_MESSAGES.iter().any(is_said)
    }

    pub fn is_key_rejected(&self) -> bool {
        self.codes().any(|code| KEY_CODES.contains(&code) || code.starts_with("API_KEY_"))
            || self.message.starts_with("api key not valid")
    }

    pub fn is_about_size(&self) -> bool {
        SIZE_PHRASES.iter().any(|phrase| self.message.contains(phrase))
    }

    pub fn is_moderation(&self) -> bool {
        self.message.contains("moderation") || self.message.contains("flagged")
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let in_message = || {
            let (_, rest) = self.message.split_once("try again in ")?;
            let time = rest.split_whitespace().next()?.trim_end_matches('.');
            // A bare number is followed by a unit in words.
            time.ends_with(['s', 'm', 'h']).then_some(time)
        };
        let in_details = self.details().find_map(|detail| detail["retryDelay"].as_str());
        durations::parse(in_details.or_else(in_message)?)
    }

    /// The limits for a minute that Gemini says are spent.
    pub fn minute_quotas(&self) -> impl Iterator<Item = (LimitUnit, u64)> {
        self.quotas().filter_map(|(id, limit)| {
            let unit = match id {
                _ if !id.contains("PerMinute") => return None,
                _ if id.contains("InputTokens") => LimitUnit::InputTokens,
                _ if id.contains("Requests") => LimitUnit::Requests,
                _ => return None,
            };
            Some((unit, limit.filter(|limit| *limit > 0)?.into()))
        })
    }

    fn codes(&self) -> impl Iterator<Item = &str> {
        let own = [&self.error["code"], &self.error["type"], &self.error["details"]["error_code"]];
        let reasons = self.details().map(|detail| &detail["reason"]);
        own.into_iter().chain(reasons).filter_map(Value::as_str)
    }

    /// The id and the limit of each of Gemini's quotas that is spent.
    fn quotas(&self) -> impl Iterator<Item = (&str, Option<u32>)> {
        let violations = self.details().filter_map(|detail| detail["violations"].as_array());
        violations.flatten().filter_map(|violation| {
            let limit = violation["quotaValue"].as_str().and_then(|text| text.parse().ok());
            Some((violation["quotaId"].as_str()?, limit))
        })
    }

    fn details(&self) -> impl Iterator<Item = &Value> {
        self.error["details"].as_array().into_iter().flatten()
    }
}
