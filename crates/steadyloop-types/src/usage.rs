//! What an object takes from a ResourceQuota.

use k8s_openapi::api::core::v1::ResourceQuotaSpec;
use serde::Deserialize;
use serde_json::Value;

use crate::{Amount, Amounts, ContainerResources, PodResources, Requirements};

/// The kinds that a quota may also count by their bare name, without `count/`.
const COUNTED_BY_NAME: [&str; 6] = [
    "configmaps",
    "persistentvolumeclaims",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
];

/// What one object takes from the quotas of its namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    amounts: Amounts,
    /// Only pods have any.
    scopes: Vec<&'static str>,
    priority_class: Option<String>,
}

impl Usage {
    /// The usage of `object`, whose `resource` is named like `pods` or `deployments.apps`.
    pub fn of(resource: &str, object: &Value) -> Self {
        let mut usage = Self::default();
        usage.count(&format!("count/{resource}"), 1);
        if COUNTED_BY_NAME.contains(&resource) {
            usage.count(resource, 1);
        }
        match resource {
            "pods" => usage.charge_pod(object),
            "services" => usage.charge_service(&object["spec"]),
            "persistentvolumeclaims" => usage.charge_claim(object),
            _ => {}
        }
        usage
    }

    /// The resource whose objects use what a quota calls `name`, if that is known.
    pub fn resource_for(name: &str) -> Option<&str> {
        if name == "requests.storage" || name.contains(".storageclass.storage.k8s.io/") {
            Some("persistentvolumeclaims")
        } else if matches!(name, "services.nodeports" | "services.loadbalancers") {
            Some("services")
        } else if COUNTED_BY_NAME.contains(&name) {
            Some(name)
        } else if let Some(resource) = name.strip_prefix("count/") {
            Some(resource)
        } else {
            let is_prefixed = name.starts_with("requests.") || name.starts_with("limits.");
            (is_prefixed || name == "pods" || is_native(name)).then_some("pods")
        }
    }

    /// How much it takes, under every name that a quota may use for it.
    pub fn amounts(&self) -> &Amounts {
        &self.amounts
    }

    /// Whether a quota with this `spec` counts the object.
    pub fn is_in_scope(&self, spec: &ResourceQuotaSpec) -> bool {
        let has = |scope: &str| self.scopes.contains(&scope);
        let mut selected =
            spec.scope_selector.iter().flat_map(|it| &it.match_expressions).flatten();
        spec.scopes.iter().flatten().all(|scope| has(scope))
            && selected.all(|each| {
                let is_among =
                    each.values.iter().flatten().any(|it| Some(it) == self.priority_class.as_ref());
                let is_pod = !self.scopes.is_empty();
                match (each.scope_name.as_str(), each.operator.as_str()) {
                    ("PriorityClass", "In") => is_among,
                    ("PriorityClass", "NotIn") => is_pod && !is_among,
                    ("PriorityClass", "DoesNotExist") => is_pod && !has("PriorityClass"),
                    (scope, _) => has(scope),
                }
            })
    }

    fn count(&mut self, name: &str, count: usize) {
        self.amounts.insert(name.to_owned(), Amount::from(count as i64));
    }

    fn charge_pod(&mut self, pod: &Value) {
        let spec = &pod["spec"];
        let (requests, limits) = requests_and_limits(spec);
        let has_any = |amounts: &Amounts| {
            ["cpu", "memory"]
                .iter()
                .any(|name| amounts.get(*name).is_some_and(|it| *it > Amount::ZERO))
        };
        let is_best_effort = !has_any(&requests) && !has_any(&limits);
        self.scopes.push(if is_best_effort { "BestEffort" } else { "NotBestEffort" });
        let has_deadline = !spec["activeDeadlineSeconds"].is_null();
        self.scopes.push(if has_deadline { "Terminating" } else { "NotTerminating" });
        self.priority_class =
            spec["priorityClassName"].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        self.scopes.extend(self.priority_class.is_some().then_some("PriorityClass"));
        self.scopes
            .extend(names_namespaces(&spec["affinity"]).then_some("CrossNamespacePodAffinity"));

        if matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) {
            return;
        }
        self.count("pods", 1);
        for (name, amount) in requests {
            self.amounts.insert(format!("requests.{name}"), amount);
            self.amounts.extend(is_native(&name).then_some((name, amount)));
        }
        for (name, amount) in limits.into_iter().filter(|(name, _)| is_native(name)) {
            self.amounts.insert(format!("limits.{name}"), amount);
        }
    }

    fn charge_service(&mut self, spec: &Value) {
        let is_balancer = spec["type"] == "LoadBalancer";
        let allocates = spec["type"] == "NodePort"
            || is_balancer && spec["allocateLoadBalancerNodePorts"] != false;
        let has_node_port =
            |port: &&Value| allocates || is_balancer && port["nodePort"].as_u64() > Some(0);
        self.count(
            "services.nodeports",
            items(&spec["ports"]).iter().filter(has_node_port).count(),
        );
        self.count("services.loadbalancers", is_balancer.into());
    }

    fn charge_claim(&mut self, claim: &Value) {
        let size = Amount::deserialize(&claim["spec"]["resources"]["requests"]["storage"])
            .unwrap_or_default();
        self.amounts.insert("requests.storage".to_owned(), size);
        let annotated =
            claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
        if let Some(class) = annotated.or(claim["spec"]["storageClassName"].as_str()) {
            let prefix = format!("{class}.storageclass.storage.k8s.io");
            self.count(&format!("{prefix}/persistentvolumeclaims"), 1);
            self.amounts.insert(format!("{prefix}/requests.storage"), size);
        }
    }
}

fn is_native(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn requests_and_limits(spec: &Value) -> (Amounts, Amounts) {
    let read = |holder: &Value| Requirements::deserialize(&holder["resources"]).unwrap_or_default();
    let first =
        items(&spec["initContainers"]).iter().map(|it| (read(it), it["restartPolicy"] == "Always"));
    let all: Vec<_> =
        first.chain(items(&spec["containers"]).iter().map(|it| (read(it), true))).collect();
    let pod = PodResources {
        containers: all
            .iter()
            .map(|(resources, lasts)| ContainerResources { resources, lasts: *lasts })
            .collect(),
        whole: &read(spec),
        overhead: &Amounts::deserialize(&spec["overhead"]).unwrap_or_default(),
    };
    (pod.requests(), pod.limits())
}

/// Whether any term inside an affinity reaches into other namespaces.
fn names_namespaces(affinity: &Value) -> bool {
    match affinity {
        Value::Array(terms) => terms.iter().any(names_namespaces),
        Value::Object(fields) => {
            affinity["namespaceSelector"].is_object()
                || !items(&affinity["namespaces"]).is_empty()
                || fields.values().any(names_namespaces)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn taken(resource: &str, object: &Value, name: &str) -> String {
        assert_eq!(Usage::resource_for(name), Some(resource), "{name}");
        Usage::of(resource, object).amounts().get(name).copied().unwrap_or_default().to_string()
    }

    #[test]
    fn a_pod_takes_its_peak_until_it_finishes() {
        let asking =
            |cpu: &str| json!({ "requests": { "cpu": cpu }, "limits": { "memory": "1Gi" } });
        let mut pod = json!({ "spec": {
            "initContainers": [
                { "resources": asking("100m"), "restartPolicy": "Always" },
                { "resources": asking("2") },
            ],
            "containers": [{ "resources": asking("0.25") }, { "resources": asking("250m") }],
            "overhead": { "cpu": "1m" },
        }});
        for (name, amount) in [
            ("cpu", "2101m"),
            ("requests.cpu", "2101m"),
            ("limits.memory", "3Gi"),
            ("limits.cpu", "0"),
            ("pods", "1"),
        ] {
            assert_eq!(taken("pods", &pod, name), amount, "{name}");
        }
        pod["status"] = json!({ "phase": "Failed" });
        assert_eq!(
            ["cpu", "pods", "count/pods"].map(|name| taken("pods", &pod, name)),
            ["0", "0", "1"]
        );
    }

    #[test]
    fn services_and_claims_take_ports_and_storage() {
        let service = json!({ "spec": { "type": "LoadBalancer", "ports": [{}, {}] } });
        assert_eq!(taken("services", &service, "services.nodeports"), "2");
        assert_eq!(taken("services", &service, "services.loadbalancers"), "1");
        let claim = json!({ "spec": { "storageClassName": "fast", "resources": { "requests": { "storage": "1Gi" } } } });
        let by_class = "fast.storageclass.storage.k8s.io/requests.storage";
        assert_eq!(taken("persistentvolumeclaims", &claim, by_class), "1Gi");
    }

    #[test]
    fn a_scope_counts_only_the_pods_in_it() {
        let pod = Usage::of("pods", &json!({ "spec": { "priorityClassName": "high" } }));
        let by_priority = |operator| json!({ "scopeSelector": { "matchExpressions": [{ "scopeName": "PriorityClass", "operator": operator, "values": ["high"] }] } });
        let cases = [
            (json!({}), true),
            (json!({ "scopes": ["BestEffort", "NotTerminating"] }), true),
            (json!({ "scopes": ["Terminating"] }), false),
            (by_priority("In"), true),
            (by_priority("NotIn"), false),
        ];
        for (spec, expected) in cases {
            let parsed = ResourceQuotaSpec::deserialize(&spec).unwrap();
            assert_eq!(pod.is_in_scope(&parsed), expected, "{spec}");
            assert_eq!(Usage::of("secrets", &json!({})).is_in_scope(&parsed), spec == json!({}));
        }
    }
}
