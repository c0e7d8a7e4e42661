//! Feeds token limits from an application's own usage log.

use std::ops::Deref;

use tokenweir_core::{Subjects, Usage};

use super::Service;

/// An application's record of one finished call.
pub trait UsageEntry {
    /// Who made the call, and to what.
    fn subjects(&self) -> Subjects<'_>;

    /// What it used.
    fn usage(&self) -> Usage;
}

/// Where an application writes its [`UsageEntry`]s.
pub trait UsageLogger {
    /// What it writes.
    type Entry: UsageEntry;

    /// Logs one call.
    fn write(&self, entry: Self::Entry);

    /// Writes what is buffered, and stops.
    fn close(&self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A [`UsageLogger`] that also charges each entry to a service's rules, and is otherwise the logger
/// that it wraps. Release these calls' reservations; settling them too would charge twice.
#[derive(Debug)]
pub struct UsageTap<L> {
    logger: L,
    service: Option<Service>,
}

impl<L> UsageTap<L> {
    /// Wraps a logger. With no service, the tap only passes entries on.
    pub fn new(logger: L, service: impl Into<Option<Service>>) -> Self {
        Self { logger, service: service.into() }
    }
}

impl<L: UsageLogger> UsageLogger for UsageTap<L> {
    type Entry = L::Entry;

    fn write(&self, entry: L::Entry) {
        if let Some(service) = &self.service
            && let Err(error) = service.record(entry.subjects(), entry.usage())
        {
            tracing::warn!(%error, "a usage entry was logged but not charged");
        }
        self.logger.write(entry);
    }

    fn close(&self) -> std::io::Result<()> {
        self.logger.close()
    }
}

impl<L> Deref for UsageTap<L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.logger
    }
}
