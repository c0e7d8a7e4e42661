//! How a handler's usage reaches the limits that admitted its request.

use std::fmt::Debug;
use std::sync::Arc;

use http::Extensions;
use parking_lot::Mutex;
use tokenweir_core::Usage;

/// Where one request's usage goes.
pub(super) trait Account: Debug + Send {
    /// Hears of all that the request has used so far, before its end or after.
    fn report(&mut self, total: Usage);

    /// Hears that the response has ended, and whether it had an error's status.
    fn end(&mut self, _has_failed: bool) {}
}

type Shared = Arc<Mutex<Box<dyn Account>>>;

/// Takes a handler's word of the tokens that it used. Each request has one in its extensions,
/// which serves all the layers that it has passed.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    accounts: Vec<Shared>,
}

impl Meter {
    /// Tells all that the request has used **so far**, in place of any earlier report.
    ///
    /// A stream may call this as it goes. A report that comes after the response has ended, as
    /// when the client has hung up, is still charged.
    pub fn report(&self, total: Usage) {
        self.accounts.iter().for_each(|account| account.lock().report(total));
    }
}

/// An admitted request, which ends when this is dropped.
#[derive(Debug)]
pub(super) struct Permit {
    account: Option<Shared>,
    pub has_failed: bool,
}

impl Permit {
    pub fn new(account: Option<Box<dyn Account>>, extensions: &mut Extensions) -> Self {
        let account = account.map(|account| Arc::new(Mutex::new(account)));
        extensions.get_or_insert_default::<Meter>().accounts.extend(account.clone());
        Self { account, has_failed: false }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(account) = &self.account {
            account.lock().end(self.has_failed);
        }
    }
}
