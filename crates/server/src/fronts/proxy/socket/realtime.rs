//! A Realtime session: one request and one slot, and tokens for each response.

use tokenweir::Usage;
use tokenweir_usage::{Request, SessionMeter};

use super::link::{Closing, SocketMessage, SocketPair, bytes_of, with_model};
use crate::fronts::proxy::call::Call;
use crate::fronts::proxy::failure::Failure;
use crate::fronts::proxy::{directory, other_models};

struct RealtimeSession {
    call: Call,
    meter: SessionMeter,
}

pub(super) async fn run(link: &mut SocketPair, call: Call) -> Closing {
    let mut session = RealtimeSession { call, meter: SessionMeter::default() };
    loop {
        if let Err(closing) = session.step(link).await {
            return closing;
        }
    }
}

impl RealtimeSession {
    async fn step(&mut self, link: &mut SocketPair) -> Result<(), Closing> {
        match link.next().await? {
            SocketMessage::Client(message) => {
                // Other calls may have spent the cap, and audio alone can start a response.
                link.end_if_spent(self.call.reservation.record(Usage::default())).await?;
                let bytes = bytes_of(&message);
                let model = self.call.target.model();
                let request = self.meter.client_message(&bytes).map_err(Failure::from);
                match request.and_then(|request| check_transcriber(&self.call, request)) {
                    // The session was admitted for one model.
                    Ok(request) if request.model.is_some() && !model.is_empty() => {
                        link.tell_provider(with_model(&bytes, &request, model)).await
                    }
                    Ok(request) if request.model.is_some() => {
                        link.refuse(Failure::invalid("name the session's model in its URL")).await
                    }
                    Ok(_) => link.tell_provider(message).await,
                    Err(error) => link.refuse(error).await,
                }
            }
            SocketMessage::Provider(message) => {
                let report = self.meter.server_message(&bytes_of(&message));
                let verdict = report.map_or(Ok(()), |report| self.call.charge(&report));
                link.tell_client(message).await?;
                link.end_if_spent(verdict).await
            }
        }
    }
}

/// A session can be told to transcribe its input with another model.
fn check_transcriber(call: &Call, request: Request) -> Result<Request, Failure> {
    if !request.other_models.in_tools.is_empty() {
        let route = directory::only(call.target.provider(), call.target.model());
        other_models::check(&call.context, &route, &request.other_models)?;
    }
    Ok(request)
}

impl Drop for RealtimeSession {
    fn drop(&mut self) {
        for report in self.meter.unfinished() {
            let _ = self.call.charge(&report);
        }
        self.call.release();
    }
}
