//! Cron expressions in a time zone.

use std::sync::Arc;
use std::time::SystemTime;
use std::{error, fmt};

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// In bytes. Naming every value of every field takes under 600.
const LONGEST_TEXT: usize = 1024;

/// A cron expression in a time zone. Cheap to clone.
///
/// It has five fields (minute, hour, day, month, weekday), six with seconds first, or is a word
/// such as `@daily`. If day and weekday are both given, a date that matches either one counts.
///
/// When daylight saving begins or ends, a schedule with fixed times of day runs once for each:
/// right after the skipped hour, or in the first of the repeated hours. One with `*` or `/` in its
/// time of day follows the clock: it has no run in the gap, and runs in both of the repeated hours.
///
/// ```
/// use std::time::{Duration, UNIX_EPOCH};
/// use steadyloop_daemon::Schedule;
///
/// let mornings = Schedule::new("0 9 * * mon-fri", "America/New_York")?;
/// assert_eq!(mornings.next_after(UNIX_EPOCH), Some(UNIX_EPOCH + Duration::from_hours(14)));
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Schedule {
    text: Arc<str>,
    rule: Arc<croner::Cron>,
    zone: TimeZone,
}

/// Why a [`Schedule`] cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleError(String);

impl Schedule {
    /// `zone` is `UTC`, or a name in the system's time zone database. A schedule that never fires,
    /// such as one for 30 February, is refused.
    pub fn new(expression: &str, zone: &str) -> Result<Self, ScheduleError> {
        let refuse = |reason: &dyn fmt::Display| {
            let [expression, zone] =
                [expression, zone].map(|text| &text[..text.floor_char_boundary(100)]);
            ScheduleError(format!("cannot use the schedule {expression:?} in {zone:?}: {reason}"))
        };
        if expression.len() + zone.len() > LONGEST_TEXT {
            return Err(refuse(&format_args!("it is longer than {LONGEST_TEXT} bytes")));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let schedule = Self {
            text: format!("{} {}", expression.trim(), zone.trim()).into(),
            rule: Arc::new(parser.parse(expression.trim()).map_err(|error| refuse(&error))?),
            zone: TimeZone::get(zone.trim()).map_err(|error| refuse(&error))?,
        };
        match schedule.next_after(SystemTime::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(refuse(&"it never fires")),
        }
    }

    /// The first run that is later than `time`, if there is one before the year 5000.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        let next: ZonedDateTime = self.rule.find_next_occurrence(&self.local(time)?, false).ok()?;
        next.timestamp().try_into().ok()
    }

    /// The last run that is not later than `time`. A reconcile can use it to identify the current
    /// run.
    pub fn latest_by(&self, time: SystemTime) -> Option<SystemTime> {
        let latest: ZonedDateTime =
            self.rule.find_previous_occurrence(&self.local(time)?, true).ok()?;
        latest.timestamp().try_into().ok()
    }

    /// In whole seconds, so that a run has one time whenever it is asked for.
    fn local(&self, time: SystemTime) -> Option<ZonedDateTime> {
        let second: i64 = Timestamp::try_from(time).ok()?.as_second();
        Some(Timestamp::from_second(second).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

/// The expression, and then the zone.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schedule").field(&self.text).finish()
    }
}

impl fmt::Display for ScheduleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for ScheduleError {}
