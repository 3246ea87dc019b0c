//! What is kept of a pod's spec.

use k8s_openapi::api::core::v1;
use serde::Deserialize;
use steadyloop_kube::Kind;

use crate::view::Spec;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub(crate) node_name: Box<str>,
    pub(crate) affinity: Option<Box<v1::Affinity>>,
}

impl Spec for PodSpec {
    fn kind() -> Kind {
        Kind::namespaced("v1", "Pod", "pods")
    }

    fn keeps_annotation(name: &str) -> bool {
        super::ANNOTATIONS.contains(&name)
    }
}
