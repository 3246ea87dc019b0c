//! The kinds that Kubernetes 1.34 stores by default.

use std::sync::{Arc, LazyLock, OnceLock};

use steadyloop_types::Name;

use super::{Resource, ScalePaths, Selectable};
use crate::model::Value;

/// An API version, then its kinds: `Kind plural` and any of `cluster` (has no namespace), `status`,
/// `scale`, `generation`, `+category` and `=shortname`. The most used come first.
const TABLE: &str = "
v1
  Pod pods status generation +all =po
  Endpoints endpoints =ep
  Event events =ev
  Service services status +all =svc
  Node nodes cluster status =no
  ReplicationController replicationcontrollers status scale generation +all =rc
  ConfigMap configmaps =cm
  LimitRange limitranges =limits
  Namespace namespaces cluster status =ns
  PersistentVolume persistentvolumes cluster status =pv
  PersistentVolumeClaim persistentvolumeclaims status =pvc
  PodTemplate podtemplates generation
  ResourceQuota resourcequotas status =quota
  Secret secrets
  ServiceAccount serviceaccounts =sa
apps/v1
  ControllerRevision controllerrevisions
  DaemonSet daemonsets status generation +all =ds
  Deployment deployments status scale generation +all =deploy
  ReplicaSet replicasets status scale generation +all =rs
  StatefulSet statefulsets status scale generation +all =sts
batch/v1
  CronJob cronjobs status generation +all =cj
  Job jobs status generation +all
coordination.k8s.io/v1
  Lease leases
discovery.k8s.io/v1
  EndpointSlice endpointslices generation
events.k8s.io/v1
  Event events =ev
admissionregistration.k8s.io/v1
  MutatingWebhookConfiguration mutatingwebhookconfigurations cluster generation +api-extensions
  ValidatingAdmissionPolicy validatingadmissionpolicies cluster status generation +api-extensions
  ValidatingAdmissionPolicyBinding validatingadmissionpolicybindings cluster generation +api-extensions
  ValidatingWebhookConfiguration validatingwebhookconfigurations cluster generation +api-extensions
apiextensions.k8s.io/v1
  CustomResourceDefinition customresourcedefinitions cluster status generation +api-extensions =crd =crds
apiregistration.k8s.io/v1
  APIService apiservices cluster status +api-extensions
authentication.k8s.io/v1
  SelfSubjectReview selfsubjectreviews cluster
  TokenReview tokenreviews cluster
authorization.k8s.io/v1
  LocalSubjectAccessReview localsubjectaccessreviews
  SelfSubjectAccessReview selfsubjectaccessreviews cluster
  SelfSubjectRulesReview selfsubjectrulesreviews cluster
  SubjectAccessReview subjectaccessreviews cluster
autoscaling/v2
  HorizontalPodAutoscaler horizontalpodautoscalers status +all =hpa
autoscaling/v1
  HorizontalPodAutoscaler horizontalpodautoscalers status +all =hpa
certificates.k8s.io/v1
  CertificateSigningRequest certificatesigningrequests cluster status =csr
flowcontrol.apiserver.k8s.io/v1
  FlowSchema flowschemas cluster status generation
  PriorityLevelConfiguration prioritylevelconfigurations cluster status generation
networking.k8s.io/v1
  IPAddress ipaddresses cluster =ip
  Ingress ingresses status generation =ing
  IngressClass ingressclasses cluster generation
  NetworkPolicy networkpolicies generation =netpol
  ServiceCIDR servicecidrs cluster status
node.k8s.io/v1
  RuntimeClass runtimeclasses cluster
policy/v1
  PodDisruptionBudget poddisruptionbudgets status generation =pdb
rbac.authorization.k8s.io/v1
  ClusterRole clusterroles cluster
  ClusterRoleBinding clusterrolebindings cluster
  Role roles
  RoleBinding rolebindings
resource.k8s.io/v1
  DeviceClass deviceclasses cluster generation
  ResourceClaim resourceclaims status
  ResourceClaimTemplate resourceclaimtemplates
  ResourceSlice resourceslices cluster generation
scheduling.k8s.io/v1
  PriorityClass priorityclasses cluster generation =pc
storage.k8s.io/v1
  CSIDriver csidrivers cluster
  CSINode csinodes cluster
  CSIStorageCapacity csistoragecapacities
  StorageClass storageclasses cluster =sc
  VolumeAttachment volumeattachments cluster status
  VolumeAttributesClass volumeattributesclasses cluster =vac
";

static ALL: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
    let mut api_version = "";
    let mut all = Vec::new();
    for line in TABLE.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [heading] => api_version = heading,
            [kind, plural, ref traits @ ..] => {
                all.push(Arc::new(resource(api_version, kind, plural, traits)));
            }
            [] => {}
        }
    }
    all
});

pub(crate) fn builtins() -> &'static [Arc<Resource>] {
    &ALL
}

pub(crate) fn is_builtin_group(group: &str) -> bool {
    ALL.iter().any(|each| each.group == group)
}

/// A built-in kind, at the version in which it is stored.
pub(crate) fn builtin(kind: &str) -> &'static Arc<Resource> {
    ALL.iter().find(|each| each.kind == kind).expect("the kind is in the table")
}

fn resource(api_version: &str, kind: &str, plural: &str, traits: &[&str]) -> Resource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let stored_version = match kind {
        "Event" => "v1",
        "HorizontalPodAutoscaler" => "autoscaling/v2",
        _ => api_version,
    };
    let id = match stored_version.split_once('/') {
        Some((group, _)) => format!("{plural}.{group}"),
        None => plural.to_owned(),
    };
    let marked = |mark| traits.iter().filter_map(move |word| word.strip_prefix(mark));
    Resource {
        id: id.into(),
        api_version: api_version.into(),
        stored_version: stored_version.into(),
        group: group.into(),
        version: version.into(),
        kind: kind.into(),
        plural: plural.into(),
        singular: kind.to_lowercase(),
        short_names: marked('=').map(String::from).collect(),
        categories: marked('+').map(String::from).collect(),
        namespaced: !traits.contains(&"cluster"),
        custom: false,
        served: true,
        definition: Value::Null,
        conversion_webhook: Value::Null,
        versions: Arc::default(),
        schema: OnceLock::new(),
        name_rule: name_rule(api_version, kind),
        has_status: traits.contains(&"status"),
        has_generation: traits.contains(&"generation"),
        scale: traits.contains(&"scale").then(|| ScalePaths {
            wanted: "spec.replicas".into(),
            actual: "status.replicas".into(),
            selector: Some("spec.selector".into()),
        }),
        selectable: selectable_names(kind).split_whitespace().map(selectable).collect(),
    }
}

fn name_rule(api_version: &str, kind: &str) -> Name {
    match (api_version, kind) {
        (_, "Namespace" | "StatefulSet") => Name::DnsLabel,
        (_, "Service") => Name::ServiceName,
        ("v1", "Event") | ("rbac.authorization.k8s.io/v1", _) => Name::PathSegment,
        (_, "APIService" | "CertificateSigningRequest" | "IPAddress") => Name::PathSegment,
        (_, "PodDisruptionBudget") => Name::PathSegment,
        _ => Name::Subdomain,
    }
}

fn selectable_names(kind: &str) -> &'static str {
    match kind {
        "Pod" => {
            "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName \
             spec.hostNetwork status.phase status.podIP status.nominatedNodeName"
        }
        "Event" => {
            "involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid \
             involvedObject.apiVersion involvedObject.resourceVersion involvedObject.fieldPath \
             regarding.kind regarding.namespace regarding.name regarding.uid \
             reason reportingComponent source type"
        }
        "Secret" => "type",
        "Service" => "spec.clusterIP spec.type",
        "Namespace" => "status.phase",
        "Node" => "spec.unschedulable",
        "ReplicaSet" | "ReplicationController" => "status.replicas",
        "Job" => "status.successful",
        "CertificateSigningRequest" => "spec.signerName",
        "ResourceSlice" => "spec.nodeName spec.driver",
        _ => "",
    }
}

fn selectable(name: &str) -> Selectable {
    let (path, zero) = match name {
        "source" => ("source.component", ""),
        "status.successful" => ("status.succeeded", "0"),
        "spec.hostNetwork" | "spec.unschedulable" => (name, "false"),
        _ => (name, ""),
    };
    Selectable { name: name.into(), path: path.replace("regarding", "involvedObject"), zero }
}
