//! Answers a query by reading history a few hours or days at a time.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;
use tokenweir_core::{InputError, MAX_PATH_BYTES, SECOND};
use tokio::sync::Semaphore;
use tokio::task::yield_now;

use super::History;
use super::range::range_of;
use super::rows::{Place, Rows};
use crate::history::calendar::{self, HOUR};
use crate::history::{
    Bucket, Field, MAX_ROWS, MAX_TOP, Names, Query, Report, ReportError, Selection, Top, Totals,
};
use crate::service::Service;
use crate::service::blocking::run_blocking;
use crate::store::{Span, StoreError};

/// How many hours or days one call to the store reads.
const STARTS_A_CALL: usize = 24;
/// The most groups that can be ranked.
const MAX_RANKED: usize = 1_000_000;
/// A day counts at its noon, so that it keeps its date in another zone.
const NOON: u64 = 12 * HOUR;

/// Bounds the reports that run, and those that wait for them.
pub(super) struct Turns {
    running: Semaphore,
    admitted: Semaphore,
}

impl Turns {
    pub fn new() -> Self {
        Self { running: Semaphore::new(2), admitted: Semaphore::new(64) }
    }
}

/// A query that has been checked.
#[derive(Clone)]
struct Plan {
    range: Range<u64>,
    zone: TimeZone,
    bucket: Option<Bucket>,
    selection: Selection,
}

/// Some hours or days of one bucket.
struct Slice {
    bucket_start: u64,
    span: Span,
    starts: Vec<u64>,
}

impl Service {
    /// Adds up the [history](crate::history) of every instance. It has this one's latest calls, and
    /// the others' up to about a second ago.
    pub async fn usage(&self, query: &Query) -> Result<Report, ReportError> {
        let history = self.parts.history.clone().ok_or(ReportError::Off)?;
        let query = query.clone();
        let report = run_blocking(async move { Ok(history.report(&query).await) }).await;
        report.map_err(|cause| StoreError::Unavailable(cause.to_string()))?
    }
}

impl History {
    async fn report(self: Arc<Self>, query: &Query) -> Result<Report, ReportError> {
        let plan = self.plan(query)?;
        let after = query.after.as_deref().map(Place::from_cursor).transpose()?;
        let limit = query.limit.map_or(MAX_ROWS, usize::from);
        if limit > MAX_ROWS {
            return Err(InputError::new("limit", format!("must be at most {MAX_ROWS}")).into());
        }
        let _admitted = self.turns.admitted.try_acquire().map_err(|_| ReportError::Busy)?;
        let _running = self.turns.running.acquire().await;
        self.save_before_reading().await;

        let kept = match query.top {
            Some(top) => Some(self.largest_groups(&plan, top).await?),
            None => None,
        };
        let rows = || Rows::new(after.clone(), limit);
        let rows = self.gather(&plan, kept.as_ref(), query.limit.is_some(), rows).await?;
        let has_more = rows.has_more();
        if has_more && query.limit.is_none() {
            let problem = format!(
                "is needed, as the report has over {MAX_ROWS} rows; page through it, or narrow it"
            );
            return Err(InputError::new("limit", problem).into());
        }
        let rows = rows.into_sorted();
        Ok(Report {
            from: plan.range.start * SECOND,
            to: plan.range.end * SECOND,
            time_zone: plan.zone.iana_name().unwrap_or("UTC").to_owned(),
            next: rows.last().filter(|_| has_more).map(|(place, _)| place.to_cursor()),
            rows: rows.into_iter().map(|(place, totals)| place.into_row(totals)).collect(),
        })
    }

    fn plan(&self, query: &Query) -> Result<Plan, InputError> {
        let zone = query.time_zone.as_deref().map_or(Ok(self.zone.clone()), calendar::zone)?;
        let range = range_of(query, &zone, &self.zone, self.now())?;
        if query.top.is_some_and(|top| !(1..=MAX_TOP).contains(&top.count)) {
            return Err(InputError::new("top", format!("must be from 1 to {MAX_TOP}")));
        }
        Ok(Plan { range, zone, bucket: query.bucket, selection: selection_of(query)? })
    }

    pub fn start_of_hour(&self, time: u64) -> u64 {
        calendar::start_of_hour(time, &self.zone)
    }

    /// The saved totals of each group, over the hours that begin in a range.
    pub async fn totals_in(
        &self,
        range: Range<u64>,
        selection: &Selection,
    ) -> Result<Vec<(Names, Totals)>, StoreError> {
        let range = range.start..range.end.min(self.now() + NOON);
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let plan =
            Plan { range, zone: self.zone.clone(), bucket: None, selection: selection.clone() };
        match self.gather(&plan, None, false, || Rows::new(None, usize::MAX)).await {
            Ok(rows) => {
                Ok(rows.into_sorted().into_iter().map(|(at, sums)| (at.names, sums)).collect())
            }
            Err(ReportError::Store(error)) => Err(error),
            Err(other) => Err(StoreError::Unavailable(other.to_string())),
        }
    }

    async fn largest_groups(&self, plan: &Plan, top: Top) -> Result<HashSet<Names>, ReportError> {
        let whole = Plan { bucket: None, ..plan.clone() };
        let rows = self.gather(&whole, None, false, || Rows::new(None, MAX_RANKED)).await?;
        if rows.has_more() {
            let problem = format!("cannot rank over {MAX_RANKED} groups; narrow the report");
            return Err(InputError::new("top", problem).into());
        }
        let mut rows = rows.into_sorted();
        rows.sort_by_key(|(_, sums)| Reverse((top.by.of(sums), sums.requests, sums.refused)));
        Ok(rows.into_iter().take(top.count).map(|(place, _)| place.names).collect())
    }

    /// Fills a page, and adds up as one the groups that are not `kept`. Unless the page `may_be_partial`,
    /// it stops as soon as there are too many rows.
    async fn gather(
        &self,
        plan: &Plan,
        kept: Option<&HashSet<Names>>,
        may_be_partial: bool,
        empty_page: impl Fn() -> Rows,
    ) -> Result<Rows, ReportError> {
        // `openai/gpt-4o` is a model of `openai`, and also a model's whole name at a reseller.
        let apart = plan.selection.with_provider_apart();
        let selections: Vec<_> = [&plan.selection].into_iter().chain(&apart).collect();
        loop {
            // A record that was folded between the reads of the days and the hours would be missed.
            let first_kept_hour = self.first_kept_hour();
            if plan.range.start < first_kept_hour {
                self.fold_old_hours().await?;
            }
            let mut rows = empty_page();
            let mut last_bucket = None;
            for Slice { bucket_start: start, span, starts } in self.slices(plan).await? {
                let is_next_bucket = last_bucket.replace(start) != Some(start);
                if rows.has_more() && (is_next_bucket || !may_be_partial) {
                    break;
                }
                if rows.is_past(start) {
                    continue;
                }
                for selection in &selections {
                    let groups = self.archive.call(|store| store.read(span, &starts, selection));
                    for (names, totals) in groups.await?.into_totals() {
                        let is_other = kept.is_some_and(|kept| !kept.contains(&names));
                        let names = if is_other { Names::default() } else { names };
                        rows.add(Place { start, is_other, names }, totals);
                    }
                }
                yield_now().await;
            }
            if self.first_kept_hour() == first_kept_hour {
                return Ok(rows);
            }
        }
    }

    /// In the order of their buckets. Within one, the latest hours are read first, while they are fresh.
    async fn slices(&self, plan: &Plan) -> Result<Vec<Slice>, ReportError> {
        let Range { start: from, end: to } = plan.range;
        let noons = from.saturating_sub(NOON)..to.saturating_sub(NOON);
        let days = self.archive.call(|store| store.starts(Span::Day, noons)).await?;
        let hours = self.archive.call(|store| store.starts(Span::Hour, from..to)).await?;
        if let (Some(Bucket::Hour), Some(last)) = (plan.bucket, days.last()) {
            let date = calendar::date(*last, &self.zone);
            let problem = format!(
                "the hours up to {date} have been folded into days; use day, or a later from"
            );
            return Err(InputError::new("bucket", problem).into());
        }
        let days =
            days.into_iter().map(|day| (plan.bucket_of(day + NOON), Span::Day, Reverse(day)));
        let hours = hours.into_iter().map(|hour| (plan.bucket_of(hour), Span::Hour, Reverse(hour)));
        let mut all: Vec<_> = days.chain(hours).collect();
        all.sort_unstable();
        let alike = all.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
        let slices = alike.flat_map(|alike| alike.chunks(STARTS_A_CALL)).map(|some| Slice {
            bucket_start: some[0].0,
            span: some[0].1,
            starts: some.iter().rev().map(|(_, _, Reverse(start))| *start).collect(),
        });
        Ok(slices.collect())
    }
}

impl Plan {
    /// When the bucket of a time begins.
    fn bucket_of(&self, time: u64) -> u64 {
        match self.bucket {
            None => self.range.start,
            Some(Bucket::Hour) => time,
            Some(Bucket::Day) => calendar::start_of_day(time, &self.zone),
            Some(Bucket::Month) => calendar::start_of_month(time, &self.zone),
        }
    }
}

fn selection_of(query: &Query) -> Result<Selection, InputError> {
    let normalize = |field: Field, name: &str| {
        let problem = "is too long, or holds what no such name may";
        field.normalize(name).map(String::from).ok_or(InputError::new(field.as_str(), problem))
    };
    let filters = query.filters.iter().map(|(field, name)| Ok((*field, normalize(*field, name)?)));
    let subtree =
        query.subtree.as_deref().map(|top| normalize(Field::UserPath, top)).transpose()?;
    if query.depth == Some(0) {
        return Err(InputError::new("depth", "must be 1 or more"));
    }
    Ok(Selection {
        subtree: subtree.filter(|top| top != "/"),
        filters: filters.collect::<Result<_, InputError>>()?,
        group_by: Field::ALL.into_iter().filter(|field| query.group_by.contains(field)).collect(),
        depth: query.depth.map(|depth| depth.min(MAX_PATH_BYTES)),
    })
}
