use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{self, StatusCode};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use http_body_util::BodyExt;
use serde_json::Value;
use tokenweir::tower::{LimitLayer, Meter};
use tokenweir::{
    CallerLimiter, CallerLimits, Category, Dimension, LimiterOptions, Period, Request, RuleSpec,
    Service, Subjects, Usage,
};
use tower_service::Service as _;

use crate::{options, start, status};

/// Each answer carries its request's meter, for the test to report with as a stream would.
fn app(layer: LimitLayer) -> Router {
    let answer =
        |status| get(move |meter: Extension<Meter>| async move { (status, meter, "an answer") });
    Router::new()
        .route("/", answer(StatusCode::OK))
        .route("/fail", answer(StatusCode::BAD_GATEWAY))
        .route("/hang", get(std::future::pending::<()>))
        .layer(layer)
}

fn user(head: &Parts) -> Option<&str> {
    head.headers.get("user")?.to_str().ok()
}

async fn call_with(app: &Router, path: &str, headers: &[(&str, &str)]) -> Response {
    let request = http::Request::get(path);
    let request = headers.iter().fold(request, |all, (name, value)| all.header(*name, *value));
    app.clone().call(request.body(Body::empty()).unwrap()).await.unwrap()
}

async fn call(app: &Router, user: &str) -> Response {
    call_with(app, "/", &[("user", user)]).await
}

fn meter(response: &Response) -> Meter {
    response.extensions().get::<Meter>().unwrap().clone()
}

async fn error(response: Response) -> Value {
    let body = response.into_body().collect().await.unwrap().to_bytes();
    serde_json::from_slice::<Value>(&body).unwrap()["error"].take()
}

fn callers(limits: CallerLimits) -> (Arc<CallerLimiter>, impl Fn(Category) -> LimitLayer) {
    let options = LimiterOptions { clock: options().clock, ..LimiterOptions::default() };
    let limiter = Arc::new(CallerLimiter::with_options(limits, options));
    (limiter.clone(), move |category| {
        let identify = move |head: &Parts| Some((category, user(head)?.to_owned()));
        LimitLayer::for_callers(limiter.clone(), identify)
    })
}

async fn ruled(rule: RuleSpec) -> (Service, Router) {
    let service = start(&[rule]).await;
    let layer = LimitLayer::for_service(service.clone(), |head| {
        Some(Request::new(Subjects::user_path(user(head)?)).tokens(10, 50).into())
    });
    (service, app(layer))
}

fn used_and_held(service: &Service) -> (u64, u64) {
    let status = status(service, Subjects::user_path("/"));
    (status.used[Dimension::Tokens], status.held[Dimension::Tokens])
}

#[tokio::test(start_paused = true)]
async fn each_caller_gets_headers_and_then_a_429() {
    let (_, layer) = callers(CallerLimits { api_per_minute: 2, ..CallerLimits::default() });
    let app = app(layer(Category::Api));
    let first = call(&app, "ann").await;
    assert_eq!(first.headers()["x-ratelimit-remaining-requests"], "1");
    assert_eq!(first.headers()["x-ratelimit-reset-requests"], "30s");
    assert_eq!(call(&app, "ann").await.status(), 200);

    let refused = call(&app, "ann").await;
    assert_eq!(refused.status(), 429);
    assert_eq!(refused.headers()["retry-after"], "30");
    assert_eq!(error(refused).await["code"], "rate_limit_exceeded");
    assert_eq!(call(&app, "bob").await.status(), 200);

    let exempt = call_with(&app, "/", &[]).await;
    assert_eq!(exempt.status(), 200);
    assert!(!exempt.headers().contains_key("x-ratelimit-limit-requests"));
}

#[tokio::test(start_paused = true)]
async fn stacked_layers_charge_tokens_once_and_show_the_tighter_limit() {
    let (api_per_minute, ai_per_minute, ai_tokens_per_day) = (100, 5, 300);
    let limits =
        CallerLimits { api_per_minute, ai_per_minute, ai_tokens_per_day, ..Default::default() };
    let (limiter, layer) = callers(limits);
    let app = app(layer(Category::Ai)).layer(layer(Category::Api));
    let answer = call(&app, "ann").await;
    assert_eq!(answer.headers()["x-ratelimit-limit-requests"], "5");
    meter(&answer).report(Usage::tokens(100, 50));
    meter(&answer).report(Usage::tokens(100, 250));
    assert_eq!(limiter.tokens_used("ann"), 350);

    let refused = call(&app, "ann").await;
    assert_eq!(refused.headers()["retry-after"], "86400");
    assert_eq!(refused.headers()["x-should-retry"], "false");
    assert_eq!(limiter.remaining(Category::Ai, "ann"), Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_kept_until_the_body_ends_or_is_dropped() {
    let (_, app) = ruled(RuleSpec::user_path("/").per(Period::Concurrent).max_requests(1)).await;
    let mut unread = call(&app, "/ann").await;
    assert_eq!(call(&app, "/ann").await.status(), 429);
    while unread.body_mut().frame().await.is_some() {}

    let dropped = call(&app, "/ann").await;
    assert_eq!(dropped.status(), 200);
    drop(dropped);

    let hanging = call_with(&app, "/hang", &[("user", "/ann")]);
    tokio::time::timeout(std::time::Duration::from_secs(1), hanging).await.unwrap_err();
    assert_eq!(call(&app, "/ann").await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_last_report_is_charged_and_a_late_one_adds_the_rest() {
    let (service, app) = ruled(RuleSpec::user_path("/").per(Period::DAY).max_tokens(1_000)).await;
    let answer = call(&app, "/ann").await;
    assert_eq!(used_and_held(&service), (0, 60));
    let meter = meter(&answer);
    meter.report(Usage::tokens(10, 90));
    assert_eq!(used_and_held(&service), (0, 100));
    drop(answer);
    assert_eq!(used_and_held(&service), (100, 0));
    meter.report(Usage::tokens(10, 120));
    meter.report(Usage::tokens(10, 120));
    assert_eq!(used_and_held(&service), (130, 0));
}

#[tokio::test(start_paused = true)]
async fn with_no_report_a_success_costs_its_input_and_an_error_nothing() {
    let (service, app) = ruled(RuleSpec::user_path("/").per(Period::DAY).max_tokens(1_000)).await;
    call_with(&app, "/fail", &[("user", "/ann")]).await;
    assert_eq!(used_and_held(&service), (0, 0));
    call(&app, "/ann").await;
    assert_eq!(used_and_held(&service), (10, 0));
}

#[tokio::test(start_paused = true)]
async fn bad_subjects_get_400_and_grpc_gets_its_own_status() {
    let (_, app) = ruled(RuleSpec::user_path("/").per(Period::MINUTE).max_requests(1)).await;
    let invalid = call(&app, "/ann/..").await;
    assert_eq!(invalid.status(), 400);
    assert!(error(invalid).await["message"].as_str().unwrap().starts_with("user_path:"));

    call(&app, "/ann").await;
    let refused =
        call_with(&app, "/", &[("user", "/ann"), ("content-type", "application/grpc")]).await;
    assert_eq!(refused.status(), 200);
    assert_eq!(refused.headers()["grpc-status"], "8");
    assert_eq!(refused.headers()["grpc-retry-pushback-ms"], refused.headers()["retry-after-ms"]);
    assert!(refused.into_body().collect().await.unwrap().to_bytes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_layer_prices_its_estimate_and_each_report_however_late() {
    let service = start(&[RuleSpec::user_path("/").per(Period::DAY).max_cost(1.0)]).await;
    let app = app(LimitLayer::for_service(service.clone(), |head| {
        Some(Request::new(Subjects::default().model(user(head)?)).tokens(10, 50).into())
    }));
    let cost = || {
        let status = status(&service, Subjects::user_path("/"));
        (status.used[Dimension::Cost], status.held[Dimension::Cost])
    };
    assert_eq!(error(call(&app, "mystery").await).await["code"], "model_not_priced");
    let answer = call(&app, "gpt-4o").await;
    let meter = meter(&answer);
    assert_eq!(cost(), (0, 525_000));
    drop(answer);
    assert_eq!(cost(), (25_000, 0));
    meter.report(Usage::tokens(10, 100));
    meter.report(Usage::tokens(10, 200));
    assert_eq!(cost(), (2_025_000, 0));
}
