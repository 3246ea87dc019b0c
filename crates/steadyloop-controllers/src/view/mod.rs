//! Slim views of objects, which decode and keep only what some controller reads.
//!
//! A view is never sent back whole: writes are patches, so fields that it lacks are not lost.

mod any;
mod labels;
mod meta;
mod word;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use steadyloop_kube::{Kind, Object, ObjectKey, Owner, Typed};
use steadyloop_types::tree;

pub(crate) use any::AnyObject;
pub(crate) use labels::Labels;
pub(crate) use meta::{Meta, OwnerReference};
pub(crate) use word::Word;

/// An object with the spec `S` and the status `T`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Sent<S, T>", bound = "S: Spec, T: DeserializeOwned + Default")]
pub(crate) struct View<S, T> {
    pub(crate) meta: Meta,
    pub(crate) spec: S,
    pub(crate) status: T,
}

/// The spec of a [`View`], which says what kind it is a view of.
pub(crate) trait Spec: DeserializeOwned + Default + Send + Sync + 'static {
    fn kind() -> Kind;

    /// Whether the view keeps this annotation. By default all but kubectl's copy of the object.
    fn keeps_annotation(name: &str) -> bool {
        name != "kubectl.kubernetes.io/last-applied-configuration"
    }
}

#[derive(Deserialize)]
struct Sent<S, T> {
    metadata: Meta,
    spec: Option<S>,
    status: Option<T>,
}

impl<S: Spec, T: Default> From<Sent<S, T>> for View<S, T> {
    fn from(Sent { metadata: mut meta, spec, status }: Sent<S, T>) -> Self {
        meta.annotations.retain(S::keeps_annotation);
        Self { meta, spec: spec.unwrap_or_default(), status: status.unwrap_or_default() }
    }
}

impl<S: Spec, T: DeserializeOwned + Default + Send + Sync + 'static> Object for View<S, T> {
    const TREE_DECODER: Option<tree::Decoder<Self>> = Some(tree::Value::decode);

    fn key(&self) -> ObjectKey {
        self.meta.key.clone()
    }

    fn uid(&self) -> &str {
        &self.meta.uid
    }

    fn controller(&self) -> Option<Owner<'_>> {
        self.meta.controller()
    }

    fn generation(&self) -> Option<i64> {
        Some(self.meta.generation).filter(|generation| *generation > 0)
    }
}

impl<S: Spec, T: DeserializeOwned + Default + Send + Sync + 'static> Typed for View<S, T> {
    fn served_as() -> Kind {
        S::kind()
    }
}

impl<S, T> AsRef<Meta> for View<S, T> {
    fn as_ref(&self) -> &Meta {
        &self.meta
    }
}

/// Makes a view of a kind that has no spec, from a struct with a field `meta`.
macro_rules! view_without_spec {
    ($view:ty $(, $kind:expr)? $(; metadata_only = $only:literal)?) => {
        impl steadyloop_kube::Object for $view {
            const TREE_DECODER: Option<steadyloop_types::tree::Decoder<Self>> =
                Some(steadyloop_types::tree::Value::decode);

            $(fn is_metadata_only() -> bool {
                $only
            })?

            fn key(&self) -> steadyloop_kube::ObjectKey {
                self.meta.key.clone()
            }

            fn uid(&self) -> &str {
                &self.meta.uid
            }

            fn controller(&self) -> Option<steadyloop_kube::Owner<'_>> {
                self.meta.controller()
            }
        }

        $(impl steadyloop_kube::Typed for $view {
            fn served_as() -> steadyloop_kube::Kind {
                $kind
            }
        })?
    };
}
pub(crate) use view_without_spec;

/// Decodes a view for a test.
#[cfg(test)]
pub(crate) fn decoded<K: DeserializeOwned>(object: serde_json::Value) -> K {
    serde_json::from_str(&object.to_string()).expect("the test's object fits the view")
}

/// Decodes a view for a test, from a usual object and a merge patch.
#[cfg(test)]
pub(crate) fn patched<K: DeserializeOwned>(
    mut usual: serde_json::Value,
    changes: serde_json::Value,
) -> K {
    json_patch::merge(&mut usual, &changes);
    decoded(usual)
}
