//! What a log's times tell, taken together, about how they should have been read.

use std::ops::Range;

use anyhow::{bail, ensure};
use tokenweir::{Nanos, SECOND};

const HOUR: Nanos = 3_600 * SECOND;
const DAY: Nanos = 24 * HOUR;
/// The years 2009 to 2064 as a spreadsheet counts days, if they were read as seconds.
const SERIAL_DAYS: Range<Nanos> = 40_000 * SECOND..60_000 * SECOND;
/// The dates 20000101 to 20991231, if they were read as seconds.
const COMPACT_DATES: Range<Nanos> = 20_000_101 * SECOND..20_991_232 * SECOND;
/// A log that begins before 2001 counts from some other moment than the Unix epoch.
const RELATIVE_END: Nanos = 978_307_200 * SECOND;

#[derive(Debug)]
pub struct Times {
    earliest: Nanos,
    pub latest: Nanos,
    is_finer_than_ms: bool,
    is_finer_than_hours: bool,
}

impl Times {
    pub fn new() -> Self {
        Self {
            earliest: Nanos::MAX,
            latest: 0,
            is_finer_than_ms: false,
            is_finer_than_hours: false,
        }
    }

    #[inline]
    pub fn add(&mut self, time: Nanos) {
        self.earliest = self.earliest.min(time);
        self.latest = self.latest.max(time);
        self.is_finer_than_ms |= time < SERIAL_DAYS.end && !time.is_multiple_of(1_000_000);
        self.is_finer_than_hours |= !time.is_multiple_of(HOUR);
    }

    /// Looks for dates and milliseconds that passed for seconds. It fails if it is sure.
    pub fn doubt_of_seconds(&self) -> anyhow::Result<Option<String>> {
        let all_in =
            |range: Range<Nanos>| range.contains(&self.earliest) && range.contains(&self.latest);
        if all_in(COMPACT_DATES) {
            bail!("time: every value looks like a date such as 20250314; add --time-format %Y%m%d");
        }
        if all_in(SERIAL_DAYS) {
            let doubt = "time: every value lies between 40000 and 60000, as a spreadsheet's day \
                         numbers do; if they are days, format the column as dates and save it again";
            ensure!(!self.is_finer_than_ms, doubt);
            return Ok(Some(doubt.to_owned()));
        }
        let span = self.span();
        Ok((self.earliest < RELATIVE_END && span > HOUR).then(|| {
            format!(
                "time: the values are relative and name no unit. They are read as seconds, so the \
                 log spans {}; if they are milliseconds, it spans {}. Say which with --time-unit s \
                 or --time-unit ms",
                roughly(span),
                roughly(span / 1_000)
            )
        }))
    }

    /// Looks for a report that has a row for each day or hour.
    pub fn doubt_of_totals(&self) -> Option<String> {
        let doubt = "every time is a date or a whole hour, so the rows may be daily or hourly totals; \
                     each row is replayed as one request";
        (!self.is_finer_than_hours && self.span() >= DAY - HOUR).then(|| doubt.to_owned())
    }

    fn span(&self) -> Nanos {
        self.latest.saturating_sub(self.earliest)
    }
}

fn roughly(span: Nanos) -> String {
    let units = [(DAY, "days"), (HOUR, "hours"), (60 * SECOND, "minutes")];
    let (unit, name) =
        units.into_iter().find(|(unit, _)| span >= 2 * unit).unwrap_or((SECOND, "seconds"));
    format!("{} {name}", (span + unit / 2) / unit)
}
