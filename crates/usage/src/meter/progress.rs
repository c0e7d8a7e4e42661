//! How far an answer has come.

/// How far an answer has come, which tells what to do if it is cut off here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// A whole event has come, or some output.
    pub has_begun: bool,
    /// The content has come to an end, and no more has begun since. The usage should follow soon.
    pub has_content_ended: bool,
    /// The answer is an error, with no output and no usage. It costs no tokens.
    pub has_failed: bool,
    /// The provider has told the input, so that is no estimate.
    pub has_input_count: bool,
    /// The output tokens that the provider has counted.
    pub counted_tokens: u64,
    /// An estimate of the output tokens that the answer shows, which leaves out hidden reasoning.
    pub shown_tokens: u64,
}
