//! Which objects a list or a watch is about.

use steadyloop_types::{Selector, SyntaxError};

use crate::model::{RequestInfo, Resource, Result, StatusError, Value, plain};

/// A namespace, a label selector and a field selector together.
pub(crate) struct Filter {
    /// Empty for all namespaces.
    pub(crate) namespace: String,
    labels: Selector,
    fields: Vec<FieldTest>,
}

struct FieldTest {
    path: String,
    value: String,
    equal: bool,
    /// What an object without the field counts as having.
    zero: &'static str,
}

impl Filter {
    pub(crate) fn parse(request: &RequestInfo, labels: &str, fields: &str) -> Result<Self> {
        let labels = labels.parse().map_err(StatusError::bad_request)?;
        let mut escaped = false;
        let terms = fields.split(|c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        });
        let mut fields = (terms.filter(|term| !term.is_empty()))
            .map(|term| FieldTest::parse(term, &request.resource))
            .collect::<Result<Vec<_>, _>>()?;
        if !request.name.is_empty() {
            let (path, value) = ("metadata.name".into(), request.name.clone());
            fields.push(FieldTest { path, value, equal: true, zero: "" });
        }
        Ok(Self { namespace: request.namespace.clone(), labels, fields })
    }

    /// The name that it is confined to, or an empty one.
    pub(crate) fn only_name(&self) -> &str {
        let mut tests = self.fields.iter();
        tests.find(|test| test.equal && test.path == "metadata.name").map_or("", |test| &test.value)
    }

    pub(crate) fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    /// `object` is in its stored API version.
    pub(crate) fn matches(&self, object: &Value) -> bool {
        (self.namespace.is_empty() || object["metadata"]["namespace"] == *self.namespace)
            && self.fields.iter().all(|test| test.passes(object))
            && self.labels.matches_with(|key| object["metadata"]["labels"][key].as_str())
    }
}

impl FieldTest {
    fn parse(term: &str, resource: &Resource) -> Result<Self> {
        let Some((name, value)) = term.split_once('=') else {
            let message = format!("invalid field selector {term:?}: expected =, == or !=");
            return Err(StatusError::bad_request(message));
        };
        let (name, equal) = name.strip_suffix('!').map_or((name, true), |name| (name, false));
        let selectable = &resource.selectable;
        let (path, zero) = match selectable.iter().find(|field| field.name == name) {
            Some(field) => (&*field.path, field.zero),
            None if matches!(name, "metadata.name" | "metadata.namespace") => (name, ""),
            None => {
                let others: String =
                    selectable.iter().flat_map(|each| [", ", &each.name]).collect();
                return Err(StatusError::bad_request(format!(
                    "field label not supported: {name}; \
                     {} can be selected by metadata.name, metadata.namespace{others}",
                    resource.id
                )));
            }
        };
        let value = value.strip_prefix('=').filter(|_| equal).unwrap_or(value);
        let value = unescape(value).ok_or_else(|| {
            let rule = r"in a value, write , = and \ as \, \= and \\";
            StatusError::bad_request(format!("invalid field selector {term:?}: {rule}"))
        })?;
        Ok(Self { path: path.into(), value, equal, zero })
    }

    fn passes(&self, object: &Value) -> bool {
        let found: String = plain(object.at(&self.path));
        (self.value == if found.is_empty() { self.zero } else { &found }) == self.equal
    }
}

fn unescape(value: &str) -> Option<String> {
    let (mut plain, mut letters) = (String::new(), value.chars());
    while let Some(letter) = letters.next() {
        plain.push(match letter {
            '\\' => letters.next().filter(|escaped| matches!(escaped, '\\' | ',' | '='))?,
            '=' => return None,
            other => other,
        });
    }
    Some(plain)
}

/// A selector in an object: a `LabelSelector`, or a plain map of labels as Services have.
pub(crate) fn selector_in(value: &Value) -> Result<Selector, SyntaxError> {
    let structured = value["matchLabels"].is_object() || value["matchExpressions"].is_array();
    let labels = if structured { &value["matchLabels"] } else { value };
    let mut selector = Selector::default();
    for (key, value) in labels.entries() {
        selector = selector.require(key, "In", &[value.text()])?;
    }
    for each in value["matchExpressions"].items() {
        let values: Vec<_> = each["values"].items().iter().map(Value::text).collect();
        selector = selector.require(each["key"].text(), each["operator"].text(), &values)?;
    }
    Ok(selector)
}

/// A selector in an object, in the syntax of a query.
pub(crate) fn selector_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.to_string(),
        _ => selector_in(value).map(|selector| selector.to_string()).unwrap_or_default(),
    }
}
