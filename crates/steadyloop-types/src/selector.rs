//! Label selectors.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{Name, SyntaxError};

/// Each added requirement is sorted in, which would be slow for a selector of absurd size.
const MOST_REQUIREMENTS: usize = 1000;

/// Chooses objects by their labels. The default chooses every object.
///
/// Parse one from text such as `app=web,tier in (a,b),!canary`, or convert a [`LabelSelector`]
/// or a Service's map of labels. It prints in the syntax that it parses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Selector {
    /// Sorted, so that the order in which they were written does not matter.
    requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Test {
    /// Its values are sorted, as are those of `NotIn`.
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Adds a requirement, written as in `matchExpressions`.
    ///
    /// The operator is `In`, `NotIn`, `Exists` or `DoesNotExist`, or, as in node affinity,
    /// `Gt` or `Lt`. It is an error to go past 1,000 requirements.
    pub fn require(
        mut self,
        key: &str,
        operator: &str,
        values: &[impl AsRef<str>],
    ) -> Result<Self, SyntaxError> {
        let values = values.iter().map(AsRef::as_ref).collect();
        self.requirements.push(Requirement::new(key, operator, values)?);
        Self::of(self.requirements)
    }

    /// Whether an object with these labels is chosen.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// Like [`matches`](Self::matches), for labels that are kept in some other way.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements.iter().all(|each| each.test.passes(label(&each.key)))
    }

    /// Whether there is no requirement, so that every object is chosen.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// The labels that every chosen object has, for looking candidates up in an index.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.requirements.iter().filter_map(|each| match &each.test {
            Test::In(values) if values.len() == 1 => Some((&*each.key, &*values[0])),
            _ => None,
        })
    }

    fn of(mut requirements: Vec<Requirement>) -> Result<Self, SyntaxError> {
        if let Some(Requirement { key, .. }) = requirements.get(MOST_REQUIREMENTS) {
            let reason = format!("a selector may have {MOST_REQUIREMENTS} requirements");
            return Err(SyntaxError::new("selector on", key, reason));
        }
        requirements.sort();
        requirements.dedup();
        Ok(Self { requirements })
    }
}

impl Test {
    fn passes(&self, label: Option<&str>) -> bool {
        let among = |values: &[String]| {
            label.is_some_and(|label| values.binary_search_by(|it| it.as_str().cmp(label)).is_ok())
        };
        let number = || label?.parse::<i64>().ok();
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => label.is_some(),
            Self::Absent => label.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl Requirement {
    fn new(key: &str, operator: &str, mut values: Vec<&str>) -> Result<Self, SyntaxError> {
        let error = |reason: String| SyntaxError::new("selector on", key, reason);
        Name::Qualified.check(key).map_err(|why| error(format!("the key {}", why.reason())))?;
        for value in &values {
            let checked = Name::LabelValue.check(value);
            checked.map_err(|why| error(format!("the value {value:?} {}", why.reason())))?;
        }
        values.sort_unstable();
        values.dedup();
        let owned = || values.iter().map(|value| (*value).to_owned()).collect();
        let bound = if let [only] = values[..] { only.parse().ok() } else { None };
        let test = match (operator, values.is_empty(), bound) {
            ("In", false, _) => Test::In(owned()),
            ("NotIn", false, _) => Test::NotIn(owned()),
            ("Exists", true, _) => Test::Exists,
            ("DoesNotExist", true, _) => Test::Absent,
            ("Gt", _, Some(bound)) => Test::Above(bound),
            ("Lt", _, Some(bound)) => Test::Below(bound),
            ("In" | "NotIn", ..) => return Err(error(format!("{operator} needs values"))),
            ("Gt" | "Lt", ..) => return Err(error(format!("{operator} needs one integer"))),
            ("Exists" | "DoesNotExist", ..) => {
                return Err(error(format!("{operator} takes no values")));
            }
            _ => return Err(error(format!("{operator:?} is not an operator"))),
        };
        Ok(Self { key: key.to_owned(), test })
    }

    fn parse(text: &str) -> Result<Self, SyntaxError> {
        const SIGNS: [(&str, &str); 5] =
            [("==", "In"), ("=", "In"), ("!=", "NotIn"), (">", "Gt"), ("<", "Lt")];
        let text = text.trim();
        if let Some(key) = text.strip_prefix('!') {
            return Self::new(key.trim_start(), "DoesNotExist", Vec::new());
        }
        let key_end = text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c));
        let Some((key, rest)) = key_end.map(|end| (&text[..end], text[end..].trim_start())) else {
            return Self::new(text, "Exists", Vec::new());
        };
        for (sign, operator) in SIGNS {
            if let Some(value) = rest.strip_prefix(sign) {
                return Self::new(key, operator, vec![value.trim_start()]);
            }
        }
        let set = rest.strip_suffix(')').and_then(|rest| rest.split_once('('));
        let (operator, values) = match set.map(|(word, values)| (word.trim_end(), values)) {
            Some(("in", values)) => ("In", values),
            Some(("notin", values)) => ("NotIn", values),
            _ => {
                let reason = "expected =, ==, !=, <, >, in (…) or notin (…) after the key";
                return Err(SyntaxError::new("selector", text, reason));
            }
        };
        Self::new(key, operator, values.split(',').map(str::trim).collect())
    }
}

impl FromStr for Selector {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        parts.map(Requirement::parse).collect::<Result<_, _>>().and_then(Self::of)
    }
}

impl From<&BTreeMap<String, String>> for Selector {
    fn from(labels: &BTreeMap<String, String>) -> Self {
        let requirements = labels.iter().map(|(key, value)| Requirement {
            key: key.clone(),
            test: Test::In(vec![value.clone()]),
        });
        Self { requirements: requirements.collect() }
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = SyntaxError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SyntaxError> {
        let labels = (selector.match_labels.iter().flatten())
            .map(|(key, value)| Requirement::new(key, "In", vec![value]));
        let expressions = selector.match_expressions.iter().flatten().map(|each| {
            let values = each.values.iter().flatten().map(String::as_str).collect();
            Requirement::new(&each.key, &each.operator, values)
        });
        labels.chain(expressions).collect::<Result<_, _>>().and_then(Self::of)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, test }) in self.requirements.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
                Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
                Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_chooses_as_documented() {
        let labels = BTreeMap::from([("app".into(), "web".into()), ("n".into(), "5".into())]);
        let chooses = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "app == web", "app in (a, web),n", "x!=1", "x notin(1)", "! x", "n>4"] {
            assert!(chooses(text), "{text}");
        }
        for text in ["app=", "app!=web", "app=web,x", "!app", "x in (1)", "n<5", "app>1"] {
            assert!(!chooses(text), "{text}");
        }
    }

    #[test]
    fn prints_what_it_parses() {
        let selector: Selector = "z notin (b,a), !y, app==web,n>1,e=".parse().unwrap();
        assert_eq!(selector.to_string(), "app=web,e=,n>1,!y,z notin (a,b)");
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }

    #[test]
    fn refuses_bad_syntax() {
        for text in ["a,", "=b", "a b", "a in (b", "a=b c", "a>x", "!a=b", "a===b", "é", "a/b/c"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn text_may_have_a_thousand_requirements() {
        let parse = |count| vec!["a"; count].join(",").parse::<Selector>();
        assert!(parse(1000).is_ok());
        assert_eq!(parse(1001).unwrap_err().reason(), "a selector may have 1000 requirements");
    }
}
