//! The schemas of the built-in kinds.
//!
//! `builtin.txt` holds what a real API server publishes, without the prose: a name and its OpenAPI
//! on each line. The conformance suite compares it with the server, and can write it anew.
//! A table, rather than k8s-openapi's types, keeps the build short and has the merge keys.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::{Ownership, Schema, Shape};
use crate::model::{Value, json};

static DEFINITIONS: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    include_str!("builtin.txt").lines().filter_map(|line| line.split_once(' ')).collect()
});

static METADATA: LazyLock<Schema> =
    LazyLock::new(|| Compiler::default().named("meta.v1.ObjectMeta"));

/// It contains itself.
const RECURSIVE: &str = "apiextensions.v1.JSONSchemaProps";

pub(crate) fn metadata() -> &'static Schema {
    &METADATA
}

/// One level of a definition's `openAPIV3Schema`.
pub(crate) fn schema_of_schemas() -> &'static Schema {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let openapi = serde_json::from_str(DEFINITIONS[RECURSIVE]).expect("the table holds JSON");
        let mut schema: Schema = Compiler::default().compile("JSONSchemaProps", &openapi);
        for (name, keyword) in Arc::make_mut(&mut schema.properties) {
            keyword.omits_zero |= keyword.shape == Shape::Boolean && !name.contains("preserve");
        }
        schema
    });
    &SCHEMA
}

pub(crate) fn of_builtin(api_version: &str, kind: &str) -> Schema {
    Compiler::default().named(&format!("{api_version}/{kind}"))
}

/// A kind's schema with every reference written out.
pub(crate) fn openapi_of_builtin(api_version: &str, kind: &str) -> Value {
    let mut openapi = json!({ "$ref": format!("{api_version}/{kind}") });
    expand(&mut openapi);
    openapi
}

/// The OpenAPI of a type such as `core.v1.Pod`, or of a kind such as `v1/Pod`.
pub(crate) fn builtin_definition(name: &str) -> Option<Value> {
    let text = DEFINITIONS.get(name).filter(|_| name != RECURSIVE)?;
    Some(serde_json::from_str(text).expect("the table holds JSON"))
}

/// The types that have a JSON form of their own, and so no definition.
fn scalar(name: &str) -> Shape {
    match name {
        "api.resource.Quantity" => Shape::Quantity,
        "util.intstr.IntOrString" => Shape::Int32OrText,
        "meta.v1.Time" => Shape::Time,
        "meta.v1.MicroTime" => Shape::MicroTime,
        _ if name.starts_with(RECURSIVE) => Shape::Schema,
        _ => Shape::Any,
    }
}

fn expand(openapi: &mut Value) {
    while let Some(name) = openapi.remove("$ref") {
        let referred =
            builtin_definition(name.text()).unwrap_or_else(|| match scalar(name.text()) {
                Shape::Quantity | Shape::Int32OrText => {
                    json!({ "x-kubernetes-int-or-string": true })
                }
                Shape::Time | Shape::MicroTime => {
                    json!({ "type": "string", "format": "date-time" })
                }
                _ => json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true }),
            });
        referred.entries().for_each(|(key, value)| openapi.set_default(key, value.clone()));
    }
    for (key, inner) in openapi.entries_mut() {
        match &**key {
            "properties" => inner.entries_mut().for_each(|(_, property)| expand(property)),
            "items" | "additionalProperties" => expand(inner),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Compiler {
    compiled: BTreeMap<String, Schema>,
}

impl Compiler {
    fn named(&mut self, name: &str) -> Schema {
        if let Some(schema) = self.compiled.get(name) {
            return schema.clone();
        }
        let Some(mut openapi) = builtin_definition(name) else {
            return Schema {
                shape: scalar(name),
                ownership: Ownership::Whole,
                ..Schema::default()
            };
        };
        let owner = name.rsplit('.').next().unwrap_or_default();
        for (field, property) in openapi["properties"].entries_mut() {
            if has_only_a_documented_default(owner, field) {
                property.remove("default");
            }
        }
        let schema = self.compile(owner, &openapi);
        self.compiled.insert(name.to_owned(), schema.clone());
        schema
    }

    fn compile(&mut self, owner: &str, openapi: &Value) -> Schema {
        let base = openapi["$ref"].as_str().map(|name| self.named(name)).unwrap_or_default();
        base.with(openapi, &mut |field, inner| {
            let mut schema = self.compile(owner, inner);
            schema.omits_zero = !field.is_empty() && omits_zero(owner, field, &schema);
            schema
        })
    }
}

/// The published schema gives these a default that the server does not write.
fn has_only_a_documented_default(owner: &str, field: &str) -> bool {
    let refers_to_data = owner.starts_with("ConfigMap") || owner.starts_with("Secret");
    field == "minReadySeconds"
        || field == "name" && (refers_to_data || owner == "LocalObjectReference")
}

/// OpenAPI does not tell Go's pointers, which keep a zero, from its plain fields, which drop it.
fn omits_zero(owner: &str, field: &str, schema: &Schema) -> bool {
    let lists = |names: &str| {
        let exceptions = names.split(' ').filter_map(|name| name.strip_prefix('-'));
        let is_this = |name: &str| name == field || name.split_once('.') == Some((owner, field));
        names.split(' ').any(is_this) && !exceptions.into_iter().any(is_this)
    };
    match schema.shape {
        Shape::List => true,
        Shape::Object => schema.element.is_some() && Arc::as_ref(&schema.properties).is_empty(),
        Shape::Text => !lists(POINTER_STRINGS),
        Shape::Base64 => true,
        Shape::Boolean => lists(PLAIN_BOOLEANS),
        Shape::Int32 | Shape::Int64 => lists(PLAIN_INTEGERS),
        _ => false,
    }
}

// In these lists a name is a field of any type, or `Type.field`. One after `-` is an exception.

const POINTER_STRINGS: &str = "apiGroup -Subject.apiGroup appProtocol completionMode \
    endpointsNamespace error failedIndexes failurePolicy fsGroupChangePolicy fsGroupPolicy \
    gmsaCredentialSpec gmsaCredentialSpecName holderIdentity ingressClassName initiatorName \
    internalTrafficPolicy ipFamilyPolicy ipMode loadBalancerClass localhostProfile managedBy \
    matchPolicy mountPropagation nodeAffinityPolicy nodeTaintsPolicy pathType \
    podReplacementPolicy preemptionPolicy procMount reclaimPolicy recursiveReadOnly \
    reinvocationPolicy resourceClaimName resourceClaimTemplateName runAsUserName runtimeClassName \
    scope -CustomResourceDefinitionSpec.scope seLinuxChangePolicy secretNamespace selectPolicy \
    sideEffects storageClassName -PersistentVolumeSpec.storageClassName succeededIndexes \
    supplementalGroupsPolicy timeZone trafficDistribution unhealthyPodEvictionPolicy url \
    volumeAttributesClassName currentVolumeAttributesClassName volumeBindingMode volumeMode zone \
    Container.restartPolicy CSIVolumeSource.fsType Endpoint.hostname Endpoint.nodeName \
    EndpointAddress.nodeName HostPathVolumeSource.type IngressClassParametersReference.namespace \
    LocalVolumeSource.fsType NetworkPolicyPort.protocol PodDNSConfigOption.value \
    PodFailurePolicyOnExitCodesRequirement.containerName ServiceReference.path \
    TypedObjectReference.namespace";

const PLAIN_BOOLEANS: &str = "chapAuthDiscovery chapAuthSession globalDefault hostIPC hostNetwork \
    hostPID paused preserveUnknownFields publishNotReadyAddresses readOnly \
    -CSIVolumeSource.readOnly sslEnabled stdin stdinOnce tty unschedulable";

const PLAIN_INTEGERS: &str = "active availableReplicas count currentReplicas deprecatedCount \
    failed failureThreshold fullyLabeledReplicas generation healthCheckNodePort hostPort \
    initialDelaySeconds minReadySeconds nodePort numberAvailable numberUnavailable \
    observedGeneration periodSeconds readyReplicas signal sizeBytes succeeded successThreshold \
    timeoutSeconds unavailableReplicas updatedNumberScheduled updatedReplicas \
    -MutatingWebhook.timeoutSeconds -ValidatingWebhook.timeoutSeconds \
    -ClientIPConfig.timeoutSeconds -HPAScalingPolicy.periodSeconds DeploymentStatus.replicas \
    AWSElasticBlockStoreVolumeSource.partition GCEPersistentDiskVolumeSource.partition \
    ServiceBackendPort.number";
