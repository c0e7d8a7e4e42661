//! A batch job that goes as fast as a provider's limits allow, and no faster.
//!
//! ```sh
//! cargo run --example batch_job --features service
//! ```

use std::error::Error;
use std::time::Duration;

use tokenweir::{
    Options, Period, Refusal, Request, RuleSpec, Service, Subjects, Usage, Window, store,
};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let start = Instant::now();
    let tokens = run(Options::default()).await?;
    println!("used {tokens} tokens in {:.1?}", start.elapsed());
    Ok(())
}

pub async fn run(options: Options) -> Result<u64, Box<dyn Error>> {
    // With a postgres:// or redis:// store, jobs on several machines share these limits.
    let service = Service::new(store::open("memory").await?, options).await?;
    let provider = || RuleSpec::provider("openai");
    let rules = [
        provider().per(Period::SECOND).window(Window::Bucket).max_tokens(5_000),
        provider().per(Period::Concurrent).max_requests(4),
    ];
    service.replace_config_rules(rules).await?;
    service.start().await?;

    let mut jobs = JoinSet::new();
    for _ in 0..40 {
        jobs.spawn(summarise(service.clone(), 400));
    }
    let tokens = jobs.join_all().await.into_iter().sum::<Result<u64, Refusal>>();
    service.close().await?;
    Ok(tokens?)
}

async fn summarise(service: Service, input_tokens: u64) -> Result<u64, Refusal> {
    let request = Request::new(Subjects::default().provider("openai"))
        .tokens(input_tokens, 200)
        .max_wait(Duration::from_mins(10));
    let mut reservation = service.acquire(&request).await?;
    let usage = call_model(input_tokens).await;
    reservation.settle(usage);
    Ok(usage.input_tokens + usage.output_tokens)
}

/// Stands in for the provider.
async fn call_model(input_tokens: u64) -> Usage {
    sleep(Duration::from_millis(50)).await;
    Usage::tokens(input_tokens, 100)
}
