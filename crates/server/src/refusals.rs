//! What each kind of refusal is in HTTP.

use http::StatusCode;
use tokenweir::Refusal;

/// The status of the answer, and the `code` of its error.
pub fn status_and_code(refusal: &Refusal) -> (StatusCode, &'static str) {
    match refusal {
        Refusal::Exceeded(_) => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded"),
        Refusal::Denied(_) => (StatusCode::FORBIDDEN, "denied"),
        Refusal::Unpriced(_) => (StatusCode::FORBIDDEN, "model_not_priced"),
        Refusal::Unmatched => (StatusCode::FORBIDDEN, "unmatched"),
        Refusal::StoreOutage => (StatusCode::SERVICE_UNAVAILABLE, "store_outage"),
        Refusal::Overloaded(_) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
        Refusal::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
    }
}
