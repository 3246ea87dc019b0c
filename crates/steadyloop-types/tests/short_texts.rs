//! Every short text either is refused, or prints as something that parses to the same value.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use steadyloop_types::{Amount, Selector};

fn round_trips<T: FromStr + Display + Debug + PartialEq>(pieces: &[&str], length: usize) {
    let mut texts = vec![String::new()];
    let mut accepted = 0;
    for _ in 0..length {
        texts = texts
            .iter()
            .flat_map(|text| pieces.iter().map(move |piece| format!("{text}{piece}")))
            .collect();
        for text in &texts {
            let Ok(value) = text.parse::<T>() else { continue };
            assert_eq!(value.to_string().parse::<T>().ok(), Some(value), "{text}");
            accepted += 1;
        }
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
