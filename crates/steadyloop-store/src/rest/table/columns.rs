//! The columns of the built-in kinds, after the name.

use super::Cell::{self, Age, Computed, Number, Ratio, Selector, Text};
use super::{Column, cells};
use cells::NONE;

pub(super) const AGE: Column = column("Age", Age(".metadata.creationTimestamp"));
const CONTAINERS: Column = wide("Containers", Text(".spec.template.spec.containers[*].name", ""));
const IMAGES: Column = wide("Images", Text(".spec.template.spec.containers[*].image", ""));
const SELECTOR: Column = wide("Selector", Selector(".spec.selector"));
const READY: Column = column("Ready", Ratio(".status.readyReplicas", ".spec.replicas"));
const ATTRIBUTES: Column =
    text("VolumeAttributesClass", ".spec.volumeAttributesClassName", "<unset>");
const VOLUME_MODE: Column = wide("VolumeMode", Text(".spec.volumeMode", "<unset>"));

const fn column(name: &'static str, cell: Cell<'static>) -> Column<'static> {
    Column { name, cell, wide: false }
}

const fn wide(name: &'static str, cell: Cell<'static>) -> Column<'static> {
    Column { name, cell, wide: true }
}

const fn text(name: &'static str, path: &'static str, absent: &'static str) -> Column<'static> {
    column(name, Text(path, absent))
}

pub(super) fn of(kind: &str) -> Vec<Column<'static>> {
    let known = workloads(kind).or_else(|| network(kind)).or_else(|| storage(kind));
    let created = || vec![text("Created At", ".metadata.creationTimestamp", "")];
    known.or_else(|| cluster(kind)).unwrap_or_else(created)
}

fn workloads(kind: &str) -> Option<Vec<Column<'static>>> {
    Some(match kind {
        "Pod" => vec![
            column("Ready", Computed(cells::pod_readiness)),
            column("Status", Computed(cells::pod_status)),
            column("Restarts", Computed(cells::pod_restarts)),
            AGE,
            wide("IP", Text(".status.podIP", NONE)),
            wide("Node", Text(".spec.nodeName", NONE)),
            wide("Nominated Node", Text(".status.nominatedNodeName", NONE)),
            wide("Readiness Gates", Computed(cells::readiness_gates)),
        ],
        "ReplicaSet" | "ReplicationController" => vec![
            column("Desired", Number(".spec.replicas")),
            column("Current", Number(".status.replicas")),
            column("Ready", Number(".status.readyReplicas")),
            AGE,
            CONTAINERS,
            IMAGES,
            SELECTOR,
        ],
        "Deployment" => vec![
            READY,
            column("Up-to-date", Number(".status.updatedReplicas")),
            column("Available", Number(".status.availableReplicas")),
            AGE,
            CONTAINERS,
            IMAGES,
            SELECTOR,
        ],
        "StatefulSet" => vec![READY, AGE, CONTAINERS, IMAGES],
        "DaemonSet" => vec![
            column("Desired", Number(".status.desiredNumberScheduled")),
            column("Current", Number(".status.currentNumberScheduled")),
            column("Ready", Number(".status.numberReady")),
            column("Up-to-date", Number(".status.updatedNumberScheduled")),
            column("Available", Number(".status.numberAvailable")),
            column("Node Selector", Selector(".spec.template.spec.nodeSelector")),
            AGE,
            CONTAINERS,
            IMAGES,
            SELECTOR,
        ],
        "Job" => vec![
            column("Status", Computed(cells::job_status)),
            column("Completions", Computed(cells::job_completions)),
            column("Duration", Computed(cells::job_duration)),
            AGE,
            CONTAINERS,
            IMAGES,
            SELECTOR,
        ],
        "CronJob" => vec![
            text("Schedule", ".spec.schedule", ""),
            text("Timezone", ".spec.timeZone", NONE),
            column("Suspend", Computed(cells::suspended)),
            column("Active", Computed(|row| cells::count(row, &["status.active"]))),
            column("Last Schedule", Computed(cells::last_schedule)),
            AGE,
            wide("Containers", Text(".spec.jobTemplate.spec.template.spec.containers[*].name", "")),
            wide("Images", Text(".spec.jobTemplate.spec.template.spec.containers[*].image", "")),
            wide("Selector", Selector(".spec.jobTemplate.spec.selector")),
        ],
        "HorizontalPodAutoscaler" => vec![
            column(
                "Reference",
                Computed(|row| cells::reference(&row.object["spec"]["scaleTargetRef"])),
            ),
            column("Targets", Computed(cells::autoscaler_targets)),
            text("MinPods", ".spec.minReplicas", "<unset>"),
            column("MaxPods", Number(".spec.maxReplicas")),
            column("Replicas", Number(".status.currentReplicas")),
            AGE,
        ],
        "ControllerRevision" => vec![
            column("Controller", Computed(cells::controller)),
            column("Revision", Number(".revision")),
            AGE,
        ],
        "PodDisruptionBudget" => vec![
            text("Min Available", ".spec.minAvailable", "N/A"),
            text("Max Unavailable", ".spec.maxUnavailable", "N/A"),
            column("Allowed Disruptions", Number(".status.disruptionsAllowed")),
            AGE,
        ],
        _ => return None,
    })
}

fn network(kind: &str) -> Option<Vec<Column<'static>>> {
    Some(match kind {
        "Service" => vec![
            text("Type", ".spec.type", ""),
            text("Cluster-IP", ".spec.clusterIP", NONE),
            column("External-IP", Computed(cells::external_address)),
            column("Port(s)", Computed(cells::service_ports)),
            AGE,
            SELECTOR,
        ],
        "Endpoints" => vec![column("Endpoints", Computed(cells::endpoints)), AGE],
        "EndpointSlice" => vec![
            text("AddressType", ".addressType", ""),
            text("Ports", ".ports[*].port", "<unset>"),
            column("Endpoints", Computed(cells::slice_addresses)),
            AGE,
        ],
        "Ingress" => vec![
            text("Class", ".spec.ingressClassName", NONE),
            text("Hosts", ".spec.rules[*].host", "*"),
            text("Address", ".status.loadBalancer.ingress[*].ip", ""),
            column("Ports", Computed(cells::ingress_ports)),
            AGE,
        ],
        "NetworkPolicy" => vec![column("Pod-Selector", Selector(".spec.podSelector")), AGE],
        _ => return None,
    })
}

fn storage(kind: &str) -> Option<Vec<Column<'static>>> {
    Some(match kind {
        "ConfigMap" => {
            vec![column("Data", Computed(|row| cells::count(row, &["data", "binaryData"]))), AGE]
        }
        "Secret" => vec![
            text("Type", ".type", ""),
            column("Data", Computed(|row| cells::count(row, &["data"]))),
            AGE,
        ],
        "PersistentVolumeClaim" => vec![
            column("Status", Computed(cells::phase)),
            text("Volume", ".spec.volumeName", ""),
            text("Capacity", ".status.capacity.storage", ""),
            column("Access Modes", Computed(|row| cells::access_modes(&row.object["status"]))),
            text("StorageClass", ".spec.storageClassName", ""),
            ATTRIBUTES,
            AGE,
            VOLUME_MODE,
        ],
        "PersistentVolume" => vec![
            text("Capacity", ".spec.capacity.storage", ""),
            column("Access Modes", Computed(|row| cells::access_modes(&row.object["spec"]))),
            text("Reclaim Policy", ".spec.persistentVolumeReclaimPolicy", ""),
            column("Status", Computed(cells::phase)),
            column("Claim", Computed(cells::claim)),
            text("StorageClass", ".spec.storageClassName", ""),
            ATTRIBUTES,
            text("Reason", ".status.reason", ""),
            AGE,
            VOLUME_MODE,
        ],
        "StorageClass" => vec![
            text("Provisioner", ".provisioner", ""),
            text("ReclaimPolicy", ".reclaimPolicy", ""),
            text("VolumeBindingMode", ".volumeBindingMode", ""),
            text("AllowVolumeExpansion", ".allowVolumeExpansion", "false"),
            AGE,
        ],
        "VolumeAttachment" => vec![
            text("Attacher", ".spec.attacher", ""),
            text("PV", ".spec.source.persistentVolumeName", ""),
            text("Node", ".spec.nodeName", ""),
            text("Attached", ".status.attached", "false"),
            AGE,
        ],
        _ => return None,
    })
}

fn cluster(kind: &str) -> Option<Vec<Column<'static>>> {
    Some(match kind {
        "Namespace" => vec![text("Status", ".status.phase", ""), AGE],
        "Node" => vec![
            column("Status", Computed(cells::node_status)),
            column("Roles", Computed(cells::node_roles)),
            AGE,
            text("Version", ".status.nodeInfo.kubeletVersion", ""),
            wide("Internal-IP", Text(".status.addresses[?(@.type=='InternalIP')].address", NONE)),
            wide("External-IP", Text(".status.addresses[?(@.type=='ExternalIP')].address", NONE)),
            wide("OS-Image", Text(".status.nodeInfo.osImage", "")),
            wide("Kernel-Version", Text(".status.nodeInfo.kernelVersion", "")),
            wide("Container-Runtime", Text(".status.nodeInfo.containerRuntimeVersion", "")),
        ],
        "Event" => vec![
            column("Last Seen", Computed(cells::last_seen)),
            text("Type", ".type", ""),
            text("Reason", ".reason", ""),
            column("Object", Computed(cells::involved_object)),
            text("Message", ".message", ""),
        ],
        "ServiceAccount" => {
            vec![column("Secrets", Computed(|row| cells::count(row, &["secrets"]))), AGE]
        }
        "Lease" => vec![text("Holder", ".spec.holderIdentity", ""), AGE],
        "ResourceQuota" => vec![
            column("Request", Computed(|row| cells::quota(row, false))),
            column("Limit", Computed(|row| cells::quota(row, true))),
            AGE,
        ],
        "RoleBinding" | "ClusterRoleBinding" => {
            vec![column("Role", Computed(|row| cells::reference(&row.object["roleRef"]))), AGE]
        }
        "PriorityClass" => vec![
            column("Value", Number(".value")),
            text("Global-Default", ".globalDefault", "false"),
            AGE,
            text("PreemptionPolicy", ".preemptionPolicy", ""),
        ],
        _ => return None,
    })
}
