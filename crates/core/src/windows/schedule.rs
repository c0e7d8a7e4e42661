//! Where a rule's windows begin and end.

use jiff::ToSpan;
use jiff::tz::TimeZone;

use super::Span;
use crate::{Length, Period, Time, Window};

#[derive(Clone, Debug)]
pub(crate) enum Schedule {
    /// Only what is in flight counts.
    Timeless,
    Sliding(Length),
    Bucket(Length),
    Calendar(Period, TimeZone),
}

impl Schedule {
    pub fn sliding(period: Period) -> Self {
        Self::Sliding(period.length())
    }

    pub fn bucket(period: Period) -> Self {
        Self::Bucket(period.length())
    }

    pub fn calendar(period: Period, zone: TimeZone) -> Self {
        Self::Calendar(period, zone)
    }

    /// The schedule that [`window`](Self::window) described.
    pub fn of_era(period: Option<Period>, window: Window, time_zone: Option<&str>) -> Self {
        let Some(period) = period else { return Self::Timeless };
        match window {
            Window::Sliding => Self::sliding(period),
            Window::Bucket => Self::bucket(period),
            Window::Calendar => {
                let zone = time_zone.and_then(|name| TimeZone::get(name).ok());
                Self::calendar(period, zone.unwrap_or(TimeZone::UTC))
            }
        }
    }

    /// The kind of window, with its zone unless that is UTC.
    pub fn window(&self) -> Option<(Window, Option<&str>)> {
        match self {
            Self::Timeless => None,
            Self::Sliding(_) => Some((Window::Sliding, None)),
            Self::Bucket(_) => Some((Window::Bucket, None)),
            Self::Calendar(_, zone) => {
                Some((Window::Calendar, zone.iana_name().filter(|name| *name != "UTC")))
            }
        }
    }

    /// The window around `now`. Where there are no windows, it is all of time.
    pub fn span_at(&self, now: Time) -> Span {
        match self {
            Self::Timeless | Self::Bucket(_) => Span::FOREVER,
            Self::Sliding(period) => Span::aligned(now, *period),
            Self::Calendar(period, zone) => {
                calendar_span(*period, zone, now).unwrap_or(Span::FOREVER)
            }
        }
    }
}

/// Compares schedules of one period.
impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.window() == other.window()
    }
}

/// Fails only thousands of years beyond the range of [`Time`].
fn calendar_span(period: Period, zone: &TimeZone, now: Time) -> Result<Span, jiff::Error> {
    let today = zone.to_datetime(now.into()).date();
    let (first_day, length) = match period {
        Period::Month => (today.first_of_month(), 1.month()),
        Period::DAY => (today, 1.day()),
        _ => (today.checked_sub(today.weekday().to_monday_zero_offset().days())?, 1.week()),
    };
    let boundary = |periods: i64| -> Result<Time, jiff::Error> {
        let day = first_day.checked_add(length.checked_mul(periods)?)?;
        Ok(Time::from(day.to_zoned_datetime(zone.clone())?.timestamp()))
    };
    // Where clocks go back across midnight, the old date is seen again after the new day began.
    let shift = i64::from(now >= boundary(1)?);
    Ok(Span {
        previous_start: boundary(shift - 1)?,
        start: boundary(shift)?,
        end: boundary(shift + 1)?,
        next_end: boundary(shift + 2)?,
    })
}
