//! Every short text either is refused, or prints as something that parses to the same value.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use steadyloop_types::{Amount, CronRule, Selector, parse_duration};

/// Every text of up to `length` pieces.
fn texts(pieces: &[&str], length: usize) -> Vec<String> {
    let shorter = if length > 1 { texts(pieces, length - 1) } else { Vec::new() };
    let longer = shorter.iter().flat_map(|text| pieces.iter().map(move |it| format!("{text}{it}")));
    pieces.iter().map(|piece| piece.to_string()).chain(longer).collect()
}

fn round_trips<T: FromStr + Display + Debug + PartialEq>(pieces: &[&str], length: usize) {
    let mut accepted = 0;
    for text in texts(pieces, length) {
        let Ok(value) = text.parse::<T>() else { continue };
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value), "{text}");
        accepted += 1;
    }
    assert!(accepted > 100, "only {accepted} texts were accepted");
}

#[test]
fn quantities() {
    round_trips::<Amount>(&["0", "1", "999999999", ".", "-", "e", "E", "i", "n", "é"], 5);
}

#[test]
fn selectors() {
    round_trips::<Selector>(&["a", "1", "=", "!", ",", " in (", ")", "<", " ", "é"], 5);
}

#[test]
fn schedules() {
    let mut accepted = 0;
    for field in texts(&["*", "?", "0", "6", "sat", "-", "/", ",", "é"], 5) {
        let Ok(CronRule::At(times)) = format!("0 0 1 1 {field}").parse() else { continue };
        assert_eq!(times.to_string().parse(), Ok(CronRule::At(times)), "{field}");
        accepted += 1;
    }
    assert!(accepted > 100, "only {accepted} texts were accepted");
}

#[test]
fn durations() {
    let mut accepted = 0;
    for text in texts(&["0", "1", "9999999999", ".", "-", "h", "m", "s", "µ"], 5) {
        let Ok(duration) = parse_duration(&text) else { continue };
        // Rust prints a duration in one of Go's forms.
        assert_eq!(parse_duration(&format!("{duration:?}")), Ok(duration), "{text}");
        accepted += 1;
    }
    assert!(accepted > 100, "only {accepted} texts were accepted");
}
