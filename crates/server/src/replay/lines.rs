//! A line of JSON for each request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use tokenweir::{
    Dimension, Exceeded, Refusal, Rule, RuleId, SECOND, Usage, dollars, limit_headers,
    retry_after_seconds,
};

use super::simulation::{Answers, RowAnswer};

pub struct Lines<W> {
    out: W,
    written: u64,
    /// The answers from the next line's on, which may be decided in any order.
    early: VecDeque<Option<RowAnswer>>,
    rules_as_json: BTreeMap<RuleId, String>,
}

impl<W: Write> Answers for Lines<W> {
    fn take(&mut self, answer: RowAnswer, _: &Usage) -> io::Result<()> {
        let place = (answer.number - self.written) as usize;
        if place >= self.early.len() {
            self.early.resize_with(place + 1, || None);
        }
        self.early[place] = Some(answer);
        while let Some(answer) = self.early.front_mut().and_then(Option::take) {
            self.early.pop_front();
            self.written += 1;
            self.write(&answer)?;
        }
        Ok(())
    }
}

impl<W: Write> Lines<W> {
    pub fn new(out: W) -> Self {
        Self { out, written: 0, early: VecDeque::new(), rules_as_json: BTreeMap::new() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn write(&mut self, answer: &RowAnswer) -> io::Result<()> {
        self.out.write_all(br#"{"allowed": "#)?;
        serde_json::to_writer(&mut self.out, &answer.refusal.is_none())?;
        if let Some(refusal) = &answer.refusal {
            self.write_refusal(refusal)?;
        }
        if answer.waited > 0 {
            self.member("waited_seconds", answer.waited as f64 / SECOND as f64)?;
        }
        self.out.write_all(b"}\n")
    }

    /// Uses the names of the decision API's errors.
    fn write_refusal(&mut self, refusal: &Refusal) -> io::Result<()> {
        self.member("retry_after_seconds", refusal.retry_after().map(retry_after_seconds))?;
        self.member("code", limit_headers::status_of(refusal).1)?;
        match refusal.exceeded() {
            Some(exceeded) => self.write_limit(exceeded)?,
            None => self.member("message", format_args!("{refusal}"))?,
        }
        refusal.rule().map_or(Ok(()), |rule| self.write_rule(rule))
    }

    fn write_limit(&mut self, exceeded: &Exceeded) -> io::Result<()> {
        self.member("dimension", exceeded.dimension)?;
        for (name, amount) in [("limit", exceeded.limit), ("observed", exceeded.observed)] {
            match exceeded.dimension {
                Dimension::Cost => self.member(name, dollars(amount))?,
                _ => self.member(name, amount)?,
            }
        }
        exceeded.child.as_ref().map_or(Ok(()), |child| self.member("child", child))
    }

    fn write_rule(&mut self, rule: &Rule) -> io::Result<()> {
        let json = self.rules_as_json.entry(rule.id()).or_default();
        if json.is_empty() {
            *json = format!(r#", "rule": {}"#, serde_json::to_string(rule)?);
        }
        self.out.write_all(json.as_bytes())
    }

    fn member(&mut self, name: &str, value: impl serde::Serialize) -> io::Result<()> {
        [", \"", name, "\": "].iter().try_for_each(|part| self.out.write_all(part.as_bytes()))?;
        Ok(serde_json::to_writer(&mut self.out, &value)?)
    }
}
