//! The views of claims, volumes and attachments that the stock controllers share.

use k8s_openapi::api::core::v1::VolumeNodeAffinity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use steadyloop_kube::{Kind, ObjectKey};
use steadyloop_types::{Amounts, Requirements};

use crate::view::{Meta, Spec, View, Word};

const OLD_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(crate) type Claim = View<ClaimSpec, Binding>;
pub(crate) type Volume = View<VolumeSpec, Binding>;
pub(crate) type Attachment = View<AttachmentSpec, AttachmentStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    pub(crate) access_modes: Vec<String>,
    pub(crate) resources: Requirements,
    pub(crate) selector: Option<LabelSelector>,
    pub(crate) volume_mode: Option<String>,
    pub(crate) volume_name: String,
    storage_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeSpec {
    pub(crate) access_modes: Vec<String>,
    pub(crate) capacity: Amounts,
    pub(crate) claim_ref: Option<ClaimReference>,
    pub(crate) csi: Option<CsiSource>,
    pub(crate) node_affinity: Option<VolumeNodeAffinity>,
    pub(crate) persistent_volume_reclaim_policy: String,
    pub(crate) volume_mode: Option<String>,
    storage_class_name: String,
}

/// The status of a claim or a volume.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Binding {
    pub(crate) phase: Word,
    /// Only a claim's has this.
    pub(crate) capacity: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimReference {
    namespace: String,
    name: String,
    /// Empty while the volume is only reserved for a claim of that name.
    pub(crate) uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsiSource {
    pub(crate) driver: String,
    pub(crate) volume_handle: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachmentSpec {
    pub(crate) node_name: String,
    pub(crate) source: AttachmentSource,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachmentSource {
    pub(crate) persistent_volume_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachmentStatus {
    pub(crate) attached: bool,
    pub(crate) attach_error: Option<AttachError>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct AttachError {
    pub(crate) message: String,
}

impl Spec for ClaimSpec {
    fn kind() -> Kind {
        Kind::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    }
}

impl Spec for VolumeSpec {
    fn kind() -> Kind {
        Kind::cluster("v1", "PersistentVolume", "persistentvolumes")
    }
}

impl Spec for AttachmentSpec {
    fn kind() -> Kind {
        Kind::cluster("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
    }
}

impl Claim {
    /// `None` leaves the class to the cluster, and an empty one asks for a volume with no class.
    pub(crate) fn class(&self) -> Option<&str> {
        old_class(&self.meta).or(self.spec.storage_class_name.as_deref())
    }

    /// Its volume, once it is bound.
    pub(crate) fn volume(&self) -> Option<ObjectKey> {
        (self.status.phase == "Bound").then(|| ObjectKey::cluster(&self.spec.volume_name))
    }
}

impl Volume {
    pub(crate) fn class(&self) -> &str {
        old_class(&self.meta).unwrap_or(&self.spec.storage_class_name)
    }

    /// The claim that it is bound to or reserved for.
    pub(crate) fn claim(&self) -> Option<ObjectKey> {
        self.spec.claim_ref.as_ref().map(|claim| ObjectKey::new(&claim.namespace, &claim.name))
    }
}

impl Attachment {
    pub(crate) fn volume(&self) -> Option<ObjectKey> {
        self.spec.source.persistent_volume_name.as_deref().map(ObjectKey::cluster)
    }
}

fn old_class(meta: &Meta) -> Option<&str> {
    meta.annotations.get(OLD_CLASS_ANNOTATION)
}
