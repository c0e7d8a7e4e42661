//! The Responses API over a WebSocket. Each `response.create` names its own model, so each is
//! admitted and settled as a call. They run one at a time, which tells whose usage an event is.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tokenweir::Refusal;
use tokenweir::route::{Route, Target};
use tokenweir_usage::{Report, Request, SessionMeter};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use super::link::{Closing, SocketMessage, SocketPair, bytes_of, receive, with_model};
use super::upgrade;
use crate::fronts::proxy::call::{AnswerEnd, Call};
use crate::fronts::proxy::context::RequestContext;
use crate::fronts::proxy::failure::Failure;
use crate::fronts::proxy::forward;
use crate::fronts::proxy::intake::MemoryShare;
use crate::fronts::proxy::relay::USAGE_WAIT_MAX;
use crate::fronts::proxy::stored::{self, Creation};
use crate::fronts::proxy::upstream::Outgoing;

const WAITING_MAX: usize = 64;

struct ResponsesSession {
    context: RequestContext,
    handshake: Outgoing,
    /// Where the provider's socket leads.
    connected: Target,
    /// The model, as the client spelled it, that `connected` was chosen for.
    chosen_for: Option<String>,
    /// The latest response, kept after its end, as steering makes the provider start another.
    turn: Option<Turn>,
    waiting: VecDeque<Create>,
}

struct Create {
    message: Bytes,
    request: Request,
    meter: SessionMeter,
    _memory: MemoryShare,
}

struct Turn {
    call: Call,
    meter: SessionMeter,
    /// The client's other messages that have had no reply. An error may be about one of those.
    other_messages: usize,
    errors: usize,
}

pub(super) async fn run(
    link: &mut SocketPair,
    context: RequestContext,
    connected: Target,
    handshake: Outgoing,
) -> Closing {
    let waiting = VecDeque::new();
    let mut session =
        ResponsesSession { context, handshake, connected, chosen_for: None, turn: None, waiting };
    loop {
        if let Err(closing) = session.step(link).await {
            if let Some(turn) = &mut session.turn {
                let _ = timeout(USAGE_WAIT_MAX, turn.wait_for_usage(link)).await;
            }
            return closing;
        }
    }
}

impl ResponsesSession {
    async fn step(&mut self, link: &mut SocketPair) -> Result<(), Closing> {
        if !self.waiting.is_empty()
            && self.is_between_turns()
            && let Some(create) = self.waiting.pop_front()
        {
            let message = create.message.clone();
            let begun = match link.attend(self.admit(&create.request)).await? {
                Ok(call) => self.begin(link, create, call).await,
                Err(failure) => Err(failure),
            };
            return match begun {
                Ok(message) => link.tell_provider(message).await,
                Err(failure) => link.refuse_in(Envelope::of(&message).stream_id, failure).await,
            };
        }
        match link.next().await? {
            SocketMessage::Client(message) => match self.take(message) {
                Ok(Some(message)) => link.tell_provider(message).await,
                Ok(None) => Ok(()),
                Err(failure) => link.refuse(failure).await,
            },
            SocketMessage::Provider(message) => {
                let verdict = self.turn.as_mut().map(|turn| turn.observe(&bytes_of(&message)));
                link.tell_client(message).await?;
                link.end_if_spent(verdict.unwrap_or(Ok(()))).await
            }
        }
    }

    fn is_between_turns(&self) -> bool {
        self.turn.as_ref().is_none_or(Turn::is_over)
    }

    /// Queues a `response.create`, and returns any other message for the provider.
    fn take(&mut self, original: Message) -> Result<Option<Message>, Failure> {
        let message = bytes_of(&original);
        let mut meter = SessionMeter::default();
        let request = meter.client_message(&message)?;
        if !request.creates_response {
            if let Some(turn) = &mut self.turn {
                turn.other_messages += 1;
            }
            return Ok(Some(original));
        }
        if self.waiting.len() == WAITING_MAX {
            return Err(Failure::overloaded("too many responses are waiting on this socket"));
        }
        let mut memory = MemoryShare::new(&self.context);
        // The socket's own share covers a message that goes on before the next is read.
        if !self.waiting.is_empty() || !self.is_between_turns() {
            memory.grow(message.len())?;
        }
        self.waiting.push_back(Create { message, request, meter, _memory: memory });
        Ok(None)
    }

    async fn admit(&mut self, request: &Request) -> Result<Call, Failure> {
        // Each message is a new call, so it follows a reloaded config.
        self.context.settings = self.context.proxy.settings();
        let context = &self.context;
        // A conversation lives at one provider, so a route is left only when its target is full.
        let route = match self.chosen_for.take() {
            Some(model) if request.model.as_ref() == Some(&model) => {
                Arc::new(Route::ordered([self.connected.clone()]))
            }
            _ => context
                .settings
                .directory
                .route(&self.handshake.endpoint, request.model.as_deref())?,
        };
        let route = stored::continuing(context, route, request).await?;
        forward::admit(context, &route, request).await
    }

    /// Connects to an admitted response's provider, and returns the message to send there.
    async fn begin(
        &mut self,
        link: &mut SocketPair,
        create: Create,
        mut call: Call,
    ) -> Result<Message, Failure> {
        let Create { message, request, meter, .. } = create;
        let context = &self.context;
        if call.target.provider() != self.connected.provider() {
            let directory = &context.settings.directory;
            let connecting = async {
                let answer = directory.send(&call.target, &self.handshake).await.ok()?;
                let is_open = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
                upgrade(context, is_open.then_some(answer)?).await.ok()
            };
            let Some((_, socket)) = connecting.await else {
                call.release_unserved();
                let message = format!("the provider {} opens no WebSocket", call.target.provider());
                return Err(Failure::new(StatusCode::BAD_GATEWAY, "provider_unreachable", message));
            };
            link.provider = socket;
        }
        let message = with_model(&message, &request, call.target.model());
        self.connected = call.target.clone();
        self.chosen_for = request.model;
        call.start();
        self.turn = Some(Turn { call, meter, other_messages: 0, errors: 0 });
        Ok(message)
    }
}

impl Turn {
    fn is_over(&self) -> bool {
        self.call.is_settled() && self.meter.unfinished().is_empty()
    }

    /// Fails if a response that was not admitted by itself has spent a cap.
    fn observe(&mut self, message: &[u8]) -> Result<(), Refusal> {
        let report = self.meter.server_message(message);
        self.call.note(self.meter.progress());
        if let Some(report) = report {
            Creation::default().note_owner(&self.call, &report);
            return self.pay(report, AnswerEnd::Whole);
        }
        let Envelope { r#type: kind, status, .. } = Envelope::of(message);
        if is_reply(&kind) {
            self.other_messages = self.other_messages.saturating_sub(1);
        } else if kind == "error" {
            self.errors += 1;
        } else if let Some(so_far) = self.meter.unfinished().first() {
            self.call.grow_hold_to(so_far.usage);
        }
        if self.errors > self.other_messages {
            self.errors = self.other_messages;
            self.fail(&status);
        }
        Ok(())
    }

    /// Reads on for nobody, if the provider has only its usage left to tell.
    async fn wait_for_usage(&mut self, link: &mut SocketPair) {
        self.call.reservation.free_slots();
        while !self.is_over()
            && self.meter.progress().has_content_ended
            && let Ok(message) = receive(&mut link.provider).await
        {
            let _ = self.observe(&bytes_of(&message));
        }
    }

    /// Ends a response that the provider has answered with an error event.
    fn fail(&mut self, status: &Value) {
        if !self.meter.progress().has_failed {
            return self.cut();
        }
        self.meter = SessionMeter::default();
        match status.as_u64() {
            Some(429 | 500..) => self.call.release_unserved(),
            _ => self.call.release(),
        }
    }

    fn pay(&mut self, mut report: Report, end: AnswerEnd) -> Result<(), Refusal> {
        if self.call.is_settled() {
            return self.call.charge(&report);
        }
        if report.estimated {
            // The meter knows only this turn's message, and not the conversation that it continues.
            let input = &mut report.usage.input_tokens;
            *input = self.call.estimate.input_tokens.max(*input);
        }
        self.call.settle(report, end);
        Ok(())
    }

    /// Charges the estimate of what will not finish.
    fn cut(&mut self) {
        for report in std::mem::take(&mut self.meter).unfinished() {
            let _ = self.pay(report, AnswerEnd::CutOff);
        }
        self.call.release();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.cut();
    }
}

#[derive(Default, Deserialize)]
struct Envelope {
    r#type: String,
    /// The lane of a socket that carries several conversations.
    stream_id: Option<String>,
    /// The HTTP status that an error stands for.
    #[serde(default)]
    status: Value,
}

impl Envelope {
    fn of(message: &[u8]) -> Self {
        serde_json::from_slice(message).unwrap_or_default()
    }
}

/// Whether an event of this type answers a message other than `response.create`.
fn is_reply(kind: &str) -> bool {
    matches!(kind, "response.steer.accepted" | "response.steer.failed")
        || kind.starts_with("content_part_buffer.")
}
