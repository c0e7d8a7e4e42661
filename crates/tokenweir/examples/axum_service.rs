//! An axum service that limits each address's calls, and its AI tokens by the day.
//!
//! ```sh
//! cargo run --example axum_service --features tower
//! curl -i http://127.0.0.1:3000/chat -d 'Hello there'
//! ```

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use axum::routing::{get, post};
use axum::{Extension, Router};
use tokenweir::tower::{LimitLayer, Meter};
use tokenweir::{CallerLimiter, CallerLimits, Category, Usage, caller_key};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    serve(listener).await
}

pub async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let limiter = Arc::new(CallerLimiter::new(CallerLimits {
        api_per_minute: 600,
        ai_per_minute: 3,
        ai_tokens_per_day: 10_000,
        ..CallerLimits::default()
    }));
    let limit = |category| {
        LimitLayer::for_callers(Arc::clone(&limiter), move |head| {
            let ConnectInfo(peer) = head.extensions.get::<ConnectInfo<SocketAddr>>()?;
            // Pass the id of the signed-in user here, if you have one.
            Some((category, caller_key(None, peer.ip())))
        })
    };
    let app = Router::new()
        .route("/chat", post(chat).layer(limit(Category::Ai)))
        .route("/models", get("echo"))
        .layer(limit(Category::Api));
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await
}

/// Stands in for a call to a model, whose answer would tell its usage.
async fn chat(Extension(meter): Extension<Meter>, prompt: String) -> String {
    let words = prompt.split_whitespace().count() as u64;
    meter.report(Usage::tokens(words, words));
    prompt
}
