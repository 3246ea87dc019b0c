//! Exact arithmetic on quantities.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::SyntaxError;

const NANOS: i128 = 1_000_000_000;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The number in a [`Quantity`] such as `250m` or `1.5Gi`, exact to a billionth.
///
/// Arithmetic saturates near 10²⁹. It prints as an API server would, in the notation of the
/// first operand that is not zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self { nanos: 0, notation: Notation::Decimal };

    /// So many thousandths, as in millicores.
    pub fn from_millis(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * 1_000_000, notation: Notation::Decimal }
    }

    /// Whole units, rounded away from zero and cut to the range of `i64`.
    pub fn units(self) -> i64 {
        self.rounded(NANOS)
    }

    /// Thousandths, rounded away from zero and cut to the range of `i64`.
    pub fn millis(self) -> i64 {
        self.rounded(1_000_000)
    }

    fn rounded(self, step: i128) -> i64 {
        let steps = self.nanos / step + (self.nanos % step).signum();
        steps.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn combined(self, other: Self, nanos: i128) -> Self {
        Self { nanos, notation: if self.nanos == 0 { other.notation } else { self.notation } }
    }
}

/// A suffix's notation, with its powers of ten and of 1024.
fn parse_suffix(suffix: &str) -> Option<(Notation, i64, u32)> {
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Decimal, 3 * index as i64 - 9, 0));
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Binary, 0, index as u32));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, exponent.into(), 0))
}

/// `mantissa × 10^exponent`, rounded up.
fn shift(mantissa: i128, exponent: i64) -> Option<i128> {
    let power = u32::try_from(exponent.abs()).ok().and_then(|power| 10i128.checked_pow(power));
    match power {
        _ if mantissa == 0 => Some(0),
        _ if exponent >= 0 => mantissa.checked_mul(power?),
        Some(power) => Some(mantissa / power + (mantissa % power).signum()),
        None => Some(1),
    }
}

impl FromStr for Amount {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let error = |reason| SyntaxError::new("quantity", text, reason);
        let malformed = || error("must be a number with an optional suffix, such as 250m or 1.5Gi");
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &unsigned[..unsigned.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let fraction = fraction.trim_end_matches('0');
        let (notation, tens, kibis) = parse_suffix(suffix).ok_or_else(malformed)?;
        let nanos = (whole.bytes().chain(fraction.bytes()))
            .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))
            .and_then(|mantissa| mantissa.checked_mul(1024i128.pow(kibis)))
            .and_then(|mantissa| shift(mantissa, tens + 9 - fraction.len() as i64))
            .ok_or_else(|| error("is too large or has too many digits"))?;
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
    }
}

/// Divides by `base` while that is exact, at most `most` times, and counts the divisions.
fn factor(mut number: i128, base: i128, most: usize) -> (i128, usize) {
    let mut count = 0;
    while count < most && number % base == 0 {
        number /= base;
        count += 1;
    }
    (number, count)
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let units = self.nanos / NANOS;
        if self.notation == Notation::Binary && self.nanos % NANOS == 0 && units.abs() >= 1024 {
            let (number, index) = factor(units, 1024, BINARY_SUFFIXES.len() - 1);
            return write!(f, "{number}{}", BINARY_SUFFIXES[index]);
        }
        let (number, index) = factor(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
        match 3 * index as i32 - 9 {
            tens if tens != 0 && self.notation == Notation::Exponent => {
                write!(f, "{number}e{tens}")
            }
            _ => write!(f, "{number}{}", DECIMAL_SUFFIXES[index]),
        }
    }
}

impl TryFrom<&Quantity> for Amount {
    type Error = SyntaxError;

    fn try_from(quantity: &Quantity) -> Result<Self, SyntaxError> {
        quantity.0.parse()
    }
}

impl From<Amount> for Quantity {
    fn from(amount: Amount) -> Self {
        Self(amount.to_string())
    }
}

impl From<i64> for Amount {
    fn from(units: i64) -> Self {
        Self { nanos: i128::from(units) * NANOS, notation: Notation::Decimal }
    }
}

impl PartialEq for Amount {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Amount {}

impl PartialOrd for Amount {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Amount {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_add(other.nanos))
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_sub(other.nanos))
    }
}

impl Mul<i64> for Amount {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(times.into()), ..self }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amount(text: &str) -> Amount {
        text.parse().unwrap()
    }

    #[test]
    fn prints_the_canonical_form() {
        let cases = "0.5=500m 1000m=1 1.5Gi=1536Mi 1024Mi=1Gi 0.5Ki=512 1000=1k 1e3=1e3 +.1=100m \
                     12e-1=1200e-3 -0=0 0.1n=1n 1e-999=1e-9 -2.50M=-2500k 1E=1E 0e999=0";
        for (text, canonical) in cases.split(' ').filter_map(|case| case.split_once('=')) {
            assert_eq!(amount(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "Gi", "1GB", "1 Gi", "1.2.3", "1K", "1e", "1e99", "--1", "é", "."] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }

    #[test]
    fn sums_are_exact() {
        assert_eq!(amount("0.1") + amount("0.2"), amount("300m"));
        assert_eq!(amount("7Ei") + amount("1n") - amount("7Ei"), amount("1n"));
        assert_eq!([amount("512Mi"); 4].into_iter().sum::<Amount>().to_string(), "2Gi");
        assert_eq!((amount("1100u").millis(), amount("-1100m").units()), (2, -2));
        assert_eq!((amount("1E") * i64::MAX).units(), i64::MAX);
    }
}
