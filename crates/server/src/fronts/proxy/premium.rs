//! What a request asks for that makes its tokens cost more than the standard price.

use tokenweir::{Request, Service};
use tokenweir_usage::{Report, Usage};

const DEAR_TIERS: [&str; 3] = ["priority", "fast", "ultrafast"];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Premium {
    tier: Option<&'static str>,
    is_fast: bool,
    is_us_only: bool,
}

impl Premium {
    pub fn of(request: &tokenweir_usage::Request) -> Self {
        let dear =
            |asked: &str| DEAR_TIERS.into_iter().find(|tier| tier.eq_ignore_ascii_case(asked));
        Self {
            tier: request.service_tier.as_deref().and_then(dear),
            is_fast: request.speed.as_deref() == Some("fast"),
            is_us_only: request.inference_geo.as_deref() == Some("us"),
        }
    }

    /// Has a request hold what it costs with the premium, if that is more.
    pub fn add_to_hold<'a>(self, request: Request<'a>, service: &Service) -> Request<'a> {
        if self == Self::default() {
            return request;
        }
        let standard = service.estimate(&request);
        let cost = |output_tokens| {
            let mut report = Report::from(Usage::new(standard.input_tokens, output_tokens));
            self.assume_in(&mut report);
            service.price(request.subjects, &report).cost
        };
        let Some(standard_input) = standard.input_cost else { return request };
        let whole = cost(standard.max_output_tokens);
        if whole <= standard_input.saturating_add(standard.max_output_cost) {
            return request;
        }
        let input = cost(0);
        request.cost(input, whole.saturating_sub(input))
    }

    /// Takes the provider to have served what was asked for, where its answer does not say.
    pub fn assume_in(self, report: &mut Report) {
        let assume = |told: &mut Option<String>, asked: Option<&str>| {
            *told = told.take().or_else(|| asked.map(str::to_owned));
        };
        assume(&mut report.service_tier, self.tier);
        assume(&mut report.speed, self.is_fast.then_some("fast"));
        assume(&mut report.inference_geo, self.is_us_only.then_some("us"));
    }
}
