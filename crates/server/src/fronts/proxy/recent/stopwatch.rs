//! Times an answer, and the silences in which its model may be reasoning.

use std::time::{Duration, Instant};

use tokenweir_usage::Progress;

/// Once output has begun, a shorter gap is just the time that the next piece takes.
const PAUSE_MIN: Duration = Duration::from_secs(1);
/// A shorter silence tells more about the network than about the model.
const SILENCE_MIN: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy)]
pub struct Stopwatch {
    sent_at: Instant,
    /// When the latest output came, or else `sent_at`.
    quiet_since: Instant,
    /// The silences that have ended.
    silences: Duration,
    progress: Progress,
}

impl Stopwatch {
    pub fn start(now: Instant) -> Self {
        Self {
            sent_at: now,
            quiet_since: now,
            silences: Duration::ZERO,
            progress: Progress::default(),
        }
    }

    pub fn note(&mut self, progress: Progress, now: Instant) {
        if progress.shown_tokens > self.progress.shown_tokens {
            self.silences += self.present_silence(now);
            self.quiet_since = now;
        }
        self.progress = progress;
    }

    /// The progress that was noted last.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn elapsed(&self, now: Instant) -> Duration {
        now - self.sent_at
    }

    /// The time before the first output, and in long pauses after it.
    pub fn silence(&self, now: Instant) -> Duration {
        let is_waiting_for_usage =
            self.progress.has_content_ended && self.progress.shown_tokens > 0;
        let present = if is_waiting_for_usage { Duration::ZERO } else { self.present_silence(now) };
        (self.silences + present).max(SILENCE_MIN)
    }

    fn present_silence(&self, now: Instant) -> Duration {
        let gap = now - self.quiet_since;
        if self.progress.shown_tokens == 0 || gap >= PAUSE_MIN { gap } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_the_wait_for_output_and_long_pauses_but_not_the_wait_for_usage() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut stopwatch = Stopwatch::start(start);
        let mut progress = Progress::default();
        assert_eq!(stopwatch.silence(at(300)).as_millis(), 300);
        for millis in [500, 550, 600, 3_600, 3_650] {
            progress.shown_tokens += 1;
            stopwatch.note(progress, at(millis));
        }
        assert_eq!(stopwatch.silence(at(3_700)).as_millis(), 3_500);
        assert_eq!(stopwatch.silence(at(5_650)).as_millis(), 5_500);

        progress.has_content_ended = true;
        stopwatch.note(progress, at(3_700));
        assert_eq!(stopwatch.silence(at(8_700)).as_millis(), 3_500);
    }
}
