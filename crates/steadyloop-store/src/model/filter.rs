//! Which objects a list or a watch is about.

use serde_json::Value;
use steadyloop_types::{Selector, SyntaxError};

use crate::model::json::Json;
use crate::model::object::Object;
use crate::model::status::StatusError;
use crate::rest::request::ApiRequest;

/// A namespace, a label selector and a field selector together.
pub(crate) struct Filter {
    /// Empty for all namespaces.
    pub(crate) namespace: String,
    labels: Selector,
    fields: Vec<FieldTest>,
}

struct FieldTest {
    name: String,
    value: String,
    equal: bool,
    /// What an object without the field counts as having.
    zero: &'static str,
}

impl Filter {
    pub(crate) fn of(call: &ApiRequest) -> Result<Self, StatusError> {
        let labels = call.query.text("labelSelector").parse().map_err(StatusError::bad_request)?;
        let mut escaped = false;
        let terms = call.query.text("fieldSelector").split(|c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        });
        let mut fields = (terms.filter(|term| !term.is_empty()))
            .map(|term| FieldTest::parse(term, call))
            .collect::<Result<Vec<_>, _>>()?;
        if !call.target.name.is_empty() {
            let (name, value) = ("metadata.name".into(), call.target.name.clone());
            fields.push(FieldTest { name, value, equal: true, zero: "" });
        }
        Ok(Self { namespace: call.target.namespace.clone(), labels, fields })
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        (self.namespace.is_empty() || self.namespace == object.namespace())
            && self.fields.iter().all(|test| test.passes(object))
            && self.labels.matches_with(|key| object.label(key))
    }
}

impl FieldTest {
    fn parse(term: &str, call: &ApiRequest) -> Result<Self, StatusError> {
        let Some((name, value)) = term.split_once('=') else {
            let message = format!("invalid field selector {term:?}: expected =, == or !=");
            return Err(StatusError::bad_request(message));
        };
        let (name, equal) = name.strip_suffix('!').map_or((name, true), |name| (name, false));
        let selectable = &call.resource.selectable;
        let zero = match selectable.iter().find(|field| field.name == name) {
            Some(field) => field.zero,
            None if matches!(name, "metadata.name" | "metadata.namespace") => "",
            None => {
                let others: String =
                    selectable.iter().flat_map(|each| [", ", &each.name]).collect();
                return Err(StatusError::bad_request(format!(
                    "field label not supported: {name}; \
                     {} can be selected by metadata.name, metadata.namespace{others}",
                    call.resource.id
                )));
            }
        };
        let value = value.strip_prefix('=').filter(|_| equal).unwrap_or(value);
        let value = unescape(value).ok_or_else(|| {
            let rule = r"in a value, write , = and \ as \, \= and \\";
            StatusError::bad_request(format!("invalid field selector {term:?}: {rule}"))
        })?;
        Ok(Self { name: name.into(), value, equal, zero })
    }

    fn passes(&self, object: &Object) -> bool {
        (object.field(&self.name).unwrap_or(self.zero) == self.value) == self.equal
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
        let values: Vec<_> = each["values"].items().iter().map(Json::text).collect();
        selector = selector.require(each["key"].text(), each["operator"].text(), &values)?;
    }
    Ok(selector)
}

/// A selector in an object, in the syntax of a query.
pub(crate) fn selector_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        _ => selector_in(value).map(|selector| selector.to_string()).unwrap_or_default(),
    }
}
