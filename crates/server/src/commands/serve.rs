//! `tokenweir serve`.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokenweir::{Health, Service, store};
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::{info, warn};

use super::reload::{Reloader, Stamp};
use super::remote::locate::AddressNote;
use super::signals::{Signal, Signals};
use crate::app::App;
use crate::config::{Config, Listen, Secret, ServerConfig};
use crate::fronts::{envoy, proxy};
use crate::identity::tokens;
use crate::server;
use crate::sinks::usage_log;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The config file, in YAML or JSON.
    #[arg(long, short, value_name = "FILE", env = "TOKENWEIR_CONFIG")]
    config: Option<PathBuf>,
    /// The address and port, in place of the file's. Port 0 picks a free one. [default: 127.0.0.1:8787]
    #[arg(long, value_name = "ADDR", env = "TOKENWEIR_LISTEN")]
    listen: Option<Listen>,
    /// The store, in place of the file's: memory, sqlite://FILE, postgres://…, mongodb://… or
    /// redis://… [default: sqlite://tokenweir.db]
    #[arg(long, value_name = "URL", env = "TOKENWEIR_STORE", hide_env_values = true)]
    store: Option<String>,
    /// What the dashboard calls this instance. [default: its host's name and its port]
    #[arg(long, value_name = "NAME", env = "TOKENWEIR_INSTANCE_NAME")]
    instance_name: Option<String>,
    /// Refuse to start on the default store, which replicas would not share.
    #[arg(long, env = "TOKENWEIR_REQUIRE_STORE")]
    require_store: bool,
}

impl Args {
    /// The config file under the flags, with tokens from the environment where it has none.
    fn load(&self) -> anyhow::Result<Config> {
        let mut config = self.config.as_ref().map_or_else(Config::without_file, Config::load)?;
        let server = &mut config.server;
        if let Some(listen) = &self.listen {
            server.listen = listen.clone();
        }
        server.instance_name = self.instance_name.clone().or(server.instance_name.take());
        if let Some(store) = &self.store {
            server.store = Secret::new(store);
        } else if self.require_store && server.store == ServerConfig::default().store {
            bail!(
                "name a store in TOKENWEIR_STORE or in the config: postgres://…, mongodb://… or \
                 redis://… for replicas that share their limits, or \
                 sqlite:///data/tokenweir.db on a volume for a single one"
            );
        }
        for (token, variable) in [
            (&mut server.admin_token, "TOKENWEIR_ADMIN_TOKEN"),
            (&mut server.service_token, "TOKENWEIR_SERVICE_TOKEN"),
            (&mut server.metrics_token, "TOKENWEIR_METRICS_TOKEN"),
        ] {
            if let (None, Ok(text)) = (&token, std::env::var(variable)) {
                *token = Some(text.try_into().map_err(|why| anyhow!("{variable} {why}"))?);
            }
        }
        server.validate()?;
        if let Some(file) = &server.usage_log {
            let cannot_open = || format!("cannot open the usage_log {}", file.display());
            usage_log::open(file).with_context(cannot_open)?;
        }
        Ok(config)
    }
}

/// Takes the admin token from its file if nothing else sets it, and then returns that file.
fn fill_admin_token(config: &mut Config) -> anyhow::Result<Option<PathBuf>> {
    let server = &mut config.server;
    if server.admin_token.is_some() {
        return Ok(None);
    }
    let file = std::path::absolute(&server.admin_token_file)?;
    server.admin_token = Some(tokens::token_from_file(&file)?);
    Ok(Some(file))
}

/// Tokio's blocking threads take turns, so a trickle of work would keep all that a burst has
/// started, and the allocator keeps about 3 MB for each.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(250);

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().thread_keep_alive(IDLE_THREAD_LIFE).build()?.block_on(load_and_serve(args))
}

async fn load_and_serve(args: Args) -> anyhow::Result<()> {
    let stamp = args.config.as_deref().and_then(Stamp::of);
    let mut config = args.load()?;
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!("cannot raise the limit on open files: {error}");
    }
    // First, so that a second server that is started by mistake leaves the store's rules alone.
    let listen = &config.server.listen;
    let listener = server::bind(listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", listen.as_str()))?;
    let address = listener.local_addr()?;
    let envoy_listener = envoy::bind(&config).await?;
    let token_file = fill_admin_token(&mut config)?;

    let app = start(config).await?;
    let reloader = reloader(args, app.clone());
    tokio::spawn(obey(Signals::new()?, app.clone(), reloader.asked.clone()));
    tokio::spawn(app.instance.stopping.clone().run_until_cancelled_owned(reloader.run(stamp)));
    let usage_log = usage_log::UsageLogWriter::start(app.sinks.usage_log.clone());
    let _note = token_file.as_deref().and_then(|file| AddressNote::leave(file, address));
    greet(&app, address, token_file.as_deref());
    if let Some(listener) = envoy_listener {
        app.instance.spawn(envoy::serve(app.envoy.clone(), listener));
    }
    server::serve(app.clone(), listener).await;

    let aborting = app.instance.aborting.clone();
    aborting.run_until_cancelled(outlast_outage(&app.service)).await;
    proxy::save_background_responses(&app.proxy).await;
    proxy::save_marks(app.proxy.clone()).await;
    // Closing ends the open leases, which are the log's last rows.
    let closed = app.service.close_patiently(aborting.cancelled_owned()).await;
    usage_log.finish().await;
    closed.context("cannot save the last counts")?;
    info!("stopped");
    Ok(())
}

/// What the proxy has yet to store can only be saved while the service is open and has its store.
async fn outlast_outage(service: &Service) {
    let is_degraded = || service.cluster().health == Health::Degraded;
    if is_degraded() {
        warn!("waiting for the store until drain_timeout has passed; a second signal gives up");
    }
    while is_degraded() {
        sleep(Duration::from_millis(50)).await;
    }
}

async fn start(config: Config) -> anyhow::Result<Arc<App>> {
    let shown = store::redact_url(config.server.store.expose());
    let app = App::open(config.into()).await?;
    app.instance.providers().start_keys(&app.service).await?;
    app.start().await?;
    info!(store = %shown, rules = app.service.rule_count(), "ready");
    Ok(app)
}

async fn obey(mut signals: Signals, app: Arc<App>, reload: Arc<Notify>) {
    loop {
        match signals.next().await {
            Signal::Stop if app.instance.stopping.is_cancelled() => app.instance.aborting.cancel(),
            Signal::Stop => app.stop(),
            Signal::Reload => reload.notify_one(),
        }
    }
}

fn reloader(args: Args, app: Arc<App>) -> Reloader {
    let file = args.config.clone();
    let load = move || {
        let mut config = args.load()?;
        fill_admin_token(&mut config)?;
        Ok(config)
    };
    Reloader { app, file, load: Arc::new(load), asked: Arc::default() }
}

/// Tells where the server is and, if it has no rules yet, what to try.
fn greet(app: &App, mut address: SocketAddr, token_file: Option<&Path>) {
    let mut text = format!("tokenweir is listening on http://{address}\n");
    let mut token = "$TOKENWEIR_ADMIN_TOKEN".to_owned();
    if let Some(file) = token_file {
        text += &format!("The admin token is in {}\n", file.display());
        token = format!("$(cat '{}')", file.display().to_string().replace('\'', r"'\''"));
    }
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    if app.service.rule_count() == 0 {
        text += &format!(
            r#"
There are no rules yet. Allow /demo two requests a minute, and ask three times:

  AUTH="Authorization: Bearer {token}"
  curl -X PUT http://{address}/api/v1/rules -H "$AUTH" -d '{{"user_path": "/demo", "period": "minute", "max_requests": 2}}'
  for n in 1 2 3; do curl -i http://{address}/api/v1/acquire -H "$AUTH" -d '{{"user_path": "/demo/me"}}'; done
  curl http://{address}/api/v1/status -H "$AUTH"

To limit calls to an AI provider, list providers, keys and rules in a file, and pass it with --config.
"#
        );
    }
    // Nobody may be reading, which is no reason to stop.
    let _ = std::io::stdout().write_all(text.as_bytes());
}
