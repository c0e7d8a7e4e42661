//! The layer over a [`Service`].

use std::time::Duration;

use http::request::Parts;
use tokenweir_core::{Estimate, OwnedSubjects, Priority, Request, Subjects, Usage};

use super::{Account, Admitted, LimitLayer, Rejection};
use crate::{Reservation, Service};

/// A [`Request`] that owns its subjects. Make one from that, or from [`Subjects`], with `into`.
#[derive(Clone, Debug)]
pub struct Ask {
    subjects: OwnedSubjects,
    estimate: Estimate,
    max_wait: Duration,
    max_wait_for_holds: Duration,
    priority: Priority,
}

impl Ask {
    fn request(&self) -> Request<'_> {
        let Self { estimate, max_wait, max_wait_for_holds, priority, .. } = *self;
        Request { subjects: self.subjects.get(), estimate, max_wait, max_wait_for_holds, priority }
    }
}

impl From<Request<'_>> for Ask {
    fn from(request: Request<'_>) -> Self {
        let Request { subjects, estimate, max_wait, max_wait_for_holds, priority } = request;
        Self { subjects: subjects.into(), estimate, max_wait, max_wait_for_holds, priority }
    }
}

impl From<Subjects<'_>> for Ask {
    fn from(subjects: Subjects<'_>) -> Self {
        Request::new(subjects).into()
    }
}

impl LimitLayer {
    /// Limits each request by the rules that match what `identify` makes of it. `None` exempts it.
    ///
    /// When the response ends, the request is charged what its handler reported. With no report it
    /// is charged its input estimate, unless the response has an error's status.
    ///
    /// ```
    /// # use tokenweir::{Request, Service, Subjects, tower::LimitLayer};
    /// # #[derive(Clone)] struct User { path: String }
    /// # fn layer(service: Service) -> LimitLayer {
    /// LimitLayer::for_service(service, |head| {
    ///     let path = head.extensions.get::<User>().map_or("/anonymous", |user| &user.path);
    ///     Some(Request::new(Subjects::user_path(path)).tokens(500, 4_096).into())
    /// })
    /// # }
    /// ```
    pub fn for_service(
        service: Service,
        identify: impl Fn(&Parts) -> Option<Ask> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |head| {
            let service = service.clone();
            let ask = identify(head);
            Box::pin(async move {
                let Some(ask) = ask else { return Ok(Admitted::default()) };
                let reservation = service.acquire(&ask.request()).await.map_err(Rejection::from)?;
                let limits = reservation.headers();
                let held = Held { service, ask, reservation, used: None };
                Ok(Admitted { limits, account: Some(Box::new(held)) })
            })
        })
    }
}

#[derive(Debug)]
struct Held {
    service: Service,
    ask: Ask,
    reservation: Reservation,
    /// The last report, and from the end on, all that has been charged.
    used: Option<Usage>,
}

impl Account for Held {
    fn report(&mut self, total: Usage) {
        let total = self.reservation.price(total);
        if !self.reservation.has_ended() {
            self.reservation.grow_hold(total);
            self.used = Some(total);
            return;
        }
        let subjects = self.ask.subjects.get();
        let charged = self.used.get_or_insert_default();
        let more = self.service.price(subjects, total.beyond(*charged));
        if more != Usage::default() {
            // It fails only for subjects that would not have been admitted.
            let _ = self.service.record(subjects, more);
        }
        charged.input_tokens += more.input_tokens;
        charged.cached_tokens = charged.cached_tokens.max(total.cached_tokens);
        charged.output_tokens += more.output_tokens;
        charged.cost = charged.cost.saturating_add(more.cost);
        charged.requests += more.requests;
    }

    fn end(&mut self, has_failed: bool) {
        match self.used {
            Some(used) => self.reservation.settle(used),
            None if has_failed => self.reservation.release(),
            None => self.used = Some(self.reservation.abandon()),
        }
    }
}
