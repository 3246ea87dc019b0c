//! Durations as Go writes them.

use std::time::Duration;

use crate::SyntaxError;

const UNITS: [(&str, u64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Reads `500ms`, `1m30s` or `.5h`: a sum of numbers with units, of up to 292 years.
pub fn parse_duration(text: &str) -> Result<Duration, SyntaxError> {
    let error = |reason: &str| SyntaxError::new("duration", text, reason);
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest: &str = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut total: u64 = 0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeral(c)).unwrap_or(rest.len()));
        let unit: &str;
        (unit, rest) = after.split_at(after.find(is_numeral).unwrap_or(after.len()));
        total = total.saturating_add(nanos(number, unit).ok_or_else(|| match unit {
            "-" if number.is_empty() => error("cannot be negative"),
            _ => error("must be numbers with units, such as 500ms, 30s or 1m30s"),
        })?);
        match i64::try_from(total) {
            Err(_) => return Err(error("must be under 292 years")),
            Ok(_) if rest.is_empty() => return Ok(Duration::from_nanos(total)),
            Ok(_) => {}
        }
    }
}

/// Saturates. `number` has only digits and points.
fn nanos(number: &str, unit: &str) -> Option<u64> {
    let (_, unit) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digit = |byte: u8| u64::from(byte - b'0');
    (matches!(number.as_bytes(), [b'0'..=b'9', ..] | [b'.', _, ..]) && !fraction.contains('.'))
        .then(|| {
            let whole = whole
                .bytes()
                .fold(0u64, |sum, it| sum.saturating_mul(10).saturating_add(digit(it)));
            let fraction: u64 = fraction.bytes().rfold(0, |sum, it| (sum + digit(it) * unit) / 10);
            whole.saturating_mul(unit).saturating_add(fraction)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        let cases =
            "0=0 500ms=500 1m30s=90000 30s1m=90000 1.5h30m=7200000 .5s=500 +1.s=1000 2000µs=2";
        for (text, millis) in cases.split(' ').filter_map(|case| case.split_once('=')) {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis.parse().unwrap())));
        }
        for text in ["", "30", "-1s", "1d", ".s", "1..s", "1 s", "1s0", "PT1S", "2562048h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
