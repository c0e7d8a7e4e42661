//! Takes over the slots and holds of background responses whose instance has stopped.
//!
//! A response's record names its holder. Several instances may take one over at once. The last to
//! write the record keeps it, and the others let go when they read that.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokenweir::Service;
use tokenweir_usage::{Operation, Request};
use tokio::time::sleep;

use super::background::{self, UnchargedResponse};
use super::records;
use crate::call;
use crate::fronts::proxy::ProxyState;
use crate::fronts::proxy::call::Call;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A stopping instance may save a record after it was last seen alive.
const LOOKS_BETWEEN_SWEEPS: u32 = 60;

/// Takes over at once what the last process left, and returns the task that watches the peers.
pub fn adopt_orphans(proxy: Arc<ProxyState>) -> impl Future<Output = ()> {
    let mut alive = live_writers(&proxy.service);
    // This process may have the id of one that has stopped.
    alive.remove(&proxy.service.cluster().writer);
    adopt_all_but(&proxy, &alive);
    async move {
        for look in (0..LOOKS_BETWEEN_SWEEPS).cycle() {
            sleep(LOOK_INTERVAL).await;
            let before = std::mem::replace(&mut alive, live_writers(&proxy.service));
            if look == 0 || !before.is_subset(&alive) {
                adopt_all_but(&proxy, &alive);
            }
        }
    }
}

fn live_writers(service: &Service) -> BTreeSet<u64> {
    let cluster = service.cluster();
    let peers = cluster.peers.iter().filter(|peer| peer.alive).map(|peer| peer.writer);
    peers.chain([cluster.writer]).collect()
}

fn adopt_all_but(proxy: &Arc<ProxyState>, holders: &BTreeSet<u64>) {
    let service = &proxy.service;
    // An instance that is cut off cannot tell who has stopped.
    if !service.cluster().health.is_connected() {
        return;
    }
    for id in proxy.responses.background_ids(service) {
        let Some(record) = proxy.responses.find(service, &id) else { continue };
        let holder = record.holder(service.now());
        if holder.is_some_and(|holder| !holders.contains(&holder)) && !proxy.running.has(&id) {
            adopt(proxy, UnchargedResponse { id, record });
        }
    }
}

fn adopt(proxy: &Arc<ProxyState>, response: UnchargedResponse) -> Option<()> {
    let (context, target) = response.context(proxy);
    // Only an instance that has the provider can ask whether the response has ended.
    response.record.provider_in(&context.settings.directory)?;
    let pending = response.record.open.as_ref()?;
    let input = pending.estimate.beyond(pending.paid).input_tokens;
    let subjects = context.subjects(&target);
    let request = call::request(context.config(), subjects, input, pending.output_bound);
    let reservation = proxy.service.take_over(&request).ok()?;
    proxy.responses.take_over(&proxy.service, &response.id)?;
    let nothing = Request::default();
    let estimate = context.estimate(Operation::Responses, &nothing);
    let call = Call::new(&context, &target, reservation, estimate, &nothing);
    proxy.instance.tasks.spawn(records::save(proxy.clone(), response.id.clone()));
    background::hold_until_it_ends(call, response.id);
    Some(())
}
