//! Which nodes a daemon belongs on, and how its pod is tied to one.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use serde::Deserialize;
use serde_json::json;

use crate::node::{NOT_READY, Node, UNREACHABLE, UNSCHEDULABLE};
use crate::placement::{NO_EXECUTE, NO_SCHEDULE, NodeChoice, untolerated};
use crate::pod::Pod;
use crate::workload::{Manifest, Template};

/// A daemon stays through a node's troubles, since it may be what mends them.
const TOLERATED: &[(&str, &str)] = &[
    (NOT_READY, NO_EXECUTE),
    (UNREACHABLE, NO_EXECUTE),
    ("node.kubernetes.io/disk-pressure", NO_SCHEDULE),
    ("node.kubernetes.io/memory-pressure", NO_SCHEDULE),
    ("node.kubernetes.io/pid-pressure", NO_SCHEDULE),
    (UNSCHEDULABLE, NO_SCHEDULE),
];
const TOLERATED_ON_HOST_NETWORK: (&str, &str) =
    ("node.kubernetes.io/network-unavailable", NO_SCHEDULE);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Wanted,
    /// A pod that is there may stay, but none is started.
    Tolerated,
    Unwanted,
}

/// What a template asks of a node.
pub(super) struct Needs {
    node_name: Option<String>,
    choice: NodeChoice,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
struct Sent {
    spec: SentSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SentSpec {
    node_name: Option<String>,
    node_selector: Option<BTreeMap<String, String>>,
    affinity: Option<Affinity>,
    tolerations: Option<Vec<Toleration>>,
    host_network: Option<bool>,
}

impl Needs {
    pub(super) fn of(template: &Template) -> Self {
        let spec = template.decode::<Sent>().spec;
        let mut tolerations = spec.tolerations.unwrap_or_default();
        let of_network = spec.host_network.filter(|it| *it).map(|_| &TOLERATED_ON_HOST_NETWORK);
        for (key, effect) in TOLERATED.iter().chain(of_network) {
            let [key, effect, operator] = [*key, *effect, "Exists"].map(|it| Some(it.to_owned()));
            let toleration = Toleration { key, effect, operator, ..Toleration::default() };
            let is_timed_twin = |it: &Toleration| {
                Toleration { toleration_seconds: None, ..it.clone() } == toleration
            };
            match tolerations.iter().position(is_timed_twin) {
                Some(position) => tolerations[position] = toleration,
                None => tolerations.push(toleration),
            }
        }
        let choice = NodeChoice::new(spec.node_selector.as_ref(), spec.affinity.as_ref());
        Self { node_name: spec.node_name.filter(|name| !name.is_empty()), choice, tolerations }
    }

    pub(super) fn fit(&self, node: &Node) -> Fit {
        let is_barred_by =
            |effect| untolerated(&node.spec.taints, &self.tolerations, &[effect]).is_some();
        let is_chosen = self.node_name.as_deref().is_none_or(|name| name == node.meta.name())
            && self.choice.allows(node.meta.name(), &node.label_map());
        if !is_chosen || is_barred_by(NO_EXECUTE) {
            Fit::Unwanted
        } else if is_barred_by(NO_SCHEDULE) {
            Fit::Tolerated
        } else {
            Fit::Wanted
        }
    }

    /// Leaves the scheduler only `node` to choose.
    pub(super) fn pin(&self, pod: Manifest, node: &str) -> Manifest {
        let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
        let path =
            ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];
        pod.with(&path, json!({"nodeSelectorTerms": [{"matchFields": [field]}]}))
            .with(&["spec", "tolerations"], json!(self.tolerations))
    }
}

/// The node that a daemon's pod is on, or is pinned to.
pub(super) fn target_of(pod: &Pod) -> Option<&str> {
    pod.node().or_else(|| {
        let affinity = pod.spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = &affinity
            .required_during_scheduling_ignored_during_execution
            .as_ref()?
            .node_selector_terms;
        let mut fields = terms.iter().flat_map(|term| term.match_fields.iter().flatten());
        let field = fields.find(|field| field.key == "metadata.name" && field.operator == "In")?;
        field.values.as_ref()?.first().map(String::as_str)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::decoded;

    #[test]
    fn selectors_and_taints_decide_where_a_daemon_runs() {
        let network = TOLERATED_ON_HOST_NETWORK.0;
        let cases = [
            (json!({"nodeSelector": {"disk": "ssd"}}), ("", ""), Fit::Wanted),
            (json!({"nodeSelector": {"disk": "hdd"}}), ("", ""), Fit::Unwanted),
            (json!({"nodeName": "b"}), ("", ""), Fit::Unwanted),
            (json!({}), ("gpu", NO_SCHEDULE), Fit::Tolerated),
            (json!({}), ("gpu", NO_EXECUTE), Fit::Unwanted),
            (json!({"tolerations": [{"operator": "Exists"}]}), ("gpu", NO_EXECUTE), Fit::Wanted),
            (json!({}), (UNREACHABLE, NO_EXECUTE), Fit::Wanted),
            (json!({}), (UNSCHEDULABLE, NO_SCHEDULE), Fit::Wanted),
            (json!({}), (network, NO_SCHEDULE), Fit::Tolerated),
            (json!({"hostNetwork": true}), (network, NO_SCHEDULE), Fit::Wanted),
        ];
        for (spec, (key, effect), expected) in cases {
            let metadata = json!({"name": "a", "labels": {"disk": "ssd"}});
            let node =
                json!({"metadata": metadata, "spec": {"taints": [{"key": key, "effect": effect}]}});
            let needs = Needs::of(&decoded(json!({"spec": spec})));
            assert_eq!(needs.fit(&decoded(node)), expected, "{spec} with {key}");
        }
    }
}
