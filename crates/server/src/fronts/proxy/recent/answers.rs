//! A model's latest answers, and what they suggest of the next.

use std::collections::VecDeque;
use std::time::Duration;

const ANSWERS_MAX: usize = 100;
/// How many answers it takes to tell how long a model's answers get.
const ANSWERS_MIN: usize = 8;
/// The bound on one choice of a call that declares none: at first, and at the least.
const FIRST_BOUND: u64 = 32_768;
const BOUND_MIN: u64 = 4_096;

/// What is assumed of a model that has not answered yet: the length of an answer, its tokens a
/// second, and the time that it takes to read a prompt.
const USUAL_OUTPUT: u64 = 512;
const USUAL_PACE: f64 = 50.0;
const USUAL_DELAY: Duration = Duration::from_secs(2);
/// Few models write faster. A higher pace comes of answers that a gateway had cached.
const WRITING_PACE_MAX: f64 = 200.0;

/// One whole answer. Its counts are those of one choice.
#[derive(Debug, Clone, Copy, Default)]
pub struct Answer {
    /// The hash of its caller's path.
    pub caller: u64,
    pub output_tokens: u64,
    /// It stopped at its declared bound, and so does not tell how long it would have been.
    pub was_stopped: bool,
    pub time: Duration,
    /// The output that it did not show, and the time in which it produced that.
    pub hidden_tokens: u64,
    pub silence: Duration,
}

#[derive(Debug, Default)]
pub struct Answers(VecDeque<Answer>);

impl Answers {
    pub const NONE: &Self = &Self(VecDeque::new());

    pub fn add(&mut self, answer: Answer) {
        if self.0.len() == ANSWERS_MAX {
            self.0.pop_front();
        }
        self.0.push_back(answer);
    }

    /// A length that the next answer is unlikely to pass.
    pub fn bound(&self) -> u64 {
        let largest = self.0.iter().map(|answer| answer.output_tokens).max().unwrap_or(0);
        let telling = self.0.iter().filter(|answer| !answer.was_stopped).count();
        let least = if telling < ANSWERS_MIN { FIRST_BOUND } else { BOUND_MIN };
        largest.saturating_mul(2).max(least)
    }

    /// The reasoning that the model does in a silence of this length.
    pub fn hidden_tokens(&self, silence: Duration) -> u64 {
        let hidden: u64 = self.0.iter().map(|answer| answer.hidden_tokens).sum();
        let silences: Duration = self.0.iter().map(|answer| answer.silence).sum();
        if silences.is_zero() {
            return at_usual_pace(silence);
        }
        (hidden as f64 * silence.div_duration_f64(silences)) as u64
    }

    /// The likely length of an answer that was not ready after `waited`.
    pub fn whole_output(&self, caller: u64, waited: Duration) -> u64 {
        // One caller's answers are more alike than one model's.
        let knows_caller = self.0.iter().any(|answer| answer.caller == caller);
        let alike = || self.0.iter().filter(|answer| !knows_caller || answer.caller == caller);
        if let Some(mean) = mean_output(alike().filter(|answer| answer.time >= waited)) {
            return mean;
        }
        let Some(mean) = mean_output(alike()) else {
            return at_usual_pace(waited).max(USUAL_OUTPUT);
        };
        let output: u64 = alike().map(|answer| answer.output_tokens).sum();
        let time: Duration = alike().map(|answer| answer.time).sum();
        let pace = (output as f64 / time.as_secs_f64()).min(WRITING_PACE_MAX);
        mean.max((pace * waited.as_secs_f64()) as u64)
    }
}

fn at_usual_pace(time: Duration) -> u64 {
    (time.saturating_sub(USUAL_DELAY).as_secs_f64() * USUAL_PACE) as u64
}

fn mean_output<'a>(answers: impl Iterator<Item = &'a Answer> + Clone) -> Option<u64> {
    let sum: u64 = answers.clone().map(|answer| answer.output_tokens).sum();
    sum.checked_div(answers.count() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// An answer that was written at 100 tokens a second.
    fn answer(output_tokens: u64) -> Answer {
        let time = Duration::from_millis(10 * output_tokens);
        Answer { output_tokens, time, ..Answer::default() }
    }

    fn answers(all: impl IntoIterator<Item = Answer>) -> Answers {
        let mut answers = Answers::default();
        all.into_iter().for_each(|answer| answers.add(answer));
        answers
    }

    #[test]
    fn the_bound_follows_the_largest_answer_of_late() {
        assert_eq!(answers([answer(100); 7]).bound(), 32_768);
        assert_eq!(answers([answer(100); 8]).bound(), 4_096);
        assert_eq!(answers([answer(30_000)]).bound(), 60_000);
        let after = |small| answers([answer(9_000)].into_iter().chain(vec![answer(100); small]));
        assert_eq!(after(99).bound(), 18_000);
        assert_eq!(after(100).bound(), 4_096);
    }

    #[test]
    fn answers_that_their_own_bound_stopped_do_not_lower_the_bound() {
        assert_eq!(answers([Answer { was_stopped: true, ..answer(1) }; 50]).bound(), 32_768);
    }

    #[test]
    fn a_silence_is_reasoning_only_for_a_model_that_may_hide_some() {
        let silent = |hidden_tokens| Answer { hidden_tokens, silence: 10 * SECOND, ..answer(900) };
        assert_eq!(answers([silent(800); 3]).hidden_tokens(30 * SECOND), 2_400);
        assert_eq!(answers([silent(0); 3]).hidden_tokens(30 * SECOND), 0);
        assert_eq!(Answers::NONE.hidden_tokens(SECOND), 0);
        assert_eq!(Answers::NONE.hidden_tokens(30 * SECOND), 1_400);
    }

    #[test]
    fn an_answer_that_is_late_is_taken_to_be_like_the_slow_ones() {
        let known = answers([100, 100, 3_000, 5_000].map(answer));
        assert_eq!(known.whole_output(0, Duration::ZERO), 2_050);
        assert_eq!(known.whole_output(0, 10 * SECOND), 4_000);
        assert_eq!(known.whole_output(0, 90 * SECOND), 9_000);
        assert_eq!(Answers::NONE.whole_output(0, SECOND), 512);
    }

    #[test]
    fn a_callers_own_answers_count_before_those_of_others() {
        let known = answers([Answer { caller: 1, ..answer(100) }, answer(9_900)]);
        assert_eq!(known.whole_output(1, Duration::ZERO), 100);
        assert_eq!(known.whole_output(2, Duration::ZERO), 5_000);
    }
}
