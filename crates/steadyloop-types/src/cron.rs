//! The schedules of CronJobs, in Kubernetes' dialect of cron.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{SyntaxError, parse_duration};

const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const FIELDS: [Field; 5] = [
    Field { name: "minute", first: 0, last: 59, words: "" },
    Field { name: "hour", first: 0, last: 23, words: "" },
    Field { name: "day", first: 1, last: 31, words: "" },
    Field { name: "month", first: 1, last: 12, words: MONTHS },
    Field { name: "weekday", first: 0, last: 6, words: "sun mon tue wed thu fri sat" },
];

/// A schedule without its time zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CronRule {
    /// At certain times of the calendar.
    At(CronTimes),
    /// So long after the last start.
    Every(Duration),
}

/// The five fields. It prints each as `*` or as a list of numbers, on which every dialect agrees:
/// they differ on `?`, and on whether the weekdays `1/2` reach Sunday.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CronTimes([Choice; 5]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    /// Not the same as a list of all: a day must fit either list, if day and weekday both have one.
    Any,
    /// A bit for each value.
    Only(u64),
}

struct Field {
    name: &'static str,
    first: usize,
    last: usize,
    /// The values' names, from the first on.
    words: &'static str,
}

impl FromStr for CronRule {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let error = |reason: String| SyntaxError::new("schedule", text, reason);
        if let Some(period) = text.strip_prefix("@every ") {
            let period = parse_duration(period).map(Self::Every);
            return period.map_err(|why| error(format!("its period {}", why.reason())));
        }
        let spelt_out: &str = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ => text,
        };
        let words: Vec<&str> = spelt_out.split_whitespace().collect();
        if words.len() != FIELDS.len() {
            let form = "five fields (minute, hour, day, month, weekday), or a word such as @daily";
            return Err(error(format!("must be {form}")));
        }
        let mut choices = [Choice::Any; 5];
        for ((choice, field), word) in choices.iter_mut().zip(&FIELDS).zip(words) {
            let Field { name, first, last, .. } = field;
            *choice = field.choice(word).ok_or_else(|| {
                error(format!(
                    "its {name} must be *, or values and rising ranges in {first}-{last}"
                ))
            })?;
        }
        Ok(Self::At(CronTimes(choices)))
    }
}

impl Field {
    fn choice(&self, text: &str) -> Option<Choice> {
        let mut terms = text.split(',').filter(|term| !term.is_empty()).map(|term| self.term(term));
        let first: Choice = terms.next()??;
        terms.try_fold(first, |sum, term| match (sum, term?) {
            (Choice::Only(these), Choice::Only(those)) => Some(Choice::Only(these | those)),
            _ => Some(Choice::Any),
        })
    }

    fn term(&self, term: &str) -> Option<Choice> {
        let (span, step) = term.split_once('/').unwrap_or((term, "1"));
        let step: usize = step.parse().ok().filter(|step| *step > 0)?;
        let (start, end) = match span.split_once('-') {
            None if matches!(span, "*" | "?") && step == 1 => return Some(Choice::Any),
            None if matches!(span, "*" | "?") => (self.first, self.last),
            None if term.contains('/') => (self.value(span)?, self.last),
            None => (self.value(span)?, self.value(span)?),
            Some((start, end)) => (self.value(start)?, self.value(end)?),
        };
        let bits: u64 = (start..=end).step_by(step).map(|value| 1 << value).sum();
        (bits != 0).then_some(Choice::Only(bits))
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.words.split_whitespace().position(|word| word.eq_ignore_ascii_case(text));
        let value: usize = named.map(|index| self.first + index).or(text.parse().ok())?;
        (self.first..=self.last).contains(&value).then_some(value)
    }
}

impl fmt::Display for CronTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: [String; 5] = self.0.map(|choice| match choice {
            Choice::Any => "*".to_owned(),
            Choice::Only(bits) => {
                let values = (0..u64::BITS).filter(|value| bits >> value & 1 == 1);
                values.map(|value| value.to_string()).collect::<Vec<_>>().join(",")
            }
        });
        f.write_str(&words.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_means_what_it_means_to_kubernetes() {
        for (text, listed) in [
            ("10/20 ? */15 JAN-mar 1/2", "10,30,50 * 1,16,31 1,2,3 1,3,5"),
            ("0,1 2-6/2 5,* */1 sun", "0,1 2,4,6 * * 0"),
            ("@weekly", "0 0 * * 0"),
        ] {
            assert!(
                matches!(text.parse(), Ok(CronRule::At(it)) if it.to_string() == listed),
                "{text}"
            );
        }
        assert_eq!("@every .5m".parse(), Ok(CronRule::Every(Duration::from_secs(30))));
        for text in
            ["", "* * * * * *", "* 5-2 * * *", "* * * * 7", "*/0 * * * *", "* * L * *", "@every 5"]
        {
            assert!(text.parse::<CronRule>().is_err(), "{text}");
        }
    }
}
