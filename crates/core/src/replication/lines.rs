//! Carries the news of a counter's lines to and from its rows.

use crate::counters::{CounterMut, Flags};
use crate::queue::LineNews;

impl CounterMut<'_> {
    /// Has the watch tell the peers of this instance's line, if that has changed.
    pub fn set_line_news(&mut self, news: Option<LineNews>) {
        let told = self.counter.peers.as_ref().and_then(|peers| peers.line.as_deref());
        if told != news.as_ref() {
            self.peers().line = news.map(Box::new);
            self.mark_dirty();
            self.watch();
        }
    }

    /// What a peer's latest row says of its line.
    pub fn line_news_of(&self, writer: u64) -> Option<&LineNews> {
        let row = self.counter.peers.as_ref()?.rows.iter().find(|row| row.writer == writer)?;
        row.data.line.as_deref().filter(|_| writer != self.cluster.writer())
    }

    /// Whether a line stands here, and a peer has told of one of its own.
    pub fn has_line_on_peers(&self) -> bool {
        let mut rows = self.counter.peers.iter().flat_map(|peers| &peers.rows);
        self.has(Flags::QUEUED) && rows.any(|row| row.data.line.is_some())
    }
}
