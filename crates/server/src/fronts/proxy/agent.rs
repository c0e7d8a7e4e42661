//! Coding agents, which need other refusals than SDKs do.
//!
//! An agent runs unattended and retries only a few times. So a refusal must make it do one of two
//! things: pause until a limit lifts, or stop at once and show why. `scripts/agents` tries both on
//! the real programs.

use std::time::Duration;

use http::header::{LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};

use super::headers;

/// A limit that lifts this soon is worth waiting for, whatever its period.
pub const PAUSE_MAX: Duration = Duration::from_mins(5);
/// Claude Code may exit when it is told to wait for over a minute.
const CLAUDE_CODE_WAIT_MAX: Duration = Duration::from_secs(55);
/// Gemini CLI exits when it is told to wait for longer than this.
const GEMINI_CLI_WAIT_MAX: Duration = Duration::from_secs(30);

/// Codex names the program that runs it here, such as an editor.
static ORIGINATOR: HeaderName = HeaderName::from_static("originator");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Agent {
    ClaudeCode,
    Codex,
    GeminiCli,
}

impl Agent {
    /// The agent that has sent these headers, if one has.
    pub fn of(map: &HeaderMap) -> Option<Self> {
        let begins = |header: &HeaderName, name: &str| {
            let start = headers::text(map, header).get(..name.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(name))
        };
        if begins(&USER_AGENT, "claude-cli/") {
            Some(Self::ClaudeCode)
        } else if begins(&USER_AGENT, "codex") || begins(&ORIGINATOR, "codex") {
            Some(Self::Codex)
        } else if begins(&USER_AGENT, "GeminiCLI") {
            Some(Self::GeminiCli)
        } else {
            None
        }
    }

    /// The status at which the agent stops and shows a refusal that no wait lifts.
    pub fn final_status(self, usual: StatusCode) -> StatusCode {
        match (self, usual) {
            // At a 400 or a 403 it takes an older model, and tells nobody.
            (Self::ClaudeCode, StatusCode::FORBIDDEN) => StatusCode::TOO_MANY_REQUESTS,
            // These two ignore `x-should-retry`.
            (Self::Codex, _) | (Self::GeminiCli, StatusCode::TOO_MANY_REQUESTS) => {
                StatusCode::BAD_REQUEST
            }
            _ => usual,
        }
    }

    /// As much of a wait as the agent can be told at once. It hears the rest when it comes back.
    pub fn bearable(self, wait: Duration) -> Duration {
        match self {
            Self::ClaudeCode => wait.min(CLAUDE_CODE_WAIT_MAX),
            Self::GeminiCli => wait.min(GEMINI_CLI_WAIT_MAX),
            Self::Codex => wait,
        }
    }

    /// Whether the agent is paused by slow redirects to its own call, and not by refusals.
    ///
    /// Gemini CLI gives up at its third 429, but follows 20 redirects in each of those tries.
    pub fn pauses_by_redirect(self) -> bool {
        self == Self::GeminiCli
    }
}

/// Makes a refusal into the answer that has a client send the same request again.
pub fn redirect_to_itself<B>(refusal: &mut Response<B>) {
    *refusal.status_mut() = StatusCode::TEMPORARY_REDIRECT;
    // A fragment alone keeps the client's URL, whatever a load balancer has made of it.
    refusal.headers_mut().insert(LOCATION, HeaderValue::from_static("#retry"));
}

/// Whether this is the call, with no key, by which Claude Code opens its connection early.
pub fn is_warm_up<B>(request: &Request<B>) -> bool {
    request.method() == Method::HEAD && request.uri().path() == "/api/hello"
}
