//! The tests in a table. All but the first two pass where there is no value.
//!
//! | test | passes if the value |
//! |---|---|
//! | `required` or `set`, `present` | is there and not `""`; is there |
//! | `forbidden` | is not there |
//! | `is A B`, `is not A B` | is one of these, or none. `""` is the empty string |
//! | `1..9`, `1..` | is a number in this range |
//! | `length 9`, `items 9` | has at most so many bytes, or items |
//! | `matches PATTERN`, `lacks A B` | fits a regular expression; contains none of these texts |
//! | `one of a b`, `any of a b`, `at most one of a b` | has so many of these fields. `*` is all but `name`, and `* -a` leaves out `a` too |
//! | `equals PATH`, `at most PATH`, `at least PATH`, `above PATH` | compares so with another, if that is there |
//! | `among PATH…`, `not among PATH…` | is one of these others, or none |
//! | `unique`, `unique a b` | differs from the rule's earlier values, as a whole or in these fields |
//! | a [format](super::formats) | has it |

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use hashbrown::HashSet;
use regex_lite::Regex;

use super::formats::Format;
use super::{FieldPath, Scope};
use crate::model::{Value, plain};
use crate::rules::Field;

pub(in crate::rules) enum Test {
    Required,
    Present,
    Forbidden,
    Is(Vec<String>),
    IsNot(Vec<String>),
    Range(RangeInclusive<i64>),
    Length(usize),
    Items(usize),
    Matches(Regex),
    Lacks(Vec<String>),
    Count(RangeInclusive<usize>, Vec<String>),
    Compare(&'static str, RangeInclusive<Ordering>, Vec<FieldPath>),
    Among(bool, Vec<FieldPath>),
    Unique(Vec<String>),
    Format(&'static Format),
}

/// What a rule remembers from one value to the next, so that no test takes quadratic time.
#[derive(Default)]
pub(in crate::rules) struct Seen {
    earlier: HashSet<Value>,
    others: Option<HashSet<Value>>,
}

impl Test {
    pub(in crate::rules) fn parse(text: &'static str) -> Self {
        use Ordering::{Equal, Greater, Less};
        let words: Vec<&str> = text.split(' ').collect();
        let texts = |words: &[&str]| words.iter().map(|word| word.replace('"', "")).collect();
        let paths = |words: &[&str]| words.iter().map(|word| FieldPath::parse(word)).collect();
        let number = |word: &str| word.parse::<i64>().expect("a table has a number here");
        match words[..] {
            ["required" | "set"] => Self::Required,
            ["present"] => Self::Present,
            ["forbidden"] => Self::Forbidden,
            ["is", "not", ref choices @ ..] => Self::IsNot(texts(choices)),
            ["is", ref choices @ ..] => Self::Is(texts(choices)),
            ["length", most] => Self::Length(number(most) as usize),
            ["items", most] => Self::Items(number(most) as usize),
            ["matches", pattern] => Self::Matches(Regex::new(pattern).expect("a valid pattern")),
            ["lacks", ref parts @ ..] => Self::Lacks(texts(parts)),
            ["one", "of", ref names @ ..] => Self::Count(1..=1, texts(names)),
            ["any", "of", ref names @ ..] => Self::Count(1..=usize::MAX, texts(names)),
            ["at", "most", "one", "of", ref names @ ..] => Self::Count(0..=1, texts(names)),
            ["equals", other] => Self::Compare("equal to", Equal..=Equal, paths(&[other])),
            ["above", other] => Self::Compare("greater than", Greater..=Greater, paths(&[other])),
            ["at", "most", other] => {
                Self::Compare("less than or equal to", Less..=Equal, paths(&[other]))
            }
            ["at", "least", other] => {
                Self::Compare("greater than or equal to", Equal..=Greater, paths(&[other]))
            }
            ["among", ref others @ ..] => Self::Among(true, paths(others)),
            ["not", "among", ref others @ ..] => Self::Among(false, paths(others)),
            ["unique", ref keys @ ..] => Self::Unique(texts(keys)),
            _ => match text.split_once("..") {
                Some((least, "")) => Self::Range(number(least)..=i64::MAX),
                Some((least, most)) => Self::Range(number(least)..=number(most)),
                None => Self::Format(Format::named(text)),
            },
        }
    }

    pub(in crate::rules) fn operands(&self) -> &[FieldPath] {
        if let Self::Compare(.., paths) | Self::Among(_, paths) = self { paths } else { &[] }
    }

    pub(in crate::rules) fn passes(&self, value: &Value, scope: Scope, seen: &mut Seen) -> bool {
        let is_one_of = |choices: &[String]| match value.as_str() {
            Some(text) => choices.iter().any(|choice| choice == text),
            None => choices.contains(&plain(value)),
        };
        match self {
            Self::Required => is_set(value),
            Self::Present => !value.is_null(),
            _ if value.is_null() => true,
            Self::Forbidden => false,
            Self::Is(choices) => is_one_of(choices),
            Self::IsNot(choices) => !is_one_of(choices),
            Self::Range(range) => value.as_i64().is_none_or(|number| range.contains(&number)),
            Self::Length(most) => value.text().len() <= *most,
            Self::Items(most) => value.items().len() + value.fields().len() <= *most,
            Self::Matches(pattern) => pattern.is_match(value.text()),
            Self::Lacks(parts) => !parts.iter().any(|part| value.text().contains(part)),
            Self::Count(range, names) => range.contains(&chosen(value, names).count()),
            Self::Compare(_, range, others) => {
                let other = others[0].value(scope);
                other.is_null() || range.contains(&compare(value, other))
            }
            Self::Among(wanted, paths) => {
                let others = seen.others.get_or_insert_with(|| values_at(paths, scope));
                others.contains(value) == *wanted
            }
            Self::Unique(keys) if keys.is_empty() => seen.earlier.insert(value.clone()),
            Self::Unique(keys) => {
                value[&keys[0]].is_null()
                    || seen.earlier.insert(keys.iter().map(|key| value[key].clone()).collect())
            }
            Self::Format(format) => (format.fits)(value),
        }
    }

    /// Reports a value that failed. `message` replaces the usual words, unless it is empty.
    pub(in crate::rules) fn report(&self, field: Field, message: &str, when: &str) {
        let when = if when.is_empty() { String::new() } else { format!(" when `{when}`") };
        let or = |usual: String| if message.is_empty() { usual + &when } else { message.into() };
        let invalid = |usual: String| field.invalid(or(usual));
        match self {
            Self::Required | Self::Present if message.is_empty() && when.is_empty() => {
                field.required();
            }
            Self::Required | Self::Present => field.missing(or("must be set".into())),
            Self::Forbidden => field.forbidden(or("may not be set".into())),
            Self::Is(choices) if message.is_empty() => {
                let quoted: Vec<String> = choices.iter().map(|each| format!("{each:?}")).collect();
                field.unsupported(or(quoted.join(", ")));
            }
            Self::Is(_) | Self::IsNot(_) => invalid("may not have this value".into()),
            Self::Range(range) => invalid(match (range.start(), *range.end()) {
                (least, i64::MAX) => format!("must be greater than or equal to {least}"),
                (least, most) => format!("must be between {least} and {most}, inclusive"),
            }),
            Self::Length(most) => field.too_long(*most),
            Self::Items(most) => {
                field.report(
                    "FieldValueTooMany",
                    format!("Too many: must have at most {most} items"),
                );
            }
            Self::Matches(pattern) => invalid(format!("must match {pattern}")),
            Self::Lacks(parts) => invalid(format!("must not contain '{}'", parts.join("' or '"))),
            Self::Count(_, names) => match chosen(&field, names).nth(1) {
                Some(second) => field.field(second).forbidden(match message {
                    "" => format!("may not specify more than 1 of {}", names.join(", ")),
                    noun => format!("may not specify more than 1 {noun}"),
                }),
                None => field.missing(match message {
                    "" => format!("must specify one of {}{when}", names.join(", ")),
                    noun => format!("must specify a {noun}"),
                }),
            },
            Self::Compare(words, _, others) => {
                invalid(format!("must be {words} `{}`", others[0].text))
            }
            Self::Among(true, _) => {
                field.report("FieldValueNotFound", format_args!("Not found: {}", field.value));
            }
            Self::Among(false, others) => {
                invalid(format!("must not also be in `{}`", others[0].text))
            }
            Self::Unique(_) if message.is_empty() => field.duplicate(),
            Self::Unique(_) => field.invalid(message),
            Self::Format(format) => field.invalid(match message {
                "" => format.explain(&field),
                _ => message.into(),
            }),
        }
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}

/// Those of `names` that an object has.
fn chosen<'a>(object: &'a Value, names: &'a [String]) -> impl Iterator<Item = &'a str> {
    let counts = move |name: &str| match names[0].as_str() {
        "*" => name != "name" && !names.iter().any(|each| each.strip_prefix('-') == Some(name)),
        _ => names.iter().any(|each| each == name),
    };
    object.entries().map(|(name, _)| name.as_str()).filter(move |name| counts(name))
}

fn compare(value: &Value, other: &Value) -> Ordering {
    (value.int(), value.text()).cmp(&(other.int(), other.text()))
}

fn values_at(paths: &[FieldPath], scope: Scope) -> HashSet<Value> {
    let mut values = HashSet::new();
    for path in paths {
        path.any(scope, &mut |value| {
            values.insert(value.clone());
            false
        });
    }
    values
}
