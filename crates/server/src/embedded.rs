//! The server with no sockets, inside another program, and the parts that such a program needs.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use gethostname::gethostname;
use http_body_util::Full;
use tokenweir::{Request, Service, Subjects};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::app::App;
use crate::call;
pub use crate::call::{LEASES, Seconds, WAITS, bill};
use crate::config::Config;
pub use crate::config::proxy::DEFAULT_WAIT_FOR_HOLDS;
use crate::fronts::api;
pub use crate::fronts::api::used;
pub use crate::fronts::json::ApiError;
pub use crate::fronts::proxy::{DirectCall, DirectRequest, RecentCalls};
pub use crate::outbound::ApiClient;
use crate::sinks::usage_log::{self, UsageLogWriter};

/// How long slow webhooks and the dashboard's last notes may hold up the saving of counts.
const LAST_NOTES_PATIENCE: Duration = Duration::from_secs(2);

/// An instance like any other: it shares its store, keeps history and raises alerts.
#[derive(Debug)]
pub struct Embedded {
    app: Arc<App>,
    config: Arc<Config>,
    service: Service,
    /// `None` once it has been closed.
    background: Mutex<Option<Background>>,
}

#[derive(Debug)]
struct Background {
    running: JoinHandle<()>,
    usage_log: Option<UsageLogWriter>,
}

impl Embedded {
    /// `source` names the program in events, and on the dashboard.
    pub async fn start(config: Arc<Config>, source: &'static str) -> anyhow::Result<Self> {
        let log_file = config.server.usage_log.as_ref();
        if let Some(file) = log_file {
            let cannot_open = || format!("cannot open the usage_log {}", file.display());
            usage_log::open(file).with_context(cannot_open)?;
        }
        let app = App::open(config.clone()).await?;
        app.start().await?;
        let name = format!("{}:{source}-{}", gethostname().display(), std::process::id());
        app.instance.default_name.get_or_init(|| name);
        let running = tokio::spawn({
            let app = app.clone();
            async move { app.run(pending()).await }
        });
        let usage_log = log_file.map(|_| UsageLogWriter::start(app.sinks.usage_log.clone()));
        let background = Mutex::new(Some(Background { running, usage_log }));
        Ok(Self { service: app.service.with_source(source), app, config, background })
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    /// Asks for room as the API's `acquire` does.
    #[inline]
    pub fn request<'a>(
        &self,
        subjects: Subjects<'a>,
        input: u64,
        output_bound: u64,
    ) -> Request<'a> {
        let request = call::request(&self.config.proxy, subjects, input, output_bound);
        call::priced_at_settle(request, &self.service)
    }

    /// Answers any call of the API, as to the admin.
    pub async fn answer(&self, request: http::Request<Bytes>) -> http::Response<Full<Bytes>> {
        api::answer_host(&self.app.api, request).await.unwrap_or_else(ApiError::into_reply)
    }

    /// Saves what is left, and leaves the cluster. While the store is away, it keeps trying until
    /// `give_up` resolves.
    pub async fn close(
        &self,
        give_up: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<()> {
        // The lock is kept, so that a second call returns only when the first has saved.
        let mut background = self.background.lock().await;
        let Some(Background { running, usage_log }) = background.take() else { return Ok(()) };
        self.app.stop();
        let _ = timeout(LAST_NOTES_PATIENCE, running).await;
        let closed = self.service.close_patiently(give_up).await;
        if let Some(usage_log) = usage_log {
            usage_log.finish().await;
        }
        closed.context("cannot save the last counts")
    }
}
