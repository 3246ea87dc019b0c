//! A test's own reads and writes, each in one line.

use serde::Serialize;
use serde_json::Value;
use steadyloop_kube::{CustomResourceExt, Kind, ObjectKey, Patch, Typed};

use super::{TestCluster, key_in_namespace};
use crate::manifests::Manifests;

impl TestCluster {
    /// Applies a typed object, a `json!` value, a list of either, or the text of a manifest file.
    ///
    /// It is a server-side apply, so fields that the last one set and this leaves out are removed.
    /// A field that the kind does not have is an error.
    #[track_caller]
    pub fn apply(&self, objects: impl Serialize) {
        let text = match succeeded(serde_json::to_value(objects)) {
            Value::String(text) => text,
            Value::Array(objects) => objects.iter().map(|it| format!("{it}\n")).collect(),
            object => object.to_string(),
        };
        let warnings = self.apply_manifests(&succeeded(Manifests::parse("manifest", text)));
        let unknown: Vec<String> =
            warnings.into_iter().filter(|warning| warning.contains("unknown field")).collect();
        assert!(unknown.is_empty(), "{}", unknown.join("\n"));
    }

    /// Applies manifests that were read from files, and returns the warnings.
    #[track_caller]
    pub fn apply_manifests(&self, manifests: &Manifests) -> Vec<String> {
        let what = format_args!("apply {}", manifests.summary());
        succeeded(succeeded(self.sim.write(what, || manifests.apply_to(&self.store))))
    }

    /// Creates or updates the CustomResourceDefinition of `K`, whose objects are then served.
    #[track_caller]
    pub fn install_crd<K: CustomResourceExt>(&self) {
        succeeded(self.client.install_crd::<K>(self.context()));
    }

    /// The object as the store has it now.
    #[track_caller]
    pub fn get<K: Typed>(&self, name: &str) -> Option<K> {
        succeeded(self.client.api().get(self.context(), &key_of(&K::served_as(), name)))
    }

    /// Every object of a kind, in order of namespace and name.
    #[track_caller]
    pub fn list<K: Typed>(&self) -> Vec<K> {
        succeeded(self.client.api().list(self.context()))
    }

    /// Changes an object by a JSON merge patch.
    #[track_caller]
    pub fn patch<K: Typed>(&self, name: &str, patch: Value) {
        let key = key_of(&K::served_as(), name);
        succeeded(self.client.api::<K>().patch(self.context(), &key, Patch::Merge(patch)));
    }

    /// Changes an object's status by a JSON merge patch, which starts `{"status": …}`.
    #[track_caller]
    pub fn patch_status<K: Typed>(&self, name: &str, patch: Value) {
        let key = key_of(&K::served_as(), name);
        succeeded(self.client.api::<K>().patch_status(self.context(), &key, Patch::Merge(patch)));
    }

    /// Asks for an object to be deleted, and returns whether it existed.
    #[track_caller]
    pub fn delete<K: Typed>(&self, name: &str) -> bool {
        succeeded(self.client.api::<K>().delete(self.context(), &key_of(&K::served_as(), name)))
    }
}

fn key_of(kind: &Kind, name: &str) -> ObjectKey {
    if kind.is_namespaced() { key_in_namespace(name) } else { ObjectKey::cluster(name) }
}

/// Like `unwrap`, with the error's words and not its structure.
#[track_caller]
pub(super) fn succeeded<T>(result: Result<T, impl std::error::Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
