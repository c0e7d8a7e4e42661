//! The result of a replay, for people.

use std::io::{self, Write};

use tokenweir::{Dimension, Nanos, Refusal, Rule, RuleStats, SECOND, Usage, to_timestamp};

use super::field::Field;
use super::simulation::{Answers, RowAnswer, Simulation};
use super::trace::TraceSurvey;
use super::waits::{self, WaitsByCaller};
use crate::terminal::{count, counted, describe, money, printable};

#[derive(Default)]
pub struct SummaryTotals {
    allowed: Portion,
    refused: Portion,
    too_large: u64,
    unpriced: u64,
    waited: u64,
    longest_wait: Nanos,
    waits: WaitsByCaller,
}

#[derive(Default)]
struct Portion {
    requests: u64,
    tokens: u64,
    cost: u64,
}

impl Answers for SummaryTotals {
    #[inline]
    fn take(&mut self, answer: RowAnswer, usage: &Usage) -> io::Result<()> {
        let share = if answer.refusal.is_none() { &mut self.allowed } else { &mut self.refused };
        share.requests += 1;
        share.tokens = share.tokens.saturating_add(usage.input_tokens + usage.output_tokens);
        share.cost = share.cost.saturating_add(usage.cost);
        self.waited += u64::from(answer.waited > 0);
        self.longest_wait = self.longest_wait.max(answer.waited);
        if let Some(who) = &answer.who {
            self.waits.add(who, &answer);
        }
        match answer.refusal {
            Some(Refusal::Unpriced(_)) => self.unpriced += 1,
            Some(Refusal::Exceeded(limit)) if limit.retry_after.is_none() => self.too_large += 1,
            _ => {}
        }
        Ok(())
    }
}

pub fn write(
    out: &mut impl Write,
    simulation: &Simulation<SummaryTotals>,
    rules: &[Rule],
    survey: &TraceSurvey,
) -> io::Result<()> {
    let Simulation { ledger, answers: totals, .. } = simulation;
    write!(out, "{}", counted(survey.rows, "request"))?;
    let Some(earliest) = survey.earliest.iter().min() else { return writeln!(out) };
    let [from, to] = [*earliest, survey.latest].map(|time| to_timestamp(time).strftime("%F %T"));
    writeln!(out, " from {from} to {to} UTC\n")?;

    let is_priced = totals.allowed.cost > 0 || totals.refused.cost > 0;
    let has_cost = is_priced || ledger.has_cost_rules() || survey.columns.has(Field::Cost);
    let cost = |nanos| if has_cost { money(nanos) } else { String::new() };
    let cost_heading = if has_cost { "Cost" } else { "" };
    let total = |name: &str, share: &Portion| {
        let percent = percent(share.requests, survey.rows);
        [count(share.requests), percent, count(share.tokens), cost(share.cost), name.to_owned()]
    };
    let shares = [total("allowed", &totals.allowed), total("refused", &totals.refused)];
    table(out, ["Requests", "Share", "Tokens", cost_heading, ""], &shares)?;

    let stats: Vec<_> =
        rules.iter().map(|rule| ledger.rule_stats(rule.id()).unwrap_or_default()).collect();
    let has_queued = stats.iter().any(|stats| stats.queued > 0);
    let line = |(rule, stats): (&Rule, &RuleStats)| {
        let refused = count(stats.refused);
        [
            count(stats.admitted),
            if rule.spec().shadow { format!("({refused})") } else { refused },
            if has_queued { count(stats.queued) } else { String::new() },
            count(stats.charged[Dimension::Tokens]),
            cost(stats.charged[Dimension::Cost]),
            printable(&describe(rule)),
        ]
    };
    let queued_heading = if has_queued { "Queued" } else { "" };
    let lines: Vec<_> = rules.iter().zip(&stats).map(line).collect();
    writeln!(out)?;
    table(out, ["Allowed", "Refused", queued_heading, "Tokens", cost_heading, "Rule"], &lines)?;

    if totals.waited > 0 {
        writeln!(out)?;
        table(out, waits::HEADINGS, &totals.waits.lines())?;
    }

    let mut notes = notes(simulation, &stats);
    if rules.iter().any(|rule| rule.spec().shadow) {
        notes.push(
            "A shadow rule refuses nothing; in brackets is what it would have refused.".into(),
        );
    }
    if !notes.is_empty() {
        writeln!(out, "\n{}", notes.join("\n"))?;
    }
    Ok(())
}

fn notes(simulation: &Simulation<SummaryTotals>, stats: &[RuleStats]) -> Vec<String> {
    let totals = &simulation.answers;
    let waits =
        format!("waited, for {:.1} s at the most", totals.longest_wait as f64 / SECOND as f64);
    let notes = [
        (simulation.ledger.stats().unmatched, "matched no rule"),
        (totals.waited, &waits),
        (totals.too_large, "could never fit, being larger than a whole limit"),
        (
            totals.unpriced,
            "had no price under a cost rule; add the model under prices, set fallback_price, \
             or give the log a model or cost column",
        ),
        (
            simulation.outlasted_leases,
            "outlasted the lease, which freed slots and holds early; see lease_seconds",
        ),
        (
            stats.iter().map(|stats| stats.evicted + stats.untracked).sum(),
            "found a rule at max_keys, so some counts were dropped",
        ),
    ];
    let notes = notes.into_iter().filter(|(number, _)| *number > 0);
    notes.map(|(number, note)| format!("{} {note}.", counted(number, "request"))).collect()
}

/// Aligns figures to the right, and leaves out empty columns. Text of any width comes last.
fn table<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    lines: &[[String; N]],
) -> io::Result<()> {
    let headings = headings.map(str::to_owned);
    let lines = || [&headings].into_iter().chain(lines);
    let width = |column: usize| lines().map(|line| line[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..N - 1).map(width).collect();
    for line in lines() {
        let figures = line.iter().zip(&widths).filter(|(_, width)| **width > 0);
        let figures: Vec<_> = figures.map(|(figure, width)| format!("{figure:>width$}")).collect();
        writeln!(out, "{}", format!("{}  {}", figures.join("  "), line[N - 1]).trim_end())?;
    }
    Ok(())
}

/// Never rounds some to none, or most to all.
fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        share if part > 0 && share < 0.1 => "<0.1%".to_owned(),
        share if part < whole && share > 99.9 => ">99.9%".to_owned(),
        share => format!("{share:.1}%"),
    }
}
