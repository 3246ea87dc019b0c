//! Cron schedules in a time zone.

use std::cmp::Ordering;

use croner::{
    CivilDate, CivilDateTime, CivilTime, Cron, CronDateTime, CronError, Resolution, Weekday,
};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, Zoned};
use steadyloop_types::{CronRule, SyntaxError};

use crate::time::after;

pub(super) struct Schedule {
    rule: Rule,
    zone: TimeZone,
}

enum Rule {
    Cron(Box<Cron>),
    /// So many seconds after the last start.
    Every(i64),
}

/// Why a schedule cannot be used, as an event.
#[derive(Debug)]
pub(super) struct Unusable {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Schedule {
    /// Without a zone, in UTC.
    pub(super) fn parse(text: &str, zone: Option<&str>) -> Result<Self, Unusable> {
        let inline =
            ["TZ=", "CRON_TZ="].iter().find_map(|it| text.strip_prefix(it)?.split_once(' '));
        let (zone, rule) = inline.map_or((zone, text), |(zone, rule)| (Some(zone), rule));
        let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|error| Unusable {
            reason: "UnknownTimeZone",
            message: format!("Cannot use the time zone: {error}"),
        })?;
        let rule = Rule::parse(rule.trim()).map_err(|why| Unusable {
            reason: "UnparseableSchedule",
            message: format!("Cannot use the schedule {text:?}: {why}"),
        })?;
        Ok(Self { rule, zone })
    }

    /// The last start after `since` that is due by `now`, and the first that is not due yet.
    pub(super) fn around(
        &self,
        since: Timestamp,
        now: Timestamp,
    ) -> (Option<Timestamp>, Option<Timestamp>) {
        let (last, next) = match &self.rule {
            Rule::Every(period) => {
                let last =
                    after(since, (now.as_second() - since.as_second()).max(0) / period * period);
                (Some(last), Some(after(last, *period)))
            }
            Rule::Cron(cron) => {
                let now = Local(now.to_zoned(self.zone.clone()));
                let instant = |found: Result<Local, _>| found.ok().map(|it| it.0.timestamp());
                (
                    instant(cron.find_previous_occurrence(&now, true)),
                    instant(cron.find_next_occurrence(&now, false)),
                )
            }
        };
        (last.filter(|last| *last > since), next)
    }

    /// In RFC 3339, with the zone's offset.
    pub(super) fn format(&self, time: Timestamp) -> String {
        match self.zone.to_offset(time) {
            offset if offset.is_zero() => time.to_string(),
            offset => time.display_with_offset(offset).to_string(),
        }
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        match text.parse().map_err(|error: SyntaxError| error.reason().to_owned())? {
            CronRule::Every(period) => Ok(Self::Every(period.as_secs().max(1).cast_signed())),
            CronRule::At(times) => {
                let cron = times.to_string().parse::<Cron>();
                cron.map(|cron| Self::Cron(Box::new(cron))).map_err(|error| error.to_string())
            }
        }
    }
}

/// Lets croner search in the version of jiff that the Kubernetes types use.
#[derive(Clone)]
struct Local(Zoned);

impl CronDateTime for Local {
    fn to_civil(&self) -> CivilDateTime {
        let time = &self.0;
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()]
                .map(|it| it as u32);
        let date = CivilDate::from_parts_unchecked(time.year().into(), month, day);
        CivilDateTime::new(date, CivilTime::from_parts_unchecked(hour, minute, second))
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.0.weekday().to_sunday_zero_offset() as u32)
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let [month, day, hour, minute, second] =
            [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()]
                .map(|it| it as i8);
        let year = i16::try_from(civil.year()).ok();
        let civil =
            year.and_then(|year| DateTime::new(year, month, day, hour, minute, second, 0).ok());
        let (civil, zone) = (civil.ok_or(CronError::InvalidDate)?, self.0.time_zone());
        let at = |offset: jiff::tz::Offset| {
            let instant = offset.to_timestamp(civil).map_err(|_| CronError::InvalidTime)?;
            Ok(Self(instant.to_zoned(zone.clone())))
        };
        match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => at(offset).map(Resolution::Single),
            AmbiguousOffset::Fold { before, after } => {
                Ok(Resolution::Ambiguous(at(before)?, at(after)?))
            }
            AmbiguousOffset::Gap { .. } => Ok(Resolution::Gap),
        }
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add(SignedDuration::from_secs(seconds)).ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_knows_its_last_and_next_start() {
        let [since, now] =
            ["2026-03-27T00:00:00Z", "2026-03-28T12:10:00Z"].map(|it| it.parse().unwrap());
        let cases = [
            ("*/15 * * * *", None, "2026-03-28T12:00:00Z", "2026-03-28T12:15:00Z"),
            ("10/20 * ? * *", None, "2026-03-28T12:10:00Z", "2026-03-28T12:30:00Z"),
            ("@midnight", None, "2026-03-28T00:00:00Z", "2026-03-29T00:00:00Z"),
            ("@every 1h30m", None, "2026-03-28T12:00:00Z", "2026-03-28T13:30:00Z"),
            ("0 0 1 * mon", None, "", "2026-03-30T00:00:00Z"),
            // Tomorrow is a Sunday, which some dialects count as day 7.
            ("0 0 * * 1/2", None, "", "2026-03-30T00:00:00Z"),
            ("0 ? 31 ? 0,*", None, "", "2026-03-31T00:00:00Z"),
            ("0 0 30 2 *", None, "", ""),
            (
                "TZ=Asia/Tokyo 0 9 * * *",
                None,
                "2026-03-28T09:00:00+09:00",
                "2026-03-29T09:00:00+09:00",
            ),
            // That night has no half past two.
            (
                "30 2 * * *",
                Some("Europe/Berlin"),
                "2026-03-28T02:30:00+01:00",
                "2026-03-29T03:00:00+02:00",
            ),
        ];
        for (text, zone, last, next) in cases {
            let schedule = Schedule::parse(text, zone).unwrap();
            let times = <[_; 2]>::from(schedule.around(since, now));
            assert_eq!(
                times.map(|it| it.map(|it| schedule.format(it)).unwrap_or_default()),
                [last, next],
                "{text}"
            );
        }
    }

    #[test]
    fn what_cannot_be_used_says_why() {
        let reason = |text, zone| Schedule::parse(text, zone).err().map(|why| why.reason);
        assert_eq!(reason("* * * * *", Some("Mars/Olympus")), Some("UnknownTimeZone"));
        for text in ["", "* * * * * *", "61 * * * *", "@every soon", "é * * * *"] {
            assert_eq!(reason(text, None), Some("UnparseableSchedule"), "{text}");
        }
    }
}
