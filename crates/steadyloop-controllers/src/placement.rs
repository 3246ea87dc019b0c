//! Whether a pod may run on a node, by its selector, its required affinity and the node's taints.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration,
};
use steadyloop_kube::Selector;

pub(crate) const NO_SCHEDULE: &str = "NoSchedule";
pub(crate) const PREFER_NO_SCHEDULE: &str = "PreferNoSchedule";
pub(crate) const NO_EXECUTE: &str = "NoExecute";

/// A pod's node selector and required node affinity, parsed once to be tried on many nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeChoice {
    selector: Selector,
    /// One of these must match. `None` requires nothing.
    terms: Option<Vec<Term>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Term {
    labels: Selector,
    fields: Vec<NodeSelectorRequirement>,
}

impl NodeChoice {
    /// From a pod's `nodeSelector` and `affinity`.
    pub(crate) fn new(
        node_selector: Option<&BTreeMap<String, String>>,
        affinity: Option<&Affinity>,
    ) -> Self {
        let required = affinity.and_then(|affinity| {
            let of_nodes = affinity.node_affinity.as_ref()?;
            of_nodes.required_during_scheduling_ignored_during_execution.as_ref()
        });
        Self {
            selector: node_selector.map(Selector::from).unwrap_or_default(),
            terms: required.map(|required| Term::all_of(&required.node_selector_terms)),
        }
    }

    pub(crate) fn any_of(terms: &[NodeSelectorTerm]) -> Self {
        Self { terms: Some(Term::all_of(terms)), ..Self::default() }
    }

    /// The nodes that have one of `values` for the label `key`.
    pub(crate) fn labelled<'a>(key: &str, values: impl Iterator<Item = &'a str>) -> Self {
        let labels = Selector::default().require(key, "In", &Vec::from_iter(values));
        let term = labels.map(|labels| Term { labels, fields: Vec::new() });
        Self { terms: Some(term.into_iter().collect()), ..Self::default() }
    }

    pub(crate) fn allows(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        let has_match = |terms: &Vec<Term>| terms.iter().any(|term| term.matches(name, labels));
        self.selector.matches(labels) && self.terms.as_ref().is_none_or(has_match)
    }
}

impl Term {
    /// A term that is empty or malformed matches no node, and so is left out.
    fn all_of(terms: &[NodeSelectorTerm]) -> Vec<Self> {
        terms.iter().filter_map(Self::parse).collect()
    }

    fn parse(term: &NodeSelectorTerm) -> Option<Self> {
        let mut labels = Selector::default();
        for each in term.match_expressions.iter().flatten() {
            let values = each.values.as_deref().unwrap_or_default();
            labels = labels.require(&each.key, &each.operator, values).ok()?;
        }
        let fields = term.match_fields.clone().unwrap_or_default();
        (!labels.is_empty() || !fields.is_empty()).then_some(Self { labels, fields })
    }

    fn matches(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        let field_matches = |field: &NodeSelectorRequirement| {
            let is_named = field.values.iter().flatten().any(|value| value == name);
            field.key == "metadata.name" && field.operator == if is_named { "In" } else { "NotIn" }
        };
        self.labels.matches(labels) && self.fields.iter().all(field_matches)
    }
}

pub(crate) fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let is_any_or = |field, wanted: &str| text(field).is_empty() || text(field) == wanted;
    let value_matches = match text(&toleration.operator) {
        "" | "Equal" => text(&toleration.value) == text(&taint.value),
        operator => operator == "Exists",
    };
    is_any_or(&toleration.effect, &taint.effect)
        && is_any_or(&toleration.key, &taint.key)
        && value_matches
}

/// The first taint with one of `effects` that none of `tolerations` tolerates.
pub(crate) fn untolerated<'a>(
    taints: &'a [Taint],
    tolerations: &[Toleration],
    effects: &[&str],
) -> Option<&'a Taint> {
    let mut relevant = taints.iter().filter(|taint| effects.contains(&taint.effect.as_str()));
    relevant.find(|taint| !tolerations.iter().any(|toleration| tolerates(toleration, taint)))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn one_whole_term_of_the_required_affinity_must_match() {
        let label = |key, operator, values: &[&str]| json!({ "key": key, "operator": operator, "values": values });
        let (ssd, hdd) = (label("disk", "In", &["ssd"]), label("disk", "In", &["hdd"]));
        let cases = [
            (json!([{ "matchExpressions": [ssd] }]), true),
            (json!([{ "matchExpressions": [ssd, hdd] }]), false),
            (json!([{ "matchExpressions": [hdd] }, { "matchExpressions": [ssd] }]), true),
            (json!([{ "matchExpressions": [label("cores", "Gt", &["4"])] }]), true),
            (json!([{ "matchExpressions": [label("cores", "Near", &["4"])] }]), false),
            (json!([{ "matchFields": [label("metadata.name", "In", &["a"])] }]), true),
            (json!([{ "matchFields": [label("metadata.name", "In", &["b"])] }]), false),
            (json!([{ "matchFields": [label("metadata.name", "NotIn", &["a"])] }]), false),
            (json!([{}]), false),
            (json!([]), false),
        ];
        let labels = from_value(json!({ "disk": "ssd", "cores": "8" })).unwrap();
        for (terms, expected) in cases {
            let affinity = json!({ "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms }
            }});
            let choice = NodeChoice::new(None, Some(&from_value(affinity).unwrap()));
            assert_eq!(choice.allows("a", &labels), expected, "{terms}");
        }
    }

    #[test]
    fn a_toleration_matches_by_key_value_and_effect() {
        let taints =
            [from_value(json!({ "key": "k", "value": "v", "effect": NO_EXECUTE })).unwrap()];
        let cases = [
            (json!({ "operator": "Exists" }), true),
            (json!({ "key": "k", "operator": "Exists" }), true),
            (json!({ "key": "k", "value": "v", "effect": NO_EXECUTE }), true),
            (json!({ "key": "k", "value": "other" }), false),
            (json!({ "key": "other", "operator": "Exists" }), false),
            (json!({ "key": "k", "operator": "Exists", "effect": NO_SCHEDULE }), false),
        ];
        for (toleration, expected) in cases {
            let tolerations = [from_value(toleration.clone()).unwrap()];
            let left = untolerated(&taints, &tolerations, &[NO_EXECUTE]);
            assert_eq!(left.is_none(), expected, "{toleration}");
        }
        assert_eq!(untolerated(&taints, &[], &[NO_SCHEDULE, PREFER_NO_SCHEDULE]), None);
    }
}
