//! A workload's selector.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;
use steadyloop_kube::Selector;

/// A `LabelSelector`, or a ReplicationController's plain map of labels.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Choice {
    selector: Option<Selector>,
    json: Box<str>,
}

impl Choice {
    /// `None` if it is invalid or empty: a workload never takes every pod of its namespace.
    pub(crate) fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }

    /// As it was written.
    pub(crate) fn to_value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

impl From<Value> for Choice {
    fn from(sent: Value) -> Self {
        let selector = match BTreeMap::<String, String>::deserialize(&sent) {
            Ok(labels) => Some(Selector::from(&labels)),
            Err(_) => LabelSelector::deserialize(&sent).ok().and_then(|it| (&it).try_into().ok()),
        };
        Self { selector: selector.filter(|it| !it.is_empty()), json: sent.to_string().into() }
    }
}
