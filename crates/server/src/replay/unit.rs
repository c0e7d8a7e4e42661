//! Units of time, as an option or a column's name gives them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unit {
    #[value(name = "s", alias = "seconds")]
    Seconds,
    #[value(name = "ms", alias = "milliseconds")]
    Milliseconds,
    #[value(name = "us", alias = "microseconds")]
    Microseconds,
    #[value(name = "ns", alias = "nanoseconds")]
    Nanoseconds,
}

impl Unit {
    #[inline]
    pub fn per_second(self) -> u128 {
        match self {
            Self::Seconds => 1,
            Self::Milliseconds => 1_000,
            Self::Microseconds => 1_000_000,
            Self::Nanoseconds => 1_000_000_000,
        }
    }

    /// The unit that ends a name such as `latency_ms`, `latencyMs` or `Latency (ms)`.
    pub fn ending(name: &str) -> Option<Self> {
        let name = name.trim_end_matches([')', ']', ' ']);
        let word = name.rsplit(['_', '-', '.', '(', '[', ' ']).next().unwrap_or(name);
        let hump = word.rfind(char::is_uppercase).map_or(word, |start| &word[start..]);
        let has_milliseconds = word.to_lowercase().contains("millis");
        Self::spelled(&word.to_lowercase())
            .or_else(|| Self::spelled(&hump.to_lowercase()).filter(|_| hump.len() > 1))
            .or(has_milliseconds.then_some(Self::Milliseconds))
    }

    /// The unit that a word in lower case stands for.
    pub fn spelled(word: &str) -> Option<Self> {
        match word {
            "s" | "sec" | "secs" | "seconds" => Some(Self::Seconds),
            "ms" | "msec" | "millis" | "milliseconds" => Some(Self::Milliseconds),
            "us" | "µs" | "usec" | "micros" | "microseconds" => Some(Self::Microseconds),
            "ns" | "nsec" | "nanos" | "nanoseconds" => Some(Self::Nanoseconds),
            _ => None,
        }
    }
}
