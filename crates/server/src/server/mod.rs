//! Serves HTTP connections, and lets them finish when it is time to stop.

mod connection;
mod dispatch;
mod eager;

use std::sync::Arc;

use futures_util::future::join;
use tokio::net::TcpListener;

use crate::app::App;
use crate::fronts::proxy;
pub use crate::instance::bind;
use crate::{dashboard, instance};

/// Answers requests until [`App::stop`], and then until those in flight have ended.
pub async fn serve(app: Arc<App>, listener: TcpListener) {
    let instance = &app.instance;
    instance.spawn_until_stop(app.prices.clone().keep_fresh());
    instance.spawn_until_stop(proxy::collect_background_usage(app.proxy.clone()));
    instance.spawn_until_stop(proxy::adopt_orphans(app.proxy.clone()));
    instance.spawn_until_stop(proxy::save_marks_after_outages(app.proxy.clone()));
    instance
        .spawn_until_stop(dashboard::record_traffic(app.dashboard.clone(), app.service.clone()));
    let converse = |socket, peer| connection::serve(app.clone(), socket, peer);
    let accepting = instance::accept_all(instance, listener, converse);
    instance
        .stopping
        .run_until_cancelled(join(accepting, instance.overload.watch(&instance.tasks)))
        .await;
    instance.drain().await;
}
