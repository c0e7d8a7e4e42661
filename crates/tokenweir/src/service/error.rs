//! Why a service could not do what was asked.

use tokenweir_core::InputError;

use crate::store::StoreError;

/// Why a rule could not be changed, or a service could not start, save or stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rule is wrong, and none of its list was written.
    #[error("rule {}: {source}", index + 1)]
    Invalid {
        /// Its place in the list, from zero.
        index: usize,
        /// The field, and what is wrong with it.
        source: InputError,
    },
    /// No rule has this id.
    #[error("no rule has this id")]
    NotFound,
    /// The rule is not as the edit expected, since another edit came first. Nothing was changed.
    #[error("the rule is not as this edit expected, since somebody has changed it; read it again")]
    Stale,
    /// The rule comes from the config, whose next loading would bring it back.
    #[error("this rule comes from the config; remove it there")]
    ConfigRule,
    /// A rule has `per_child`, and [`Options::templates`](super::Options::templates) is off.
    #[error("per-child templates are turned off")]
    TemplatesDisabled,
    /// A credit is wrong, and was not added.
    #[error(transparent)]
    Credit(InputError),
    /// The idempotency key has been used for another amount. Nothing was added.
    #[error("this idempotency key has been used for another amount")]
    KeyReused,
    /// A listing by use cannot go on, since it would miss or repeat a child.
    #[error(
        "the children's order has changed since the last page; start again, or list them by name"
    )]
    OrderChanged,
    /// A setting of history is wrong.
    #[error("history.{0}")]
    History(InputError),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The service has been closed.
    #[error("the service has been closed")]
    Closed,
}
