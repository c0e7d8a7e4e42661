//! What an answer says of the provider itself: its limits, and why it did not serve a call.

mod durations;
mod errors;
mod headers;

use std::time::{Duration, SystemTime};

use errors::ErrorBody;
use headers::LimitHeaders;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3_600);
/// No provider counts over longer than this, so a longer reset or wait is a mistake.
const DAY: Duration = Duration::from_secs(86_400);

/// What an answer says of the provider that gave it.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use tokenweir_usage::{Feedback, LimitUnit, Outcome, SentCall};
///
/// let call = SentCall { at: SystemTime::now(), input_tokens: 200, max_output_tokens: 100 };
/// let headers = [
///     ("retry-after", "2"),
///     ("x-ratelimit-limit-requests", "500"),
///     ("x-ratelimit-remaining-requests", "0"),
///     ("x-ratelimit-reset-requests", "1m0s"),
/// ];
/// let feedback = Feedback::read(&call, 429, headers, b"");
/// assert_eq!(feedback.outcome, Outcome::Throttled(Some(Duration::from_secs(2))));
/// assert_eq!(feedback.limit(LimitUnit::Requests).map(|stated| stated.limit), Some(500));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feedback {
    /// What became of the call.
    pub outcome: Outcome,
    limits: Limits,
}

/// In the order of [`LimitUnit::ALL`].
type Limits = [Option<StatedLimit>; LimitUnit::ALL.len()];

/// What became of a call at a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The provider took it.
    Served,
    /// The request is wrong, and would be so anywhere.
    Invalid,
    /// This request is larger than the provider's limit, which smaller ones may fit.
    TooLarge,
    /// The provider has no room now. It may say for how long.
    Throttled(Option<Duration>),
    /// The account's credit, or a quota of a day or more, is spent.
    QuotaSpent,
    /// The provider does not accept the key.
    KeyRejected,
    /// The provider answered with an error of its own, or broke off.
    Failed,
    /// There was no connection.
    Unreachable,
}

/// The call that an answer belongs to.
#[derive(Clone, Copy, Debug)]
pub struct SentCall {
    /// When it was sent.
    pub at: SystemTime,
    /// The estimate of its input.
    pub input_tokens: u64,
    /// The bound on its output, or zero if it declares none.
    pub max_output_tokens: u64,
}

/// What a provider's limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitUnit {
    /// Requests.
    Requests,
    /// Input and output tokens together.
    Tokens,
    /// Input tokens.
    InputTokens,
    /// Output tokens.
    OutputTokens,
    /// Tokens of one of OpenAI's projects.
    ProjectTokens,
}

impl LimitUnit {
    /// Every unit.
    pub const ALL: [Self; 5] =
        [Self::Requests, Self::Tokens, Self::InputTokens, Self::OutputTokens, Self::ProjectTokens];

    /// Its name in snake case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::InputTokens => "input_tokens",
            Self::OutputTokens => "output_tokens",
            Self::ProjectTokens => "project_tokens",
        }
    }
}

/// One of a provider's limits, as it stood when a call got there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatedLimit {
    /// How much it allows. It is never zero.
    pub limit: u64,
    /// How much is left, which is at most `limit`.
    pub remaining: u64,
    /// The time until all of it is back.
    pub reset: Option<Duration>,
    /// The time for which it allows so much, if that is known without going by `reset`.
    pub period: Option<Duration>,
}

impl Feedback {
    /// Reads an answer of OpenAI, Azure, Groq, Mistral, Anthropic, Gemini, or a server like them.
    ///
    /// The headers' names must be in lower case. Only an error's body is looked at. Figures that
    /// are negative, absurd or at odds with each other are left out.
    pub fn read<'a, V: AsRef<[u8]> + ?Sized + 'a>(
        call: &SentCall,
        status: u16,
        headers: impl IntoIterator<Item = (&'a str, &'a V)>,
        body: &[u8],
    ) -> Self {
        let headers = LimitHeaders::find(headers);
        if status < 400 {
            return Self { outcome: Outcome::Served, limits: headers.limits(call.at) };
        }
        let error = ErrorBody::parse(body);
        match status {
            429 => Self::of_refusal(call, &headers, &error),
            _ => outcome_of_error(status, &error).into(),
        }
    }

    /// The provider's limit on this unit, if the answer states it.
    pub fn limit(&self, unit: LimitUnit) -> Option<StatedLimit> {
        self.limits[unit as usize]
    }

    fn of_refusal(call: &SentCall, headers: &LimitHeaders<'_>, error: &ErrorBody) -> Self {
        let mut limits = headers.limits(call.at);
        let hint = headers.retry_after(call.at).or_else(|| error.retry_after());
        let hint = hint.filter(|wait| *wait <= DAY);
        let is_over_quota = error
            .minute_quotas()
            .any(|(unit, limit)| unit == LimitUnit::InputTokens && call.input_tokens > limit);
        if error.is_quota_spent() || hint.is_some_and(|wait| wait > HOUR) {
            return Outcome::QuotaSpent.into();
        }
        if error.is_about_size() || is_over_quota || is_larger_than_a_limit(call, &limits) {
            return Outcome::TooLarge.into();
        }
        for (unit, limit) in error.minute_quotas() {
            let spent = StatedLimit { limit, remaining: 0, reset: None, period: Some(MINUTE) };
            limits[unit as usize].get_or_insert(spent);
        }
        Self { outcome: Outcome::Throttled(hint), limits }
    }
}

/// Feedback that states no limit.
impl From<Outcome> for Feedback {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, limits: Limits::default() }
    }
}

fn outcome_of_error(status: u16, error: &ErrorBody) -> Outcome {
    match status {
        // OpenRouter answers 402, and Groq 413, to a call that a smaller one would pass.
        402 | 413 if error.is_about_size() => Outcome::TooLarge,
        401 => Outcome::KeyRejected,
        402 => Outcome::QuotaSpent,
        400 | 403 if error.is_key_rejected() => Outcome::KeyRejected,
        400 | 403 if error.is_quota_spent() => Outcome::QuotaSpent,
        403 if error.is_moderation() => Outcome::Invalid,
        // OpenRouter answers 408 when its own upstream is slow.
        403 | 408 | 500.. => Outcome::Failed,
        _ => Outcome::Invalid,
    }
}

/// Whether a limit that is nearly whole has no room for the call. One that is in use may only be
/// spent, since providers leave cached input and unused output out of their counts.
fn is_larger_than_a_limit(call: &SentCall, limits: &Limits) -> bool {
    let tokens = call.input_tokens.saturating_add(call.max_output_tokens);
    let is_too_small = |unit: LimitUnit, size| {
        limits[unit as usize].is_some_and(|stated| {
            size > stated.limit && stated.remaining >= stated.limit - stated.limit / 10
        })
    };
    is_too_small(LimitUnit::Tokens, tokens)
        || is_too_small(LimitUnit::InputTokens, call.input_tokens)
}
