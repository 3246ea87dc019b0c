//! The objects that point a cluster at the webhooks.

use k8s_openapi::api::core::v1::{HTTPGetAction, Probe};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, from_value, json};
use steadyloop_kube::Kind;

use crate::conversion::Versions;
use crate::hook::{AdmissionHook, Purpose};
use crate::merge::without_nulls;
use crate::webhooks::Webhooks;

pub(crate) const READINESS_PATH: &str = "/readyz";
const SERVICE_PORT: u16 = 443;
/// The API groups of what a pod needs in order to start and to be reached.
const START_UP_GROUPS: [&str; 4] = ["", "apps", "coordination.k8s.io", "discovery.k8s.io"];

impl Webhooks {
    /// The Service and the webhook configurations, to write as YAML or to apply.
    ///
    /// They have no `caBundle`, so applying them again leaves the injected one alone.
    pub fn manifests(&self) -> Vec<Value> {
        let labels = json!({ "app.kubernetes.io/name": self.name });
        let service = self.url.is_none().then(|| {
            let port =
                json!({ "name": "webhooks", "port": SERVICE_PORT, "targetPort": Self::PORT });
            json!({
                "apiVersion": "v1", "kind": "Service",
                "metadata": { "name": self.name, "namespace": self.namespace, "labels": labels },
                "spec": { "selector": labels, "ports": [port] },
            })
        });
        let configurations = self.configurations().map(|(kind, webhooks)| {
            json!({
                "apiVersion": kind.api_version(), "kind": kind.name(),
                "metadata": { "name": self.name, "labels": labels }, "webhooks": webhooks,
            })
        });
        service.into_iter().chain(configurations).collect()
    }

    /// The definition of each resource that is [converted](Self::converting), with all its versions
    /// and its webhook. Write it as YAML, or give it to
    /// [`Client::install_definition`](steadyloop_kube::Client::install_definition).
    pub fn definitions(&self) -> Vec<CustomResourceDefinition> {
        let complete = |versions: &Versions| {
            let config = self.client_config(&conversion_path(versions));
            let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": config });
            let conversion = json!({ "strategy": "Webhook", "webhook": webhook });
            let mut definition = versions.definition().clone();
            definition.spec.conversion = from_value(conversion).expect("it has that type's fields");
            definition
        };
        self.conversions.iter().map(complete).collect()
    }

    /// The readiness probe for the pods that serve. It passes once they have a trusted certificate.
    ///
    /// The manager's own readiness will not do: it waits for caches, whose lists may need a
    /// conversion by this very pod, which the Service does not lead to until it is ready.
    pub fn readiness_probe() -> Probe {
        let action = HTTPGetAction {
            scheme: Some("HTTPS".into()),
            port: IntOrString::Int(Self::PORT.into()),
            path: Some(READINESS_PATH.into()),
            ..Default::default()
        };
        Probe { http_get: Some(action), period_seconds: Some(2), ..Default::default() }
    }

    /// What the address of each handler starts with. It is for `TestCluster`, and no part of the API.
    #[doc(hidden)]
    pub fn origin(&self) -> String {
        self.url
            .clone()
            .unwrap_or_else(|| format!("https://{}:{SERVICE_PORT}", self.service_host()))
    }

    pub(crate) fn secret_name(&self) -> String {
        format!("{}-webhook-certificates", self.name)
    }

    pub(crate) fn service_host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    /// The kind and the `webhooks` of each configuration that has any.
    pub(crate) fn configurations(&self) -> impl Iterator<Item = (Kind, Vec<Value>)> {
        [("Mutating", true), ("Validating", false)].into_iter().filter_map(|(phase, mutates)| {
            let kind = format!("{phase}WebhookConfiguration");
            let plural = format!("{}s", kind.to_lowercase());
            let hooks =
                self.hooks.iter().filter(|(_, hook)| mutates == (hook.purpose == Purpose::Default));
            let entries: Vec<Value> = hooks.map(|(name, hook)| self.entry(name, hook)).collect();
            let kind = Kind::cluster("admissionregistration.k8s.io/v1", &kind, &plural);
            (!entries.is_empty()).then_some((kind, entries))
        })
    }

    fn entry(&self, name: &str, hook: &AdmissionHook) -> Value {
        let is_needed_to_start =
            hook.kind.is_namespaced() && START_UP_GROUPS.contains(&hook.kind.group());
        let namespaces = match &hook.namespaces {
            None if is_needed_to_start && self.url.is_none() => json!({ "matchExpressions": [
                { "key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [self.namespace] },
            ] }),
            given => json!(given),
        };
        without_nulls(&json!({
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": self.client_config(&format!("/{name}")),
            "failurePolicy": if hook.fails_open { "Ignore" } else { "Fail" },
            "matchConditions": self.exemptions(hook),
            "namespaceSelector": namespaces,
            "objectSelector": hook.objects,
            "reinvocationPolicy": (hook.purpose == Purpose::Default).then_some("IfNeeded"),
            "rules": [{
                "apiGroups": [hook.kind.group()], "apiVersions": [hook.version()],
                "resources": [hook.kind.plural()], "operations": hook.operations(),
            }],
            "sideEffects": "None",
            "timeoutSeconds": hook.timeout.as_secs(),
        }))
    }

    /// Hides from `hook` the objects that must be written before any call can be trusted. They are
    /// known by name, since anyone could give an object a label.
    fn exemptions(&self, hook: &AdmissionHook) -> Option<Vec<Value>> {
        // A request has no name while one is still to be generated.
        let is_not = |name: &str| format!("!has(request.name) || request.name != {}", json!(name));
        let expressions: Vec<String> = match (hook.kind.group(), hook.kind.plural()) {
            _ if self.files.is_some() || hook.purpose == Purpose::ValidateDeletion => return None,
            ("", "secrets") => {
                let (other_name, namespace) = (is_not(&self.secret_name()), json!(self.namespace));
                vec![format!("{other_name} || request.namespace != {namespace}")]
            }
            ("apiextensions.k8s.io", "customresourcedefinitions") if !hook.only_on_create => {
                self.conversions.iter().map(|each| is_not(each.name())).collect()
            }
            _ => return None,
        };
        let condition = |(number, expression): (usize, &String)| json!({ "name": format!("spare-certificates-{number}"), "expression": expression });
        (!expressions.is_empty()).then(|| expressions.iter().enumerate().map(condition).collect())
    }

    fn client_config(&self, path: &str) -> Value {
        match &self.url {
            Some(url) => json!({ "url": format!("{url}{path}") }),
            None => json!({ "service": {
                "name": self.name, "namespace": self.namespace, "path": path, "port": SERVICE_PORT,
            } }),
        }
    }
}

pub(crate) fn conversion_path(versions: &Versions) -> String {
    format!("/convert.{}", versions.name())
}
